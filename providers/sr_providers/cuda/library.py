"""The functions of the CUDA runtime that ONNX Runtime's Python API does not expose."""

import ctypes
import sys
from ctypes import c_int, c_size_t, c_uint, c_void_p
from functools import cache
from typing import Any

import onnxruntime

from sr_providers.devices import ProviderError

INFER_DIRECTION = 4  # cudaMemcpyDefault
_OUT_OF_MEMORY = 2  # cudaErrorMemoryAllocation

_ARGUMENT_TYPES: dict[str, list[type[Any]]] = {
    "cudaSetDevice": [c_int],
    "cudaStreamCreateWithFlags": [c_void_p, c_uint],
    "cudaStreamSynchronize": [c_void_p],
    "cudaMallocAsync": [c_void_p, c_size_t, c_void_p],
    "cudaFreeAsync": [c_void_p, c_void_p],
    "cudaMemsetAsync": [c_void_p, c_int, c_size_t, c_void_p],
    "cudaMemcpyAsync": [c_void_p, c_void_p, c_size_t, c_int, c_void_p],
    "cudaMemcpy2DAsync": [c_void_p, c_size_t, c_void_p, c_size_t, c_size_t, c_size_t, c_int, c_void_p],
}


@cache
def load_runtime() -> ctypes.CDLL:
    """The library that ONNX Runtime uses. A function that fails raises `MemoryError` or `ProviderError`."""
    onnxruntime.preload_dlls()
    major_version = onnxruntime.cuda_version.partition(".")[0]
    name = f"cudart64_{major_version}.dll" if sys.platform == "win32" else f"libcudart.so.{major_version}"
    try:
        library = ctypes.CDLL(name)
    except OSError as error:
        raise ProviderError(
            f"cannot load the CUDA runtime ({error}); docs/devices.md says how to install it"
        ) from error
    library.cudaGetErrorString.restype = ctypes.c_char_p

    def check_status(status: Any, function: Any, _: Any) -> Any:
        if status:
            library.cudaGetLastError()  # Clears the error, which ONNX Runtime would report as its next kernel's.
            message = f"{function.__name__} failed: {library.cudaGetErrorString(status).decode()}"
            raise MemoryError(message) if status == _OUT_OF_MEMORY else ProviderError(message)
        return status

    for function_name, argument_types in _ARGUMENT_TYPES.items():
        function = getattr(library, function_name)
        function.argtypes = argument_types
        function.errcheck = check_status
    return library


def create_stream(device_index: int) -> int:
    """A stream that does not synchronize with the default stream. It lives as long as the process."""
    runtime = load_runtime()
    stream = c_void_p()
    runtime.cudaSetDevice(device_index)
    runtime.cudaStreamCreateWithFlags(ctypes.byref(stream), 1)
    return stream.value or 0
