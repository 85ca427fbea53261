"""Ridge regression of a student's heads on embeddings, RBF kernel features and n-grams."""

from collections.abc import Iterator, Sequence

import numpy as np
import scipy.linalg
from sklearn.cluster import KMeans

from sr_learn.ngram_matrix import build_ngram_matrix, select_ngrams
from sr_packs.learned.heads import KernelHead, LinearHead, unit
from sr_packs.learned.ngrams import Ngrams
from sr_packs.learned.student import Heads
from sr_providers import Array

_PENALTY = 0.15
_RELATIVE_GAMMA = 0.8  # The RBF kernel's gamma, times the mean squared distance between embeddings.
_VECTOR_WEIGHT = 0.7
_NGRAM_WEIGHT = 0.4
# Memory is quadratic in the feature count, and independent of the text count.
_MAX_CENTRES = 1500
_MAX_NGRAMS = 4000
_TEXTS_PER_CENTRE = 3
_BATCH_SIZE = 1024


class Features:
    """A feature map fitted to the training texts. Its column order lets the ridge weights split into `Heads`."""

    def __init__(self, ids: Sequence[list[int]], vectors: Array) -> None:
        self.ngrams = _select_most_frequent(select_ngrams(ids))
        self.centres = _compute_centres(vectors)
        mean_squared_distance = 2 * float(vectors.var(axis=0).sum())
        self.gamma = _RELATIVE_GAMMA / max(mean_squared_distance, 1e-3)
        # Nystroem whitening makes the L2 penalty equal to the kernel norm.
        values, bases = np.linalg.eigh(self._compute_rbf_kernel(self.centres.astype(np.float64)))
        self._whitening = (bases / np.sqrt(np.maximum(values, 1e-3))).astype(np.float32)

    def compute_batches(self, ids: Sequence[list[int]], vectors: Array) -> Iterator[tuple[slice, Array]]:
        for start in range(0, len(ids), _BATCH_SIZE):
            rows = slice(start, start + _BATCH_SIZE)
            blocks = [
                _VECTOR_WEIGHT * vectors[rows],
                self._compute_rbf_kernel(vectors[rows]) @ self._whitening,
                _NGRAM_WEIGHT * build_ngram_matrix(self.ngrams, ids[rows]).toarray(),
            ]
            yield rows, np.hstack(blocks, dtype=np.float32)

    def build_heads(self, weights: Array, bias: Array) -> Heads:
        count, dimensions = self.centres.shape
        vector_weights, kernel_weights, ngram_weights = np.split(weights, [dimensions, dimensions + count])
        return Heads(
            self.ngrams,
            LinearHead(_VECTOR_WEIGHT * vector_weights, bias),
            LinearHead(_NGRAM_WEIGHT * ngram_weights, np.zeros_like(bias)),
            KernelHead(self.centres, self._whitening @ kernel_weights, self.gamma),
        )

    def _compute_rbf_kernel(self, vectors: Array) -> Array:
        return np.asarray(np.exp(2 * self.gamma * (vectors @ self.centres.T - 1)))


def fit_heads(ids: Sequence[list[int]], vectors: Array, targets: Array) -> tuple[Heads, Array]:
    """Return the heads, and each text's leave-one-out scores."""
    features = Features(ids, vectors)
    bias = targets.mean(axis=0)
    centred = (targets - bias).astype(np.float32)
    size = vectors.shape[1] + len(features.centres) + len(features.ngrams)
    gram = np.zeros((size, size), np.float32, order="F")
    moments = np.zeros((size, targets.shape[1]), np.float32)
    for rows, block in features.compute_batches(ids, vectors):
        gram = scipy.linalg.blas.ssyrk(1.0, block.T, beta=1.0, c=gram, lower=True, overwrite_c=True)
        moments += block.T @ centred[rows]
    gram[np.diag_indices(size)] += _PENALTY
    factor = scipy.linalg.cholesky(gram, lower=True, overwrite_a=True)
    weights = scipy.linalg.cho_solve((factor, True), moments)

    loo_scores = np.empty_like(targets)
    for rows, block in features.compute_batches(ids, vectors):
        leverage = np.square(scipy.linalg.solve_triangular(factor, block.T, lower=True)).sum(axis=0)
        residuals = centred[rows] - block @ weights
        loo_scores[rows] = targets[rows] - residuals / (1 - leverage[:, None])
    return features.build_heads(weights, bias), loo_scores


def _compute_centres(vectors: Array) -> Array:
    """Return k-means centroids. Singleton clusters are dropped, so that the pack contains no text's embedding."""
    count = min(len(np.unique(vectors, axis=0)) // _TEXTS_PER_CENTRE or 1, _MAX_CENTRES)
    clusters = KMeans(count, init="random", n_init=1, max_iter=10, random_state=0).fit(vectors)
    sizes = np.bincount(clusters.labels_, minlength=count)
    return unit(clusters.cluster_centers_[sizes > 1]).astype(np.float32)


def _select_most_frequent(ngrams: Ngrams) -> Ngrams:
    indices = np.sort(np.argsort(ngrams.idf[:-1], kind="stable")[:_MAX_NGRAMS])
    return Ngrams(ngrams.keys[indices], np.append(ngrams.idf[indices], ngrams.idf[-1]))
