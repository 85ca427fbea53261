"""A student: an embedder with heads that copy a teacher's answers to fixed questions."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from sr_packs.decisions.answers import answer
from sr_packs.decisions.model import DecisionModel
from sr_packs.decisions.questions import Question, check_ids, read_question
from sr_packs.encoders.job import Fields, ItemError, Job
from sr_packs.encoders.truncation import EncoderRow, Fitter
from sr_packs.errors import PackError, QuestionError, RequestError
from sr_packs.learned.heads import KernelHead, LinearHead, unit
from sr_packs.learned.model import LearnedModel, LearnedSettings
from sr_packs.learned.ngrams import Ngrams
from sr_packs.learned.teacher import Teacher
from sr_packs.manifest import Manifest
from sr_packs.model import LoadOptions
from sr_providers import Array, Runtime

FAMILY = "student"
SURFACE = "student"

Answers = dict[str, dict[str, Any]]  # By question id.


class Lesson(msgspec.Struct, frozen=True):
    """One learned question."""

    question: dict[str, Any]
    scale: float  # From the heads' scores to logits.
    least_margin: float  # Between its two best scores, for the student to answer.


class Promise(msgspec.Struct, frozen=True):
    """The budget, and the held-out texts that bear it out."""

    budget: float
    held_out: int
    answered: float  # A share of all their answers.
    differing: int  # Texts with any answer that was not the teacher's.
    bound: float


class StudentSettings(LearnedSettings, frozen=True, kw_only=True):
    teacher: Teacher
    lessons: dict[str, Lesson]  # In the order of the heads' columns.
    least_likeness: float  # To the nearest centre. A text with less is unlike those that were learned.
    promise: Promise


@dataclass(frozen=True)
class Heads:
    """The scores of all the questions' options, side by side, are the sum of three heads."""

    ngrams: Ngrams
    of_vector: LinearHead
    of_ngrams: LinearHead
    kernel: KernelHead

    @classmethod
    def read(cls, arrays: Mapping[str, Array]) -> "Heads":
        linear = [LinearHead.read(arrays, name) for name in ("vector", "words")]
        return cls(Ngrams.read(arrays), linear[0], linear[1], KernelHead.read(arrays, "kernel"))

    def arrays(self) -> dict[str, Array]:
        linear = self.of_vector.arrays("vector") | self.of_ngrams.arrays("words")
        return self.ngrams.arrays() | linear | self.kernel.arrays("kernel")

    def scores(self, ids: Sequence[int], vector: Array) -> Array:
        return np.asarray(self.of_vector(vector) + self.kernel(vector) + self.of_ngrams.of_ngrams(self.ngrams.of(ids)))

    def likeness(self, vectors: Array) -> Array:
        return np.asarray((vectors @ self.kernel.centres.T).max(axis=-1))


@dataclass(frozen=True)
class Attempt:
    """A plain text with at least one learned question."""

    text: str
    questions: Mapping[str, Any]  # All that were sent.
    learned: dict[str, tuple[Question, str]]  # By the caller's id: the question, and the name of its lesson.
    row: EncoderRow | None  # `None` if the embedder cannot read the whole text.


class Student(LearnedModel):
    """Answers what it learned when it is sure. Get one from `sr_packs.load`; `sure_answers` is its public method."""

    settings_type = StudentSettings
    settings: StudentSettings

    def __init__(self, folder: Path, manifest: Manifest, runtime: Runtime, options: LoadOptions) -> None:
        super().__init__(folder, manifest, runtime, options)
        self._heads = Heads.read(self.arrays)
        self._fitter = self.fitter(None, None)
        questions = {name: read_question(lesson.question) for name, lesson in self.settings.lessons.items()}
        self._names = {wording(question): name for name, question in questions.items()}
        self._columns = columns_of(questions)

    def sure_answers(self, *, state: object, questions: Mapping[str, Any]) -> Answers:
        """The answers that it would give in front of its teacher, by id. It leaves out the other questions."""
        check_ids(questions)
        attempt = self.attempt(state, questions)
        if attempt is None or attempt.row is None:
            return {}
        return self.read(attempt, self.forward([attempt.row])[0])

    def attempt(self, state: object, questions: Mapping[str, Any]) -> Attempt | None:
        if not isinstance(state, str):
            return None
        learned = {}
        for question_id, fields in questions.items():
            try:
                question = read_question(fields)
            except QuestionError:  # The teacher refuses it, or reads fields that no student does.
                continue
            if name := self._names.get(wording(question)):
                learned[question_id] = (question, name)
        if not learned:
            return None
        ids = whole_ids(self._fitter, state)
        return Attempt(state, questions, learned, self._fitter.row(ids) if ids else None)

    def read(self, attempt: Attempt, output: Array) -> Answers:
        """The sure answers, from the output of the attempt's row. Any comparison with a NaN leaves it unsure."""
        answers = {}
        is_familiar = output[-1] >= self.settings.least_likeness
        for question_id, (question, name) in attempt.learned.items():
            lesson = self.settings.lessons[name]
            scores = output[self._columns[name]]
            if is_familiar and margin(scores) >= lesson.least_margin:
                answers[question_id] = answer(question, lesson.scale * scores) | {"answered_by": self.manifest.name}
        return answers

    def forward(self, rows: Sequence[EncoderRow]) -> list[Array]:
        """For each row, all the scores and then its likeness."""
        frame = self.tokenizer.frames[0]
        outputs = []
        for row, vector in zip(rows, unit(np.stack(super().forward(rows))), strict=True):
            ids = row.ids[frame.last_part(row.tokens, row.tokens - frame.size)]
            outputs.append(np.append(self._heads.scores(ids, vector), self._heads.likeness(vector)))
        return outputs

    def require_teacher(self, model: DecisionModel) -> None:
        try:
            self.settings.teacher.require(model.manifest, float16=model.runtime.float16)
            questions = {name: lesson.question for name, lesson in self.settings.lessons.items()}
            self.settings.teacher.require_same_answers(model, questions)
        except PackError as error:
            raise PackError(f"the student {self.manifest.name} is refused: {error}") from error

    def describe(self) -> Fields:
        questions = {name: lesson.question for name, lesson in self.settings.lessons.items()}
        identity = {"name": self.manifest.name, "model_sha256": self.manifest.model_sha256}
        return identity | {"questions": questions, **msgspec.structs.asdict(self.settings.promise)}

    def job(self, request: Any) -> Job:
        raise RequestError(f"{self.manifest.name} is a student; call sure_answers, or serve it with --student")


def whole_ids(fitter: Fitter, text: str) -> list[int]:
    """A text's tokens, or none if it is too long: the teacher reads all of it, so its start would not do."""
    try:
        reading = fitter.read(text)
        fitter.room(reading)
    except ItemError:
        return []
    return reading.ids


def settings_of(manifest: Manifest) -> StudentSettings:
    if manifest.family != FAMILY:
        raise PackError(f"{manifest.name} is not a student; give a pack that sr-learn --teacher wrote")
    try:
        return msgspec.convert(manifest.settings, StudentSettings)
    except msgspec.ValidationError as error:
        raise PackError(f"the settings of {manifest.name} cannot be read ({error}); run sr-learn again") from error


def wording(question: Question) -> str:
    """Equal for the same question. The order of options counts, because a teacher reads them in order."""
    return json.dumps([question.type, question.instructions, question.options])


def columns_of(questions: Mapping[str, Question]) -> dict[str, slice]:
    ends = np.cumsum([len(question.options) for question in questions.values()]).tolist()
    return {name: slice(start, end) for name, start, end in zip(questions, [0, *ends], ends, strict=False)}


def margin(scores: Array) -> Array:
    """By how much the best option leads, along the last axis."""
    ordered = np.sort(scores, axis=-1)
    return np.asarray(ordered[..., -1] - ordered[..., -2])


def top_option(fields: Mapping[str, Any]) -> str:
    """Two answers differ if this does: the choice, the side of a noul, or the likeliest level of a score."""
    if "noul" in fields:
        return "true" if fields["noul"] > 0.5 else "false"
    probabilities: dict[str, float] = fields["probabilities"]
    return max(probabilities, key=probabilities.__getitem__)
