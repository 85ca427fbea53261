"""What the patterns for personal data share: their boundaries, and a candidate with the words around it."""

import re
from typing import NamedTuple

# These boundaries avoid \w, because Chinese puts no space around a number.
START = r"(?<![0-9A-Za-z])"
END = r"(?![0-9A-Za-z])"
# What stands between groups of digits. A web form writes a space as +, and Japanese often writes a dash as U+30FC.
GAP = r"(?:\s{1,4}+(?:[-./\u2022]\s{1,2}+)?|[-./_+\u2022\u30fc]\s{0,2}+|--)"

_NEARBY = 48
_NOT_A_DIGIT = re.compile("[^0-9]+")
_CAMEL_HUMP = re.compile("(?<=[a-z])(?=[A-Z])")


def words(alternatives: str) -> str:
    """A pattern for any of these words. An underscore ends a word, so `home_phone` holds "phone"."""
    return rf"(?<![a-z])(?:{alternatives})(?![a-z])"


_COUNTER = re.compile(
    words(
        "ids?|count|counter|total|size|bytes|offset|seed|seq|index|time|timestamp|ts|epoch|duration|took|overflow"
        "|max|limit|order|invoice|ticket|serial|tracking|ref|build|version|imei|isbn|sku"
    )
    + r"(?:[\W_]{1,3}(?:at|is|of|no|number))?[\W_]{0,5}$"
)


class Candidate(NamedTuple):
    """A range that a pattern matched, and that a check has yet to confirm."""

    source: str
    start: int
    end: int

    @property
    def text(self) -> str:
        return self.source[self.start : self.end]

    @property
    def groups(self) -> list[str]:
        """Its runs of digits."""
        return _NOT_A_DIGIT.sub(" ", self.text).split()

    @property
    def before(self) -> str:
        return self.source[max(self.start - _NEARBY, 0) : self.start]

    @property
    def after(self) -> str:
        return self.source[self.end : self.end + _NEARBY]

    @property
    def words_before(self) -> str:
        """In lower case, and with the words of `homePhone` apart."""
        return _CAMEL_HUMP.sub(" ", self.before).lower()

    def is_near(self, cue: re.Pattern[str]) -> bool:
        return bool(cue.search(self.words_before) or cue.search(self.after.lower()))

    @property
    def is_counter(self) -> bool:
        """Whether the word before it says that it counts or identifies a thing."""
        return bool(_COUNTER.search(self.words_before))
