"""Bytes to text that is safe to send: whole characters, and nothing that may turn out to be a stop string."""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass
class Detokenizer:
    """Turns one sequence's bytes into text as they come, and holds back what is not yet final."""

    stops: Sequence[str]
    keeps_stop: bool
    stopped_by: str | None = None
    length: int = 0  # Of the text so far, held or not.
    _bytes: bytes = b""  # The start of a character.
    _held: str = ""  # What may be the start of a stop string.

    def add(self, data: bytes, *, may_stop: bool = True, last: bool = False) -> str:
        """The text that has become final."""
        data = self._bytes + data
        new, used = codecs.utf_8_decode(data, "replace", last)
        self._bytes = data[used:]
        self.length += len(new)
        text = self._held + new

        if may_stop and (match := self._first_stop(text)):
            end, start, self.stopped_by = match
            return text[:end] if self.keeps_stop else text[:start]
        final = len(text) if last else self._final_length(text)
        self._held = text[final:]
        return text[:final]

    def _first_stop(self, text: str) -> tuple[int, int, str] | None:
        """The end, start and text of the stop string that is completed first."""
        matches = []
        for stop in self.stops:
            start = text.find(stop)
            if start >= 0:
                matches.append((start + len(stop), start, stop))
        return min(matches, default=None)

    def _final_length(self, text: str) -> int:
        for start in range(len(text)):
            if any(_may_become(text[start:], stop) for stop in self.stops):
                return start
        return len(text)


def _may_become(text: str, stop: str) -> bool:
    return len(text) < len(stop) and stop.startswith(text)
