"""A text's tokens and their pairs, as a sparse TF-IDF vector. They are kept as hashes, never as strings."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import pairwise
from math import log, sqrt
from typing import NamedTuple

import numpy as np

from sr_providers import Array

# Primes. Hundreds of possible pairs share each hash, but few of those that texts really have.
_BUCKETS = 4_194_301
_MULTIPLIER = 2_654_435_761
_EDGE = -1  # Stands before the first token and after the last.


class Sparse(NamedTuple):
    """A text's known n-grams. With its unknown ones, the vector would have length 1."""

    columns: Array
    values: Array

    @property
    def coverage(self) -> float:
        """How much of the text's weight is in n-grams that were learned, from 0 to 1."""
        return round(float(self.values @ self.values), 4)  # So that texts which are wholly known tie at 1.


def keys_of(ids: Sequence[int]) -> list[int]:
    """A key for each token, and one for each pair of neighbours. `ids` has no special tokens."""
    pairs = [((first + 2) * _MULTIPLIER + second) % _BUCKETS for first, second in pairwise([_EDGE, *ids, _EDGE])]
    return [_BUCKETS + token for token in ids] + pairs


class Ngrams:
    """The n-grams that were learned, with their weights."""

    def __init__(self, keys: Array, idf: Array) -> None:
        """`idf` has one weight for each key, and a last one for every n-gram that is not among them."""
        self.keys = keys
        self.idf = idf
        self._columns = {key: column for column, key in enumerate(keys.tolist())}
        self._weights: list[float] = idf.tolist()

    @classmethod
    def read(cls, arrays: Mapping[str, Array]) -> "Ngrams":
        return cls(arrays["ngrams.keys"], arrays["ngrams.idf"])

    def arrays(self) -> dict[str, Array]:
        return {"ngrams.keys": self.keys, "ngrams.idf": self.idf}

    def __len__(self) -> int:
        return len(self.keys)

    def of(self, ids: Sequence[int]) -> Sparse:
        # For a sentence's few dozen n-grams, plain Python is faster than NumPy.
        columns = []
        values = []
        squares = 0.0
        for key, count in Counter(keys_of(ids)).items():
            column = self._columns.get(key, -1)
            value = self._weights[column]
            if count > 1:
                value *= 1 + log(count)
            squares += value * value
            if column >= 0:
                columns.append(column)
                values.append(value)
        return Sparse(np.array(columns, np.intp), np.array(values, np.float32) / sqrt(squares))
