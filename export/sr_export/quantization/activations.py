"""Recording each matmul's input during calibration, and quantizing its weights from that recording."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

import ml_dtypes
import numpy as np
from tqdm import tqdm

import sr_providers
from sr_export.errors import ExportError
from sr_export.graph import Graph, Value
from sr_export.graph.rounding import Input, WeightQuantizer, build_hadamard
from sr_export.quantization import gptq
from sr_providers import Array, Runtime
from sr_providers.executor import BoundRun
from sr_providers.tensor import HostTensor, Inputs, Tensor

# Half of float32's size, with its range: T5's activations overflow float16.
_STORAGE_DTYPE = np.dtype(ml_dtypes.bfloat16)
_CHUNK_ROWS = 4096


@dataclass(eq=False)
class Recording:
    """The rows of one graph value, stored on disk so that only one layer's are in memory at a time."""

    path: Path
    width: int
    row_count: int = 0

    def append(self, rows: Array) -> None:
        if not np.isfinite(rows).all():
            raise ExportError("calibration produced activations that are not finite; check the checkpoint's weights")
        with self.path.open("ab") as file:
            file.write(rows.astype(_STORAGE_DTYPE).tobytes())
        self.row_count += len(rows)

    def compute_factors(self, rotation: int) -> gptq.Factors | None:
        """GPTQ factors after a Hadamard rotation of block size `rotation`. `None` if there is no nonzero row."""
        if not self.row_count:
            return None
        hessian = np.zeros((self.width, self.width), np.float32)
        with self.path.open("rb") as file:
            while data := file.read(_CHUNK_ROWS * self.width * _STORAGE_DTYPE.itemsize):
                rows = np.frombuffer(data, _STORAGE_DTYPE).astype(np.float32)
                if rotation > 1:
                    rows = rows.reshape(-1, rotation) @ build_hadamard(rotation)
                rows = rows.reshape(-1, self.width)
                hessian += rows.T @ rows
        return gptq.Factors.from_hessian(hessian, self.row_count) if hessian.any() else None


class Activations:
    """The inputs of a model's matmuls. The calibration build records them, and the quantized build reads them."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        # By graph: each matrix's input, in the builder's order. Values' names differ between the two builds.
        self._inputs: dict[str, list[Recording]] = {}

    @property
    def max_row_count(self) -> int:
        return max((recording.row_count for inputs in self._inputs.values() for recording in inputs), default=0)

    @contextmanager
    def record_inputs(self, name: str, graph: Graph) -> Iterator[None]:
        """A graph built in this context keeps float32 matmuls, and exposes their inputs as extra outputs."""
        graph.calibrating = True
        yield
        by_value: dict[str, Recording] = {}
        for x in graph.quantizer.observed:
            if x.name not in by_value:
                output = f"{name}.observed_{len(by_value)}"
                by_value[x.name] = Recording(self._directory / output, x.width)
                graph.add_output(output, Value(graph, x.name).reshape(-1, x.width), f"{output}.rows", x.width)
        self._inputs[name] = [by_value[x.name] for x in graph.quantizer.observed]

    def create_runtime(self) -> Runtime:
        """A runtime for the calibration build, which appends those extra outputs to the recordings."""
        recordings = {recording.path.name: recording for inputs in self._inputs.values() for recording in inputs}
        return _RecordingRuntime(recordings=recordings)

    @contextmanager
    def apply_gptq(self, name: str, graph: Graph) -> Iterator[None]:
        """A graph built in this context is quantized by GPTQ wherever calibration recorded an input."""
        if name not in self._inputs:
            yield
            return
        inputs = self._inputs[name]
        with tqdm(inputs, desc=f"Quantizing {name}", unit="matrix", delay=2, mininterval=2) as bar:
            remaining = iter(bar)
            graph.quantizer = _GptqQuantizer(remaining, Counter(inputs))
            yield
            assert next(remaining, None) is None, f"the calibrating build of {name} had more matrices"


class _GptqQuantizer(WeightQuantizer):
    def __init__(self, inputs: Iterator[Recording], consumer_counts: Counter[Recording]) -> None:
        super().__init__()
        self._inputs = inputs
        self._consumer_counts = consumer_counts  # By input: the number of matrices still to be quantized.
        self._factors: dict[Recording, dict[int, gptq.Factors | None]] = {}  # By input, then by rotation.

    def quantize(
        self, x: Input, matrix: Array, *, max_value: int, block: int | None = None, input_rotation: int = 1
    ) -> tuple[Array, Array]:
        recording = next(self._inputs)
        assert recording.width == matrix.shape[1], f"the calibrating build had another matrix for {x.name}"
        by_rotation = self._factors.setdefault(recording, {})
        if input_rotation not in by_rotation:
            by_rotation[input_rotation] = recording.compute_factors(input_rotation)
        self._consumer_counts[recording] -= 1
        if not self._consumer_counts[recording]:
            del self._factors[recording]
        if factors := by_rotation[input_rotation]:
            return gptq.quantize_matrix(matrix, factors, max_value, block)
        return super().quantize(x, matrix, max_value=max_value, block=block)


class _RecordingGraph:
    """A graph wrapper that moves the observed outputs to their recordings, hiding them from the model."""

    def __init__(self, graph: sr_providers.Graph, recordings: Mapping[str, Recording]) -> None:
        self._graph = graph
        self._recordings = recordings

    def __getattr__(self, name: str) -> Any:
        return getattr(self._graph, name)

    def run(self, inputs: Inputs) -> dict[str, Array]:
        outputs = self._graph.run(inputs)
        for name in outputs.keys() & self._recordings.keys():
            self._recordings[name].append(outputs.pop(name))
        return outputs

    def run_on_device(self, inputs: Inputs) -> dict[str, Tensor]:
        return {name: HostTensor(array) for name, array in self.run(inputs).items()}

    def bind(self, state: Mapping[str, Tensor]) -> BoundRun:
        return lambda inputs: self.run({**inputs, **state})


@dataclass(frozen=True)
class _RecordingRuntime(Runtime):
    recordings: Mapping[str, Recording] = field(default_factory=dict)  # By the name of a graph's output.

    def open(self, path: Path) -> sr_providers.Graph:
        return cast(sr_providers.Graph, _RecordingGraph(super().open(path), self.recordings))
