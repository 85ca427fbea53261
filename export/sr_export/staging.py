"""Writing a pack beside its target and renaming it into place."""

import gc
import json
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from sr_export.errors import ExportError
from sr_packs.manifest import MANIFEST_FILE
from sr_packs.store import FILE_MANAGERS_OWN, Staging


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """Yield an empty directory that replaces `target` if the block succeeds, and is otherwise removed."""
    target.parent.mkdir(parents=True, exist_ok=True)
    partial, backup, lock = Staging.of(target)

    def clean_up() -> None:
        if backup.exists() and not target.exists():
            backup.rename(target)
        for leftover in (partial, backup):
            shutil.rmtree(leftover, ignore_errors=True)

    with FileLock(lock):
        try:
            clean_up()  # After an export that was killed outright.
            _check_replaceable(target)
            partial.mkdir()
            yield partial
            release_files()
            _sync_files(partial)
            if target.exists():
                _move_to_backup(target, backup)
            partial.rename(target)
        finally:
            clean_up()
            if sys.platform != "win32":
                lock.unlink(missing_ok=True)


def release_files() -> None:
    """Windows does not move or delete a mapped file, and a model that was dropped may await the garbage collector."""
    if sys.platform == "win32":
        gc.collect()


def _move_to_backup(target: Path, backup: Path) -> None:
    try:
        target.rename(backup)
    except PermissionError as error:
        raise ExportError(
            f"{target} cannot be replaced ({error.strerror}); stop the server that has it open, or choose another path"
        ) from error


def _check_replaceable(target: Path) -> None:
    if not target.exists():
        return
    if not target.is_dir():
        raise ExportError(f"{target} is a file; give --output a directory")
    unexpected_files = {path.name for path in target.iterdir()} - FILE_MANAGERS_OWN
    if MANIFEST_FILE in unexpected_files:
        try:  # Not as a `Manifest`, so that a pack of any format version can be replaced.
            unexpected_files -= {MANIFEST_FILE, *json.loads((target / MANIFEST_FILE).read_bytes())["files"]}
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise ExportError(f"{target} contains a pack that cannot be read; remove it first") from error
    if unexpected_files:
        raise ExportError(
            f"{target} contains {min(unexpected_files)}, which is no part of a pack and would be lost; "
            "move it, or give --output another directory"
        )


def _sync_files(directory: Path) -> None:
    # Otherwise a power cut could keep the rename and lose the contents.
    for path in directory.iterdir():
        with path.open("rb+") as file:
            os.fsync(file.fileno())
