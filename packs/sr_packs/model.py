"""What every family gives the scheduler: rows with token counts, and a forward pass over them."""

import hashlib
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from sr_packs.errors import PackError, RequestError
from sr_packs.manifest import KnownAnswer, Manifest
from sr_packs.tokenizer import Tokenizer, first_look
from sr_providers import CPU, Array, Graph, ProviderError, Runtime
from sr_providers.placement import MIN_DEVICE_SHARE

R = TypeVar("R")

# Merging rows pays until the matrix products are this tall; see docs/performance.md.
BATCH_TOKENS = 512
BATCH_ROWS = 64
# These bound the tokenizing and the memory of one request, whatever its inputs' count and length.
MAX_REQUEST_TOKENS = 2**20
_MAX_REQUEST_CHARACTERS = 4 * MAX_REQUEST_TOKENS

_FLOAT16_TOLERANCE = 30  # Times float32's.

_METHODS = {
    "decisions": "system_one",
    "classify": "classify",
    "embeddings": "embed",
    "rerank": "rerank",
    "generate": "generate",
    "student": "sure_answers",
}


class Row(Protocol):
    """One sequence, ready to run."""

    @property
    def tokens(self) -> int: ...

    @property
    def key(self) -> bytes:
        """Equal for rows of one model whose outputs are equal."""


def key_of(*parts: ArrayLike) -> bytes:
    digest = hashlib.blake2b(digest_size=16)
    for part in map(np.asarray, parts):
        digest.update(b"%d:%b" % (part.nbytes, part.tobytes()))
    return digest.digest()


@dataclass(frozen=True)
class LoadOptions:
    """The operator's choices for one model. `None` keeps the pack's default."""

    max_model_len: int | None = None
    max_image_pixels: int | None = None
    max_video_frames: int | None = None
    media_cache_mb: int = 64
    max_cache_tokens: int | None = None
    separate_reasoning: bool = False
    min_device_share: float = MIN_DEVICE_SHARE
    compile_cache_dir: str | None = None  # `None` is a folder in the store.
    compile_cache_gib: float = 16
    warm_up_tokens: int = 0

    @property
    def limits_media(self) -> bool:
        return self.max_image_pixels is not None or self.max_video_frames is not None


class Model(ABC):
    """A loaded pack: its manifest, tokenizer and open graphs. Each family adds how requests become rows."""

    known_request: ClassVar[dict[str, Any]]  # For `probe`. Every start runs it, so it is short.
    graphs_on_demand: ClassVar[tuple[str, ...]] = ()  # How their names start.
    longest_runs: ClassVar[Mapping[str, int]] = {}  # In tokens, for graphs that take a long text in parts.
    tokenizer_class: ClassVar[type[Tokenizer]] = Tokenizer

    @classmethod
    def later_graphs(cls, manifest: Manifest) -> list[str]:
        return [name for name in manifest.graphs if name.startswith(cls.graphs_on_demand)]

    def __init__(self, folder: Path, manifest: Manifest, runtime: Runtime, options: LoadOptions) -> None:
        self.folder = folder
        self.manifest = manifest
        self.runtime = runtime
        limits = manifest.limits
        wanted = options.max_model_len
        if wanted is not None and not 1 <= wanted <= limits.max_input_tokens:
            raise PackError(
                f"a maximum length of {wanted} is outside what {manifest.name} can read; "
                f"choose 1 to {limits.max_input_tokens} tokens"
            )
        self.max_input_tokens = wanted or limits.default_input_tokens
        self._opening = threading.Lock()
        at_start = [name for name in manifest.graphs if name not in self.later_graphs(manifest)]
        with ThreadPoolExecutor(runtime.threads) as pool:  # Each of these keeps one core busy for up to a second.
            opened = pool.map(self._open, at_start)
            self.tokenizer = self.tokenizer_class(folder / manifest.tokenizer)
            self._graphs = dict(zip(at_start, opened, strict=True))

    if not TYPE_CHECKING:  # Hidden from the type checker, which would otherwise accept every misspelt attribute.

        def __getattr__(self, name):
            if name not in (*_METHODS.values(), "chat"):
                return super().__getattribute__(name)
            offered = " or ".join(_METHODS[surface] for surface in self.manifest.surfaces)
            raise AttributeError(f"{self.manifest.name} has no {name}; call {offered}, or load another model")

    @property
    def media_limits(self) -> dict[str, dict[str, int]]:
        """By each modality that the model reads besides text, its limits as the model card names them."""
        return {}

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """The family's own fields of the model card, `limits` among them."""

    @abstractmethod
    def forward(self, rows: Sequence[Any]) -> list[Array]:
        """Run rows together. A row's output does not depend on the others."""

    @abstractmethod
    def probe(self, request: Mapping[str, Any]) -> list[float]:
        """The numbers that a request gives, to record or to compare with a record."""

    def probe_graph(self, name: str, graph: Graph) -> list[float]:
        """As `probe`, for a graph that is opened on first use."""
        raise NotImplementedError

    def graph(self, name: str) -> Graph:
        """An open graph. One that is not needed at the start is verified, opened and checked on first use."""
        if name not in self._graphs:
            with self._opening:
                if name not in self._graphs:
                    self.manifest.verify_files(self.folder, self.manifest.files_of(name))
                    graph = self._open(name)
                    self._check(name, lambda _: self.probe_graph(name, graph))
                    self._graphs[name] = graph
        return self._graphs[name]

    @property
    def placement(self) -> dict[str, dict[str, dict[str, float]]]:
        """For the model card: by open graph and execution provider, what runs there."""
        return {
            name: {provider: asdict(portion) for provider, portion in graph.placement.portions.items()}
            for name, graph in list(self._graphs.items())
        }

    def describe_placement(self, name: str) -> str:
        device = self.runtime.device
        return f"{device} takes {self.graph(name).placement.describe(device.provider.execution_provider)}"

    def warm_up(self, tokens: int) -> None:
        """Run each open graph in each length bucket up to `tokens`, on a device that compiles for each."""
        for name, graph in self._graphs.items():
            try:
                graph.warm_up(min(tokens, self.longest_runs.get(name, tokens)))
            except (ProviderError, MemoryError) as error:
                raise PackError(
                    f"{self.runtime.device} cannot run {name} of {self.folder} at up to {tokens} tokens ({error}); "
                    "lower --max-model-len or --warm-up-tokens"
                ) from error

    def tolerance(self, known: KnownAnswer) -> float:
        return known.tolerance * (_FLOAT16_TOLERANCE if self.runtime.float16 else 1)

    def check_known_answers(self) -> None:
        # The operator's length limit binds requests, not the pack's own check.
        limit = self.max_input_tokens
        self.max_input_tokens = self.manifest.limits.max_input_tokens
        self._check(None, self.probe)
        self.max_input_tokens = limit

    def run(self, rows: Sequence[Row]) -> list[Array]:
        """Run any number of rows, in batches of the default size."""
        outputs: list[Array] = []
        while waiting := rows[len(outputs) :]:
            outputs += self.forward(waiting[: batch_size(waiting)])
        return outputs

    def _open(self, name: str) -> Graph:
        try:
            return self.runtime.open(self.folder / self.manifest.graphs[name])
        except ProviderError as error:
            raise PackError(str(error)) from error

    def _check(self, graph: str | None, probe: Callable[[Mapping[str, Any]], list[float]]) -> None:
        for known in self.manifest.known_answers:
            if known.graph != graph:
                continue
            try:
                gap = np.abs(np.subtract(probe(known.request), known.values)).max()
            except (ProviderError, RequestError) as error:
                raise PackError(f"{self.folder} fails its known request on {self.runtime.device}: {error}") from error
            tolerance = self.tolerance(known)
            if not gap <= tolerance:  # Written this way so that a NaN fails.
                remedy = "Export the model on this machine" if self.runtime.device == CPU else "Choose another device"
                raise PackError(
                    f"{self.folder} does not reproduce its known answers on {self.runtime.device}: they are "
                    f"off by {gap:.2g}, and {tolerance:.2g} is allowed. {remedy}"
                )


def check_characters(lengths: Iterable[int], limit: int) -> None:
    """Refuse, before any tokenizing, texts of these lengths of which too much would be read."""
    total = sum(min(length, first_look(limit)) for length in lengths)
    if total > _MAX_REQUEST_CHARACTERS:
        raise RequestError(
            f"the request has {total} characters to read, and may have {_MAX_REQUEST_CHARACTERS}; send less at once",
            reason="request_tokens",
        )


def check_tokens(total: int, remedy: str = "send less at once") -> None:
    if total > MAX_REQUEST_TOKENS:
        raise RequestError(f"the request makes over {MAX_REQUEST_TOKENS} tokens; {remedy}", reason="request_tokens")


def usage(input_tokens: int) -> dict[str, int]:
    return {"input_tokens": input_tokens, "output_tokens": 0}


def batch_size(rows: Iterable[Row], max_rows: int = BATCH_ROWS, max_tokens: int = BATCH_TOKENS) -> int:
    """How many of the leading rows fit one forward pass. A row over the budget runs alone."""
    count = tokens = 0
    for row in rows:
        tokens += row.tokens
        if count and (count == max_rows or tokens > max_tokens):
            break
        count += 1
    return count


def in_groups(rows: Sequence[R], key: Callable[[R], Hashable], run: Callable[[list[R]], list[Array]]) -> list[Array]:
    """Run the rows of each key together. The outputs are in the rows' order."""
    groups: dict[Hashable, list[R]] = {}
    for row in rows:
        groups.setdefault(key(row), []).append(row)
    outputs = {name: iter(run(group)) for name, group in groups.items()}
    return [next(outputs[key(row)]) for row in rows]
