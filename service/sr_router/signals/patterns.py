"""An operator's regular expression, run on a caller's text in bounded time.

Patterns have Python's syntax and meaning. RE2 takes linear time, so it runs them wherever it means the same.
The rest go to a backtracking engine that can be stopped. Both release the GIL.
"""

import time
from typing import Any

import re2
import regex

# RE2 reads these otherwise: `$` before a last line break, a repeat with no minimum, and a POSIX class.
_DIFFERS_IN_RE2 = regex.compile(r"\$|\{,|\[:")
# RE2's classes and word boundaries know only ASCII, and its white space lacks these control characters.
_ASCII_ONLY_IN_RE2 = regex.compile(r"\\[bBdDsSwW]")
_SPACES_THAT_RE2_LACKS = "\v\x1c\x1d\x1e\x1f"


class Pattern:
    """Holds the pattern as each engine compiled it."""

    def __init__(self, source: str, case_sensitive: bool) -> None:
        """Raises `ValueError` if it is not a pattern."""
        try:
            self._backtracking = regex.compile(source, 0 if case_sensitive else regex.IGNORECASE)
        except regex.error as error:
            raise ValueError(str(error)) from error
        self._linear = _compile_linear(source, case_sensitive)
        self._needs_ascii = bool(_ASCII_ONLY_IN_RE2.search(source))

    def count(self, text: str, seconds: float) -> int:
        """How often it matches. Raises `TimeoutError` if that takes longer than `seconds`."""
        deadline = time.thread_time() + seconds
        if self._linear and (not self._needs_ascii or _is_plain_ascii(text)):
            matches = self._linear.finditer(text)
        else:
            matches = self._backtracking.finditer(text, timeout=seconds, concurrent=True)
        count = 0
        for _ in matches:
            count += 1
            # Even RE2 may read to the text's end for each match.
            if time.thread_time() > deadline:
                raise TimeoutError
        return count


def _compile_linear(source: str, case_sensitive: bool) -> Any:
    """`None` for what RE2 lacks, such as look-arounds and back-references."""
    if _DIFFERS_IN_RE2.search(source):
        return None
    options = re2.Options()
    options.case_sensitive = case_sensitive
    options.never_capture = True
    options.log_errors = False
    try:
        return re2.compile(source, options)
    except re2.error:
        return None


def _is_plain_ascii(text: str) -> bool:
    return text.isascii() and not any(space in text for space in _SPACES_THAT_RE2_LACKS)
