"""Tensors in safetensors files: finding them, and reading them one at a time."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import ml_dtypes  # noqa: F401 - Registers bfloat16 with NumPy, as safetensors requires.
import msgspec
import numpy as np
from safetensors import SafetensorError, safe_open

from sr_export.checkpoint.repository import Repository
from sr_export.errors import ExportError
from sr_providers import Array

MODEL_FILE = "model.safetensors"

_INDEX = "model.safetensors.index.json"
_PICKLE_STEMS = {MODEL_FILE: "pytorch_model", "adapter_model.safetensors": "adapter_model"}
# The first BERT checkpoints use TensorFlow's names.
_OLD_NAMES = {"LayerNorm.gamma": "LayerNorm.weight", "LayerNorm.beta": "LayerNorm.bias"}


class _Index(msgspec.Struct):
    weight_map: dict[str, str]


class Update(Protocol):
    def apply(self, rows: Array, start: int) -> None:
        """Change, in place, the float32 rows of a matrix that begin at the row `start`."""


@dataclass(frozen=True)
class StoredTensor:
    file: Path
    key: str
    shape: tuple[int, ...]
    dtype: str
    update: Update | None = None  # An adapter's.

    def read(self) -> Array:
        """In float32."""
        with open_safetensors(self.file) as tensors:
            tensor = np.asarray(tensors.get_tensor(self.key), np.float32)
        if self.update:
            self.update.apply(tensor, 0)
        return tensor

    def read_rows(self, start: int, stop: int) -> Array:
        """In the stored type, unless an update needs float32."""
        with open_safetensors(self.file) as tensors:
            rows: Array = tensors.get_slice(self.key)[start:stop]
        if self.update:
            rows = rows.astype(np.float32)
            self.update.apply(rows, start)
        return rows


def has_model(repository: Repository) -> bool:
    names = (MODEL_FILE, _INDEX, "pytorch_model.bin", "pytorch_model.bin.index.json")
    return any(map(repository.has_file, names))


def list_model_files(repository: Repository) -> Sequence[str]:
    """The model's own file, or else its shards. Transformers prefers them in that order too."""
    if repository.has_file(MODEL_FILE) or not repository.has_file(_INDEX):
        return [MODEL_FILE]
    return sorted(set(repository.read_json(_INDEX, _Index).weight_map.values()))


def list_tensors(repository: Repository, name: str) -> dict[str, StoredTensor]:
    if not repository.has_file(name):
        _reject_pickle(repository, Path(name))
    path = repository.require_file(name)
    with open_safetensors(path) as tensors:
        slices = {key: tensors.get_slice(key) for key in tensors.keys()}  # noqa: SIM118 - Not a mapping.
        return {
            _normalize_name(key): StoredTensor(path, key, tuple(tensor.get_shape()), tensor.get_dtype())
            for key, tensor in slices.items()
        }


@contextmanager
def open_safetensors(path: Path) -> Iterator[Any]:
    # Reopened for each read: the pages of a long-lived mapping would accumulate in RSS.
    try:
        with safe_open(path, "numpy") as tensors:
            yield tensors
    except SafetensorError as error:
        raise ExportError(
            f"{path} is truncated or corrupt ({error}); download or copy it again, or in a git clone run git lfs pull"
        ) from error


def _normalize_name(key: str) -> str:
    for old, new in _OLD_NAMES.items():
        key = key.replace(old, new)
    return key


def _reject_pickle(repository: Repository, requested: Path) -> None:
    """Loading a pickle can run any code, so the user converts it, with PyTorch's restricted loader."""
    if requested.name not in _PICKLE_STEMS:
        return
    stem = requested.with_name(_PICKLE_STEMS[requested.name]).as_posix()
    if not (repository.has_file(f"{stem}.bin") or repository.has_file(f"{stem}.bin.index.json")):
        return
    script = (
        "import glob, torch, safetensors.torch as s; s.save_file({k: v.clone().contiguous() "
        f"for f in glob.glob('{stem}*.bin') for k, v in torch.load(f, 'cpu', weights_only=True).items()}}, "
        f"'{requested.as_posix()}')"
    )
    cd_command = f"cd {shlex.quote(str(repository.directory))}"
    if repo := repository.source.repo:
        cd_command = f"hf download {repo} --local-dir {Path(repo).name} && cd {Path(repo).name}"
    raise ExportError(
        f"{repository} has its weights only in {stem}.bin, a pickle, which can run code and is never loaded here. "
        "On a machine with PyTorch, convert it to safetensors and then export that directory:\n"
        f'  {cd_command} && python -c "{script}"'
    )
