"""Reading a question as its terms: the words, numbers and symbols that a paraphrase must keep."""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass, field

from sr_router.cache import english

# Punctuation is skipped where prose has it, and is a symbol elsewhere, as in "!=", "5!", "-5" or "a:b".
_TOKEN = re.compile(
    r"""
    (?P<skipped> (?:(?<!\d)!|[.,:;?])[.?!]{0,3}(?=[\s"')<]|$) | (?<=[^\W\d])-(?=[^\W\d]) | ["`] | '(?!s\b) )
    | \w+(?:[.']\w+|(?<=\d)[,:]\d+)* | 's | \S
    """,
    re.VERBOSE,
)
_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")
# Where case or a small word is the point: a flag, a unit, a letter as a name, an acronym, or one word in quotes.
_VERBATIM = re.compile(
    r"""
    (?<!\S)--?[A-Za-z][\w-]*
    | (?:(?<=\d)|(?<=\d\ ))(?:[A-Za-z]?[A-Z][A-Za-z]?|am)\b
    | (?<=\w\ )(?:A|IT|US|WHO|Will|Can)\b
    | (?<=["`])\w+(?=["`]) | (?<=\ ')\w+(?=')
    """,
    re.VERBOSE,
)
_NAME = re.compile(r"(?<=[\w,] )[A-Z][\w]+")
_LONGEST_WORD = 30  # A longer one is an identifier, which a tokenizer may give up on.
_FIRST_SYNONYM = {english.stem(word): english.stem(group[0]) for group in english.SYNONYMS for word in group}
_LISTED = {word for group in english.SYNONYMS for word in group}


@dataclass(frozen=True)
class Term:
    word: str
    place: int  # Among all the words.
    relation: str  # That of the preposition which governs it, if any.
    is_name: bool  # It has a capital inside a sentence, or is the unit after a number.
    is_light: bool  # A paraphrase may leave it out.

    @property
    def is_literal(self) -> bool:
        """Whether it is a number, a symbol, an identifier or a word outside ASCII, which embedders read badly."""
        return not _is_plain(self.word)

    @property
    def is_base_form(self) -> bool:
        return self.word not in _LISTED and not english.is_inflected(self.word)


@dataclass
class Question:
    words: list[str]
    verbatim: list[str]
    # In the order of the text, by stem and by how often that stem came before.
    terms: dict[tuple[str, int], Term] = field(default_factory=dict)


def read(text: str) -> Question:
    text = unicodedata.normalize("NFC", text).translate(_QUOTES)
    names = {name.lower() for name in _NAME.findall(text)}
    plain = " ".join(tokens(text))
    for phrase, replacement in english.PHRASES:
        plain = phrase.sub(replacement, plain)
    question = Question(plain.split(), _VERBATIM.findall(text))

    seen: Counter[str] = Counter()
    relation = ""
    for place, word in enumerate(question.words):
        if word not in english.FUNCTION_WORDS or _is_stranded(question.words, place):
            key = stem(word)
            before = question.words[place - 1] if place else ""
            is_name = word in names or before[-1:].isdigit()
            question.terms[key, seen[key]] = Term(word, place, relation, is_name, _is_light(word, before))
            seen[key] += 1
        elif word not in english.DETERMINERS:
            relation = english.RELATIONS.get(word, "")
    return question


def tokens(text: str) -> list[str]:
    """The words, numbers and symbols, in lower case."""
    return [match[0].lower() for match in _TOKEN.finditer(text) if not match["skipped"]]


def stem(word: str) -> str:
    """The same for a word's inflections and listed synonyms."""
    own = english.stem(word) if _is_plain(word) else word
    return _FIRST_SYNONYM.get(own, own)


def _is_plain(word: str) -> bool:
    return word.isascii() and word.isalpha() and len(word) <= _LONGEST_WORD


def _is_light(word: str, before: str) -> bool:
    if word in english.ANSWER_CLASSES:
        return before in ("what", "which")
    is_noun = before in english.DETERMINERS or (before in english.RELATIONS and before != "to")
    return word in english.COURTESIES or (word in english.LIGHT_VERBS and not is_noun)


def _is_stranded(words: list[str], place: int) -> bool:
    """A closing preposition belongs to an earlier word, as in "Who is Ada the boss of?"."""
    return place == len(words) - 1 and words[place] in english.RELATIONS
