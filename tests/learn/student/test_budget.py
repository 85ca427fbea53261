"""The bound against SciPy's exact interval, and threshold selection on populations with known error rates."""

import numpy as np
import pytest
from scipy.stats import binomtest

from sr_learn.student import budget


def compute_exact_bound(differing, text_count):
    return binomtest(differing, text_count, alternative="less").proportion_ci(0.95).high


@pytest.mark.parametrize(("differing", "text_count"), [(0, 1), (0, 149), (4, 500), (47, 3000), (9, 9)])
def test_upper_bound_matches_clopper_pearson(differing, text_count):
    assert budget.compute_upper_bound(differing, text_count) == pytest.approx(
        compute_exact_bound(differing, text_count)
    )


@pytest.mark.parametrize("max_rate", [0.001, 0.02, 0.05, 0.3])
def test_min_held_out_is_minimal(max_rate):
    min_count = budget.compute_min_held_out(max_rate)
    assert compute_exact_bound(0, min_count) <= max_rate < compute_exact_bound(0, min_count - 1)


def test_text_with_several_differing_answers_counts_once():
    differs = np.zeros((500, 3), bool)
    differs[:4] = True
    assert budget.select_threshold(np.full((500, 3), 0.1), differs, 0.02).differing == 4


@pytest.mark.parametrize("questions", [1, 4])
def test_request_disagreement_is_within_budget_in_95_percent_of_trials(questions):
    """Risks are calibrated and uniform on [0, 0.5], so threshold t accepts an incorrect answer with probability t²."""
    random = np.random.default_rng(0)
    rates = []
    for _ in range(200):
        risks = random.uniform(0, 0.5, (600, questions))
        threshold = budget.select_threshold(risks, random.random(risks.shape) < risks, 0.02)
        rates.append(1 - (1 - threshold.max_risk**2) ** questions)
    violations = sum(rate > 0.02 for rate in rates)
    assert (
        binomtest(violations, len(rates), 0.05, alternative="greater").pvalue > 0.01
    )  # Allows for the trials' sampling error.
    assert np.median(rates) > 0.008
