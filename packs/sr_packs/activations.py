"""Logits to probabilities, in float64 so that no two round to the same one needlessly."""

import numpy as np

from sr_providers import Array


def softmax(logits: Array) -> Array:
    weights = np.exp(logits.astype(np.float64) - logits.max(axis=-1, keepdims=True))
    return np.asarray(weights / weights.sum(axis=-1, keepdims=True))


def sigmoid(logits: Array) -> Array:
    return np.asarray(np.exp(-np.logaddexp(0, -logits.astype(np.float64))))
