"""Tensors that stay in a device's memory between runs."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import onnxruntime
from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]


class Tensor(ABC):
    """A contiguous tensor that a graph reads or writes through IO binding, with no copy."""

    shape: Shape
    dtype: np.dtype[Any]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @abstractmethod
    def __getitem__(self, indices: slice) -> Self:
        """A view of a range of the first axis."""

    @abstractmethod
    def create_zeros(self, shape: Shape) -> Self:
        """A new tensor with the same dtype, on the same device."""

    @abstractmethod
    def copy_from(self, source: Self, token_count: int) -> None:
        """`self[..., :token_count, :] = source[..., :token_count, :]`. The other axes must have equal lengths."""

    @abstractmethod
    def to_array(self) -> Array:
        """A view if the tensor is in host memory, else a copy."""

    @abstractmethod
    def bind_input(self, binding: onnxruntime.IOBinding, name: str) -> None:
        """The caller keeps the tensor alive for as long as it uses `binding`."""

    @abstractmethod
    def bind_output(self, binding: onnxruntime.IOBinding, name: str) -> None:
        """As `bind_input`."""


Inputs = Mapping[str, Array | Tensor]


class HostTensor(Tensor):
    """An ONNX Runtime value over a NumPy array's memory."""

    def __init__(self, array: Array) -> None:
        self._array = array
        self.shape = array.shape
        self.dtype = array.dtype

    def __getitem__(self, indices: slice) -> Self:
        return type(self)(self._array[indices])

    def create_zeros(self, shape: Shape) -> Self:
        return type(self)(np.zeros(shape, self.dtype))

    def copy_from(self, source: Self, token_count: int) -> None:
        self._array[..., :token_count, :] = source._array[..., :token_count, :]

    def to_array(self) -> Array:
        return self._array

    def bind_input(self, binding: onnxruntime.IOBinding, name: str) -> None:
        binding.bind_ortvalue_input(name, onnxruntime.OrtValue.ortvalue_from_numpy(self._array))

    def bind_output(self, binding: onnxruntime.IOBinding, name: str) -> None:
        binding.bind_ortvalue_output(name, onnxruntime.OrtValue.ortvalue_from_numpy(self._array))


def to_array(value: Array | Tensor) -> Array:
    return value.to_array() if isinstance(value, Tensor) else value


def parse_dtype(type_name: str) -> np.dtype[Any]:
    """From ONNX Runtime's name, such as `tensor(float)`."""
    element_name = type_name.removeprefix("tensor(").removesuffix(")")
    return np.dtype("float32" if element_name == "float" else element_name)
