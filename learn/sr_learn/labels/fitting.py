"""Training and cross-validation of the vector and n-gram heads with scikit-learn."""

from dataclasses import dataclass

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC
from tqdm import tqdm

from sr_learn.ngram_matrix import build_ngram_matrix, select_ngrams
from sr_packs.learned.classifier import LabelHeads
from sr_packs.learned.heads import LinearHead, unit
from sr_providers import Array

# On held-out training texts, accuracy is level for C from 10 to 100, and for shrinkage from 0.7 to 0.9.
C = 30
SHRINKAGE = 0.9

_TEN_FOLD_MAX_TEXTS = 3000  # Up to this size, ten folds are cheap and approximate the final fit better than five.


@dataclass(frozen=True)
class Dataset:
    """The token ids, embeddings and labels of the training texts."""

    ids: list[list[int]]
    vectors: Array
    targets: Array  # Label indices. Every label has at least two texts.
    name_vectors: Array | None = None  # Embeddings of the label names, each used as one more example.

    def select_rows(self, rows: Array) -> "Dataset":
        return Dataset([self.ids[row] for row in rows], self.vectors[rows], self.targets[rows], self.name_vectors)


@dataclass(frozen=True)
class HeldOutScores:
    """Each text's out-of-fold scores."""

    targets: Array
    vector_scores: Array
    ngram_scores: Array
    similarity: Array
    coverage: Array


def fit_heads(data: Dataset) -> LabelHeads:
    return LabelHeads(_fit_vectors(data) | _fit_ngrams(data))


def cross_validate(data: Dataset) -> HeldOutScores:
    size = len(data.targets)
    shape = (size, data.targets.max() + 1)
    scores = HeldOutScores(data.targets, np.empty(shape, np.float32), np.empty(shape, np.float32), *np.empty((2, size)))
    folds = _assign_folds(data.targets)
    for fold in tqdm(np.unique(folds), desc="Cross-validating", unit=" folds", disable=None, leave=False):
        heads = fit_heads(data.select_rows(np.flatnonzero(folds != fold)))
        rows = np.flatnonzero(folds == fold)
        scores.vector_scores[rows], scores.similarity[rows] = heads.read(data.vectors[rows])
        for row in rows:
            features = heads.ngrams.of(data.ids[row])
            scores.ngram_scores[row] = heads.by_ngrams.of_ngrams(features)
            scores.coverage[row] = features.coverage
    return scores


def _assign_folds(targets: Array) -> Array:
    """Assign stratified folds round-robin, so that no fold contains all texts of a label."""
    shuffled = np.random.default_rng(0).permutation(len(targets))
    by_label = shuffled[np.argsort(targets[shuffled], kind="stable")]
    folds = np.empty_like(targets)
    folds[by_label] = np.arange(len(targets)) % (10 if len(targets) <= _TEN_FOLD_MAX_TEXTS else 5)
    return folds


def _fit_vectors(data: Dataset) -> dict[str, Array]:
    vectors = data.vectors
    targets = data.targets
    labels = np.unique(targets)
    if data.name_vectors is not None:
        vectors = np.concatenate([vectors, data.name_vectors])
        targets = np.concatenate([targets, labels])
    means = np.stack([vectors[targets == label].mean(axis=0) for label in labels])
    whitening = _fit_whitening(vectors, means[targets])
    regression = LogisticRegression(C=C, max_iter=1000).fit(unit(whitening(vectors)), targets)
    return whitening.arrays("whitening") | _to_linear_head(regression).arrays("by_vector") | {"centres": unit(means)}


def _fit_whitening(vectors: Array, label_means: Array) -> LinearHead:
    """Centre the vectors and whiten their within-class covariance, with shrinkage."""
    deviations = (vectors - label_means).astype(np.float64)
    variances, directions = np.linalg.eigh(deviations.T @ deviations)
    relative = variances / max(variances.mean(), 1e-12)
    weights = (directions / np.sqrt((1 - SHRINKAGE) * relative + SHRINKAGE)).astype(np.float32)
    return LinearHead(weights, -vectors.mean(axis=0) @ weights)


def _fit_ngrams(data: Dataset) -> dict[str, Array]:
    ngrams = select_ngrams(data.ids)
    if len(ngrams):
        matrix = build_ngram_matrix(ngrams, data.ids)
        head = _to_linear_head(LinearSVC(dual=True, random_state=0).fit(matrix, data.targets))
    else:  # No two texts share a token.
        label_count = data.targets.max() + 1
        head = LinearHead(np.zeros((0, label_count)), np.zeros(label_count))
    return ngrams.arrays() | head.arrays("by_ngrams")


def _to_linear_head(estimator: LogisticRegression | LinearSVC) -> LinearHead:
    weights = estimator.coef_.T
    bias = estimator.intercept_
    if len(bias) == 1:  # For two labels, scikit-learn keeps only the difference of their scores.
        halves = np.array([-0.5, 0.5])
        return LinearHead(weights * halves, bias * halves)
    return LinearHead(np.ascontiguousarray(weights, np.float32), bias)
