"""Writing an ONNX graph, with its weights streamed to a file beside it."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import TensorProto, helper, numpy_helper

from sr_export.graph.rounding import WeightQuantizer
from sr_packs.manifest import Precision, Target
from sr_providers import Array

_OPSETS = {"cpu": {"": 23, "com.microsoft": 1}, "portable": {"": 18}}
_IR_VERSIONS = {"cpu": 11, "portable": 8}
_INLINE_BYTES = 1024
_PAGE_BYTES = 4096


@dataclass(frozen=True)
class Value:
    """A tensor in a graph. Most are [tokens, width]; `width` is what a weight that reads it must match."""

    graph: Graph
    name: str
    width: int = 0

    def op(self, op_type: str, *operands: Operand, width: int | None = None, **attributes: Any) -> Value:
        """Apply an operator to this value. The result has the same width unless `width` is given."""
        if self.graph.portable and op_type in _DECOMPOSITIONS:
            result = _DECOMPOSITIONS[op_type](self, *operands, **attributes)
        else:
            (result,) = self.graph.add_node(op_type, self, *operands, **attributes)
        return result.with_width(self.width if width is None else width)

    def with_width(self, width: int) -> Value:
        return Value(self.graph, self.name, width)

    def cast(self, dtype: DTypeLike) -> Value:
        return self.op("Cast", to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def reshape(self, *shape: int) -> Value:
        return self.op("Reshape", shape, width=shape[-1])

    def transpose(self, *axes: int) -> Value:
        return self.op("Transpose", perm=axes)

    def add_batch_axis(self) -> Value:
        """As [1, tokens, width], for operators that need a batch axis."""
        return self.reshape(1, -1, self.width)

    def take_channels(self, count: int) -> Value:
        return self.op("Slice", [0], [count], [1], width=count)

    def get_length(self) -> Value:
        """The size of the first axis, as a scalar."""
        return self.op("Shape").op("Gather", 0)

    def add_unfused(self, other: Value) -> Value:
        """A sum that ONNX Runtime will not fuse with a MatMul into a Gemm, which CoreML supports only with a bias."""
        return self - other * -1.0 if self.graph.portable else self.op("Add", other)

    def __add__(self, other: Operand) -> Value:
        if isinstance(other, Value) and {self.name, other.name} & self.graph.projections:
            return self.add_unfused(other)
        return self.op("Add", other)

    def __sub__(self, other: Operand) -> Value:
        return self.op("Sub", other)

    def __mul__(self, other: Operand) -> Value:
        return self.op("Mul", other)

    def __truediv__(self, other: Operand) -> Value:
        return self.op("Div", other)

    def __matmul__(self, other: Operand) -> Value:
        return self.op("MatMul", other)


# Anything but a value becomes a constant: float32 or int64 unless it is an array. `None` skips an input.
Operand = Value | Array | float | Sequence[int] | None


class Graph:
    """One ONNX file while it is built. Large constants go straight to disk, so the model is never held in memory."""

    def __init__(self, path: Path, precision: Precision, target: Target = "cpu") -> None:
        self.precision = precision
        self.portable = target == "portable"
        self.quantizer = WeightQuantizer()
        self.calibrating = False  # If set, matmuls stay float32 so that their inputs can be recorded.
        self.cpu_only_operators: set[str] = set()
        self._target = target
        self._path = path
        self._weights_path = path.with_suffix(".weights")
        self._nodes: list[onnx.NodeProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []
        self._constants: list[TensorProto] = []
        # By value name: the int8 tensor, row scales and rotation block size, shared by every matmul that reads it.
        self.quantized: dict[str, tuple[Value, Value, int]] = {}
        self.masks: dict[object, Value] = {}  # The portable target's attention masks, which layers share.
        self.projections: set[str] = set()  # The output names of the matmuls with float32 weights.
        self._name_counter = itertools.count()

    def add_input(self, name: str, *shape: int | str, dtype: DTypeLike = np.float32) -> Value:
        element_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self._inputs.append(helper.make_tensor_value_info(name, element_type, shape))
        width = shape[-1] if shape else 0
        return Value(self, name, width if isinstance(width, int) else 0)

    def add_output(self, name: str, value: Value, *shape: int | str, in_place: bool = False) -> None:
        """`in_place` has the latest node write the output itself, so that a run can bind it to an input's memory."""
        if in_place:
            results = self._nodes[-1].output
            results[list(results).index(value.name)] = name
        else:
            self._nodes.append(helper.make_node("Identity", [value.name], [name]))
        self._outputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))

    def add_node(self, op_type: str, *inputs: Operand, outputs: int = 1, **attributes: Any) -> list[Value]:
        """Add an operator. One from another domain is named in full, as in `com.microsoft.QuickGelu`."""
        if _is_cpu_only(op_type):
            self.cpu_only_operators.add(op_type)
        domain, _, op_type = op_type.rpartition(".")
        names = [self._resolve_operand(operand) for operand in inputs]
        results = [self._make_name(op_type) for _ in range(outputs)]
        self._nodes.append(helper.make_node(op_type, names, results, results[0], domain=domain, **attributes))
        return [Value(self, name) for name in results]

    def add_constant(self, data: Array | float | Sequence[int]) -> Value:
        if not isinstance(data, np.ndarray):
            data = np.array(data, np.float32 if isinstance(data, float) else np.int64)
        name = self._make_name("constant")
        if data.nbytes <= _INLINE_BYTES:
            self._constants.append(numpy_helper.from_array(data, name))
        else:
            self._constants.append(self._write_external(data, name))
        return Value(self, name, data.shape[-1] if data.ndim else 0)

    def concat_over(self, table: Value, body: Callable[[Value], Value], axis: int) -> Value:
        """Run `body` for each row of `table` at run time, and join the results along an axis."""
        index = Value(self, self._make_name("index"))
        condition = Value(self, self._make_name("condition"))
        outputs = Value(self, self._make_name("so_far"))
        with self._capture_nodes() as nodes:
            result = body(table.op("Gather", index))
            next_condition = condition.op("Identity")
            next_outputs = outputs.op("SequenceInsert", result)

        def declare_state(flag: Value, sequence: Value) -> list[onnx.ValueInfoProto]:
            return [
                helper.make_tensor_value_info(flag.name, TensorProto.BOOL, []),
                helper.make_tensor_sequence_value_info(sequence.name, TensorProto.FLOAT, None),
            ]

        inputs = [helper.make_tensor_value_info(index.name, TensorProto.INT64, []), *declare_state(condition, outputs)]
        step = helper.make_graph(nodes, self._make_name("step"), inputs, declare_state(next_condition, next_outputs))
        count = table.get_length()
        results = count.op("Loop", np.array(True), *self.add_node("SequenceEmpty"), body=step)
        return results.op("ConcatFromSequence", axis=axis, width=result.width)

    def save(self) -> None:
        graph = helper.make_graph(self._nodes, self._path.stem, self._inputs, self._outputs, self._constants)
        opsets = [helper.make_opsetid(domain, version) for domain, version in _OPSETS[self._target].items()]
        model = helper.make_model(
            graph, opset_imports=opsets, ir_version=_IR_VERSIONS[self._target], producer_name="sr-onnx"
        )
        self._path.write_bytes(model.SerializeToString())

    @contextmanager
    def _capture_nodes(self) -> Iterator[list[onnx.NodeProto]]:
        """Collect the nodes that are added within the block, for the body of a loop."""
        outer = self._nodes
        self._nodes = []
        yield self._nodes
        self._nodes = outer

    def _resolve_operand(self, operand: Operand) -> str:
        if operand is None:
            return ""
        if isinstance(operand, Value):
            return operand.name
        return self.add_constant(operand).name

    def _make_name(self, stem: str) -> str:
        return f"{stem}_{next(self._name_counter)}"

    def _write_external(self, data: Array, name: str) -> TensorProto:
        with self._weights_path.open("ab") as file:
            file.write(bytes(-file.tell() % _PAGE_BYTES))  # On a page boundary, it can be mapped in place.
            external_data = {"location": self._weights_path.name, "offset": file.tell(), "length": data.nbytes}
            file.write(np.ascontiguousarray(data).data)
        return TensorProto(
            name=name,
            dims=data.shape,
            data_type=helper.np_dtype_to_tensor_dtype(data.dtype),
            data_location=TensorProto.EXTERNAL,
            external_data=[onnx.StringStringEntryProto(key=k, value=str(v)) for k, v in external_data.items()],
        )


# What the CPU target's fused operators compute, in the standard operators of the portable target.


def _gelu(x: Value) -> Value:
    return x * ((x * math.sqrt(0.5)).op("Erf") + 1.0) * 0.5


def _gelu_tanh(x: Value) -> Value:
    inner = (x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)
    return x * (inner.op("Tanh") + 1.0) * 0.5


def _rms_norm(x: Value, scale: Array, epsilon: float) -> Value:
    mean_square = x.op("Pow", 2.0).op("ReduceMean", [-1])  # With Pow, OpenVINO knows the norm and fuses it.
    return x / (mean_square + epsilon).op("Sqrt") * scale


def _rotate(x: Value, cos: Value, sin: Value, num_heads: int, rotary_embedding_dim: int) -> Value:
    head_dim = x.width // num_heads
    pairs = rotary_embedding_dim // 2
    heads = x.reshape(-1, num_heads, head_dim)
    cos = cos.reshape(-1, 1, pairs)
    sin = sin.reshape(-1, 1, pairs)
    first = heads.op("Slice", [0], [pairs], [2])
    second = heads.op("Slice", [pairs], [2 * pairs], [2])
    unrotated = [heads.op("Slice", [2 * pairs], [head_dim], [2])] if 2 * pairs < head_dim else []
    return (first * cos - second * sin).op("Concat", second * cos + first * sin, *unrotated, axis=2)


def _quantize(x: Value, scales: Value, zeros: None, **_: Any) -> Value:
    return ((x / scales).op("Round") + 128.0).cast(np.uint8)


def _integer_matmul(x: Value, matrix: Array, row_scales: Value, scales: Array, zero: Array) -> Value:
    return x.op("MatMulInteger", matrix, zero).cast(np.float32) * scales * row_scales


_DECOMPOSITIONS: dict[str, Callable[..., Value]] = {
    "Gelu": _gelu,
    "QuantizeLinear": _quantize,
    "RMSNormalization": _rms_norm,
    "RotaryEmbedding": _rotate,
    "com.microsoft.BiasGelu": lambda x, bias: _gelu(x + bias),
    "com.microsoft.FastGelu": _gelu_tanh,
    "com.microsoft.MatMulIntegerToFloat": _integer_matmul,
    "com.microsoft.QuickGelu": lambda x, alpha: x * (x * alpha).op("Sigmoid"),
}


def _is_cpu_only(op_type: str) -> bool:
    """Whether only the CPU target has the operator."""
    return op_type in _DECOMPOSITIONS or op_type in ("Attention", "Loop") or "." in op_type
