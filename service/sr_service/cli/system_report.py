"""The lines of `--check` that describe the installation and the machine. None names the host or its user."""

import platform
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from sr_commands.arguments import version
from sr_providers import Device, devices, usable_cores, usable_memory
from sr_service.config.memory import gib

_LIBRARIES = ("numpy", "tokenizers")
# Those by which ONNX Runtime chooses its kernels, on x86 and on Arm.
_FEATURES = re.compile(
    r"sse4_\d|avx2?|avx512(f|bw|_vnni|_bf16|_fp16)|avx_vnni|amx_\w+|fma|f16c|asimd(dp|hp)?|i8mm|bf16|s[vm]e2?"
)


def lines() -> Iterator[str]:
    packages = ", ".join(f"{name} {version(name)}" for name in ("sr-onnx", *devices.installed_wheels(), *_LIBRARIES))
    installed = [name for name, provider in devices.providers().items() if not Device(provider).missing]
    yield f"Versions:  {packages}, Python {platform.python_version()}"
    yield f"System:    {platform.platform()}"
    yield from processor_lines(Path("/proc/cpuinfo"))
    yield f"Usable:    {usable_cores()[0]} cores, {gib(usable_memory()[0])}"
    yield f"Providers: {', '.join(installed)}"


def processor_lines(cpuinfo: Path) -> Iterator[str]:
    fields = {}
    for line in cpuinfo.read_text(errors="replace").splitlines() if cpuinfo.is_file() else ():
        key, _, value = line.partition(":")
        fields[key.strip()] = value.strip()
    # An Arm core has numbers instead of a name.
    arm_core = ", ".join(f"{key} {fields[key]}" for key in ("Model", "CPU implementer", "CPU part") if key in fields)
    name = fields.get("model name") or arm_core or platform.processor() or "unknown"
    if flags := fields.get("flags") or fields.get("Features"):
        features = [flag for flag in flags.split() if _FEATURES.fullmatch(flag)]
    else:  # Not Linux.
        extensions = np.show_config(mode="dicts").get("SIMD Extensions", {})
        features = [*extensions.get("baseline", ()), *extensions.get("found", ())]
    yield f"Processor: {name} ({platform.machine()})"
    yield f"Features:  {' '.join(features) or 'none found'}"
