"""`CudaTensor`'s address arithmetic against NumPy. Without a GPU, host memory takes the place of the device's."""

import ctypes
from types import SimpleNamespace
from unittest import mock

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sr_providers.cuda import tensor


class HostMemoryRuntime:
    """The functions of the CUDA runtime that a tensor calls. Each access must lie within a live allocation."""

    def __init__(self):
        self.allocations = {}
        self.cudaSetDevice = lambda device_index: None
        self.cudaFreeAsync = lambda address, stream: self.allocations.pop(address)

    def check_bounds(self, address, byte_count):
        assert any(0 <= address - start <= len(buffer) - byte_count for start, buffer in self.allocations.items())
        return address

    def cudaMallocAsync(self, pointer_reference, byte_count, stream):
        buffer = ctypes.create_string_buffer(b"\xff" * byte_count, byte_count)
        self.allocations[ctypes.addressof(buffer)] = buffer
        pointer_reference._obj.value = ctypes.addressof(buffer)

    def cudaMemsetAsync(self, address, value, byte_count, stream):
        ctypes.memset(self.check_bounds(address, byte_count), value, byte_count)

    def cudaMemcpyAsync(self, target, source, byte_count, direction, stream):
        ctypes.memmove(target, self.check_bounds(source, byte_count), byte_count)

    def cudaMemcpy2DAsync(self, target, target_pitch, source, source_pitch, width, height, direction, stream):
        assert width <= min(target_pitch, source_pitch)
        for row in range(height):
            target_row = self.check_bounds(target + row * target_pitch, width)
            self.cudaMemcpyAsync(target_row, source + row * source_pitch, width, direction, stream)


STREAM = SimpleNamespace(device_index=0, handle=0, synchronize=lambda: None)


@given(st.data(), st.sampled_from([np.float16, np.float32]), st.lists(st.integers(1, 4), min_size=5, max_size=5))
def test_copy_between_slots_of_different_capacities_matches_numpy(data, dtype, sizes):
    slot_count, head_count, source_capacity, target_capacity, head_dim = sizes
    source_slot, target_slot = (data.draw(st.integers(0, slot_count - 1)) for _ in range(2))
    token_count = data.draw(st.integers(0, min(source_capacity, target_capacity)))
    values = np.random.default_rng(0).random((slot_count, head_count, source_capacity, head_dim)).astype(dtype)
    expected = np.zeros((slot_count, head_count, target_capacity, head_dim), dtype)
    expected[target_slot, :, :token_count] = values[source_slot, :, :token_count]

    runtime = HostMemoryRuntime()
    with mock.patch.object(tensor, "load_runtime", lambda: runtime):
        source = tensor.CudaTensor.allocate_zeros(values.shape, dtype, STREAM)
        ctypes.memmove(source.address, values.ctypes.data, values.nbytes)
        target = source.create_zeros(expected.shape)
        source = source[source_slot : source_slot + 1]  # The view alone keeps the memory allocated.
        target[target_slot : target_slot + 1].copy_from(source, token_count)
        np.testing.assert_array_equal(target.to_array(), expected)
    del source, target
    assert not runtime.allocations
