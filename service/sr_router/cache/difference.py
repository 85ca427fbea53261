"""The passages in which two queries differ, without the template or document that they share."""

import re

from rapidfuzz.distance import Levenshtein, Postfix, Prefix

_SENTENCE_END = re.compile(r"(?<=[.?!:]) +(?=\S)|\n")
_CONTEXT_WORDS = 12  # Kept on each side of a difference, in a sentence that goes on for longer.

# Past any of these bounds, two queries are taken to differ.
_MOST_SENTENCES = 2000
_MOST_PASSAGES = 4
_MOST_WORDS = 100
_MOST_CHARACTERS = 1000

Passages = list[tuple[str, str]]


def passages(first: str, second: str) -> Passages | None:
    """Each passage as the first and the second query have it. `None` if they differ too much to compare."""
    ours, theirs = _trim(_sentences(first), _sentences(second), context=0)
    if max(len(ours), len(theirs)) > _MOST_SENTENCES:
        return None
    found = []
    our_start = their_start = 0
    # The last matching block is an empty one at the end of both lists.
    for block in Levenshtein.opcodes(ours, theirs).as_matching_blocks():
        our_words = " ".join(ours[our_start : block.a]).split()
        their_words = " ".join(theirs[their_start : block.b]).split()
        our_start, their_start = block.a + block.size, block.b + block.size
        if not our_words and not their_words:
            continue
        if our_words == their_words:
            return None  # Only the layout differs, and in code or a table that is meaning.
        our_words, their_words = _trim(our_words, their_words, _CONTEXT_WORDS)
        found.append((" ".join(our_words), " ".join(their_words)))
    is_too_long = any(len(text) > _MOST_CHARACTERS or text.count(" ") >= _MOST_WORDS for pair in found for text in pair)
    return None if is_too_long or len(found) > _MOST_PASSAGES else found


def _sentences(text: str) -> list[str]:
    """A line keeps its indentation."""
    return _SENTENCE_END.split(text.strip())


def _trim(first: list[str], second: list[str], context: int) -> tuple[list[str], list[str]]:
    """Both lists without their common start and end, but for `context` items of each."""
    start = Prefix.similarity(first, second)
    end = Postfix.similarity(first[start:], second[start:])
    start = max(start - context, 0)
    end = max(end - context, 0)
    return first[start : len(first) - end], second[start : len(second) - end]
