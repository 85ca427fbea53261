"""In-process evaluation of one model through the worker's request handlers."""

import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from sr_eval.outcomes import (
    NO_ALIASES,
    NONE,
    REJECTED,
    YES_ALIASES,
    EvalError,
    Outcome,
    Prediction,
    Run,
    Sweep,
    are_labels_known,
    build_aliases,
    resolve_labels,
)
from sr_eval.thresholds import THRESHOLD_GRID
from sr_learn.errors import LearnError
from sr_learn.examples import Example
from sr_learn.student import questions_file
from sr_packs.decisions.questions import canonical, read_question
from sr_packs.errors import RequestError, brief
from sr_packs.learned import classifier as learned
from sr_router.signals import model_queries
from sr_service.api.errors import WorkerError
from sr_service.cli import in_process
from sr_service.config.plan import Plan
from sr_service.engine.model_cards import Card
from sr_service.engine.worker import Worker
from sr_service.errors import suggest

Body = dict[str, Any]


class Task(ABC):
    """Builds the model's request for a text, and parses its response."""

    labels: Sequence[str]
    aliases: dict[str, str]  # Maps each normalized alias to its label.
    abstains = False

    @abstractmethod
    def build_request(self, text: str) -> Body: ...

    @abstractmethod
    def get_probabilities(self, response: Body) -> dict[str, float]: ...

    def predict_label(self, response: Body) -> Prediction:
        probabilities = self.get_probabilities(response)
        best = max(probabilities, key=probabilities.__getitem__)
        return Prediction(best, probabilities[best])


class ClassificationTask(Task):
    def __init__(self, name: str, card: Card, examples: Sequence[Example]) -> None:
        if "decisions" in card["surfaces"]:
            raise EvalError(f"{name} is a decision model; add --questions FILE")
        head = model_queries.head_of(card, "sequence", "scores")
        if head is None:
            raise EvalError(f"{name} has no sequence classification head; use a classifier, such as one from sr-learn")
        self.labels = head["labels"]
        self.aliases = build_aliases(self.labels)
        # A learned pack flags out-of-distribution texts. It predicts NONE for them only if a row expects NONE.
        can_abstain = card["family"] == learned.FAMILY and NONE not in self.aliases
        self.abstains = can_abstain and not are_labels_known(examples, self.aliases)
        if self.abstains:
            self.aliases[NONE] = NONE

    def build_request(self, text: str) -> Body:
        return {"input": text}

    def predict_label(self, response: Body) -> Prediction:
        is_abstention = self.abstains and response["results"][0]["unfamiliar"]
        return Prediction(NONE) if is_abstention else super().predict_label(response)

    def get_probabilities(self, response: Body) -> dict[str, float]:
        [result] = response["results"]
        return dict(zip(self.labels, result.get("probabilities") or result["scores"], strict=True))


class QuestionTask(Task):
    def __init__(self, path: Path, question_id: str | None) -> None:
        self.id, self._fields = _select_question(path, question_id)
        try:
            question = read_question(self._fields)
        except RequestError as error:
            raise EvalError(f"the question {brief(self.id)} of {path} cannot be measured: {error}") from error
        self.labels = list(question.options)
        self.aliases = build_aliases(self.labels)
        if question.type == "noul":
            self.aliases |= dict.fromkeys(YES_ALIASES, "true") | dict.fromkeys(NO_ALIASES, "false")
        if question.type == "score":
            levels = {canonical(level): key for key, level in question.options.items()}
            self.aliases |= {alias: levels[level] for alias, level in build_aliases(levels).items()}

    def build_request(self, text: str) -> Body:
        return {"state": text, "questions": {self.id: self._fields}}

    def get_probabilities(self, response: Body) -> dict[str, float]:
        answer = response["answers"][self.id]
        if "noul" in answer:
            return {"false": 1 - answer["noul"], "true": answer["noul"]}
        return dict(answer["probabilities"])


def _select_question(path: Path, question_id: str | None) -> tuple[str, Any]:
    try:
        questions = questions_file.read_questions(path)
    except LearnError as error:
        raise EvalError(str(error)) from error
    if question_id is None:
        if len(questions) > 1:
            raise EvalError(f"{path} contains the questions {', '.join(questions)}; name one with --question")
        [question_id] = questions
    if question_id not in questions:
        raise EvalError(f"{path} has no question {brief(question_id)}; {suggest(question_id, questions)}")
    return question_id, questions[question_id]


async def evaluate_model(plan: Plan, name: str, examples: Sequence[Example], question_task: QuestionTask | None) -> Run:
    subject = f"{name} on the question {question_task.id}" if question_task else name
    if question_task:
        resolve_labels(examples, question_task.aliases, subject)  # Rejects unknown labels before the model loads.
    worker = Worker(plan)
    await worker.load_one(worker.models[0], show_progress=True)
    card = worker.models[0].card
    if question_task and "decisions" not in card["surfaces"]:
        raise EvalError(f"{name} is not a decision model; remove --questions, or change --model")
    task = question_task or ClassificationTask(name, card, examples)
    expected = resolve_labels(examples, task.aliases, subject)

    outcomes = []
    row_probabilities = []
    for example, label in zip(tqdm(examples, unit="row", disable=None, leave=False), expected, strict=True):
        started = time.perf_counter()
        prediction, probabilities = await _evaluate_text(worker, task, example.text)
        outcomes.append(Outcome(example, label, prediction, time.perf_counter() - started))
        row_probabilities.append(probabilities)
    if not any(row_probabilities):
        raise EvalError(f"{name} rejected every row, such as line {examples[0].line}: {outcomes[0].prediction.error}")
    is_binary = len(task.labels) == 2 and not task.abstains
    return Run(subject, outcomes, [_build_sweep(task.labels, row_probabilities)] if is_binary else [])


async def _evaluate_text(worker: Worker, task: Task, text: str) -> tuple[Prediction, dict[str, float]]:
    try:
        response = await in_process.answer(worker, task.build_request(text))
    except WorkerError as error:
        return Prediction(REJECTED, error=error.message), {}
    if failures := in_process.failed_inputs(response):
        return Prediction(REJECTED, error=failures[0].removeprefix("input 0: ")), {}
    return task.predict_label(response), task.get_probabilities(response)


def _build_sweep(labels: Sequence[str], row_probabilities: Sequence[dict[str, float]]) -> Sweep:
    """Sweep the probability threshold of the second of two labels."""
    first, second = labels

    def predict_label(probabilities: dict[str, float], threshold: float) -> str:
        if not probabilities:
            return REJECTED
        score = probabilities[second] / ((probabilities[first] + probabilities[second]) or 1)
        return second if score >= threshold else first

    predictions = [[predict_label(row, threshold) for threshold in THRESHOLD_GRID] for row in row_probabilities]
    return Sweep(f"the label {second}", "probability", None, 0.5, THRESHOLD_GRID, [second], predictions)
