"""Keeping the programs that a provider compiles, so that the next start need not compile them again.

Providers write their files in place, with no lock, and some do not notice a full disk. So they write under our
lock, and a file counts only once a list beside it has its size. The cache's folder holds:

    ENTRY/GRAPH/        the provider's files for one graph of one pack on one device
    ENTRY/GRAPH.json    the list
    ENTRY/pack.sha256   which pack that is, so that the entry can be removed with it
    ENTRY/users/        a held lock for each process that has the entry open, which keeps it from being evicted
"""

import hashlib
import json
import logging
import platform
import shutil
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import onnxruntime
from filelock import FileLock, Timeout

from sr_providers.devices import Device

log = logging.getLogger(__name__)

_ENTRIES = "*-" + "[0-9a-f]" * 32  # The folder may be one that holds other things too.
_PACK_FILE = "pack.sha256"
_EVICTION_LOCK = "evicting.lock"
_SPARE_BYTES = 256 * 2**20  # With less free after a write, the disk may have been full during it.
_DISK_FULL = "its disk is nearly full"
_OVER_THE_LIMIT = "they would pass --compile-cache-gib"


class CacheEntry:
    """The compiled programs of one pack, for one device, precision and version of the provider."""

    def __init__(self, root: Path, limit_bytes: float, pack_digest: str, device: Device, float16: bool) -> None:
        """Raises `OSError` if the folder cannot be written."""
        key = [pack_digest, str(device), float16, device.provider.wheel, onnxruntime.__version__, platform.platform()]
        self.folder = root / f"{device.provider.name}-{hashlib.sha256(ascii(key).encode()).hexdigest()[:32]}"
        self.written = 0  # How many programs this process had to compile.
        self._root = root
        self._limit_bytes = limit_bytes
        self._warned = False
        # Released when this object is freed, or when the process ends in any way.
        self._use = FileLock(self.folder / "users" / uuid.uuid4().hex, thread_local=False)
        root.mkdir(parents=True, exist_ok=True)
        with self._evicting():
            (self.folder / "users").mkdir(parents=True, exist_ok=True)
            _is_in_use(self.folder)  # This clears the locks of processes that have ended.
            self._use.acquire()
            (self.folder / _PACK_FILE).write_bytes(pack_digest.encode())
            self.folder.touch()
            self._make_room()
        self.found = sum(len(_read_list(path)) for path in self.folder.glob("*.json"))  # Programs of earlier starts.

    def folder_for(self, graph: str, weight_bytes: int) -> Path | None:
        """Where a provider may keep a graph's programs, each of which holds the weights. `None` if it may not."""
        folder = self.folder / graph
        try:
            folder.mkdir(exist_ok=True)
            is_kept = bool(_read_list(self._list_of(graph)))
            if weight_bytes > self._limit_bytes:
                self._warn(_OVER_THE_LIMIT)
            elif not is_kept and self.is_disk_full(weight_bytes):
                self._warn(_DISK_FULL)
            else:
                return folder
        except OSError as error:
            self._warn(error.strerror or str(error))
        return None

    @contextmanager
    def compiling(self, graph: str) -> Iterator[None]:
        """Hold this wherever the provider may read or write the graph's folder."""
        with ExitStack() as stack:
            kept = None
            try:
                stack.enter_context(FileLock(self.folder / f"{graph}.lock"))
                kept = self._remove_unlisted(graph)
            except OSError as error:
                self._warn(error.strerror or str(error))
            yield
            try:
                if kept is not None:
                    self._list_new(graph, kept)
            except OSError as error:
                self._warn(error.strerror or str(error))

    def is_disk_full(self, bytes_to_write: int = 0) -> bool:
        try:
            return shutil.disk_usage(self._root).free < bytes_to_write + _SPARE_BYTES
        except OSError:
            return True

    def discard(self) -> bool:
        """Remove the entry, unless another model has it open. Gives whether it is gone."""
        with suppress(OSError), self._evicting():
            self._use.release()
            if not _is_in_use(self.folder):
                shutil.rmtree(self.folder)
                return True
        return False

    def _remove_unlisted(self, graph: str) -> dict[str, int]:
        """Remove what a killed process left, or what has been cut short since. Gives the rest, with their times."""
        listed = _read_list(self._list_of(graph))
        kept = {}
        (self.folder / graph).mkdir(exist_ok=True)
        for path in (self.folder / graph).iterdir():
            if listed.get(path.name) == _size(path):
                kept[path.name] = path.stat().st_mtime_ns
            else:
                _remove(path)
        return kept

    def _list_new(self, graph: str, kept: dict[str, int]) -> None:
        paths = list((self.folder / graph).iterdir())
        new = [path for path in paths if path.stat().st_mtime_ns != kept.get(path.name)]
        if not new:
            return
        self.written += len(new)
        with self._evicting():
            fits = self._make_room()
        if not fits or self.is_disk_full():
            self._warn(_DISK_FULL if fits else _OVER_THE_LIMIT)
            for path in new:
                _remove(path)
        self._list_of(graph).write_text(json.dumps({path.name: _size(path) for path in paths if path.exists()}))

    def _make_room(self) -> bool:
        """Evict the entries that were opened longest ago, down to the limit. Gives whether that was reached."""
        entries = sorted(self._root.glob(_ENTRIES), key=lambda entry: entry.stat().st_mtime)
        sizes = {entry: _size(entry) for entry in entries}
        for entry in entries:
            if sum(sizes.values()) > self._limit_bytes and not _is_in_use(entry):
                _remove(entry)
                del sizes[entry]
        return sum(sizes.values()) <= self._limit_bytes

    def _evicting(self) -> FileLock:
        """Held to remove an entry, and to start using one."""
        return FileLock(self._root / _EVICTION_LOCK)

    def _list_of(self, graph: str) -> Path:
        return self.folder / f"{graph}.json"

    def _warn(self, reason: str) -> None:
        if not self._warned:
            warn_not_kept(self._root, reason)
        self._warned = True


def remove_programs_of(pack_digest: str, root: Path) -> int:
    """Remove a pack's entries for every device, except those that are open. Gives their bytes."""
    removed = 0
    with FileLock(root / _EVICTION_LOCK):
        for file in list(root.glob(f"{_ENTRIES}/{_PACK_FILE}")):
            entry = file.parent
            if not entry.is_symlink() and file.read_bytes() == pack_digest.encode() and not _is_in_use(entry):
                removed += _size(entry)
                _remove(entry)
    return removed


def warn_not_kept(root: Path, reason: str) -> None:
    log.warning(
        "Compiled programs cannot be kept in %s (%s), so they will be compiled again; "
        "see --compile-cache-dir and --compile-cache-gib",
        root,
        reason,
    )


def _is_in_use(entry: Path) -> bool:
    in_use = False
    for path in entry.glob("users/*"):
        try:
            with FileLock(path, blocking=False):
                pass
            path.unlink(missing_ok=True)
        except Timeout:
            in_use = True
    return in_use


def _read_list(path: Path) -> dict[str, int]:
    """Empty if it is missing or was cut short."""
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def _size(path: Path) -> int:
    """Of a file, or of all in a folder, which is what CoreML writes."""
    total = 0
    for file in (path, *path.rglob("*")):
        with suppress(FileNotFoundError):  # Another process may be removing it.
            total += file.stat().st_size if file.is_file() else 0
    return total


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink()
