"""Devices, the thread budget, and running a graph. Only `Provider` is public, for those who add a device."""

import os

# ONNX Runtime reads this on import; its Python switch comes too late for the first event.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

from sr_providers.devices import CPU, Device, Provider, ProviderError
from sr_providers.graph import Graph
from sr_providers.machine import usable_cores, usable_memory
from sr_providers.runtime import Runtime
from sr_providers.tensor import Array, Tensor

__all__ = [
    "CPU",
    "Array",
    "Device",
    "Graph",
    "Provider",
    "ProviderError",
    "Runtime",
    "Tensor",
    "usable_cores",
    "usable_memory",
]
