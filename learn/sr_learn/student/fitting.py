"""Training of a student's heads on soft labels, and selection of the margins that meet the budget."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize, minimize_scalar
from scipy.special import expit, log_softmax, logit

from sr_learn.errors import LearnError
from sr_learn.student import ridge
from sr_learn.student.budget import compute_held_out_count, select_threshold
from sr_packs.learned.student import Heads, Promise, margin
from sr_providers import Array

_LOGIT_RANGE = 3.0  # Target logits are soft-clipped this far below the maximum.
_OUT_OF_DISTRIBUTION_FRACTION = 0.005


@dataclass(frozen=True)
class PlattCalibrator:
    """Maps an answer's margin to its risk, the probability that it differs from the teacher's.

    Risk is comparable across questions, so one threshold maximizes the answers accepted within the budget.
    """

    intercept: float
    slope: float

    @classmethod
    def fit(cls, margins: Array, differs: Array) -> "PlattCalibrator":
        # Platt's label smoothing keeps the parameters finite when no answer differs.
        error_count = int(differs.sum())
        targets = np.where(differs, (error_count + 1) / (error_count + 2), 1 / (len(differs) - error_count + 2))

        def compute_loss(parameters: Array) -> float:
            logits = parameters[0] - parameters[1] * margins
            return float((np.logaddexp(0, logits) - targets * logits).sum())

        # At margin 0 the risk is at least 0.5, so the intercept is non-negative.
        intercept, slope = minimize(compute_loss, [0.0, 1.0], bounds=[(0, None), (1e-3, None)]).x
        return cls(float(intercept), float(slope))

    def predict_risk(self, margins: Array) -> Array:
        return np.asarray(expit(self.intercept - self.slope * margins))

    def compute_margin(self, risk: float) -> float:
        return float((self.intercept - logit(risk)) / self.slope)


@dataclass(frozen=True)
class FittedStudent:
    heads: Heads
    scales: dict[str, float]
    min_margins: dict[str, float]
    min_similarity: float
    guarantee: Promise
    answered: dict[str, float]  # By question, the fraction of held-out texts that the student answers.


def fit_student(
    ids: Sequence[list[int]], vectors: Array, probabilities: Array, columns: Mapping[str, slice], budget: float
) -> FittedStudent:
    """`ids` must be unique and shuffled. The leading texts are held out, and determine only the risk threshold."""
    split = compute_held_out_count(len(ids), budget)
    targets = np.hstack([_compute_targets(probabilities[split:, span]) for span in columns.values()])
    heads, loo_scores = ridge.fit_heads(ids[split:], vectors[split:], targets)
    min_similarity = _compute_min_similarity(heads, vectors[split:])
    scores = np.stack([heads.scores(*text) for text in zip(ids[:split], vectors, strict=False)])
    in_distribution = heads.likeness(vectors[:split]) >= min_similarity

    calibrators = {}
    risks = []
    differs = []
    for name, span in columns.items():
        best = probabilities[:, span].argmax(axis=1)
        loo_differs = loo_scores[:, span].argmax(axis=1) != best[split:]
        calibrators[name] = PlattCalibrator.fit(margin(loo_scores[:, span]), loo_differs)
        risks.append(np.where(in_distribution, calibrators[name].predict_risk(margin(scores[:, span])), np.inf))
        differs.append(scores[:, span].argmax(axis=1) != best[:split])
    cutoff = select_threshold(np.column_stack(risks), np.column_stack(differs), budget)
    if cutoff is None or not cutoff.answered:
        raise LearnError(
            f"from {len(ids)} texts, the student is confident of no answer within a budget of {budget:g}; "
            f"give at least {2 * len(ids)} texts, raise --budget, or ask fewer questions"
        )
    return FittedStudent(
        heads,
        scales={name: _fit_scale(loo_scores[:, span], probabilities[split:, span]) for name, span in columns.items()},
        min_margins={name: calibrator.compute_margin(cutoff.max_risk) for name, calibrator in calibrators.items()},
        min_similarity=min_similarity,
        guarantee=Promise(budget, split, cutoff.answered / split / len(columns), cutoff.differing, cutoff.bound),
        answered={name: float(np.mean(risk <= cutoff.max_risk)) for name, risk in zip(columns, risks, strict=True)},
    )


def _compute_targets(probabilities: Array) -> Array:
    """Return mean-centred log-probabilities."""
    floor = probabilities.max(axis=1, keepdims=True) * math.exp(-_LOGIT_RANGE)
    log_probs = np.log(probabilities + floor)
    return np.asarray(log_probs - log_probs.mean(axis=1, keepdims=True))


def _fit_scale(scores: Array, probabilities: Array) -> float:
    """Return the inverse temperature that minimizes cross-entropy against the teacher's `probabilities`."""

    def compute_cross_entropy(scale: float) -> float:
        return float(-(probabilities * log_softmax(scale * scores, axis=1)).sum())

    return float(minimize_scalar(compute_cross_entropy, bounds=(0.1, 10)).x)


def _compute_min_similarity(heads: Heads, vectors: Array) -> float:
    """A training text biases its nearest centre, so its second nearest approximates a new text's nearest."""
    centres = heads.kernel.centres
    rank = min(2, len(centres))
    similarities = [np.partition(centres @ vector, -rank)[-rank] for vector in vectors]
    return float(np.quantile(similarities, _OUT_OF_DISTRIBUTION_FRACTION))
