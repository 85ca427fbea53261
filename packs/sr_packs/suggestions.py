"""The nearest name to a mistyped one."""

import difflib
from collections.abc import Iterable
from contextlib import suppress

from sr_packs import catalog, store
from sr_packs.errors import PackError

_NEAR = 0.6  # By difflib's measure, from 0 to 1.
_LONGEST_NAME = 200  # A request may hold a name of any length, and comparing is slow.


def did_you_mean(name: object, known: Iterable[str], likeness: float = _NEAR) -> str:
    """Words to put after a name that was not found, or none if no known name is near. Case and owner may differ."""
    if not isinstance(name, str) or len(name) > _LONGEST_NAME:
        return ""
    spellings: dict[str, str] = {}
    for candidate in known:
        if candidate != name:
            spellings.setdefault(_without_owner(candidate), candidate)
    close = difflib.get_close_matches(_without_owner(name), spellings, n=1, cutoff=likeness)
    return f" (did you mean {spellings[close[0]]}?)" if close else ""


def nearest_pack(name: str) -> str:
    return did_you_mean(name, [pack.name for pack in store.packs()])


def nearest_model(name: str) -> str:
    """Among the store's packs and the built-in models. A pack wins a tie, since it needs no download."""
    return did_you_mean(name, [*(pack.name for pack in store.packs()), *(model.repo for model in catalog.BUILT_IN)])


def nearest_source(name: str, likeness: float = _NEAR) -> str:
    """Among the hub ids of the built-in models and of the store's packs."""
    repos = [model.repo for model in catalog.BUILT_IN]
    for pack in store.packs():
        with suppress(PackError):
            repos += filter(None, [store.read_manifest(pack).source.repo])
    return "" if name in repos else did_you_mean(name, repos, likeness)


def _without_owner(name: str) -> str:
    return name.rpartition("/")[2].lower()
