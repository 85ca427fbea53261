"""Keeping a pack from being removed while a process needs it.

A user holds a shared lock on the pack's folder, which needs no write access and ends with the process.
An export may replace that folder, so the user also locks an empty folder of the pack's name in `STORE/.in-use`.
Windows has no such locks. There a user keeps the manifest open, and the system refuses to rename its folder.
"""

import os
import sys
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from sr_packs import store
from sr_packs.errors import PackError
from sr_packs.manifest import manifest_path


class InUseError(PackError):
    def __init__(self, pack: Path) -> None:
        super().__init__(f"{pack.name} is in use; stop the server or program that has it open, and try again")


class Hold:
    """Keeps packs in use, until `release` is called or this object is freed."""

    def __init__(self, *packs: Path | None) -> None:
        self._open = ExitStack()
        self._held: set[Path] = set()
        weakref.finalize(self, self._open.close)
        self.add(*packs)

    def add(self, *packs: Path | None) -> None:
        for pack in {pack.resolve() for pack in packs if pack} - self._held:
            self._held.add(pack)
            # A pack that cannot be locked is still served, and one that cannot be read is reported when it loads.
            with suppress(OSError):
                if sys.platform == "win32":
                    self._open.enter_context(manifest_path(pack).open("rb"))
                else:
                    self._lock(pack)

    def release(self) -> None:
        self._open.close()
        self._held.clear()

    def _lock(self, pack: Path) -> None:
        self._open.enter_context(_locked(pack, alone=False))
        if pack.parent == store.root().resolve():
            _name_of(pack).mkdir(parents=True, exist_ok=True)
            self._open.enter_context(_locked(_name_of(pack), alone=False))


@contextmanager
def unused(pack: Path) -> Iterator[None]:
    """Keeps new users waiting. Raises `InUseError` if there is one already, except on Windows."""
    with ExitStack() as stack:
        for folder in (pack, _name_of(pack)):
            try:
                stack.enter_context(_locked(folder, alone=True))
            except FileNotFoundError:
                continue
            except BlockingIOError as error:
                raise InUseError(pack) from error
            except OSError as error:
                raise PackError(
                    f"cannot tell whether {pack.name} is in use ({folder}: {error.strerror}); "
                    "stop its servers, and delete the folder yourself"
                ) from error
        yield


def _name_of(pack: Path) -> Path:
    return pack.parent / ".in-use" / pack.name


@contextmanager
def _locked(folder: Path, alone: bool) -> Iterator[None]:
    if sys.platform == "win32":
        yield
    else:
        import fcntl

        descriptor = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB if alone else fcntl.LOCK_SH)
            yield
        finally:
            os.close(descriptor)
