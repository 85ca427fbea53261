"""A vector for a query that is too long to embed, so that a store can still find queries with nearly its words."""

import zlib

import numpy as np

from sr_providers import Array
from sr_router.cache import english, terms


def of(text: str, width: int) -> Array:
    """The set of the text's stems, by feature hashing. It has unit length, and is far from any embedding."""
    vector = np.zeros(width, np.float32)
    words = set(terms.tokens(text)) - english.FUNCTION_WORDS
    for stem in {terms.stem(word) for word in words}:
        rest, is_negative = divmod(zlib.crc32(stem.encode()), 2)
        vector[rest % width] += -1 if is_negative else 1
    vector /= max(float(np.linalg.norm(vector)), 1e-12)
    return vector
