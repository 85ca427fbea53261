"""The table of execution providers, and the devices that a name stands for."""

import json
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import onnxruntime

ENTRY_POINT = "sr_onnx.providers"


class ProviderError(Exception):
    """A device or a graph cannot be used."""


@dataclass(frozen=True, kw_only=True)
class Provider:
    """One row of the table. A package adds its own under the entry point `sr_onnx.providers`."""

    name: str
    execution_provider: str
    wheel: str  # Its name for pip; or, with spaces, words that say what else to install.
    # From the unit, which is what follows the colon in a device's name, and the graph's threads.
    options: Callable[[str, int], Mapping[str, Any]] = lambda unit, threads: {}
    units: str = ""  # A pattern for them.
    default_unit: str = ""
    auto_units: tuple[str, ...] = ()  # Those that `auto` tries.
    bucketed_units: str | None = None  # A pattern for those that compile a graph for each shape.
    precisions: tuple[str, ...] = ("float32",)
    operators: Collection[str] | None = ()  # Those it has beyond the portable target's. `None` is all.
    own_memory: bool = False
    # From its options and a folder, the options with which it keeps compiled programs there.
    with_cache: Callable[[Mapping[str, Any], Path], Mapping[str, Any]] | None = None
    cache_obstacle: Callable[[str], str | None] = lambda unit: None  # Why a unit could not read them back.
    holds_one_program: bool = False  # Whether it loads or compiles a program whenever the shape changes.
    needs_fixed_lengths: bool = False  # Whether it declines nodes of free shape, and so gets a session for each bucket.
    rewrites_graphs: bool = False  # Whether it gets graphs in the form for a GPU; see `sr_providers.rewriting`.

    @property
    def tried(self) -> bool:
        """Whether our own tests run on it."""
        return self.name in ("cpu", "openvino")


def _openvino_options(unit: str, threads: int) -> dict[str, str]:
    # Left to itself, OpenVINO takes every core and may lower the precision. An NPU has only float16.
    by_kind = {
        "CPU": {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": str(threads), "ENABLE_CPU_PINNING": "NO"},
        "GPU": {"INFERENCE_PRECISION_HINT": "f32"},
        "NPU": {},
    }
    kind = unit.partition(".")[0]
    return {"device_type": unit, "load_config": json.dumps({kind: by_kind[kind]})}


def _openvino_with_cache(options: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    # The option `cache_dir` would set one folder for the whole process.
    by_kind = {kind: config | {"CACHE_DIR": str(folder)} for kind, config in json.loads(options["load_config"]).items()}
    return {**options, "load_config": json.dumps(by_kind)}


def _openvino_cache_obstacle(unit: str) -> str | None:
    # Without this library it writes a program for the CPU at each start, fails to read it, and says nothing.
    bundled = [path.name for path in Path(onnxruntime.__file__).parent.glob("capi/libopenvino*")]
    if unit == "CPU" and bundled and not any("ir_frontend" in name for name in bundled):
        return "this onnxruntime-openvino lacks libopenvino_ir_frontend, which reads a CPU's programs back"
    return None


_CUDA_OPERATORS = (
    "Attention",
    "Gelu",
    "Loop",
    "RMSNormalization",
    "RotaryEmbedding",
    "com.microsoft.BiasGelu",
    "com.microsoft.FastGelu",
    "com.microsoft.GroupQueryAttention",
    "com.microsoft.LinearAttention",
    "com.microsoft.MultiHeadAttention",
    "com.microsoft.QuickGelu",
    "com.microsoft.SkipSimplifiedLayerNormalization",
)

# In the order in which `auto` tries them.
_BUILT_IN = (
    Provider(
        name="cuda",
        execution_provider="CUDAExecutionProvider",
        wheel="onnxruntime-gpu",
        options=lambda unit, _: {"device_id": unit, "use_tf32": "0", "arena_extend_strategy": "kSameAsRequested"},
        units=r"\d+",
        default_unit="0",
        auto_units=("0",),
        precisions=("float32", "float16"),
        operators=_CUDA_OPERATORS,
        own_memory=True,
        rewrites_graphs=True,
    ),
    Provider(
        name="rocm",
        execution_provider="MIGraphXExecutionProvider",
        wheel="onnxruntime-migraphx",
        options=lambda unit, _: {"device_id": unit},
        units=r"\d+",
        default_unit="0",
        auto_units=("0",),
        bucketed_units=".*",
        precisions=("float32", "float16"),
        own_memory=True,
        with_cache=lambda options, folder: {**options, "migraphx_model_cache_dir": str(folder)},
        holds_one_program=True,
    ),
    Provider(
        name="coreml",
        execution_provider="CoreMLExecutionProvider",
        wheel="onnxruntime on a Mac with Apple silicon",
        options=lambda *_: {"ModelFormat": "MLProgram", "MLComputeUnits": "ALL"},
        auto_units=("",),
        bucketed_units=".*",
        precisions=("float32", "float16"),
        with_cache=lambda options, folder: {**options, "ModelCacheDirectory": str(folder)},
        needs_fixed_lengths=True,
    ),
    Provider(
        name="openvino",
        execution_provider="OpenVINOExecutionProvider",
        wheel="onnxruntime-openvino",
        options=_openvino_options,
        units=r"CPU|[GN]PU(\.\d+)?",
        default_unit="CPU",
        auto_units=("GPU", "CPU"),
        bucketed_units="NPU.*",
        with_cache=_openvino_with_cache,
        cache_obstacle=_openvino_cache_obstacle,
    ),
    Provider(
        name="cpu",
        execution_provider="CPUExecutionProvider",
        wheel="onnxruntime",
        precisions=("float32", "int8", "int4"),
        operators=None,
    ),
)
_UPSTREAM_NAMES = {
    r"xpu(:0)?": "openvino:GPU",
    r"xpu:(\d+)": r"openvino:GPU.\1",
    r"npu(:0)?": "openvino:NPU",
    r"npu:(\d+)": r"openvino:NPU.\1",
    "mps": "coreml",
}
_RIVAL_WHEELS = ("", "-gpu", "-migraphx", "-rocm", "-openvino", "-directml")


@cache
def providers() -> dict[str, Provider]:
    table = {provider.name: provider for provider in _BUILT_IN}
    for entry in metadata.entry_points(group=ENTRY_POINT):
        try:
            added = entry.load()
            table[added.name] = added
        except Exception as error:  # Someone else's code.
            raise ProviderError(
                f"the provider {entry.value} cannot be loaded ({error}); uninstall its package"
            ) from error
    return table


def _has_unit(provider: Provider, unit: str) -> bool:
    return unit != "" and re.fullmatch(provider.units, unit, re.IGNORECASE) is not None


def _from_upstream(name: str) -> str:
    """Our name for a device that upstream calls otherwise."""
    for pattern, ours in _UPSTREAM_NAMES.items():
        if match := re.fullmatch(pattern, name):
            return match.expand(ours)
    return name


@dataclass(frozen=True)
class Device:
    """A provider and one of its units, as in `cuda:1`."""

    provider: Provider
    unit: str = ""

    @classmethod
    def named(cls, name: str) -> "Device":
        kind, colon, unit = _from_upstream(name).partition(":")
        provider = providers().get(kind)
        if provider is None or (colon and not _has_unit(provider, unit)):
            raise ProviderError(
                f"the device {name!r} is not supported; use auto, cpu, cuda:N, rocm:N, openvino[:CPU|GPU|NPU] "
                "or coreml (see sr-serve --list-devices)"
            )
        if kind == "openvino":
            unit = unit.upper()
        return cls(provider, unit or provider.default_unit)

    def __str__(self) -> str:
        return f"{self.provider.name}:{self.unit}" if self.unit else self.provider.name

    @property
    def bucketed(self) -> bool:
        pattern = self.provider.bucketed_units
        return pattern is not None and bool(re.fullmatch(pattern, self.unit))

    @property
    def needs_portable_pack(self) -> bool:
        return self.provider.operators is not None and not self.provider.rewrites_graphs

    @property
    def missing(self) -> str | None:
        """Why this installation lacks the device, and the remedy."""
        provider = self.provider
        if provider.execution_provider in onnxruntime.get_available_providers():
            return None
        requirement = "./deploy/cuda (in a clone of sr-onnx)" if provider.name == "cuda" else provider.wheel
        swap = f"run: pip uninstall {' '.join(installed_wheels())} && pip install {requirement}"
        remedy = f"it needs {provider.wheel}" if " " in provider.wheel else swap
        return f"the installed ONNX Runtime has no {provider.execution_provider}; {remedy}"

    def objection(self, precision: str, operators: Collection[str]) -> str | None:
        """Why a pack cannot run here, and the remedy."""
        provider = self.provider
        if precision not in provider.precisions:
            return f"{self} runs {' or '.join(provider.precisions)}, not {precision}; use a float32 pack as it is"
        if provider.operators is None:
            return None
        if lacking := sorted(set(operators) - set(provider.operators)):
            return f"{self} lacks the operator {lacking[0]}; export the model with --target portable"
        return None


CPU = Device(_BUILT_IN[-1])


def accelerators() -> list[Device]:
    """Those that `auto` may try here."""
    devices = (Device(provider, unit) for provider in providers().values() for unit in provider.auto_units)
    return [device for device in devices if not device.missing]


@cache
def installed_wheels() -> list[str]:
    names = [f"onnxruntime{suffix}" for suffix in _RIVAL_WHEELS]
    return [name for name in names if any(metadata.distributions(name=name))]


def require_one_wheel() -> None:
    wheels = installed_wheels()
    if len(wheels) > 1:
        raise ProviderError(
            f"{' and '.join(wheels)} are both installed, and overwrite each other's files; "
            f"run pip uninstall {' '.join(wheels)}, then install the one that you want"
        )
