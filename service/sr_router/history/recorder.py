"""Storing a response as it passes to its caller."""

import re
from typing import Any

import msgspec
from msgspec import Raw

from sr_router.history.history import History, Owner
from sr_router.history.record import Record

_TERMINAL_TYPES = ("response.completed", "response.incomplete")
# It avoids decoding every event. Within a model's text these quotes would be escaped.
_TERMINAL_TYPE = re.compile(rb'"type" *: *"response\.(?:completed|incomplete)"')


class Recorder:
    """Sees each piece of a reply before the caller does, so the caller's next request finds the response stored."""

    def __init__(self, history: History, owner: Owner, items: list[Raw], previous_id: str | None) -> None:
        self._history = history
        self._owner = owner
        self._items = items
        self._previous_id = previous_id
        self._line = bytearray()

    async def see(self, data: bytes) -> None:
        """`data` is a whole reply in JSON, or any piece of a stream."""
        # No line of a stream starts with a brace.
        if not self._line and data.lstrip().startswith(b"{"):
            await self._keep(msgspec.json.decode(data))
        else:
            await self._see_streamed(data)

    async def _see_streamed(self, data: bytes) -> None:
        self._line += data
        if b"\n" not in data:
            return
        lines, _, self._line = self._line.rpartition(b"\n")
        if not _TERMINAL_TYPE.search(lines):
            return
        for line in lines.splitlines():
            if line.startswith(b"data:") and _TERMINAL_TYPE.search(line):
                event = msgspec.json.decode(line.removeprefix(b"data:"))
                if event.get("type") in _TERMINAL_TYPES:  # The pattern also matches inside echoed metadata.
                    await self._keep(event.get("response"))

    async def _keep(self, response: Any) -> None:
        # Without an id, nobody could ask for it.
        if isinstance(response, dict) and isinstance(response.get("id"), str):
            # A Responses back end was told neither of these.
            response |= {"previous_response_id": self._previous_id, "store": True}
            await self._history.keep(self._owner, response["id"], Record(self._items, response))
