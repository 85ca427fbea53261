"""N-gram vocabulary selection, and the sparse TF-IDF matrix for training."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_matrix

from sr_packs.learned.ngrams import Ngrams, keys_of

MAX_NGRAMS = 50_000  # Each adds four bytes per label to the pack.


def select_ngrams(texts: Sequence[list[int]]) -> Ngrams:
    """Select the most frequent n-grams that occur in at least two texts, so that none identifies a single text."""
    counts = Counter(key for ids in texts for key in set(keys_of(ids)))
    selected = sorted((key, count) for key, count in counts.most_common(MAX_NGRAMS) if count > 1)
    frequencies = np.array([*(count for _, count in selected), 1])
    idf = np.log((1 + len(texts)) / (1 + frequencies)) + 1
    return Ngrams(np.array([key for key, _ in selected], np.int64), idf.astype(np.float32))


def build_ngram_matrix(ngrams: Ngrams, texts: Sequence[list[int]]) -> csr_matrix:
    """Return one row per text, equal to the features that `Ngrams.of` computes at inference."""
    rows = [ngrams.of(ids) for ids in texts]
    row_offsets = np.cumsum([0, *(len(row.columns) for row in rows)])
    values = np.concatenate([row.values for row in rows])
    columns = np.concatenate([row.columns for row in rows])
    return csr_matrix((values, columns, row_offsets), shape=(len(rows), len(ngrams)))
