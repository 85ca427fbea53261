"""Fitting texts into rows: whole, cut, or as overlapping windows."""

from collections.abc import Sequence
from dataclasses import dataclass

from sr_packs import packing
from sr_packs.encoders.job import Fields, ItemError
from sr_packs.encoders.settings import Window
from sr_packs.model import key_of
from sr_packs.packing import Span
from sr_packs.tokenizer import Frame, Reading, Tokenizer


@dataclass(frozen=True)
class EncoderRow:
    ids: list[int]
    types: list[int]
    exit: int

    @property
    def tokens(self) -> int:
        return len(self.ids)

    @property
    def key(self) -> bytes:
        return key_of([*self.ids, *self.types, self.exit])  # One array is quicker than three.


@dataclass(frozen=True)
class Fitter:
    """One request's rules for its inputs."""

    tokenizer: Tokenizer
    limit: int  # With the special tokens.
    overflow: str
    exit: int

    def read(self, text: str, offsets: bool = False, limit: int | None = None) -> Reading:
        if not text:
            raise ItemError("the text is empty; send some")
        try:
            return self.tokenizer.read(text, limit or self.limit, offsets)
        except TypeError as error:  # The tokenizer raises this for a string that is not valid Unicode.
            raise ItemError("the text has a lone surrogate; send valid Unicode") from error

    def row(self, *parts: list[int]) -> EncoderRow:
        """One text's ids, or a pair's, inside the special tokens."""
        ids, types = self.frame(parts).around(parts)
        if not ids:
            raise ItemError("the text has no tokens; send some")
        return EncoderRow(ids, types, self.exit)

    def frame(self, parts: Sequence[object]) -> Frame:
        return self.tokenizer.frames[len(parts) - 1]

    def fit(self, *readings: Reading) -> tuple[EncoderRow, Fields]:
        """A row and its report. A pair is cut as Transformers cuts it: the longer text first."""
        room = self.room(*readings)
        kept = _cut_lengths([len(reading.ids) for reading in readings], room)
        row = self.row(*(reading.ids[:count] for reading, count in zip(readings, kept, strict=False)))
        return row, self.report(readings, row.tokens)

    def room(self, *readings: Reading) -> int:
        """For the texts' own tokens. Raises unless they fit there or may be cut."""
        room = self.limit - self.frame(readings).size
        fits = all(reading.whole for reading in readings) and sum(len(reading.ids) for reading in readings) <= room
        if not fits and (self.overflow != "truncate" or room < len(readings)):
            raise self.too_long(readings)
        return room

    def prefix(self, text: str, reading: Reading) -> Reading:
        """The longest start of a text that fits when tokenized by itself, so that no offset is inside a character."""
        room = self.room(reading)
        if len(reading.ids) <= room:
            return reading
        for _, end in reversed(reading.offsets[:room]):
            start = self.tokenizer.read(text[:end], self.limit, offsets=True)
            if len(start.ids) <= room:
                return start
        raise self.too_long([reading])

    def windows(self, reading: Reading, window: Window) -> list[Span]:
        """In the text's own tokens."""
        self.room(reading)
        return packing.windows(len(reading.ids), window.tokens - self.frame([reading]).size, window.overlap)

    def chunks(
        self, query: Reading, document: Reading, max_tokens: int, max_chunks: int | None
    ) -> tuple[list[EncoderRow], Fields]:
        """A row for each chunk of the document's first `max_tokens`. A long query leaves it half of each row."""
        frame_size = self.frame([query, document]).size
        room = self.room(query, document)
        document_ids = document.ids[:max_tokens]
        query_ids = query.ids[: max(room // 2, room - len(document_ids))]
        size = room - len(query_ids) or 1  # A document with no tokens may be left no room.
        starts = range(0, len(document_ids) or 1, size)[:max_chunks]
        rows = [self.row(query_ids, document_ids[start : start + size]) for start in starts]
        processed = frame_size + len(query_ids) + min(len(document_ids), len(rows) * size)
        return rows, self.report([query, document], processed) | {"windows": len(rows)}

    def report(self, readings: Sequence[Reading], processed: int | None = None) -> Fields:
        tokens = self._count(readings)
        whole = all(reading.whole for reading in readings)
        processed = tokens if processed is None else processed
        report = {"tokens": tokens, "processed_tokens": processed, "truncated": processed < tokens or not whole}
        return report if whole else report | {"tokens_lower_bound": True}

    def too_long(self, readings: Sequence[Reading]) -> ItemError:
        tokens = self._count(readings)
        size = f"has {tokens} tokens" if all(reading.whole for reading in readings) else "is too long"
        if self.overflow == "window":
            return ItemError(f"it {size}, and a scan may have {self.limit}; split it", "scan_budget_exceeded", tokens)
        remedy = "shorten it" if self.overflow == "truncate" else "shorten it, or set overflow to truncate"
        return ItemError(f"it {size}, and the limit is {self.limit} tokens; {remedy}", "max_length_exceeded", tokens)

    def _count(self, readings: Sequence[Reading]) -> int:
        return self.frame(readings).size + sum(len(reading.ids) for reading in readings)


def _cut_lengths(lengths: list[int], room: int) -> list[int]:
    """How many tokens of one text, or of each of a pair, are kept."""
    if sum(lengths) <= room:
        return lengths
    if len(lengths) == 1:
        return [room]
    first, second = lengths
    shorter = min(first, second, room // 2)
    longer = room - shorter
    return [longer, shorter] if first > second else [shorter, longer]
