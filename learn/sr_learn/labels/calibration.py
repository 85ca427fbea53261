"""Calibration on held-out scores: probability scales, familiarity quantiles and the first tier's threshold."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from sr_learn.labels.fitting import HeldOutScores
from sr_packs.activations import softmax
from sr_packs.learned.classifier import Calibration, FirstTier
from sr_providers import Array

MAX_ACCURACY_LOSS = 0.003  # The maximum accuracy loss from the first tier.

_QUANTILES = 1000
_THRESHOLDS = 1 - np.geomspace(1e-4, 0.1, 31)  # Descending.
_MIN_FIRST_TIER_FRACTION = 0.1  # Below this fraction of texts, a first tier saves negligible time.
_MIN_VECTOR_SCALE = 0.01  # Positive, so that labels are ranked even if held-out scores are uninformative.


@dataclass(frozen=True)
class CalibrationResult:
    """A calibration, and its predictions on the held-out texts."""

    calibration: Calibration
    probabilities: Array
    by_first_tier: Array


def calibrate_scores(held_out: HeldOutScores, unfamiliar_share: float, first_tier: bool) -> CalibrationResult:
    vector_scale, ngram_scale = _fit_scales([held_out.vector_scores, held_out.ngram_scores], held_out.targets)
    probabilities = softmax(vector_scale * held_out.vector_scores + ngram_scale * held_out.ngram_scores)
    tier = None
    accepted = np.zeros(len(held_out.targets), bool)
    if first_tier and (selection := _select_first_tier(held_out, probabilities.argmax(axis=1), unfamiliar_share)):
        tier, accepted = selection
        probabilities[accepted] = softmax(tier.scale * held_out.ngram_scores[accepted])
    calibration = Calibration(vector_scale, ngram_scale, _get_quantiles(held_out.similarity), unfamiliar_share, tier)
    return CalibrationResult(calibration, probabilities, accepted)


def _fit_scales(scores: Sequence[Array], targets: Array) -> list[float]:
    """Return the maximum-likelihood weight of each array in `scores`."""
    size, label_count = scores[0].shape
    # Platt's label smoothing keeps the scales finite when a small sample has no errors.
    smoothing = 1 / (size + 2)
    soft_targets = np.full((size, label_count), smoothing / (label_count - 1))
    soft_targets[np.arange(size), targets] = 1 - smoothing

    def compute_loss(scales: Array) -> tuple[float, Array]:
        log_probs = log_softmax(sum(scale * each for scale, each in zip(scales, scores, strict=True)), axis=1)
        errors = np.exp(log_probs) - soft_targets
        return -(soft_targets * log_probs).sum() / size, np.array([(errors * each).sum() / size for each in scores])

    bounds = [(_MIN_VECTOR_SCALE, None), (0, None)][: len(scores)]
    return [float(scale) for scale in minimize(compute_loss, np.ones(len(scores)), jac=True, bounds=bounds).x]


def _select_first_tier(
    held_out: HeldOutScores, predictions: Array, unfamiliar_share: float
) -> tuple[FirstTier, Array] | None:
    """Return the lowest threshold within `MAX_ACCURACY_LOSS`, and the mask of texts that pass it."""
    (scale,) = _fit_scales([held_out.ngram_scores], held_out.targets)
    probabilities = softmax(scale * held_out.ngram_scores)
    coverages = _get_quantiles(held_out.coverage)
    familiarity = np.searchsorted(coverages, held_out.coverage, side="right") / len(coverages)
    in_distribution = (familiarity > 0) & (familiarity >= unfamiliar_share)
    losses = (predictions == held_out.targets).astype(int) - (probabilities.argmax(axis=1) == held_out.targets)

    # The second weighting is class-balanced, so that the loss cannot concentrate on a guard's rare label.
    counts = np.bincount(held_out.targets)
    weightings = [np.full(len(losses), 1 / len(losses)), 1 / (len(counts) * counts[held_out.targets])]
    selection = None
    for threshold in _THRESHOLDS:
        accepted = in_distribution & (probabilities.max(axis=1) >= threshold)
        if max(_compute_loss_bound(losses * accepted, weights) for weights in weightings) > MAX_ACCURACY_LOSS:
            break
        if accepted.mean() >= _MIN_FIRST_TIER_FRACTION:
            selection = FirstTier(scale, float(threshold), coverages), accepted
    return selection


def _compute_loss_bound(losses: Array, weights: Array) -> float:
    """Return the weighted loss plus two standard errors. One pseudo-error makes small samples fail."""
    variance = np.square(losses * weights).sum() + np.square(weights).mean()
    return float(losses @ weights + 2 * np.sqrt(variance))


def _get_quantiles(values: Array) -> list[float]:
    count = min(len(values), _QUANTILES)
    return [float(value) for value in np.quantile(values, (np.arange(count) + 0.5) / count)]
