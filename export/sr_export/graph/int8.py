"""A matmul in 8-bit integers, for any builder.

- Each token has its own scale, so other sequences in the batch cannot change its output.
- Inputs are rotated by a Hadamard matrix first, which spreads an outlier over its block. The inverse rotation is
  folded into the weights.
- Weights stay within -63..63. Without VNNI, x86 adds two 8-bit products in 16 bits, and wider weights saturate.
"""

import math

import numpy as np

from sr_export.graph import Value
from sr_export.graph.rounding import build_hadamard
from sr_providers import Array

_BLOCK_SIZE = 64
# For a matmul with few outputs, a rotation of _BLOCK_SIZE would take a tenth of the time.
_SMALL_BLOCK_SIZE = 32
_SMALL_OUT_WIDTH = 512
_MAX_WEIGHT = 63
_ZERO_POINT = np.array(128, np.uint8)


def project(x: Value, matrix: Array) -> Value:
    """As `blocks.project`."""
    if x.name not in x.graph.quantized:
        block = math.gcd(x.width, _SMALL_BLOCK_SIZE if len(matrix) < _SMALL_OUT_WIDTH else _BLOCK_SIZE)
        rotated_input = x.reshape(-1, block).op("MatMul", build_hadamard(block)).reshape(-1, x.width)
        x.graph.quantized[x.name] = *_quantize_rows(rotated_input), block
    rows, row_scales, block = x.graph.quantized[x.name]
    rotated = (matrix.reshape(-1, block) @ build_hadamard(block)).reshape(matrix.shape)
    weights, scales = x.graph.quantizer.quantize(x, rotated, max_value=_MAX_WEIGHT, input_rotation=block)
    return rows.op("com.microsoft.MatMulIntegerToFloat", weights.T, row_scales, scales, _ZERO_POINT, width=len(matrix))


def _quantize_rows(x: Value) -> tuple[Value, Value]:
    # Two reductions read less than Abs and one, which would write the whole tensor again.
    max_abs = x.op("ReduceMax", [1]).op("Max", x.op("ReduceMin", [1]).op("Neg"), 1e-20)
    scales = max_abs * (1 / 127)
    # One block a row is three times as fast as a scale for each index of axis 0, or as dividing first.
    zero_points = None if x.graph.portable else x.graph.add_constant(_ZERO_POINT).op("Expand", scales.op("Shape"))
    return x.op("QuantizeLinear", scales, zero_points, axis=1, block_size=x.width), scales
