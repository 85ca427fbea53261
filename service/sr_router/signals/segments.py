"""Short segments of a text, for a classifier that averages over its input and so misses one sentence among many."""

import re

from sr_packs import packing
from sr_router.signals.rule import UNSPACED

_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[\u3002\uff01\uff1f])|\n|\\n")
_CLAUSE_END = re.compile(r'[,;:"()<>\[\]{}\u2014\uff0c]')
_WORD = re.compile(rf"[{UNSPACED}]{{1,2}}|[^\s{UNSPACED}]{{1,30}}")
_MIN_SEGMENT_WORDS = 3  # A shorter fragment has too little context to classify alone.
_WINDOW_WORDS = 8
_OVERLAP_WORDS = 5


def split_segments(text: str) -> list[str]:
    """`text` itself, its sentences and clauses, and overlapping windows of words, which need no punctuation."""
    sentences = _SENTENCE_END.split(text)
    clauses = [clause for sentence in sentences for clause in _CLAUSE_END.split(sentence)]
    phrases = [each.strip() for each in (*sentences, *clauses) if len(_WORD.findall(each)) >= _MIN_SEGMENT_WORDS]
    words = list(_WORD.finditer(text))
    windows = packing.windows(len(words), _WINDOW_WORDS, _OVERLAP_WORDS) if len(words) > _WINDOW_WORDS else []
    return [text, *phrases, *(text[words[start].start() : words[end - 1].end()] for start, end in windows)]
