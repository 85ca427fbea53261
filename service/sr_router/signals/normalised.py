"""A text as a person would read it, with escapes decoded and characters in their plain forms, and the way back."""

import html
import json
import re
import unicodedata
from array import array
from bisect import bisect_right
from collections.abc import Callable
from functools import lru_cache
from urllib.parse import unquote

from sr_router.signals import long_text

_DEEPEST_NESTING = 4  # Each JSON string or URL that is put inside another is escaped once more.
_HEX = "[0-9A-Fa-f]"
_UTF8_TAIL = f"%[89ABab]{_HEX}"
_ESCAPE = re.compile(
    "|".join(
        [
            rf"\\u[Dd][89ABab]{_HEX}{{2}}\\u[Dd][C-Fc-f]{_HEX}{{2}}",  # A surrogate pair is one character.
            rf"\\u{_HEX}{{4}}",
            rf"\\x{_HEX}{{2}}",
            r'\\["\\/bfnrt]',
            f"%[0-7]{_HEX}",
            f"%[CDcd]{_HEX}{_UTF8_TAIL}",
            f"%[Ee]{_HEX}(?:{_UTF8_TAIL}){{2}}",
            f"%[Ff][0-4](?:{_UTF8_TAIL}){{3}}",
            rf"&(?:#[0-9]{{1,7}}|#[Xx]{_HEX}{{1,6}}|[A-Za-z][A-Za-z0-9]{{1,31}});",
        ]
    )
)

_MIN_BASE64_CHARACTERS = 256
_MIN_BASE64_WORD_LENGTH = 16  # Random data has a + or / every 32 characters. Paths and form-encoded prose have more.
_BASE64_LINES = re.compile(r"(?<![A-Za-z0-9+/])[A-Za-z0-9+/]{60,}+(?:\r?\n[A-Za-z0-9+/]{60,}+)*+")
_BASE64_SEPARATOR = re.compile("[+/]+")
_BASE64_SAMPLE_CHARACTERS = 4096

_INVISIBLE = "\u200b"  # Every invisible character becomes this one, which is then removed.
# These show nothing, or only decorate the character before them, yet Unicode does not class them as formatting.
_ALSO_INVISIBLE = re.compile(
    "[\u034f\u115f\u1160\u180b-\u180f\u20e3\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)
_INVISIBLE_OR_ACCENTED = re.compile(f"{_INVISIBLE}{{1,64}}|[^\\W_][\u0300-\u036f]{{1,8}}")
# Compatibility normalisation leaves these as they are.
_LOOKALIKES = {
    **dict.fromkeys("\u00b7\u06d4\u066b\u2027\u2219\u22c5\u3002\u30fb", "."),
    **dict.fromkeys("\u02d7\u2043\u2212\u2500\u2796", "-"),
    **dict.fromkeys("\u02bc\u2018\u2019", "'"),
}


class Normalised:
    """`text` is what patterns and models read. `original` turns a range in it into one in the text as it was sent."""

    def __init__(self, text: str) -> None:
        self.text = text
        # For each pass that changed something: where each replacement ends, after the pass and before it.
        self._passes: list[tuple[array[int], array[int]]] = []
        has_escapes = "\\" in text or "%" in text or "&" in text
        for _ in range(_DEEPEST_NESTING if has_escapes else 0):
            if not self._replace(_ESCAPE, _unescaped):
                break
        if not self.text.isascii():
            self.text = _with_plain_characters(self.text)
            self._replace(_INVISIBLE_OR_ACCENTED, _composed)
        if len(text) >= _MIN_BASE64_CHARACTERS:
            self.text = _BASE64_LINES.sub(_blank_base64, self.text)

    def original(self, start: int, end: int) -> tuple[int, int]:
        """The range never starts or ends inside an escape."""
        return self._original_offset(start), self._original_offset(end)

    def _original_offset(self, offset: int) -> int:
        for new_ends, old_ends in reversed(self._passes):
            last = bisect_right(new_ends, offset) - 1
            if last >= 0:
                offset += old_ends[last] - new_ends[last]
        return offset

    def _replace(self, pattern: re.Pattern[str], replacement_of: Callable[[str], str]) -> bool:
        """Make one pass over the text, and tell whether it changed anything."""
        pieces = []
        new_ends, old_ends = array("q"), array("q")
        done = length = 0
        for match in long_text.finditer(pattern, self.text):
            replacement = replacement_of(match[0])
            if len(replacement) > 1:  # It only looked like an escape, as in "R&D;".
                continue
            piece = self.text[done : match.start()] + replacement
            pieces.append(piece)
            length += len(piece)
            done = match.end()
            new_ends.append(length)
            old_ends.append(done)
        if pieces:
            self.text = "".join([*pieces, self.text[done:]])
            self._passes.append((new_ends, old_ends))
        return bool(pieces)


@lru_cache(maxsize=16_384)
def _unescaped(escape: str) -> str:
    if escape.startswith("%"):
        return unquote(escape)
    if escape.startswith("&"):
        return html.unescape(escape)
    character: str = json.loads('"' + escape.replace(r"\x", r"\u00") + '"')
    # Half of a surrogate pair cannot be sent to a model.
    return "\ufffd" if unicodedata.category(character) == "Cs" else character


def _blank_base64(match: re.Match[str]) -> str:
    """Spaces in place of encoded binary data, which a chance match of a pattern or a model would corrupt."""
    sample = match[0][:_BASE64_SAMPLE_CHARACTERS]
    has_both_cases = sample != sample.lower() and sample != sample.upper()
    has_long_words = len(sample) > _MIN_BASE64_WORD_LENGTH * len(_BASE64_SEPARATOR.findall(sample))
    is_base64 = len(sample) >= _MIN_BASE64_CHARACTERS and has_both_cases and has_long_words
    return " " * len(match[0]) if is_base64 else match[0]


def _with_plain_characters(text: str) -> str:
    """Each character gives exactly one, so offsets stay as they are."""
    chunks = (text[start : start + long_text.CHUNK] for start in range(0, len(text), long_text.CHUNK))
    return "".join([chunk.translate({ord(each): _plain(each) for each in set(chunk)}) for chunk in chunks])


@lru_cache(maxsize=16_384)
def _plain(character: str) -> str:
    if character.isascii():
        return character
    category = unicodedata.category(character)
    if category == "Cf" or _ALSO_INVISIBLE.match(character):
        return _INVISIBLE
    if category == "Pd":
        return "-"
    if character.isspace():
        return " "
    if character.isdigit():
        return str(unicodedata.digit(character))
    compatible = unicodedata.normalize("NFKC", character)
    return _LOOKALIKES.get(compatible, compatible) if len(compatible) == 1 else character


def _composed(characters: str) -> str:
    """Nothing for invisible characters, and one character for a letter with its accents."""
    return unicodedata.normalize("NFC", characters)[0].replace(_INVISIBLE, "")
