"""Round-to-nearest quantization of a matrix to integers and scales."""

import math
from typing import Protocol

import numpy as np

from sr_providers import Array

_MIN_SCALE = np.float32(1e-20)


class Input(Protocol):
    """The value in a graph that a matrix multiplies, [tokens, width]."""

    @property
    def name(self) -> str: ...

    @property
    def width(self) -> int: ...


class WeightQuantizer:
    """Quantizes the matrices of one graph by round-to-nearest."""

    def __init__(self) -> None:
        self.observed: list[Input] = []  # Each matrix's input, in the builder's order.

    def observe(self, x: Input) -> None:
        """A calibrating build calls this wherever the quantized build calls `quantize`, and in the same order."""
        self.observed.append(x)

    def quantize(
        self, x: Input, matrix: Array, *, max_value: int, block: int | None = None, input_rotation: int = 1
    ) -> tuple[Array, Array]:
        """Integers and scales for a matrix that is [out, in], and multiplies `x` rotated in blocks of `input_rotation`.

        Without `block`, integers lie in -max_value..max_value and the scales are [out].
        With it, they lie in -max_value-1..max_value and the scales, which may be negative, are [out, in / block].
        """
        return round_to_nearest(matrix, max_value, block)


def round_to_nearest(matrix: Array, max_value: int, block: int | None = None) -> tuple[Array, Array]:
    """As `WeightQuantizer.round`."""
    scales = compute_scales(matrix, max_value, block)
    groups = matrix.reshape(scales.size, -1)  # The weights that share a scale.
    integers = np.minimum(np.rint(groups / scales.reshape(-1, 1)), max_value)
    return integers.astype(np.int8).reshape(matrix.shape), scales


def compute_scales(matrix: Array, max_value: int, block: int | None) -> Array:
    if block is None:
        return np.asarray(np.maximum(np.abs(matrix).max(axis=1), _MIN_SCALE) / np.float32(max_value))
    blocks = matrix.reshape(-1, block)
    extremes = blocks[np.arange(len(blocks)), np.abs(blocks).argmax(axis=1)]
    extremes[np.abs(extremes) < _MIN_SCALE] = _MIN_SCALE
    # The negative side has one more integer, so each block's extreme weight is mapped there, whatever its sign.
    return np.asarray(extremes / np.float32(-max_value - 1)).reshape(len(matrix), -1)


def build_hadamard(size: int) -> Array:
    """Orthogonal and symmetric, so it is its own inverse."""
    matrix = np.ones((1, 1), np.float32)
    while len(matrix) < size:
        matrix = np.block([[matrix, matrix], [matrix, -matrix]])
    return matrix / np.float32(math.sqrt(size))
