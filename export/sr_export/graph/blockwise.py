"""A matmul whose weights and input have one scale for each block of a row.

It is a single node, which is what a step of one token needs. On long inputs it is half as fast as `int8.py`'s.
"""

import math

import numpy as np

from sr_export.errors import ExportError
from sr_export.graph import Value
from sr_providers import Array

# By bits. With a float32 scale for every 32 weights of 4 bits, a step would take an eighth longer.
_BLOCK_SIZES = {8: 32, 4: 64}
_MIN_BLOCK_SIZE = 16
_INT8_ACCURACY_LEVEL = 4  # The operator's `accuracy_level` at which it rounds its input to 8 bits too.


def project(x: Value, matrix: Array, bits: int) -> Value:
    """As `blocks.project`, with weights of 4 or 8 bits."""
    out_width, in_width = matrix.shape
    block = math.gcd(in_width, _BLOCK_SIZES[bits])
    if block < _MIN_BLOCK_SIZE:
        raise ExportError(
            f"{_MIN_BLOCK_SIZE} does not divide a width of {in_width}, so it cannot be quantized; leave out --precision"
        )
    zero_point = 2 ** (bits - 1)
    integers, scales = x.graph.quantizer.quantize(x, matrix, max_value=zero_point - 1, block=block)
    packed = integers.view(np.uint8) + np.uint8(zero_point)
    if bits == 4:
        packed = packed[:, ::2] | (packed[:, 1::2] << np.uint8(4))
    return x.op(
        "com.microsoft.MatMulNBits",
        packed.reshape(out_width, in_width // block, -1),
        scales,
        width=out_width,
        K=in_width,
        N=out_width,
        bits=bits,
        block_size=block,
        accuracy_level=_INT8_ACCURACY_LEVEL,
    )
