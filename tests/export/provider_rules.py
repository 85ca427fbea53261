"""The nodes that MIGraphX and CoreML support, read from ONNX Runtime's source and wheels. Neither has been run.

MIGraphX: the list `mgx_supported_ops`, as the provider library of onnxruntime-migraphx 1.27.1 builds it. The conditions
are those of `IsUnsupportedOpMode`, in onnxruntime/core/providers/migraphx/migraphx_execution_provider.cc.

CoreML, as an ML Program: tools/mobile_helpers/coreml_supported_mlprogram_ops.md in the macOS wheel of onnxruntime
1.32.0, with Gather, Pad and ReduceMin, which that page omits and the wheel's library builds. The conditions are that
library's checks, and those of onnxruntime/core/providers/coreml/builders/. Where versions of the source differ,
as on integer arithmetic, the stricter holds.

Both lists are cut down to what a Transformer might use. MIGraphX names `If` and `Loop` too, but CoreML does not.
"""

from dataclasses import dataclass

import onnx
from onnx import TensorProto

MIGRAPHX = {
    *("Abs", "Add", "And", "ArgMax", "ArgMin", "Cast", "Ceil", "Clip", "Concat", "ConstantOfShape", "Conv", "Cos"),
    *("CumSum", "Div", "Elu", "Equal", "Erf", "Exp", "Expand", "Flatten", "Floor", "Gather", "GatherElements"),
    *("GatherND", "Gemm", "Greater", "Identity", "LeakyRelu", "Less", "Log", "LogSoftmax", "MatMul", "Max", "Min"),
    *("Mod", "Mul", "Neg", "Not", "Or", "Pad", "Pow", "Range", "Reciprocal", "ReduceMax", "ReduceMean", "ReduceMin"),
    *("ReduceSum", "Relu", "Reshape", "Round", "Shape", "Sigmoid", "Sin", "Slice", "Softmax", "Softplus", "Split"),
    *("Sqrt", "Squeeze", "Sub", "Tanh", "Tile", "Transpose", "Trilu", "Unsqueeze", "Where", "LayerNormalization"),
}
COREML = {
    *("Add", "And", "ArgMax", "Cast", "Ceil", "Clip", "Concat", "Conv", "Cos", "Div", "Elu", "Erf", "Exp", "Gather"),
    *("GatherND", "Gelu", "Gemm", "Identity", "LayerNormalization", "LeakyRelu", "MatMul", "Max", "Mul", "Pad", "Pow"),
    *("Reciprocal", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum", "Relu", "Reshape", "Round", "Shape"),
    *("Sigmoid", "Sin", "Slice", "Softmax", "Softplus", "Split", "Sqrt", "Squeeze", "Sub", "Tanh", "Tile"),
    *("Transpose", "Unsqueeze", "Where"),
}

# By operator, the index of the first input that must be static. All later ones must be too.
_MIGRAPHX_STATIC_INPUTS = {"Range": 0, "ConstantOfShape": 0} | dict.fromkeys(
    ("Expand", "Pad", "ReduceSum", "Reshape", "Slice", "Split", "Squeeze", "Tile", "Unsqueeze"), 1
)
_COREML_STATIC_INPUTS = dict.fromkeys(
    (
        *("Clip", "Conv", "GatherND", "Gemm", "LayerNormalization", "Pad", "ReduceMax", "ReduceMean", "ReduceMin"),
        *("ReduceSum", "Reshape", "Slice", "Split", "Squeeze", "Unsqueeze"),
    ),
    1,
)
_COREML_TAKES_INTEGERS = {"Cast", "Gather", "Slice"}
_COREML_MAX_RANK = 5
_COREML_MAX_CONV_LENGTH = 16_384


def check_migraphx_support(graph):
    """For a graph with dynamic lengths. MIGraphX itself folds whatever follows from shapes and constants."""
    static_values = {constant.name for constant in graph.initializer} | {""}
    for node in graph.node:
        if node.op_type not in MIGRAPHX:
            yield f"{node.name}: it has no {node.op_type}"
        if not static_values.issuperset(node.input[_MIGRAPHX_STATIC_INPUTS.get(node.op_type, len(node.input)) :]):
            yield f"{node.name}: an argument depends on the data"
        if node.op_type == "Shape" or static_values.issuperset(node.input):
            static_values.update(node.output)


@dataclass(frozen=True)
class _Tensor:
    element_type: int
    shape: list[int]  # A length that is not known is 0.


def check_coreml_support(model):
    """For a graph with fixed lengths, after ONNX Runtime has folded its constants."""
    graph = onnx.shape_inference.infer_shapes(model).graph
    constants = {constant.name: _Tensor(constant.data_type, list(constant.dims)) for constant in graph.initializer}
    tensors = {}
    for value in (*graph.input, *graph.value_info, *graph.output):
        tensor_type = value.type.tensor_type
        tensors[value.name] = _Tensor(tensor_type.elem_type, [axis.dim_value for axis in tensor_type.shape.dim])
    tensors |= constants
    for node in graph.node:
        for reason in _check_coreml_node(node, tensors, constants):
            yield f"{node.name}: {reason}"


def _check_coreml_node(node, tensors, constants):
    op_type = node.op_type
    inputs = [tensors[name] for name in node.input if name]
    outputs = [tensors[name] for name in node.output if name]
    if op_type not in COREML:
        yield f"it has no {op_type}"
    if any(
        name and name not in constants for name in node.input[_COREML_STATIC_INPUTS.get(op_type, len(node.input)) :]
    ):
        yield "an argument is not a constant"
    if inputs[0].element_type != TensorProto.FLOAT and op_type not in _COREML_TAKES_INTEGERS:
        yield "its input is not a float"
    for tensor in (*inputs, *outputs):
        if len(tensor.shape) > _COREML_MAX_RANK or 0 in tensor.shape:
            yield f"the shape {tensor.shape} is empty, free or of too many axes"
    if op_type == "MatMul" and any(len(tensor.shape) == 1 for tensor in inputs):
        yield "a factor is a vector"
    if op_type == "Reshape" and not inputs[0].shape:
        yield "its input is a scalar"
    if op_type == "Conv" and (len(inputs[0].shape) > 4 or max(inputs[0].shape) > _COREML_MAX_CONV_LENGTH):
        yield f"it cannot convolve the shape {inputs[0].shape}"
