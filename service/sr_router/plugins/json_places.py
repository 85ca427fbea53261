"""Where a placeholder may stand so that JSON stays valid, also JSON that is inside a JSON string or inside prose."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from sr_router.signals import long_text

# An even limit on the backslashes keeps their pairs whole.
_PUNCTUATION = re.compile(r'\\{1,64}+"?|["\[\]{}\n]')
_NUMBER = re.compile(r"-?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?")
_NUMBER_CHARACTERS = "0123456789.eE+-"
_SPACE = r"(?:\s|\\+[nrt])*+"
_BEFORE_VALUE = re.compile(rf'(?:"{_SPACE}:|[\[,]){_SPACE}$')
_AFTER_VALUE = re.compile(rf"{_SPACE}[,\]}}]")
_NEARBY = 128


class Place(NamedTuple):
    start: int
    end: int
    quote: str = ""  # What stands in for a number needs quotes, escaped for the strings that it lies in.


class JsonPlaces:
    """Reads a text once from its start, so ranges must be asked about in order."""

    def __init__(self, text: str, is_json: bool) -> None:
        self._text = text
        self._is_json = is_json
        self._marks = long_text.finditer(_PUNCTUATION, text)
        self._next = next(self._marks, None)
        self._open_brackets = [0]  # Outside all strings, and then in each string that is open.

    def within(self, start: int, end: int) -> Iterator[Place]:
        """The places to overwrite so as to hide a range. They leave its quotes standing."""
        while (mark := self._next) and mark.start() < end:
            if mark[0].endswith('"') and mark.end() > start:
                yield from self._between_quotes(start, mark.start())
                start = mark.end()
            self._pass(mark[0])
            self._next = next(self._marks, None)
        yield from self._between_quotes(start, end)

    def _pass(self, mark: str) -> None:
        brackets = self._open_brackets
        if mark.endswith('"'):
            # A quote has 0, 1, 3 or 7 backslashes by its depth. Any others belong to the text before it.
            backslashes, depth = len(mark) - 1, 0
            while backslashes % 2:
                backslashes, depth = backslashes // 2, depth + 1
            if depth == len(brackets) - 1:
                brackets.append(0)
            else:
                del brackets[depth + 1 :]
        elif mark == "\n":  # No JSON string holds a raw line break, so an open quote was only prose.
            del brackets[1:]
        elif mark in "[{":
            brackets[-1] += 1
        elif mark in "]}":
            brackets[-1] = max(brackets[-1] - 1, 0)

    def _between_quotes(self, start: int, end: int) -> Iterator[Place]:
        text = self._text
        if not any(map(str.isalnum, text[start:end])):
            return
        depth = len(self._open_brackets) - 1
        if depth == 0 and self._is_json:
            # Outside its strings, JSON has nothing to hide but numbers.
            for digits in _NUMBER.finditer(text, start, end):
                yield Place(*self._whole_number(*digits.span()), '"')
        elif self._open_brackets[-1] and self._is_number_value(*(number := self._whole_number(start, end))):
            yield Place(*number, "\\" * (2**depth - 1) + '"')
        else:
            yield Place(start, end)

    def _whole_number(self, start: int, end: int) -> tuple[int, int]:
        """With its sign, fraction and exponent."""
        text = self._text
        while start > 0 and text[start - 1] in _NUMBER_CHARACTERS and self._reaches(start, end):
            start -= 1
        while end < len(text) and text[end] in _NUMBER_CHARACTERS and self._reaches(start, end):
            end += 1
        return start, end

    def _reaches(self, start: int, end: int) -> bool:
        """Prose can hold an endless run of digits and dashes, and walking it for each range would be quadratic."""
        return end - start < _NEARBY or (self._is_json and len(self._open_brackets) == 1)

    def _is_number_value(self, start: int, end: int) -> bool:
        text = self._text
        return bool(
            _NUMBER.fullmatch(text, start, end)
            and _BEFORE_VALUE.search(text, max(start - _NEARBY, 0), start)
            and _AFTER_VALUE.match(text, end, end + _NEARBY)
        )
