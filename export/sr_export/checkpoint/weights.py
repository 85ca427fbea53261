"""A checkpoint's tensors by name, read one at a time so that an export never holds the model."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Self

from sr_export.checkpoint import Checkpoint, tensors
from sr_export.checkpoint.tensors import StoredTensor
from sr_export.errors import ExportError
from sr_providers import Array

_FLOAT_TYPES = ("BF16", "F16", "F32")
_CHUNK_ROWS = 8192


@dataclass(frozen=True)
class Weights:
    """The tensors under one name: `weights["layers.0"]["mlp"]` narrows it."""

    _stored: dict[str, StoredTensor]
    _used: set[str] = field(default_factory=set)  # Shared by all the narrower views.
    name: str = ""

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint, files: Sequence[str] = ()) -> Self:
        """The tensors in the given files, or else the model's own."""
        return cls(checkpoint.list_tensors(files) if files else checkpoint.list_model_tensors())

    def __getitem__(self, name: str) -> Self:
        return replace(self, name=f"{self.name}.{name}" if self.name else name)

    def __bool__(self) -> bool:
        return bool(self.names)

    @property
    def metadata(self) -> dict[str, str]:
        """That of the first tensor's file."""
        for stored in self._stored.values():
            with tensors.open_safetensors(stored.file) as file:
                return file.metadata() or {}
        return {}

    @property
    def names(self) -> list[str]:
        prefix = f"{self.name}." if self.name else ""
        return [name for name in self._stored if f"{name}.".startswith(prefix)]

    @property
    def parameters_used(self) -> int:
        return sum(math.prod(self._stored[name].shape) for name in self.names if name in self._used)

    def read(self, *shape: int) -> Array:
        """This tensor in float32. The config gives its shape."""
        return self._validate_and_mark_used(shape).read()

    def read_chunks(self, *shape: int) -> Iterator[Array]:
        """Yield this tensor in its stored dtype, `_CHUNK_ROWS` rows at a time."""
        stored = self._validate_and_mark_used(shape)
        for start in range(0, shape[0], _CHUNK_ROWS):
            yield stored.read_rows(start, min(start + _CHUNK_ROWS, shape[0]))

    def reject_unused(self, ignored: Sequence[str] = ()) -> None:
        """A tensor that no graph reads means that the config describes some other model."""
        unused = [name for name in self.names if name not in self._used]
        unexpected = [name for name in unused if not any(fnmatchcase(name, pattern) for pattern in ignored)]
        if unexpected:
            raise ExportError(
                f"the checkpoint has {len(unexpected)} tensors that its config.json does not describe, such as "
                f"{unexpected[0]}; check that the config belongs to these weights"
            )

    def _validate_and_mark_used(self, shape: tuple[int, ...]) -> StoredTensor:
        stored = self._stored.get(self.name)
        if stored is None:
            raise ExportError(f"the checkpoint has no tensor {self.name}; check that it is complete")
        if stored.dtype not in _FLOAT_TYPES:
            raise ExportError(f"the tensor {self.name} is {stored.dtype}; export the unquantized checkpoint")
        if stored.shape != shape:
            raise ExportError(
                f"the tensor {self.name} has the shape {list(stored.shape)} where the config implies "
                f"{list(shape)}; check that the config belongs to these weights"
            )
        self._used.add(self.name)
        return stored
