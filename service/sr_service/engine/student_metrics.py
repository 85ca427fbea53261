"""What students answer, and how often that differs from their teachers."""

from collections import Counter as Tally
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge


class StudentMetrics:
    """The families that a worker's students share. Each is labelled with the teacher's served name."""

    def __init__(self, registry: CollectorRegistry) -> None:
        common: dict[str, Any] = {"namespace": "vllm_srun", "subsystem": "student", "registry": registry}
        by_outcome = ("model", "outcome")
        self.questions = Counter("questions", "Questions that passed a student, by outcome", by_outcome, **common)
        self.checks = Counter("checks", "Answered states put to the teacher, by outcome", by_outcome, **common)
        self.answered = Gauge("answered_ratio", "Share of its learned questions that it answered", ["model"], **common)
        self.disagreement = Gauge(
            "disagreement_ratio", "Estimated share of states that it answered differently", ["model"], **common
        )
        self.budget = Gauge("budget_ratio", "The disagreement that it was learned for", ["model"], **common)


class StudentRecord:
    """One student's counts since the start, and the shares that follow from them."""

    def __init__(self, metrics: StudentMetrics, model: str, budget: float) -> None:
        self._metrics = metrics
        self._model = model
        self._counts: Tally[str] = Tally()
        metrics.budget.labels(model).set(budget)
        metrics.answered.labels(model).set_function(lambda: self._share("answered", "learned"))
        metrics.disagreement.labels(model).set_function(self._disagreement)
        self.count_state(asked=0, learned=0, answered=0)
        for outcome in ("agreed", "differed"):
            metrics.checks.labels(model, outcome)

    def count_state(self, asked: int, learned: int, answered: int) -> None:
        """Each argument is a number of one state's questions."""
        self._counts.update(learned=learned, answered=answered, states=learned > 0, answered_states=answered > 0)
        outcomes = {"answered": answered, "unsure": learned - answered, "not_learned": asked - learned}
        for outcome, count in outcomes.items():
            self._metrics.questions.labels(self._model, outcome).inc(count)

    def count_check(self, differed: bool) -> None:
        self._counts.update(checked=1, differed=differed)
        self._metrics.checks.labels(self._model, "differed" if differed else "agreed").inc()

    def _disagreement(self) -> float:
        """Only answered states are checked, and the budget is a share of all."""
        return self._share("answered_states", "states") * self._share("differed", "checked")

    def _share(self, part: str, whole: str) -> float:
        return self._counts[part] / max(self._counts[whole], 1)
