"""Tokenizing, with the text of users kept apart from the control tokens of prompts."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import tokenizers
from tokenizers import models, pre_tokenizers

# Its pool would be sized from the host's cores, outside the thread budget.
os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")

TOKENIZER_FILE = "tokenizer.json"

_CHARACTERS_PER_TOKEN = 8  # Twice what prose has, so that text within the limit is read only once.
# Past both of these a text is too long whatever it holds: megabytes of blanks make no token, but take seconds.
_MOST_CHARACTERS_PER_TOKEN = 32
_ALWAYS_READ = 2**16
_TOKENS_MOVED_BY_A_CUT = 128  # WordPiece spells out a word of 100 characters, and gives up on a longer one.


@dataclass(frozen=True)
class Reading:
    """A text's tokens: all of them, or if not `whole` its first ones."""

    ids: list[int]
    offsets: list[tuple[int, int]] = field(default_factory=list)  # In code points.
    whole: bool = True


@dataclass(frozen=True)
class Frame:
    """The special tokens around a text or a pair. A place is an id, its type, and which text it is, if any."""

    places: tuple[tuple[int, int, int | None], ...]

    @classmethod
    def of(cls, sample: tokenizers.Encoding) -> "Frame":
        """From texts of one token each."""
        texts = iter(range(2))
        places = zip(sample.ids, sample.type_ids, sample.special_tokens_mask, strict=True)
        return cls(tuple((token, kind, None if special else next(texts)) for token, kind, special in places))

    @cached_property
    def size(self) -> int:
        return len([token for token, _, part in self.places if part is None])

    @cached_property
    def closing(self) -> list[int]:
        last = max(index for index, (_, _, part) in enumerate(self.places) if part is not None)
        return [token for token, _, _ in self.places[last + 1 :]]

    def around(self, parts: Sequence[list[int]]) -> tuple[list[int], list[int]]:
        """Ids and their types."""
        ids: list[int] = []
        types: list[int] = []
        for token, kind, part in self.places:
            ids += [token] if part is None else parts[part]
            types += [kind] * (len(ids) - len(types))
        return ids, types

    def last_part(self, row_tokens: int, tokens: int) -> slice:
        """Where the last text lies in a row."""
        end = row_tokens - len(self.closing)
        return slice(end - tokens, end)


def first_look(limit: int) -> int:
    """How many characters are read to learn whether a text is within `limit` tokens."""
    return (max(limit, 0) + _TOKENS_MOVED_BY_A_CUT) * _CHARACTERS_PER_TOKEN


class Tokenizer:
    """A pack's tokenizer. It reads a caller's text as plain text, and no more of it than a limit needs."""

    def __init__(self, file: Path) -> None:
        self._backend = backend = tokenizers.Tokenizer.from_file(str(file))
        backend.no_truncation()
        backend.no_padding()
        added = backend.get_added_tokens_decoder()
        self._controls = {token.content: token_id for token_id, token in added.items() if token.special}
        longest_first = sorted(self._controls, key=len, reverse=True)  # One may be the start of another.
        self._control_pattern = re.compile(f"({'|'.join(map(re.escape, longest_first))})")
        backend.encode_special_tokens = True
        if isinstance(backend.model, models.Unigram) and self._controls:
            # Such a vocabulary also holds the control tokens as pieces, so break them up first.
            starts = "|".join(f"{re.escape(text[0])}(?={re.escape(text[1:])})" for text in self._controls)
            breaker = pre_tokenizers.Split(tokenizers.Regex(starts), "isolated")
            steps = [backend.pre_tokenizer, breaker] if backend.pre_tokenizer else [breaker]
            backend.pre_tokenizer = pre_tokenizers.Sequence(steps)

    @cached_property
    def frames(self) -> tuple[Frame, Frame]:
        """For one text, and for a pair."""

        (token,) = self._backend.encode_batch(["a"], add_special_tokens=False)
        token.truncate(1)
        single = self._backend.post_process(token, None)
        pair = self._backend.post_process(token, token)
        return Frame.of(single), Frame.of(pair)

    def text(self, text: str) -> list[int]:
        """The ids of a text in which nothing is a control token."""
        # Only the batch call releases the GIL.
        ids: list[int] = self._backend.encode_batch_fast([text], add_special_tokens=False)[0].ids
        return ids

    def read(self, text: str, limit: int, offsets: bool = False) -> Reading:
        """As `text`, but one that is far over `limit` tokens is not read to its end."""
        encode = self._backend.encode_batch if offsets else self._backend.encode_batch_fast
        enough = max(limit, 0) + _TOKENS_MOVED_BY_A_CUT
        for length in (first_look(limit), max(enough * _MOST_CHARACTERS_PER_TOKEN, _ALWAYS_READ)):
            (encoding,) = encode([text[:length]], add_special_tokens=False)
            whole = length >= len(text)
            if whole or len(encoding) > enough:
                break
        kept = len(encoding)
        if not whole and kept > enough:
            kept -= _TOKENS_MOVED_BY_A_CUT  # The tokens next to the cut may differ from those of the whole text.
        return Reading(encoding.ids[:kept], encoding.offsets[:kept] if offsets else [], whole)

    def text_within(self, text: str, limit: int) -> list[int] | None:
        """As `text`, or `None` if that is over `limit` ids."""
        reading = self.read(text, limit)
        return reading.ids if reading.whole and len(reading.ids) <= limit else None

    def markup(self, markup: str) -> list[int]:
        """The ids of a piece of our own prompt, control tokens included."""
        ids = []
        for piece in self._control_pattern.split(markup):
            ids += [self._controls[piece]] if piece in self._controls else self.text(piece)
        return ids
