"""Metrics as a function of a threshold, and a suggested value, tuned on half of the rows and validated on the rest."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from sr_eval.outcomes import Outcome, Sweep
from sr_eval.statistics import compute_ratio, compute_wilson_interval
from sr_learn.tables import fold_text
from sr_providers import Array

MIN_SPLIT_ROWS = 10  # In each half.
# Denser near 0 and 1, where a confident model's scores concentrate.
THRESHOLD_GRID = (0.001, 0.002, 0.005, *(step / 100 for step in range(1, 100)), 0.995, 0.998, 0.999)


@dataclass(frozen=True)
class Point:
    threshold: float
    accuracy: float
    precision: float | None
    recall: float | None


@dataclass(frozen=True)
class Suggestion:
    value: float
    chosen_on: int
    checked_on: int
    suggested: Point  # This and the following fields are measured on the validation rows.
    current: Point
    accuracy_interval: tuple[float, float]
    improves: bool


@dataclass(frozen=True)
class ThresholdCurve:
    rule: str
    setting: str
    line: int | None
    current: float
    labels: list[str]  # The positive labels for precision and recall.
    curve: list[Point]  # On all rows.
    suggestion: Suggestion | None  # `None` with too few rows.


class _SweepScores:
    """A sweep's predictions compared with the expected labels, by row and threshold value."""

    def __init__(self, sweep: Sweep, outcomes: Sequence[Outcome]) -> None:
        predicted = np.array(sweep.predictions, object)
        expected = np.array([outcome.expected for outcome in outcomes], object)
        self.values = sweep.values
        self.correct = predicted == expected[:, None]
        self._predicted_positive = np.isin(predicted, list(sweep.labels))
        self._expected_positive = np.isin(expected, list(sweep.labels))

    def compute_point(self, index: int, rows: Array) -> Point:
        correct = self.correct[rows, index]
        positive = self._predicted_positive[rows, index]
        true_positives = (correct & positive).sum()
        precision = compute_ratio(true_positives, positive.sum())
        recall = compute_ratio(true_positives, self._expected_positive[rows].sum())
        return Point(self.values[index], float(correct.mean()), precision, recall)


def build_curve(sweep: Sweep, outcomes: Sequence[Outcome]) -> ThresholdCurve:
    scores = _SweepScores(sweep, outcomes)
    all_rows = np.ones(len(outcomes), bool)
    curve = [scores.compute_point(index, all_rows) for index in range(len(sweep.values))]
    suggestion = _suggest_value(scores, sweep.values.index(sweep.current), select_tuning_rows(outcomes))
    return ThresholdCurve(sweep.rule, sweep.setting, sweep.line, sweep.current, sorted(sweep.labels), curve, suggestion)


def select_tuning_rows(outcomes: Sequence[Outcome]) -> Array:
    """Return a mask of half of each label's texts, independent of row order. Duplicates share a split."""
    digests = [hashlib.sha256(fold_text(outcome.example.text).encode()).digest() for outcome in outcomes]
    labelled = sorted(zip((outcome.expected for outcome in outcomes), digests, strict=True))
    texts = list(dict.fromkeys(digest for _, digest in labelled))
    tuning = set(texts[::2])
    return np.array([digest in tuning for digest in digests])


def _suggest_value(scores: _SweepScores, current: int, tuning: Array) -> Suggestion | None:
    validation = ~tuning
    if min(tuning.sum(), validation.sum()) < MIN_SPLIT_ROWS:
        return None
    best = _find_best_index(scores.correct[tuning].sum(axis=0), current)
    correct = scores.correct[validation].sum(axis=0)
    return Suggestion(
        value=scores.values[best],
        chosen_on=int(tuning.sum()),
        checked_on=int(validation.sum()),
        suggested=scores.compute_point(best, validation),
        current=scores.compute_point(current, validation),
        accuracy_interval=compute_wilson_interval(int(correct[best]), int(validation.sum())),
        improves=bool(correct[best] > correct[current]),
    )


def _find_best_index(correct: Array, current: int) -> int:
    """Return `current` if it is optimal; otherwise the midpoint of the longest run of optimal indices."""
    is_best = correct == correct.max()
    if is_best[current]:
        return current
    runs = [list(indices) for best, indices in groupby(range(len(correct)), lambda index: is_best[index]) if best]
    longest = max(runs, key=len)
    return longest[len(longest) // 2]
