"""Finding every occurrence of a value that a guard found once, in any letter case and with any separators.

A value is a sequence of case-folded tokens, and its anchor is the first two. The cache holds the hashes of each text's
tokens and token pairs, so a value that is new in this turn is searched for only in the texts that have its anchor.
"""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import chain, islice, pairwise
from typing import NamedTuple

import numpy as np

from sr_providers import Array
from sr_router.chat.passages import TextRef
from sr_router.signals import long_text
from sr_router.signals.normalised import Normalised
from sr_router.signals.pii import IMPERSONAL_LABELS
from sr_router.signals.rule import UNSPACED
from sr_router.signals.scan_cache import CacheScope

LabelledRange = tuple[int, int, str]

# A word, or one character that is neither part of a word nor a separator within a name or a number.
_TOKEN = re.compile(rf"[^\W_{UNSPACED}]{{1,{long_text.LONGEST_MATCH}}}|[^\s._/()+-]")
_MAX_VALUE_TOKENS = 32
_MIN_VALUE_CHARACTERS = 3  # A shorter Latin value, such as US or Al, is a common word in another letter case.
_BATCH_TOKENS = 4096  # Bounds the memory that a long text's tokens take.
_ADDRESS_LABELS = ("EMAIL_ADDRESS", "IP_ADDRESS")  # The patterns already find these everywhere, with no cue.
_ANCHOR_MASK = 2**32 - 1
# Case pairs that `str.casefold` misses: Turkish dotted and dotless i, and Greek vowels, whose capitals drop the accent.
_CASE_VARIANTS = str.maketrans("ıάέήίόύώ", "iαεηιουω")  # noqa: RUF001
_SPACE_OR_DIGIT = re.compile(r"[\s\d]")


class _Value(NamedTuple):
    anchor: int
    token_count: int
    token_hash: int
    label: str


class _TextSummary(NamedTuple):
    anchors: bytes  # Of every position in the text, as uint32. Joining bytes is faster than concatenating arrays.
    values: list[_Value]  # Those that were found in it.


def hash_value(text: str, label: str) -> int:
    """Equal for the spellings of one value."""
    return hash(_list_spellings(text, label)[-1])


class ValueIndex:
    """The values in one request's ranges, and the texts in which each may occur."""

    def __init__(self, ranges: Mapping[TextRef, Sequence[LabelledRange]], cache: CacheScope) -> None:
        self.ranges = ranges
        self._cache = cache
        self._keys: dict[TextRef, Hashable] = {
            passage: (passage.digest, hash(tuple(of_passage))) if of_passage else passage.digest
            for passage, of_passage in ranges.items()
        }
        self._summaries: dict[Hashable, _TextSummary] = cache.get_many(self._keys.values())
        self._labels: dict[int, str] = {}  # By token hash: the label under which a value was first found.
        self._token_counts: defaultdict[int, set[int]] = defaultdict(set)  # Of the values, by anchor.
        self._anchor_hashes: dict[int, int] = {}  # Each changes when a value with that anchor is added.
        self._anchor_filter = np.zeros(2**16, bool)  # By an anchor's low bits. It is ten times faster than `np.isin`.

    def count_uncached_characters(self) -> int:
        return sum(len(passage.text) for passage, key in self._keys.items() if key not in self._summaries)

    def build(self) -> dict[TextRef, Hashable]:
        """Index the values. For each text that has a range or an anchor, returns a cache key for its masking."""
        if all(label in _ADDRESS_LABELS for of_passage in self.ranges.values() for _, _, label in of_passage):
            return {passage: key for passage, key in self._keys.items() if self.ranges[passage]}
        summaries = []
        for passage, key in self._keys.items():
            if key not in self._summaries:
                self._summaries[key] = _summarize_text(passage.text, self.ranges[passage])
                self._cache.put(key, self._summaries[key])
            summaries.append(self._summaries[key])
        for value in dict.fromkeys(chain.from_iterable(summary.values for summary in summaries)):
            anchor, token_count, token_hash, label = value
            self._labels.setdefault(token_hash, label)
            self._token_counts[anchor].add(token_count)
            self._anchor_hashes[anchor] = hash((self._anchor_hashes.get(anchor), value))
        self._anchor_filter[np.fromiter(self._token_counts, np.uint32).astype(np.uint16)] = True
        return self._make_cache_keys([summary.anchors for summary in summaries])

    def _make_cache_keys(self, anchors_by_text: Sequence[bytes]) -> dict[TextRef, Hashable]:
        anchors = np.frombuffer(b"".join(anchors_by_text), np.uint32)
        positions = self._find_candidates(anchors)
        end_offsets = np.fromiter(map(len, anchors_by_text), np.int64).cumsum()
        text_indices = end_offsets.searchsorted(positions * anchors.itemsize, side="right")
        value_hashes = [0] * len(anchors_by_text)
        for text_index, anchor in zip(text_indices.tolist(), anchors[positions].tolist(), strict=True):
            if anchor in self._anchor_hashes:
                value_hashes[text_index] ^= self._anchor_hashes[anchor]
        return {
            passage: (key, value_hash)
            for (passage, key), value_hash in zip(self._keys.items(), value_hashes, strict=True)
            if value_hash or self.ranges[passage]
        }

    def find_occurrences(self, passage: TextRef) -> list[LabelledRange]:
        if not self._labels:
            return []
        view = Normalised(passage.text)
        occurrences = []
        for matches, tokens in _iter_token_batches(view.text):
            anchors = _hash_anchors(tokens)
            for position in self._find_candidates(anchors).tolist():
                index = position % len(tokens)
                for token_count in self._token_counts.get(int(anchors[position]), ()):
                    if index + token_count > len(tokens):
                        continue
                    if label := self._labels.get(hash(tokens[index : index + token_count])):
                        last_match = matches[index + token_count - 1]
                        occurrences.append((*view.original(matches[index].start(), last_match.end()), label))
        if passage.is_maskable:
            return occurrences
        # An identifier such as `mail_sarah_miller` is no occurrence of "Sarah Miller".
        return [
            (start, end, label)
            for start, end, label in occurrences
            if label not in IMPERSONAL_LABELS and _SPACE_OR_DIGIT.search(passage.text, start, end)
        ]

    def _find_candidates(self, anchors: Array) -> Array:
        """The positions in `anchors` that may be the anchor of a value."""
        return np.flatnonzero(self._anchor_filter.take(anchors.astype(np.uint16)))


def _iter_token_batches(text: str) -> Iterator[tuple[list[re.Match[str]], tuple[str, ...]]]:
    """The matches and their case-folded tokens, in batches that overlap by the length of the longest value."""
    iterator = long_text.finditer(_TOKEN, text)
    matches: list[re.Match[str]] = []
    while batch := list(islice(iterator, _BATCH_TOKENS)):
        matches = matches[-_MAX_VALUE_TOKENS:] + batch
        yield matches, tuple([_fold_case(match[0]) for match in matches])


def _fold_case(token: str) -> str:
    if token.isascii():
        return token.lower()
    return token.replace("\u0130", "i").casefold().translate(_CASE_VARIANTS)


def _hash_anchors(tokens: tuple[str, ...]) -> Array:
    """The anchor of each token alone, and then that of each token with the next."""
    return np.fromiter(map(hash, chain(zip(tokens), pairwise(tokens))), np.int64).astype(np.uint32)


def _list_spellings(text: str, label: str) -> list[tuple[str, ...]]:
    """A value's tokens. A name or a number may also be written without its separators, and an address may not."""
    tokens = tuple(map(_fold_case, _TOKEN.findall(Normalised(text).text)))
    if label in _ADDRESS_LABELS:
        return [tokens]
    return list(dict.fromkeys([tokens, tuple(_TOKEN.findall("".join(tokens)))]))


def _summarize_text(text: str, ranges: Sequence[LabelledRange]) -> _TextSummary:
    batches = [_hash_anchors(tokens) for _, tokens in _iter_token_batches(Normalised(text).text)]
    values = []
    for start, end, label in ranges:
        for spelling in () if label in _ADDRESS_LABELS else _list_spellings(text[start:end], label):
            joined = "".join(spelling)
            if len(joined) >= (_MIN_VALUE_CHARACTERS if joined.isascii() else 2) and len(spelling) <= _MAX_VALUE_TOKENS:
                values.append(_Value(hash(spelling[:2]) & _ANCHOR_MASK, len(spelling), hash(spelling), label))
    return _TextSummary(np.unique(np.concatenate([np.empty(0, np.uint32), *batches])).tobytes(), values)
