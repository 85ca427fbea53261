"""A pack while its files are being written."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
import tokenizers

from sr_commands.progress import working_on
from sr_export.checkpoint.weights import Weights
from sr_export.errors import ExportError
from sr_export.graph import Graph
from sr_packs.embedding_table import TABLE_FILE
from sr_packs.manifest import Limits, Precision, Target
from sr_packs.tokenizer import TOKENIZER_FILE

# Returns the context in which the named graph is built. Calibration hooks into an export this way.
GraphHook = Callable[[str, Graph], AbstractContextManager[None]]


@dataclass(frozen=True)
class BuildResult:
    """The manifest fields that an architecture's builder supplies."""

    family: str
    surfaces: list[str]
    parameters: int
    limits: Limits
    settings: msgspec.Struct
    quadratic_memory: bool = False  # Whether memory grows with the square of the length, on any target.
    cache_bytes_per_token: int = 0
    identity_format: str | None = None  # Where upstream has a rule for the family's `model_sha256`.


class PackWriter:
    """Writes graphs, the token table and the tokenizer into a directory, and tracks what the manifest needs."""

    def __init__(
        self, directory: Path, precision: Precision, target: Target, text_only: bool, hook: GraphHook | None = None
    ) -> None:
        self.directory = directory
        self.precision = precision
        self.text_only = text_only
        self.target = target
        self.graphs: dict[str, str] = {}
        self.operators: set[str] = set()
        self.hidden_size = 0
        self._graph_hook = hook

    @contextmanager
    def write_graph(self, name: str) -> Iterator[Graph]:
        self.graphs[name] = f"{name}.onnx"
        graph = Graph(self.directory / self.graphs[name], self.precision, self.target)
        with self._graph_hook(name, graph) if self._graph_hook else nullcontext(), working_on(f"Writing {name}"):
            yield graph
        self.operators |= graph.cpu_only_operators
        graph.save()

    def add_embeddings(self, table: Weights, *shape: int) -> None:
        """Copy the table in its stored type. NumPy's format has no bfloat16, so those bits go as uint16."""
        self.hidden_size = shape[1]
        with (self.directory / TABLE_FILE).open("wb") as file:
            for chunk in table.read_chunks(*shape):
                rows = chunk.view(np.uint16) if chunk.dtype.name == "bfloat16" else chunk
                if not file.tell():
                    header = {"descr": rows.dtype.str, "fortran_order": False, "shape": shape}
                    np.lib.format.write_array_header_1_0(file, header)
                file.write(rows.data)

    def add_tokenizer(self, tokenizer: tokenizers.Tokenizer, vocab_size: int) -> None:
        if tokenizer.get_vocab_size() > vocab_size:
            raise ExportError(
                f"the tokenizer has {tokenizer.get_vocab_size()} tokens and the model embeds {vocab_size}; "
                "check that the tokenizer belongs to these weights"
            )
        (self.directory / TOKENIZER_FILE).write_text(tokenizer.to_str(), encoding="utf-8")
