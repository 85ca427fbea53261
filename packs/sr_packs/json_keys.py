"""Rejecting repeated keys in users' JSON files, where a parser would keep the last value."""

from typing import Any

from sr_packs.errors import RequestError, brief


class DuplicateKeyError(RequestError):
    """A JSON object has the same key twice."""


def reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """An `object_pairs_hook` for `json.loads`."""
    fields = {}
    for key, value in pairs:
        if key in fields:
            raise DuplicateKeyError(f"the key {brief(key)} is given twice")
        fields[key] = value
    return fields
