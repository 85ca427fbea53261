"""The aggregated results of a run. Field names here and in nested dataclasses are the keys of `--json`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sr_eval import statistics
from sr_eval.outcomes import REJECTED, Outcome, Run
from sr_eval.statistics import Calibration, LabelScore
from sr_eval.thresholds import ThresholdCurve, build_curve


@dataclass(frozen=True)
class Confusion:
    expected: str
    answered: str
    rows: int


@dataclass(frozen=True)
class Latency:
    median: float
    p95: float
    max: float


@dataclass(frozen=True)
class Misclassification:
    line: int
    text: str
    expected: str
    answered: str
    confidence: float | None


@dataclass(frozen=True)
class Diagnostic:
    line: int
    message: str


@dataclass(frozen=True)
class Summary:
    accuracy: float
    accuracy_interval: tuple[float, float]
    rows: int
    right: int
    refused: int
    commonest_label_share: float  # The accuracy of always predicting the majority class.
    macro_f1: float
    subject: str
    file: str
    labels: dict[str, LabelScore]
    confusions: list[Confusion]  # By descending count.
    calibration: Calibration | None  # `None` if no prediction has a probability.
    latency_ms: Latency
    thresholds: list[ThresholdCurve]
    mistakes: list[Misclassification]  # By descending confidence.
    problems: list[Diagnostic]
    warnings: list[str]  # From reading the labelled file.


def build_summary(run: Run, file: str, warnings: Sequence[str]) -> Summary:
    outcomes = run.outcomes
    incorrect = [outcome for outcome in outcomes if not outcome.is_correct]
    correct_count = len(outcomes) - len(incorrect)
    predicted = [outcome.prediction.label for outcome in outcomes]
    labels = statistics.compute_label_scores([outcome.expected for outcome in outcomes], predicted)
    labels.pop(REJECTED, None)
    confusions = Counter((outcome.expected, outcome.prediction.label) for outcome in incorrect)
    incorrect.sort(key=lambda outcome: -(outcome.prediction.confidence or 0))
    return Summary(
        accuracy=correct_count / len(outcomes),
        accuracy_interval=statistics.compute_wilson_interval(correct_count, len(outcomes)),
        rows=len(outcomes),
        right=correct_count,
        refused=predicted.count(REJECTED),
        commonest_label_share=max(score.rows for score in labels.values()) / len(outcomes),
        macro_f1=sum(score.f1 for score in labels.values()) / len(labels),
        subject=run.subject,
        file=file,
        labels=labels,
        confusions=[Confusion(expected, label, rows) for (expected, label), rows in confusions.most_common()],
        calibration=_compute_calibration(outcomes),
        latency_ms=_compute_latency(outcomes),
        thresholds=[build_curve(sweep, outcomes) for sweep in run.sweeps],
        mistakes=[_to_misclassification(outcome) for outcome in incorrect],
        problems=[Diagnostic(row.example.line, row.prediction.error) for row in outcomes if row.prediction.error],
        warnings=list(warnings),
    )


def _compute_calibration(outcomes: Sequence[Outcome]) -> Calibration | None:
    pairs = [(row.prediction.confidence, row.is_correct) for row in outcomes if row.prediction.confidence is not None]
    if not pairs:
        return None
    confidences, is_correct = zip(*pairs, strict=True)
    return statistics.compute_calibration(confidences, is_correct)


def _compute_latency(outcomes: Sequence[Outcome]) -> Latency:
    milliseconds = [1000 * outcome.seconds for outcome in outcomes]
    return Latency(*np.percentile(milliseconds, [50, 95, 100]).tolist())


def _to_misclassification(outcome: Outcome) -> Misclassification:
    example, prediction = outcome.example, outcome.prediction
    return Misclassification(example.line, example.text, outcome.expected, prediction.label, prediction.confidence)
