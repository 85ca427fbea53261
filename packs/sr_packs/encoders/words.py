"""Joining word pieces into words. A tagger such as BERT's learns its tag for a word at the word's first piece."""

import unicodedata
from dataclasses import dataclass
from pathlib import Path

import msgspec

from sr_packs.packing import Span
from sr_packs.tokenizer import Reading

# Scripts that put no spaces between words, by how the Unicode names of their characters start.
_UNSPACED = (
    *("CJK ", "IDEOGRAPHIC ", "BOPOMOFO ", "YI ", "HIRAGANA ", "KATAKANA", "HALFWIDTH KATAKANA"),
    *("THAI ", "LAO ", "KHMER ", "MYANMAR ", "TIBETAN ", "TAI ", "NEW TAI LUE ", "JAVANESE ", "BALINESE "),
)
_LONGEST_WORD = 200  # WordPiece spells out up to 100 letters, and each may bring an accent.


class _Model(msgspec.Struct):
    type: str
    vocab: msgspec.Raw  # Left unparsed unless it is WordPiece's: Vela's has 256,000 entries.
    continuing_subword_prefix: str | None = None
    unk_token: str | None = None


class _TokenizerFile(msgspec.Struct):
    model: _Model


@dataclass(frozen=True)
class WordPieces:
    continuations: frozenset[int]  # The ids of pieces such as `##ing`.
    unknown: int | None  # The id of `[UNK]`.

    @classmethod
    def of(cls, tokenizer_file: Path) -> "WordPieces | None":
        """`None` for another kind of tokenizer, whose pieces do not say where a word goes on."""
        model = msgspec.json.decode(tokenizer_file.read_bytes(), type=_TokenizerFile).model
        prefix = model.continuing_subword_prefix
        if model.type != "WordPiece" or not prefix:
            return None
        vocabulary = msgspec.json.decode(model.vocab, type=dict[str, int])
        continuations = frozenset(token for piece, token in vocabulary.items() if piece.startswith(prefix))
        return cls(continuations, vocabulary.get(model.unk_token or ""))

    def legible(self, text: str, reading: Reading) -> str:
        """The text with spaces for the emoji that hide a word. Every other character keeps its offset.

        WordPiece reads all of `🎉Angela` as one unknown token, so the model would never see the name.
        """
        pieces = []
        done = 0
        for token, (start, end) in zip(reading.ids, reading.offsets, strict=True):
            word = text[start:end] if token == self.unknown else ""
            if any(map(str.isalnum, word)):
                pieces += [text[done:start], *(" " if _is_of_an_emoji(character) else character for character in word)]
                done = end
        return "".join(pieces) + text[done:]

    def words(self, text: str, reading: Reading) -> tuple[list[int], list[Span]]:
        """Each word's first token, and the word's place in the text."""
        firsts: list[int] = []
        places: list[Span] = []
        for index, (token, (start, end)) in enumerate(zip(reading.ids, reading.offsets, strict=True)):
            if places and token in self.continuations and _goes_on(text, places[-1][1], start):
                places[-1] = (places[-1][0], end)
            else:
                firsts.append(index)
                places.append((start, end))
        next_starts = [start for start, _ in places[1:]] + [len(text)]
        return firsts, [_completed(text, place, limit) for place, limit in zip(places, next_starts, strict=False)]


def _completed(text: str, word: Span, limit: int) -> Span:
    """With what no token covers: a closing accent that the tokenizer strips, or letters lost to truncation."""
    start, end = word
    limit = min(limit, start + _LONGEST_WORD)
    while end < limit and _goes_on(text, end, end):
        end += 1
    return start, end


def _goes_on(text: str, word_end: int, start: int) -> bool:
    """Whether the character at `start` belongs to the word that ends at `word_end`."""
    if start < word_end:  # One character can be several pieces, as a Hangul syllable is.
        return True
    if _is_mark(text[start]):
        return True
    # WordPiece takes all between two spaces for one word, be it a whole Thai sentence or a name behind an emoji.
    return _spells_a_spaced_word(text[word_end - 1]) and _spells_a_spaced_word(text[start])


def _is_of_an_emoji(character: str) -> bool:
    """A symbol, a skin tone, a keycap, one newer than Python's Unicode tables, or the selector that ends many."""
    return unicodedata.category(character) in ("So", "Sk", "Me", "Cn") or character == "\N{VARIATION SELECTOR-16}"


def _is_mark(character: str) -> bool:
    return unicodedata.category(character).startswith("M")


def _spells_a_spaced_word(character: str) -> bool:
    name = unicodedata.name(character, "")
    if name.startswith((*_UNSPACED, "VARIATION SELECTOR")):  # The selector is a mark that ends many emoji.
        return False
    return character.isalnum() or _is_mark(character)
