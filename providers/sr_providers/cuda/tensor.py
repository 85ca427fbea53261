"""Tensors in a GPU's memory."""

import ctypes
import math
import weakref
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import onnxruntime
from numpy.typing import DTypeLike

from sr_providers.cuda.library import INFER_DIRECTION, create_stream, load_runtime
from sr_providers.tensor import Array, Shape, Tensor


class Stream:
    """A CUDA stream, and the device that it belongs to."""

    def __init__(self, device_index: int) -> None:
        self.device_index = device_index
        self.handle = create_stream(device_index)

    def synchronize(self) -> None:
        load_runtime().cudaStreamSynchronize(self.handle)


class _Allocation:
    """Memory from the driver's pool, which returns freed blocks to the GPU at the next synchronization."""

    def __init__(self, byte_count: int, stream: Stream) -> None:
        runtime = load_runtime()
        pointer = ctypes.c_void_p()
        runtime.cudaMallocAsync(ctypes.byref(pointer), max(byte_count, 1), stream.handle)
        self.address = pointer.value or 0
        weakref.finalize(self, runtime.cudaFreeAsync, self.address, stream.handle).atexit = False


@dataclass(frozen=True, eq=False)
class CudaTensor(Tensor):
    """Its copies are enqueued on `stream`. `owner` keeps the memory at `address` allocated."""

    shape: Shape
    dtype: np.dtype[Any]
    address: int
    stream: Stream
    owner: object

    @classmethod
    def allocate_zeros(cls, shape: Shape, dtype: DTypeLike, stream: Stream) -> Self:
        runtime = load_runtime()
        runtime.cudaSetDevice(stream.device_index)
        byte_count = math.prod(shape) * np.dtype(dtype).itemsize
        allocation = _Allocation(byte_count, stream)
        runtime.cudaMemsetAsync(allocation.address, 0, byte_count, stream.handle)
        return cls(shape, np.dtype(dtype), allocation.address, stream, allocation)

    def __getitem__(self, indices: slice) -> Self:
        start, stop, _ = indices.indices(self.shape[0])
        address = self.address + start * self._count_bytes(first_axis=1)
        return replace(self, shape=(stop - start, *self.shape[1:]), address=address)

    def create_zeros(self, shape: Shape) -> Self:
        return self.allocate_zeros(shape, self.dtype, self.stream)

    def copy_from(self, source: Self, token_count: int) -> None:
        load_runtime().cudaMemcpy2DAsync(
            self.address,
            self._count_bytes(first_axis=-2),
            source.address,
            source._count_bytes(first_axis=-2),
            token_count * self._count_bytes(first_axis=-1),
            math.prod(self.shape[:-2]),
            INFER_DIRECTION,
            self.stream.handle,
        )
        if not isinstance(source.owner, _Allocation):  # An arena reuses freed memory without waiting for this stream.
            self.stream.synchronize()

    def to_array(self) -> Array:
        array = np.empty(self.shape, self.dtype)
        load_runtime().cudaMemcpyAsync(
            array.ctypes.data, self.address, array.nbytes, INFER_DIRECTION, self.stream.handle
        )
        self.stream.synchronize()
        return array

    def bind_input(self, binding: onnxruntime.IOBinding, name: str) -> None:
        binding.bind_input(name, "cuda", self.stream.device_index, self.dtype.type, self.shape, self.address)

    def bind_output(self, binding: onnxruntime.IOBinding, name: str) -> None:
        binding.bind_output(name, "cuda", self.stream.device_index, self.dtype.type, self.shape, self.address)

    def _count_bytes(self, first_axis: int) -> int:
        return math.prod(self.shape[first_axis:]) * self.dtype.itemsize
