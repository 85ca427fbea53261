"""The disagreement guarantee: selects the risk threshold that bounds student-teacher disagreement by the budget."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.special import betaincinv

from sr_providers import Array

CONFIDENCE = 0.95
HELD_OUT_FRACTION = 0.3
# Candidate risk thresholds, ascending. Fixed-sequence testing is valid only if they do not depend on the data.
RISK_GRID = np.geomspace(1e-4, 0.9, 300)

_MIN_TRAINING_TEXTS = 50


@dataclass(frozen=True)
class RiskThreshold:
    """The held-out results at one risk threshold."""

    max_risk: float
    answered: int  # Accepted answers; a text has one answer per question.
    differing: int  # Texts where any accepted answer differs from the teacher's.
    bound: float


@cache
def compute_upper_bound(differing: int, text_count: int) -> float:
    """Return the one-sided Clopper-Pearson upper bound on the disagreement rate."""
    if differing >= text_count:
        return 1.0
    return float(betaincinv(differing + 1, text_count - differing, CONFIDENCE))


def compute_min_held_out(budget: float) -> int:
    """Return the smallest sample whose bound is within `budget` when no answer differs."""
    return math.ceil(math.log(1 - CONFIDENCE) / math.log1p(-budget))


def compute_min_texts(budget: float) -> int:
    held_out = compute_min_held_out(budget)
    return held_out + max(held_out, _MIN_TRAINING_TEXTS)


def compute_held_out_count(text_count: int, budget: float) -> int:
    return max(compute_min_held_out(budget), round(HELD_OUT_FRACTION * text_count))


def select_threshold(risks: Array, differs: Array, budget: float) -> RiskThreshold | None:
    """Return the last threshold before the bound first exceeds `budget`. Arrays have shape (texts, questions).

    A text counts as a disagreement if any of its answers differs, so the bound holds for any subset of the questions.
    """
    selected = None
    for max_risk in RISK_GRID:
        answered = risks <= max_risk
        differing = int((answered & differs).any(axis=1).sum())
        bound = compute_upper_bound(differing, len(risks))
        if bound > budget:
            break
        selected = RiskThreshold(float(max_risk), int(answered.sum()), differing, bound)
    return selected
