"""Evaluation statistics: confidence intervals, precision, recall and calibration."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_Z = 1.959963984540054  # For 95%, two-sided.
_BINS = 10
_CONFIDENCE_STEPS = (0.0, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99)


@dataclass(frozen=True)
class LabelScore:
    rows: int
    answered: int  # The count of rows predicted as this label.
    precision: float | None
    recall: float | None
    f1: float


@dataclass(frozen=True)
class Bin:
    rows: int
    confidence: float
    accuracy: float


@dataclass(frozen=True)
class Coverage:
    """The fraction and accuracy of the rows with a confidence of at least `confidence`."""

    confidence: float
    share: float
    accuracy: float | None


@dataclass(frozen=True)
class Calibration:
    rows: int
    expected_error: float
    brier: float
    bins: list[Bin]
    coverage: list[Coverage]


def compute_ratio(numerator: float, denominator: float) -> float | None:
    return float(numerator / denominator) if denominator else None


def compute_wilson_interval(correct: int, total: int) -> tuple[float, float]:
    """The 95% Wilson interval, which unlike the normal approximation does not collapse near 0 or 1."""
    centre = (correct + _Z**2 / 2) / (total + _Z**2)
    half_width = _Z * math.sqrt(correct * (total - correct) / total + _Z**2 / 4) / (total + _Z**2)
    low = centre - half_width if correct else 0.0
    high = centre + half_width if correct < total else 1.0
    return low, high


def compute_label_scores(expected: Sequence[str], predicted: Sequence[str]) -> dict[str, LabelScore]:
    rows = Counter(expected)
    predicted_counts = Counter(predicted)
    correct = Counter(label for label, prediction in zip(expected, predicted, strict=True) if label == prediction)
    return {
        label: LabelScore(
            rows=rows[label],
            answered=predicted_counts[label],
            precision=compute_ratio(correct[label], predicted_counts[label]),
            recall=compute_ratio(correct[label], rows[label]),
            f1=2 * correct[label] / (rows[label] + predicted_counts[label]),
        )
        for label in sorted(rows | predicted_counts)
    }


def compute_calibration(confidences: Sequence[float], is_correct: Sequence[bool]) -> Calibration:
    """Compare confidence with accuracy in `_BINS` equal-width bins."""
    confidence = np.array(confidences)
    correct = np.array(is_correct, float)
    bin_indices = np.searchsorted(np.linspace(0, 1, _BINS + 1)[1:-1], confidence)
    bin_masks = [bin_indices == index for index in np.unique(bin_indices)]
    bins = [Bin(int(rows.sum()), float(confidence[rows].mean()), float(correct[rows].mean())) for rows in bin_masks]

    def compute_coverage(min_confidence: float) -> Coverage:
        mask = confidence >= min_confidence
        return Coverage(min_confidence, float(mask.mean()), compute_ratio(correct[mask].sum(), mask.sum()))

    return Calibration(
        rows=len(correct),
        expected_error=sum(each.rows * abs(each.confidence - each.accuracy) for each in bins) / len(correct),
        brier=float(np.mean((confidence - correct) ** 2)),
        bins=bins,
        coverage=[compute_coverage(min_confidence) for min_confidence in _CONFIDENCE_STEPS],
    )
