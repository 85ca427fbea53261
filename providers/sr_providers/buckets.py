"""Length buckets, for providers that compile a graph for each shape. Portable graphs ignore padding of zeros."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Arrays = Mapping[str, NDArray[Any]]
Shapes = Mapping[str, Sequence[Any]]  # An axis of free length has a name.

SMALLEST = 64  # Also the most rows of a usual pass, so that only the token count makes new shapes.

_TRACED_ROWS = "batch_size"  # Each of these is a whole padded row.
# The first of these that a graph has is the axis that grows with a text. A decoder's own tokens are few.
_TEXT_AXES = ("slots", "prompt_tokens", "tokens", "sequence_length", "length")


def lengths(inputs: Arrays, shapes: Shapes) -> dict[str, int]:
    """The true length of each free axis."""
    found = {}
    for name, array in inputs.items():
        for axis, length in zip(shapes[name], array.shape, strict=True):
            if isinstance(axis, str):
                found[axis] = length
    return found


def pad(inputs: Arrays, shapes: Shapes) -> Arrays:
    padded = {}
    for name, array in inputs.items():
        axes = zip(shapes[name], array.shape, strict=True)
        widths = [(0, _bucket(axis, length) - length) for axis, length in axes]
        padded[name] = np.pad(array, widths) if any(after for _, after in widths) else array
    return padded


def shortest(shapes: Shapes) -> dict[str, int]:
    """The smallest bucket of each free axis."""
    return {axis: _bucket(axis, 1) for shape in shapes.values() for axis in shape if isinstance(axis, str)}


def text_lengths(shapes: Shapes, most_tokens: int) -> Iterator[dict[str, int]]:
    """The length of each free axis, for each bucket that a text of up to `most_tokens` can fall into."""
    others = shortest(shapes)
    text_axis = next((axis for axis in _TEXT_AXES if axis in others), None)
    length = SMALLEST
    while text_axis and length <= _bucket(text_axis, most_tokens):
        yield others | {text_axis: length}
        length *= 2


def _bucket(axis: object, length: int) -> int:
    """The length to which an axis is padded. A fixed axis stays as it is."""
    if not isinstance(axis, str):
        return length
    smallest = 1 if axis == _TRACED_ROWS else SMALLEST
    next_power_of_two = 1 << (length - 1).bit_length()
    return max(smallest, next_power_of_two)


def cut(output: NDArray[Any], shape: Sequence[Any], true_lengths: Mapping[str, int]) -> NDArray[Any]:
    return output[tuple(slice(true_lengths.get(axis)) for axis in shape)]
