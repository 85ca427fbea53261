"""Removing a pack from the store, and nothing else."""

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from sr_packs import in_use, inventory, store
from sr_packs.errors import PackError
from sr_packs.inventory import Entry
from sr_packs.manifest import manifest_path
from sr_providers import compile_cache


def remove(entry: Entry) -> int:
    """Gives the bytes that were removed, with those of the pack's compiled programs."""
    if _is_link(entry.folder):
        raise PackError(f"{entry.name} is a link to {os.path.realpath(entry.folder)}; delete the link yourself")
    if entry.state == "no pack":
        raise PackError(f"{entry.folder} is no pack, since {entry.problem}; delete it yourself if you do not need it")
    size = inventory.size(entry.folder)
    try:
        with _apart_from_exports(entry.pack):
            if entry.state == "half-made":
                _delete(entry.folder)
            else:
                _remove_pack(entry.folder)
        return size + _remove_compiled_programs(entry)
    except OSError as error:
        raise PackError(f"{entry.name} cannot be removed ({error}); check that you may write to the store") from error


def _is_link(path: Path) -> bool:
    """A symbolic link, or a junction of Windows."""
    return path.is_symlink() or path.resolve().parent != path.parent.resolve()


@contextmanager
def _apart_from_exports(pack: Path) -> Iterator[None]:
    path = store.Staging.of(pack).lock
    try:
        lock = FileLock(path).acquire(blocking=False)
    except Timeout as error:
        raise PackError(f"{pack.name} is being written; wait for that command to end, or stop it") from error
    with lock:
        try:
            yield
        finally:
            if sys.platform != "win32":
                path.unlink(missing_ok=True)


def _remove_pack(pack: Path) -> None:
    if strangers := _strangers(pack):
        raise PackError(f"{pack} holds {min(strangers)}, which is no part of a pack and would be lost; move it first")
    staging = store.Staging.of(pack)
    with in_use.unused(pack):
        for leftover in (staging.partial, staging.previous):  # A later export would bring an earlier pack back.
            _delete(leftover)
        try:
            pack.rename(staging.partial)  # In one step, so that nobody finds half of a pack under its name.
        except PermissionError as error:
            if sys.platform == "win32":
                raise in_use.InUseError(pack) from error
            raise
    _delete(staging.partial)


def _strangers(pack: Path) -> set[str]:
    """What someone else has put in the folder. Without a list of files, only a subfolder is sure to be that."""
    paths = [path for path in pack.iterdir() if not path.is_symlink()]  # Removing a link loses nothing.
    files = inventory.stated(pack, "files")
    if not isinstance(files, dict):
        return {path.name for path in paths if path.is_dir()}
    own = {manifest_path(pack).name, *store.FILE_MANAGERS_OWN, *(name.partition("/")[0] for name in files)}
    return {path.name for path in paths} - own


def _delete(folder: Path) -> None:
    """`rmtree` follows no link."""
    if folder.is_symlink():
        folder.unlink()
    elif folder.exists():
        try:
            shutil.rmtree(folder)
        except KeyboardInterrupt:
            shutil.rmtree(folder, ignore_errors=True)
            raise


def _remove_compiled_programs(entry: Entry) -> int:
    cache = store.compiled_programs()
    if entry.manifest is None or not cache.is_dir() or _is_link(cache):
        return 0
    digest = entry.manifest.files_digest
    has_copy = any(other.manifest and other.manifest.files_digest == digest for other in inventory.entries())
    return 0 if has_copy else compile_cache.remove_programs_of(digest, cache)
