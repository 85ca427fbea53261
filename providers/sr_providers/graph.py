"""Running an open ONNX graph."""

import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnxruntime

from sr_providers import buckets
from sr_providers.derived_inputs import DerivedInputs
from sr_providers.devices import ProviderError
from sr_providers.executor import BoundRun, Executor
from sr_providers.placement import Placement
from sr_providers.tensor import Array, HostTensor, Inputs, Tensor, parse_dtype, to_array

Compiling = Callable[[], AbstractContextManager[None]]
FixedLengths = frozenset[tuple[str, int]]  # Of each free axis, by its name.

_IN_PLACE_PREFIX = "next_"
_OUT_OF_MEMORY = re.compile("Failed to allocate|bad_alloc|out of memory")


@dataclass(frozen=True)
class Session:
    """An ONNX Runtime session, and what running it needs."""

    handle: onnxruntime.InferenceSession
    derived_inputs: Sequence[DerivedInputs] = ()
    compiling: Compiling = nullcontext  # What to hold while the provider compiles for a new shape.
    float16: bool = False


class Graph:
    """A session, with the padding, derived inputs and in-place outputs that its graph needs.

    A run takes the inputs that `input_shapes` names, and ignores any others. An output `next_NAME` is written over
    the input `NAME`.
    """

    def __init__(
        self,
        session: Session,
        executor: Executor,
        placement: Placement,
        bucketed: bool,
        get_bucket_session: Callable[[FixedLengths], Session] | None = None,
    ) -> None:
        """With `get_bucket_session`, each bucket runs in its own session, and `session` only describes the graph."""
        self.executor = executor
        self.placement = placement
        self.bucketed = bucketed
        self.host_input_bytes = 0  # Of the arrays that the latest run took. A `Tensor` is not counted.
        self._session = session
        self._get_bucket_session = get_bucket_session
        self._last_shapes: list[tuple[int, ...]] = []
        self._shrink_time = time.monotonic() + executor.shrink_interval_seconds

        arguments = session.handle.get_inputs()
        self._input_dtypes = {argument.name: parse_dtype(argument.type) for argument in arguments}
        self.input_shapes: dict[str, list[Any]] = {argument.name: argument.shape for argument in arguments}
        for derived in session.derived_inputs:
            self.input_shapes = {name: s for name, s in self.input_shapes.items() if name not in derived.names}
            self.input_shapes |= derived.source_shapes
        self._output_shapes = {argument.name: argument.shape for argument in session.handle.get_outputs()}
        self._in_place = {name for name in self.input_shapes if _IN_PLACE_PREFIX + name in self._output_shapes}
        for name in self._in_place:
            del self._output_shapes[_IN_PLACE_PREFIX + name]

    def run(self, inputs: Inputs) -> dict[str, Array]:
        if self.bucketed:
            return self._check_finite(self._run_padded(inputs))
        return self._check_finite(self._run_to_host(self._prepare_inputs(inputs)))

    def run_on_device(self, inputs: Inputs) -> dict[str, Tensor]:
        """As `run`, for outputs that another run will read."""
        if self.bucketed:
            return {name: HostTensor(np.ascontiguousarray(array)) for name, array in self._run_padded(inputs).items()}
        values = self._run(self._prepare_inputs(inputs), self.executor.device_type, self.executor.device_index)
        return {name: self.executor.wrap_output(value) for name, value in values.items()}

    def bind(self, state: Mapping[str, Tensor]) -> BoundRun:
        """`run`, with the in-place inputs bound once for many runs. It keeps them alive."""
        session = self._session
        # Another provider copies an input to its device when it is bound, and would not see later writes.
        if self.bucketed or session.handle.get_providers()[0] != self.executor.execution_provider:
            return lambda inputs: self.run({**inputs, **state})
        binding = session.handle.io_binding()
        self._bind_outputs(binding, "cpu", 0)
        self._bind_inputs(binding, state)

        def run_with_state(inputs: Mapping[str, Array]) -> dict[str, Array]:
            return self._check_finite(self._run_to_host(self._prepare_inputs(inputs, exclude_in_place=True), binding))

        return run_with_state

    def warm_up(self, max_tokens: int) -> None:
        """Have a provider that compiles for each shape do so now, for texts of up to `max_tokens`."""
        if not self.bucketed:
            return
        for lengths in buckets.text_lengths(self.input_shapes, max_tokens):
            shapes = {name: [lengths.get(axis, axis) for axis in shape] for name, shape in self.input_shapes.items()}
            self._run_padded({name: np.zeros(shape, self._input_dtypes[name]) for name, shape in shapes.items()})

    def end_profiling(self) -> str:
        """The path of the trace, if the graph was opened with `Runtime.profile_directory`."""
        return str(self._session.handle.end_profiling())

    def _prepare_inputs(self, inputs: Inputs, exclude_in_place: bool = False) -> dict[str, Any]:
        """The session's own inputs."""
        for derived in self._session.derived_inputs:
            inputs = {**inputs, **derived.compute(inputs)}
        excluded = self._in_place if exclude_in_place else ()
        prepared = {name: inputs[name] for name in self._input_dtypes if name not in excluded}
        self.host_input_bytes = sum(value.nbytes for value in prepared.values() if isinstance(value, np.ndarray))
        return prepared

    def _run_padded(self, inputs: Inputs) -> dict[str, Array]:
        arrays = {name: to_array(inputs[name]) for name in self.input_shapes}
        lengths = buckets.lengths(arrays, self.input_shapes)
        padded = buckets.pad(arrays, self.input_shapes)
        shapes = [array.shape for array in padded.values()]
        with nullcontext() if shapes == self._last_shapes else self._session.compiling():
            outputs = self._run_to_host(padded)
        self._last_shapes = shapes
        return {name: buckets.cut(output, self._output_shapes[name], lengths) for name, output in outputs.items()}

    def _run_to_host(self, inputs: Inputs, binding: onnxruntime.IOBinding | None = None) -> dict[str, Array]:
        # Copied, because an output that lives on in the arena would keep its whole region from being freed.
        return {name: value.numpy().copy() for name, value in self._run(inputs, "cpu", 0, binding).items()}

    def _run(
        self, inputs: Inputs, device_type: str, device_index: int, binding: onnxruntime.IOBinding | None = None
    ) -> dict[str, Any]:
        """The outputs, as `OrtValue`s on that device."""
        session = self._session
        if self._get_bucket_session:
            arrays = {name: to_array(value) for name, value in inputs.items()}
            session = self._get_bucket_session(frozenset(buckets.lengths(arrays, self.input_shapes).items()))
        with _translate_errors(), self.executor.lock:
            self.executor.synchronize()
            binding = binding or session.handle.io_binding()
            # In a reused binding too, where the last run's output would otherwise fix the shape of this one's.
            self._bind_outputs(binding, device_type, device_index)
            self._bind_inputs(binding, inputs)
            session.handle.run_with_iobinding(binding, self._create_run_options(inputs))
        values = binding.get_outputs_as_ortvaluevector()
        return {name: values[index] for index, name in enumerate(self._output_shapes)}

    def _bind_outputs(self, binding: onnxruntime.IOBinding, device_type: str, device_index: int) -> None:
        """Outputs come back in the order in which they were first bound, so this precedes the in-place ones."""
        for name in self._output_shapes:
            binding.bind_output(name, device_type, device_index)

    def _bind_inputs(self, binding: onnxruntime.IOBinding, inputs: Inputs) -> None:
        for name, value in inputs.items():
            if isinstance(value, Tensor):
                value.bind_input(binding, name)
                if name in self._in_place:
                    value.bind_output(binding, _IN_PLACE_PREFIX + name)
            else:
                binding.bind_cpu_input(name, value)

    def _create_run_options(self, inputs: Inputs) -> onnxruntime.RunOptions:
        options = onnxruntime.RunOptions()
        executor = self.executor
        input_bytes = sum(value.nbytes for name, value in inputs.items() if name not in self._in_place)
        now = time.monotonic()
        if input_bytes > executor.shrink_threshold_bytes or now > self._shrink_time:
            self._shrink_time = now + executor.shrink_interval_seconds
            arena = f"{'cpu' if executor.device_type == 'cpu' else 'gpu'}:{executor.device_index}"
            options.add_run_config_entry("memory.enable_memory_arena_shrinkage", arena)
        return options

    def _check_finite(self, outputs: dict[str, Array]) -> dict[str, Array]:
        if self._session.float16 and not all(np.isfinite(output).all() for output in outputs.values()):
            raise ProviderError("an activation overflowed float16, so the outputs are not finite; use dtype float32")
        return outputs


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # ONNX Runtime's exceptions share no narrower base.
        if _OUT_OF_MEMORY.search(str(error)):
            raise MemoryError(str(error)) from error
        raise ProviderError(f"ONNX Runtime failed in a run: {error}") from error
