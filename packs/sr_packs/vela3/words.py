"""Words, and from their probabilities to spans. The patterns are part of the package's format."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from sr_packs.packing import Span
from sr_providers import Array

# The range from 8c48 looks like a slip for f900, but the model was trained with it.
_CJK = (
    r"\u2e80-\u2fff\u3000-\u303f\u3040-\u30ff\u3100-\u31ff\u3400-\u4dbf\u4e00-\u9fff\ua000-\ua4cf\uac00-\ud7af"
    r"\u8c48-\ufaff\ufe30-\ufe4f\uff00-\uffef"
)
_URL = r"(?:https?://|www\.)"
_IN_URL = rf"[^\s\])}}>\u300c-\u300f\"'\u201c\u201d{_CJK}]"
_WORD = re.compile(
    rf"{_URL}[^\s{_CJK}]+?(?=[.,;:!?)\]}}>\"'\u201d\u2019\u00bb]*(?![^\s{_CJK}]))"
    rf"|[a-z0-9._%+-]+@[a-z0-9.-]+\.[a-z]{{2,}}|@[a-z0-9_]+|[{_CJK}]|[^\W{_CJK}]+(?:[-_][^\W{_CJK}]+)*|\S",
    re.IGNORECASE,
)
_UNIT = re.compile(rf"{_URL}{_IN_URL}+?(?=[.,;:!?]*(?!{_IN_URL}))|(?:(?![{_CJK}])[^\W_]|[@._\-+])+|\S")
_OPENERS = "[({<\u3008\u300a\u300c\u300e\u3010"
_CLOSERS = "])}>\u3009\u300b\u300d\u300f\u3011"
_EDGE = _OPENERS + _CLOSERS + "\"'\u201c\u201d\u2018\u2019\u00ab\u00bb\u2039\u203a"
_SEPARATORS = ",;|="


def split(text: str, offsets: Sequence[Span]) -> tuple[list[Span], list[int]]:
    """The words that have a token, and the first token of each."""
    words = []
    firsts = []
    token = 0
    for word in _WORD.finditer(text):
        while token < len(offsets) and offsets[token][1] <= max(word.start(), offsets[token][0]):
            token += 1
        if token == len(offsets):
            break
        if offsets[token][0] < word.end():
            words.append(word.span())
            firsts.append(token)
    return words, firsts


def decode(
    text: str,
    words: Sequence[Span],
    probabilities: Array,
    labels: Sequence[str],
    threshold: float,
    stretch: Span | None,
) -> list[dict[str, Any]]:
    """`probabilities` is word by label. With a `stretch`, spans are clipped to it and counted from its start."""
    spans: list[dict[str, Any]] = []
    first, last = stretch or (0, len(text))
    covered = first
    for label, run in groupby(enumerate(_voted(text, words, probabilities, threshold)), lambda pair: pair[1]):
        if label < 0:
            continue
        indices = [index for index, _ in run]
        start, end = _trimmed(text, words[indices[0]][0], words[indices[-1]][1])
        start, end = _trimmed(text, max(start, covered), min(end, last))
        while start < end < last and unicodedata.category(text[end]).startswith("M"):
            end += 1
        start, end = _stripped(text, start, end, _SEPARATORS)
        if start < end:
            covered = end
            probability = float(probabilities[indices, label].mean())
            place = {"start": start - first, "end": end - first, "text": text[start:end]}
            spans.append({"label": labels[label], **place, "probability": probability})
    return spans


def _voted(text: str, words: Sequence[Span], probabilities: Array, threshold: float) -> list[int]:
    """Each word's label, or -1. In a unit such as an address, one label takes all between its labelled words."""
    best = np.where(probabilities.max(axis=1) > threshold, probabilities.argmax(axis=1), -1)
    starts = [unit.start() for unit in _UNIT.finditer(text, 0, words[-1][1] + 1 if words else 0)]
    for _, unit in groupby(range(len(words)), lambda index: bisect_right(starts, words[index][0])):
        if labelled := [index for index in unit if best[index] >= 0]:
            votes = np.bincount(best[labelled], weights=probabilities[labelled, best[labelled]])
            best[labelled[0] : labelled[-1] + 1] = votes.argmax()
    return list(map(int, best))


def _trimmed(text: str, outer_start: int, outer_end: int) -> Span:
    start, end = _stripped(text, outer_start, outer_end, _EDGE)
    if re.match(_URL, text[start:end], re.IGNORECASE):
        unspaced = re.search(f"[{_CJK}]", text[start:end])
        return _stripped(text, start, start + unspaced.start() if unspaced else end, _EDGE + ".,;:!?")
    # A bracket stays if its partner does.
    for bracket in _unpaired(text[start:end]):
        if bracket in _CLOSERS and start > outer_start and text[start - 1] == _OPENERS[_CLOSERS.index(bracket)]:
            start -= 1
        elif bracket in _OPENERS and end < outer_end and text[end] == _CLOSERS[_OPENERS.index(bracket)]:
            end += 1
    return start, end


def _unpaired(text: str) -> Iterator[str]:
    """Innermost first."""
    opened: list[str] = []
    for character in text:
        if character in _OPENERS:
            opened.append(character)
        elif opened and character == _CLOSERS[_OPENERS.index(opened[-1])]:
            opened.pop()
        elif character in _CLOSERS:
            yield character
    yield from reversed(opened)


def _stripped(text: str, start: int, end: int, characters: str) -> Span:
    while start < end and (text[start].isspace() or text[start] in characters):
        start += 1
    while start < end and (text[end - 1].isspace() or text[end - 1] in characters):
        end -= 1
    return start, end
