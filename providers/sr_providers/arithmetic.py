"""An estimate of each node's multiply-adds, for an input of one row of 256 tokens. No weight is read.

ONNX's shape inference stops at a shape that the graph computes, such as a length rounded up to whole chunks.
So shapes are inferred a node at a time, and small tensors are computed on the way.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, TypeProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

TOKENS = 256

# The free axes that do not count tokens.
_OTHER_AXES = {"batch_size": 1, "rows": 1, "prompts": 1, "lanes": 1, "blocks": 1, "near_blocks": 1, "rank": 16}
_SHAPE_ELEMENTS = 16  # A larger tensor does not describe a shape.


@dataclass(frozen=True)
class Node:
    """A node of the file, with the arithmetic of all the times that it runs."""

    name: str
    inputs: list[str]
    outputs: list[str]
    multiply_adds: int
    parent: str | None  # The `Scan`, `Loop` or `If` in whose body it is.


def nodes(path: Path) -> list[Node]:
    """In the order in which they run. A body follows the node that holds it."""
    model = onnx.load(path, load_external_data=False)
    tensors = _Tensors({opset.domain: opset.version for opset in model.opset_import})
    for graph_input in model.graph.input:
        tensors.declare(graph_input.name, graph_input.type)
    return list(_walk(model.graph, tensors, times=1, parent=None))


@dataclass
class _Tensors:
    """The type and shape of each tensor so far, and the values of the small ones that are known."""

    opsets: dict[str, int]
    types: dict[str, TypeProto] = field(default_factory=dict)
    values: dict[str, TensorProto] = field(default_factory=dict)

    def declare(self, name: str, kind: TypeProto) -> None:
        """An axis of unknown length is taken to count tokens."""
        self.types[name] = kind
        for axis in kind.tensor_type.shape.dim:
            if not axis.HasField("dim_value"):
                axis.dim_value = _OTHER_AXES.get(axis.dim_param, TOKENS)

    def shape(self, name: str) -> list[int]:
        """Empty if it is unknown."""
        return [axis.dim_value for axis in self.types.get(name, TypeProto()).tensor_type.shape.dim]

    def add_constant(self, name: str, tensor: TensorProto) -> None:
        self.types[name] = helper.make_tensor_type_proto(tensor.data_type, tensor.dims)
        if math.prod(tensor.dims) <= _SHAPE_ELEMENTS and tensor.data_location != TensorProto.EXTERNAL:
            self.values[name] = tensor

    def add_outputs(self, node: NodeProto) -> None:
        inputs = [name for name in node.input if name]
        inferred = {}
        # ONNX does not know every provider's operators, and a guessed shape may not fit. Its errors share no base.
        with suppress(Exception):
            schema = onnx.defs.get_schema(node.op_type, self.opsets[node.domain], node.domain)
            types = {name: self.types[name] for name in inputs}
            values = {name: self.values[name] for name in inputs if name in self.values}
            opsets = [helper.make_opsetid(*opset) for opset in self.opsets.items()]
            inferred = onnx.shape_inference.infer_node_outputs(schema, node, types, values, opset_imports=opsets)
        if node.op_type == "Slice" and not all(name in self.values for name in inputs[1:]):
            inferred = {}  # Its bounds are data, such as a block of attention. The blocks together make the whole.
        if node.op_type in ("Loop", "If"):
            inferred = {name: helper.make_tensor_type_proto(TensorProto.FLOAT, None) for name in node.output}
        like_its_input = self.types.get(inputs[0], TypeProto()) if inputs else TypeProto()
        for name in node.output:
            self.declare(name, inferred.get(name, like_its_input))
        with suppress(Exception):
            self._compute(node, inputs)

    def _compute(self, node: NodeProto, inputs: list[str]) -> None:
        if node.op_type in ("Shape", "Size") and self.shape(inputs[0]):
            arrays = {inputs[0]: np.broadcast_to(0, self.shape(inputs[0]))}
        elif all(name in self.values for name in inputs) and math.prod(self.shape(node.output[0])) <= _SHAPE_ELEMENTS:
            arrays = {name: numpy_helper.to_array(self.values[name]) for name in inputs}
        else:
            return
        results = ReferenceEvaluator(node, opsets=self.opsets).run(None, arrays)
        for name, result in zip(node.output, results, strict=True):
            self.add_constant(name, numpy_helper.from_array(np.asarray(result)))


def _walk(graph: onnx.GraphProto, tensors: _Tensors, times: int, parent: str | None) -> Iterator[Node]:
    for constant in graph.initializer:
        tensors.add_constant(constant.name, constant)
    for node in graph.node:
        tensors.add_outputs(node)
        yield Node(node.name, list(node.input), list(node.output), times * _multiply_adds(node, tensors), parent)
        for body in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
            turns = _enter(node, body, tensors)
            yield from _walk(body, tensors, times * turns, node.name)
            if node.op_type == "Scan":
                _leave_scan(node, body, tensors, turns)


def _enter(node: NodeProto, body: onnx.GraphProto, tensors: _Tensors) -> int:
    """Declare a body's inputs. Gives how many times it runs, or 1 if that depends on the data."""
    for body_input in body.input:
        tensors.declare(body_input.name, body_input.type)
    if node.op_type == "Loop" and node.input[0] in tensors.values:
        return int(numpy_helper.to_array(tensors.values[node.input[0]]).item())
    if node.op_type != "Scan":
        return 1
    states = len(node.input) - _attribute(node, "num_scan_inputs")
    for index, (outer, inner) in enumerate(zip(node.input, body.input, strict=True)):
        shape = tensors.shape(outer) if index < states else tensors.shape(outer)[1:]
        tensors.declare(inner.name, helper.make_tensor_type_proto(inner.type.tensor_type.elem_type, shape))
    return math.prod(tensors.shape(node.input[-1])[:1])


def _leave_scan(node: NodeProto, body: onnx.GraphProto, tensors: _Tensors, turns: int) -> None:
    states = len(node.input) - _attribute(node, "num_scan_inputs")
    for index, (outer, inner) in enumerate(zip(node.output, body.output, strict=True)):
        shape = tensors.shape(inner.name) if index < states else [turns, *tensors.shape(inner.name)]
        tensors.declare(outer, helper.make_tensor_type_proto(inner.type.tensor_type.elem_type, shape))


def _multiply_adds(node: NodeProto, tensors: _Tensors) -> int:
    """Products, convolutions and attention count. The other operators make one pass over their input."""
    kind = node.op_type
    if len(node.input) < 2:
        return 0
    left = tensors.shape(node.input[0])
    right = tensors.shape(node.input[1])
    output = tensors.shape(node.output[0])
    rows = math.prod(left[:-1]) if left else TOKENS
    if kind == "MatMulNBits":
        return rows * _attribute(node, "K") * _attribute(node, "N")
    if "MatMul" in kind:
        return rows * math.prod(right) if len(right) == 2 else math.prod(output) * math.prod(left[-1:])
    if kind == "Gemm":
        return math.prod(output[:1]) * math.prod(right)
    if kind == "Conv":
        return math.prod(output) * math.prod(right[1:])
    if kind == "LinearAttention":  # Each token reads, writes and reads again a state of one square for each head.
        return 3 * math.prod(left) * math.prod(left[-1:]) // max(_attribute(node, "q_num_heads"), 1)
    if "Attention" in kind:  # The scores, and then the sum of the values.
        return 2 * math.prod(left) * TOKENS
    return 0


def _attribute(node: NodeProto, name: str) -> int:
    return next((int(attribute.i) for attribute in node.attribute if attribute.name == name), 0)
