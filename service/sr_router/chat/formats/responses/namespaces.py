"""Responses groups tools in namespaces. Other formats have one list, so there a tool's name includes its namespace."""

import zlib
from dataclasses import dataclass

from sr_router.chat.formats.request_fields import peek
from sr_router.chat.request import ChatRequest

_LONGEST_NAME = 64  # OpenAI refuses a longer one.


@dataclass(frozen=True)
class Member:
    """A tool of a namespace. A call to it must give the caller both names."""

    namespace: str
    name: str


def flat_name(namespace: object, name: str) -> str:
    """It depends on no other tool, so earlier calls keep their names when the list changes."""
    if not (namespace and isinstance(namespace, str)):
        return name
    joined = f"{namespace.removesuffix('__')}__{name}"
    if len(joined) <= _LONGEST_NAME:
        return joined
    checksum = f"{zlib.crc32(joined.encode()):08x}_"
    return checksum + joined[len(checksum) - _LONGEST_NAME :]


def members(request: ChatRequest) -> dict[str, Member]:
    """The namespaced tools of a caller's Responses request, by the names that another format's back end calls."""
    found: dict[str, Member] = {}
    for tool in peek(request.extras, "tools") or ():
        match tool:
            case {"type": "namespace", "name": str(namespace), "tools": list(wires)}:
                names = [wire.get("name") for wire in wires if isinstance(wire, dict)]
                found |= {
                    flat_name(namespace, name): Member(namespace, name) for name in names if isinstance(name, str)
                }
    return found
