"""Rows laid end to end, so that a batch has no padding and needs no mask."""

from collections.abc import Iterable, Sequence
from itertools import accumulate

import numpy as np

from sr_providers import Array

Span = tuple[int, int]

# Per head. Long rows attend a block of queries at a time, so that memory grows linearly with length.
_SCORES_PER_BLOCK = 2**21
_FEWEST_QUERIES = 128


def spans(lengths: Sequence[int], gap: int = 0) -> list[Span]:
    """Where each row lies, with `gap` unused places between neighbours."""
    ends = accumulate(length + gap for length in lengths)
    return [(end - gap - length, end - gap) for end, length in zip(ends, lengths, strict=True)]


def whole_blocks(queries: Iterable[Span], keys: Iterable[Span]) -> Array:
    """A graph's attention plan: each span of queries sees its span of keys and nothing else."""
    return np.array([(*query, *key) for query, key in zip(queries, keys, strict=True)], np.int64)


def bounded_blocks(rows: Iterable[Span], scores: int = _SCORES_PER_BLOCK, causal: bool = False) -> Array:
    """A plan in which each row sees itself. A gap rides with the next row, so every place has an output."""
    blocks = []
    done = 0
    for start, end in rows:
        step = max(scores // (end - start), _FEWEST_QUERIES)
        for stop in (*range(start + step, end, step), end):
            blocks.append((done, stop, start, stop if causal else end))
            done = stop
    return np.array(blocks, np.int64)


def near_blocks(rows: Iterable[Span], reach: int) -> Array:
    """A plan in which each token can see `reach` tokens of its row to each side. The graph masks the rest."""
    blocks = []
    for start, end in rows:
        for first in range(start, end, _FEWEST_QUERIES):
            stop = min(first + _FEWEST_QUERIES, end)
            blocks.append((first, stop, max(first - reach, start), min(stop + reach, end)))
    return np.array(blocks, np.int64)


def means(rows: Sequence[Span]) -> Array:
    """The matrix that averages each row's tokens."""
    matrix = np.zeros((len(rows), rows[-1][1]), np.float32)
    for weights, (start, end) in zip(matrix, rows, strict=True):
        weights[start:end] = 1 / (end - start)
    return matrix


def windows(total: int, width: int, overlap: int) -> list[Span]:
    """Stretches of up to `width` that cover `total` places, each sharing `overlap` with the one before."""
    return [(start, min(start + width, total)) for start in range(0, max(total - overlap, 1), width - overlap)]
