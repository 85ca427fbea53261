"""Evaluation statistics against scikit-learn and SciPy, and the selection of a suggested threshold."""

import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn import metrics
from sklearn.calibration import calibration_curve

from sr_eval import statistics
from sr_eval.outcomes import Outcome, Prediction, Run, Sweep
from sr_eval.summary import build_summary
from sr_eval.thresholds import THRESHOLD_GRID, build_curve, select_tuning_rows
from sr_learn.examples import Example


def make_outcomes(expected, predicted):
    pairs = enumerate(zip(expected, predicted, strict=True))
    return [
        Outcome(Example(line, f"text {line}", label), label, Prediction(prediction), 0)
        for line, (label, prediction) in pairs
    ]


def sweep_scores(scores, expected):
    predictions = [["yes" if score >= value else "no" for value in THRESHOLD_GRID] for score in scores]
    return build_curve(
        Sweep("rule", "gte", 1, 0.5, THRESHOLD_GRID, ["yes"], predictions), make_outcomes(expected, expected)
    )


@pytest.mark.parametrize(("correct", "rows"), [(0, 1), (0, 25), (7, 9), (25, 25), (2864, 3080)])
def test_wilson_interval_matches_scipy(correct, rows):
    reference = binomtest(correct, rows).proportion_ci(method="wilson")
    assert statistics.compute_wilson_interval(correct, rows) == pytest.approx(tuple(reference))


def test_label_scores_match_scikit_learn():
    rng = np.random.default_rng(0)
    expected = rng.choice(list("abcd"), 300).tolist()
    predicted = rng.choice(list("bcde"), 300).tolist()
    summary = build_summary(Run("", make_outcomes(expected, predicted), []), "", [])
    reference = metrics.precision_recall_fscore_support(expected, predicted, zero_division=np.nan)
    actual = [(score.precision, score.recall, score.f1, score.rows) for score in summary.labels.values()]
    np.testing.assert_allclose(np.array(actual, float).T, reference)
    assert summary.accuracy == pytest.approx(metrics.accuracy_score(expected, predicted))
    assert summary.macro_f1 == pytest.approx(metrics.f1_score(expected, predicted, average="macro"))

    matrix = np.zeros((5, 5))
    for each in summary.confusions:
        matrix["abcde".index(each.expected), "abcde".index(each.answered)] = each.rows
    np.testing.assert_array_equal(matrix, metrics.confusion_matrix(expected, predicted) * (1 - np.eye(5)))


def test_calibration_matches_scikit_learn():
    rng = np.random.default_rng(0)
    confidences = np.append(rng.uniform(0.25, 1, 500), [0, 0.5, 1])
    correct = rng.random(len(confidences)) < confidences**2
    actual = statistics.compute_calibration(confidences.tolist(), correct.tolist())
    accuracies, means = calibration_curve(correct, confidences, n_bins=10)
    np.testing.assert_allclose([(each.accuracy, each.confidence) for each in actual.bins], np.c_[accuracies, means])
    weights = [each.rows for each in actual.bins]
    assert actual.expected_error == pytest.approx(np.average(abs(accuracies - means), weights=weights))
    assert actual.brier == pytest.approx(metrics.brier_score_loss(correct, confidences))


def test_curve_matches_scikit_learn_and_suggestion_separates_classes():
    rng = np.random.default_rng(0)
    scores = np.append(rng.uniform(0, 0.1, 60), rng.uniform(0.3, 0.6, 40))
    expected = np.array(["no"] * 60 + ["yes"] * 40)
    curve = sweep_scores(scores, expected.tolist())
    for point in curve.curve[5:55:7]:
        assert point.precision == pytest.approx(metrics.precision_score(expected == "yes", scores >= point.threshold))
        assert point.recall == pytest.approx(metrics.recall_score(expected == "yes", scores >= point.threshold))
    assert curve.suggestion.value == pytest.approx(0.2, abs=0.02)
    assert curve.suggestion.improves


def test_validation_rows_do_not_affect_suggested_value():
    expected = ["no", "yes"] * 30
    tuning = select_tuning_rows(make_outcomes(expected, expected))
    is_yes = np.array(expected) == "yes"
    scores = np.where(tuning, np.where(is_yes, 0.3, 0.1), np.where(is_yes, 0.9, 0.4))
    suggestion = sweep_scores(scores, expected).suggestion
    assert 0.1 < suggestion.value < 0.3
    assert (suggestion.suggested.accuracy, suggestion.current.accuracy, suggestion.improves) == (0.5, 1, False)


def test_duplicates_share_a_split_and_small_sample_has_no_suggestion():
    outcomes = make_outcomes(["a", "b"] * 10, ["a"] * 20)
    splits = select_tuning_rows(outcomes + outcomes[::-1])
    assert splits.tolist() == splits[::-1].tolist()
    assert sweep_scores([0.1, 0.9] * 9, ["no", "yes"] * 9).suggestion is None
