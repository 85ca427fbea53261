"""Writing of a trained pack: the embedder's files, the heads' arrays and golden outputs."""

import hashlib
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import safetensors.numpy

from sr_export.errors import ExportError
from sr_export.staging import staged
from sr_learn.embedding import TextEncoder
from sr_learn.errors import LearnError
from sr_packs import store
from sr_packs.learned.heads import HEADS_FILE
from sr_packs.loading import class_of
from sr_packs.manifest import KnownAnswer, Manifest, Source, is_pack, sha256
from sr_packs.model import LoadOptions
from sr_providers import Array, Runtime

_FLOAT_TOLERANCE = 1e-3
_QUANTIZED_TOLERANCE = 0.1  # Quantization error varies with the CPU's rounding.


class _DryRunComplete(Exception):
    """Exits the staging context without publishing its directory."""


def check_output_directory(output_directory: Path, family: str) -> None:
    """Fail early if `output_directory` is not writable, or contains anything but a pack of `family`."""
    try:
        with _stage_pack(output_directory.expanduser().resolve(), family):
            raise _DryRunComplete
    except _DryRunComplete:
        return


def write_pack(
    output_directory: Path,
    encoder: TextEncoder,
    *,
    family: str,
    surfaces: Sequence[str],
    settings: Mapping[str, Any],
    arrays: Mapping[str, Array],
) -> Path:
    """Write a self-contained pack, named after `output_directory`.

    `settings` override the embedder's, and `arrays` become `LearnedModel.arrays`.
    The golden outputs are the model class's `probe` of its `known_request`.
    """
    output_directory = output_directory.expanduser().resolve()
    base = encoder.model.manifest
    head_settings = {"embedder": base.name, "prompt": encoder.prompt, **msgspec.to_builtins(settings)}
    with _stage_pack(output_directory, family) as directory:
        for name in base.files:
            shutil.copyfile(encoder.model.folder / name, directory / name)
        contiguous = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
        (directory / HEADS_FILE).write_bytes(safetensors.numpy.save(contiguous))
        heads_digest = sha256(directory / HEADS_FILE)
        identity = msgspec.json.encode([base.model_sha256, heads_digest, head_settings])
        manifest = msgspec.structs.replace(
            base,
            name=output_directory.name,
            family=family,
            surfaces=list(surfaces),
            source=Source(),  # The embedder's source would resolve its hub id to this pack.
            model_sha256=hashlib.sha256(identity).hexdigest(),
            parameters=base.parameters + sum(array.size for array in arrays.values()),
            settings=base.settings | head_settings,
            files=base.files | {HEADS_FILE: heads_digest},
            drift=None,  # The heads were trained on embeddings of this precision.
        )
        msgspec.structs.replace(manifest, known_answers=[_compute_golden_output(directory, manifest)]).write(directory)
    return output_directory


@contextmanager
def _stage_pack(output_directory: Path, family: str) -> Iterator[Path]:
    try:
        if is_pack(output_directory) and (existing := store.read_manifest(output_directory)).family != family:
            raise LearnError(f"{output_directory} contains the {existing.family} pack {existing.name}; change --output")
        with staged(output_directory) as directory:
            yield directory
    except ExportError as error:
        raise LearnError(str(error)) from error
    except OSError as error:
        raise LearnError(
            f"cannot write the pack to {output_directory}: {error.strerror or error}; "
            "free disk space, or change --output or SR_PACKS"
        ) from error


def _compute_golden_output(directory: Path, manifest: Manifest) -> KnownAnswer:
    model = class_of(manifest)(directory, manifest, Runtime(), LoadOptions())
    values = model.probe(model.known_request)
    if not np.isfinite(values).all():
        raise LearnError("the new pack returns NaN or infinity; export the embedder again")
    tolerance = _FLOAT_TOLERANCE if manifest.precision == "float32" else _QUANTIZED_TOLERANCE
    return KnownAnswer(values, tolerance * max(1, *map(abs, values)), model.known_request)
