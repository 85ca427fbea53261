"""Opening ONNX graphs on a device."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

import onnxruntime

from sr_providers import buckets
from sr_providers.cuda.executor import CudaExecutor
from sr_providers.derived_inputs import DerivedInputs
from sr_providers.devices import CPU, Device, ProviderError
from sr_providers.executor import HOST, Executor
from sr_providers.graph import Compiling, FixedLengths, Graph, Session
from sr_providers.machine import usable_cores
from sr_providers.placement import MIN_DEVICE_SHARE, Placement

if TYPE_CHECKING:
    from sr_providers.compile_cache import CacheEntry

_OPEN_BUCKETS = 4  # Where each bucket has its own session, each of which holds the weights.


@dataclass(frozen=True)
class Runtime:
    """A device and a thread budget, on which graphs are opened."""

    device: Device = CPU
    threads: int = field(default_factory=lambda: usable_cores()[0])
    graph_threads: Mapping[str, int] = field(default_factory=dict)  # By the stem of a graph's file.
    float16: bool = False
    min_device_share: float = MIN_DEVICE_SHARE
    compile_cache: "CacheEntry | None" = None
    profile_directory: Path | None = None  # Where ONNX Runtime writes a trace of each graph's nodes.

    @property
    def executor(self) -> Executor:
        provider = self.device.provider
        return _get_executor(provider.execution_provider, self.device.unit) if provider.own_memory else HOST

    def open(self, path: Path) -> Graph:
        if self.device.provider.needs_fixed_lengths:
            return self._open_for_each_bucket(path)
        session = self._compile(path)
        return Graph(session, self.executor, self._checked_placement(session.handle, path), self.device.bucketed)

    def _open_for_each_bucket(self, path: Path) -> Graph:
        get_session = lru_cache(_OPEN_BUCKETS)(partial(self._compile, path))
        described = _describe(path)
        shortest = buckets.shortest({arg.name: arg.shape for arg in described.get_inputs()})
        placement = self._checked_placement(get_session(frozenset(shortest.items())).handle, path)
        return Graph(Session(described, float16=self.float16), self.executor, placement, True, get_session)

    def _compile(self, path: Path, lengths: FixedLengths = frozenset()) -> Session:
        # A provider finds its programs by the graph's file alone, so each set of lengths needs its own directory.
        name = "-".join([path.stem, *(str(length) for _, length in sorted(lengths))])
        cache = self.compile_cache
        weight_bytes = sum(file.stat().st_size for file in path.parent.glob(f"{path.stem}.*")) if cache else 0
        cache_directory = cache.folder_for(name, weight_bytes) if cache else None
        compiling: Compiling = partial(cache.compiling, name) if cache and cache_directory else nullcontext
        model, derived_inputs = self._rewrite(path)
        with compiling():
            session = self._start_session(model, path, lengths, cache_directory)
        return replace(session, derived_inputs=derived_inputs, compiling=compiling, float16=self.float16)

    def _rewrite(self, path: Path) -> tuple[Path | bytes, Sequence[DerivedInputs]]:
        for_gpu = self.device.provider.rewrites_graphs
        if not (for_gpu or self.float16):
            return path, ()
        from sr_providers.rewriting.passes import rewrite_graph

        return rewrite_graph(path, for_gpu=for_gpu, in_float16=self.float16)

    def _start_session(
        self, model: Path | bytes, path: Path, lengths: FixedLengths, cache_directory: Path | None
    ) -> Session:
        """A `model` in bytes has its weights beside `path`."""
        provider = self.device.provider
        threads = self.graph_threads.get(path.stem, self.threads)
        options = _session_options(threads)
        for axis, length in lengths:
            options.add_free_dimension_override_by_name(axis, length)
        if isinstance(model, bytes):
            options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(path.parent))
        if self.profile_directory:
            options.enable_profiling = True
            options.profile_file_prefix = str(self.profile_directory / path.stem)
        if provider.name == "cuda":
            onnxruntime.preload_dlls()
        provider_options = provider.options(self.device.unit, threads)
        if cache_directory and provider.with_cache:
            provider_options = provider.with_cache(provider_options, cache_directory)
        providers = [(provider.execution_provider, dict(provider_options))]
        try:
            handle = onnxruntime.InferenceSession(model, options, providers=providers, enable_fallback=0)
        except Exception as error:
            cause = f"ONNX Runtime {onnxruntime.__version__} cannot open {path} on {self.device}: {error}"
            raise ProviderError(cause if self.device == CPU else f"{cause}; {self._remedy}") from error
        if provider.execution_provider not in handle.get_providers():
            raise ProviderError(f"{self.device} did not start; {self._remedy}")
        return Session(handle)

    def _checked_placement(self, session: onnxruntime.InferenceSession, path: Path) -> Placement:
        placement = Placement.of(session, path)
        if not placement.has_arithmetic:
            return placement
        provider = self.device.provider
        share = placement.share_of(provider.execution_provider)
        remedy = f"export the model with --target portable, or install a newer {provider.wheel}"
        if share == 0:
            raise ProviderError(
                f"{self.device} takes none of the heavy nodes of {path}, so the CPU would answer; {remedy}"
            )
        if share < self.min_device_share:
            raise ProviderError(
                f"of {path}, {self.device} takes only {placement.describe(provider.execution_provider)}; "
                f"it must take {self.min_device_share * 100:g}%. To leave the rest to the CPU, "
                f"give --min-device-share {int(share * 100) / 100:g}; or {remedy}"
            )
        return placement

    @property
    def _remedy(self) -> str:
        return f"check that the device is there, with the drivers and libraries that {self.device.provider.wheel} needs"


@cache
def _get_executor(execution_provider: str, unit: str) -> Executor:
    """Of a device with its own memory, whose runs need not wait for the host's or another device's."""
    return CudaExecutor(int(unit)) if execution_provider == CudaExecutor.execution_provider else Executor()


def _describe(path: Path) -> onnxruntime.InferenceSession:
    """A session that is never run. It gives the names of the graph's free axes, and leaves the weights on disk."""
    options = _session_options(threads=1)
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.disable_prepacking", "1")
    try:
        return onnxruntime.InferenceSession(path, options, providers=[CPU.provider.execution_provider])
    except Exception as error:
        raise ProviderError(f"ONNX Runtime {onnxruntime.__version__} cannot open {path}: {error}") from error


def _session_options(threads: int) -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # Failures are raised; logging them too would say it twice.
    # A memory pattern is planned per input shape, and ours rarely repeat.
    options.enable_mem_pattern = False
    # Run nodes in the order they were written, and free each tensor after its last use. By default
    # tensors wait to be reused, which doubles the memory of a long input.
    options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
    options.enable_mem_reuse = False
    for name in ("use_env_allocators", "force_spinning_stop", "record_ep_graph_assignment_info"):
        options.add_session_config_entry(f"session.{name}", "1")
    return options
