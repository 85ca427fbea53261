"""Build the root project with `onnxruntime-gpu` and its CUDA libraries instead of `onnxruntime`."""

import re
import tomllib
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.metadata.plugin.interface import MetadataHookInterface

_ROOT = Path(__file__).resolve().parents[2]
_PYPROJECT = tomllib.loads((_ROOT / "pyproject.toml").read_text(encoding="utf-8"))


class CudaMetadataHook(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        metadata.update({field: _PYPROJECT["project"][field] for field in metadata["dynamic"]})
        metadata["version"] += "+cuda"
        metadata["dependencies"] = [
            re.sub(r"^onnxruntime(?![\w-])", "onnxruntime-gpu[cuda,cudnn]", requirement)
            for requirement in metadata["dependencies"]
        ]


class RootPackagesHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        for package in _PYPROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]:
            build_data["force_include"][str(_ROOT / package)] = Path(package).name
        build_data["extra_metadata"][str(_ROOT / "LICENSE")] = "LICENSE"
