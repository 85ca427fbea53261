"""The only paraphrase that matches without a judge: a different opening before identical text.

No rule can tell which words a question operates on, as in "How many letters are in cat?". So everything after the
interrogative, its auxiliary and its verb is treated as the operand, and must be equal character for character.
"""

import re

from rapidfuzz.distance import Postfix

from sr_router.cache import english, terms

# Punctuation beside a space, or a line break. One clause or quotation may be the operand of another.
_CLAUSE_BOUNDARY = re.compile(r"[^\w\s]\s|\s[^\w\s]|[^\S ]")
_WH_WORD = "wh(?:at|ich|o|en|ere|y)"
_AUXILIARY = "|".join(english.OPENERS)
_OPENING = re.compile(
    rf"""
    (?: (?P<interrogative> {_WH_WORD} | (?P<how>how) ) \ )?
    (?: (?P<auxiliary> {_AUXILIARY} ) \ )?
    (?(how) (?:i\ )? )
    (?: (?P<verb> [a-z]+ ) \ )?
    """,
    re.VERBOSE,
)
# After an imperative, as in "Reverse the string hello?", a question mark is part of the operand.
_QUESTION = re.compile(rf"(?i)(?:{_WH_WORD}|how|{_AUXILIARY})\b.*\?")
_MAX_OPENING_WORDS = 12


def is_only_difference(first: str, second: str) -> bool:
    """Whether both queries are one clause, and are identical after openings of the same kind."""
    first, second = first.strip(), second.strip()
    if _CLAUSE_BOUNDARY.search(first) or _CLAUSE_BOUNDARY.search(second):
        return False
    if _QUESTION.fullmatch(first) or _QUESTION.fullmatch(second):
        first, second = (re.sub(r"[?.]\Z", "", text) for text in (first, second))
    first_words, second_words = first.split(" "), second.split(" ")
    suffix_length = Postfix.similarity(first_words, second_words)
    # An opening may end with shared words, as "What is the way to" and "How to" do.
    min_operand_length = max(len(first_words), len(second_words)) - _MAX_OPENING_WORDS
    for operand_length in range(max(min_operand_length, 1), suffix_length + 1):
        kind = _classify_opening(first_words, operand_length)
        if kind and kind == _classify_opening(second_words, operand_length):
            return True
    return False


def _classify_opening(words: list[str], operand_length: int) -> tuple[str, str, str] | None:
    """The interrogative, tense or mood, and verb stem. `None` if more than an opening precedes the operand."""
    normalized = terms.read(" ".join(words[:-operand_length])).words
    match = _OPENING.fullmatch("".join(f"{word} " for word in normalized))
    if not match:
        return None
    interrogative, how, auxiliary, verb = match.groups("")
    # A word is taken for a verb only if its object follows: "update my address", but not "is cat a palindrome".
    has_object = words[-operand_length] in english.DETERMINERS and auxiliary not in english.COPULAS
    if verb and (not has_object or english.is_inflected(verb) or verb in english.FUNCTION_WORDS):
        return None
    mood = english.TENSES.get(auxiliary) or english.OPENERS.get(auxiliary, "present")
    if how and mood == "possibility":  # "How can I" asks for a method, as "how do I" does.
        mood = "present"
    return interrogative or ("whether" if auxiliary else "what"), mood, terms.stem(verb)
