"""What one device gives its graphs: a lock that serializes their runs, and the memory for their tensors."""

import math
import threading
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import onnxruntime

from sr_providers.tensor import Array, HostTensor, Shape, Tensor

BoundRun = Callable[[Mapping[str, Array]], dict[str, Array]]

# Runs on the host are serialized, so all sessions can share one arena instead of each keeping its own peak.
onnxruntime.create_and_register_allocator(
    onnxruntime.OrtMemoryInfo(
        "Cpu", onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, onnxruntime.OrtMemType.DEFAULT
    ),
    onnxruntime.OrtArenaCfg({}),
)


class Executor:
    """Keeps tensors in host memory, which every execution provider can read. `CudaExecutor` keeps them on a GPU."""

    execution_provider = "CPUExecutionProvider"  # The one that reads and writes these tensors in place.
    device_type = "cpu"
    device_index = 0
    # After a run with more input than this, the arena frees its unused regions. Smaller runs are faster keeping them.
    shrink_threshold_bytes = 16 * 2**20
    shrink_interval_seconds = math.inf  # It also does so this often.

    def __init__(self) -> None:
        self.lock = threading.Lock()

    def create_zeros(self, shape: Shape) -> Tensor:
        return HostTensor(np.zeros(shape, np.float32))

    def wrap_output(self, value: Any) -> Tensor:
        """`value` is an `OrtValue` that a run allocated on this device."""
        # Copied, because a value that lives on in the arena would keep its whole region from being freed.
        return HostTensor(value.numpy().copy())

    def synchronize(self) -> None:
        """Wait until all writes to tensors are visible to a run."""


# Each session has its own thread pool, so this lock is what keeps the process within its thread budget.
HOST = Executor()
