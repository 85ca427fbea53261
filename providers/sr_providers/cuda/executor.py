"""The executor of one NVIDIA GPU."""

from typing import Any

import numpy as np

from sr_providers.cuda.library import load_runtime
from sr_providers.cuda.tensor import CudaTensor, Stream
from sr_providers.executor import Executor
from sr_providers.tensor import Shape, Tensor, parse_dtype


class CudaExecutor(Executor):
    execution_provider = "CUDAExecutionProvider"
    device_type = "cuda"
    shrink_threshold_bytes = 128 * 2**20  # Freeing synchronizes the whole GPU, so a full batch must stay below this.
    shrink_interval_seconds = 60  # Regions have the sizes that were requested, so varying batches fragment them.

    def __init__(self, device_index: int) -> None:
        super().__init__()
        self.device_index = device_index
        self._copy_stream = Stream(device_index)

    def create_zeros(self, shape: Shape) -> Tensor:
        return CudaTensor.allocate_zeros(shape, np.float32, self._copy_stream)

    def wrap_output(self, value: Any) -> Tensor:
        dtype = parse_dtype(value.data_type())
        return CudaTensor(tuple(value.shape()), dtype, value.data_ptr(), self._copy_stream, owner=value)

    def synchronize(self) -> None:
        load_runtime().cudaSetDevice(self.device_index)
        self._copy_stream.synchronize()
