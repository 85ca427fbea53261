"""One state's questions on their way to answers. Each is answered or fails by itself."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sr_packs.decisions.questions import Question
from sr_packs.errors import QuestionError, brief
from sr_packs.items import DEADLINE_MESSAGE, rows_of, take_share
from sr_packs.model import Row, usage
from sr_providers import Array

# What one question adds to the reply's `answers`, and to its `sets`, `spans` and `thresholds`.
Sections = dict[str, dict[str, Any]]


@dataclass(frozen=True)
class _Group:
    """Questions that are answered from the same rows."""

    ids: Sequence[str]
    rows: Sequence[Row]
    read: Callable[[str, list[Array]], Sections]


class DecisionJob:
    """Tracks each question of one state from its rows to its answer or its error, and builds the reply."""

    def __init__(self, questions: Mapping[str, Any]) -> None:
        self._sent = questions
        self.questions: dict[str, Question] = {}  # Those that are valid.
        self._groups: list[_Group] = []
        self._failed: dict[str, QuestionError] = {}
        self._answered: dict[str, Sections] = {}
        self.input_tokens = 0

    @property
    def rows(self) -> list[Row]:
        return rows_of(self._groups)

    @property
    def failures(self) -> list[QuestionError]:
        """In request order."""
        return [self._failed[question_id] for question_id in self._sent if question_id in self._failed]

    def add(self, ids: Sequence[str], rows: Sequence[Row], read: Callable[[str, list[Array]], Sections]) -> None:
        """Questions that share rows. `read` takes one's id and the rows' outputs."""
        self._groups.append(_Group(ids, rows, read))

    def fail(self, question_id: str, error: QuestionError) -> None:
        self._failed[question_id] = type(error)(
            f"question {brief(question_id)}: {error}", code=error.code, reason=error.reason, question=question_id
        )

    def withdraw(self, question_id: str, error: QuestionError) -> None:
        """Fail a question before anything has run, and drop the rows that were for it alone."""
        if error.code == "invalid_question":
            self.questions.pop(question_id, None)
        self.fail(question_id, error)
        self._groups = [group for group in self._groups if not all(key in self._failed for key in group.ids)]

    def answer_early(self, answers: Mapping[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
        """Take another model's answers in place of running their rows, and return those that were taken.

        Questions that share rows see each other, so leaving one out would change the rest: all are taken, or none.
        """
        taken: dict[str, dict[str, Any]] = {}
        for group in self._groups:
            if all(key in answers and key not in self._failed for key in group.ids):
                taken |= {key: answers[key] for key in group.ids}
        self._answered |= {key: {"answers": {key: answer}} for key, answer in taken.items()}
        self.keep_rows_of(self.questions.keys() - taken.keys())
        return taken

    def keep_rows_of(self, ids: Collection[str]) -> None:
        self._groups = [group for group in self._groups if any(key in ids for key in group.ids)]

    def answer_to(self, question_id: str) -> dict[str, Any]:
        answer: dict[str, Any] = self._answered[question_id]["answers"][question_id]
        return answer

    def settle(self, outputs: Iterator[Array]) -> None:
        """Take an output for each of `rows`. They run out early if the deadline passed."""
        for group in self._groups:
            share = take_share(group, outputs)
            self.input_tokens += sum(row.tokens for row in group.rows[: len(share.outputs)])
            for question_id in group.ids:
                if question_id in self._failed:
                    continue
                if share.missed_deadline:
                    self.fail(question_id, QuestionError(DEADLINE_MESSAGE, code="deadline_exceeded", reason="deadline"))
                    continue
                try:
                    self._answered[question_id] = group.read(question_id, share.outputs)
                except QuestionError as error:
                    self.fail(question_id, error)

    def outcomes(self) -> Iterator[tuple[str, str]]:
        """Each settled question's type, with `answered` or its error. Neither is ever the caller's text."""
        for key in (*self._answered, *self._failed):
            kind = self.questions[key].type if key in self.questions else "invalid"
            outcome = self._failed[key].code if key in self._failed else "answered"
            yield kind, outcome

    def reply(self, model_name: str) -> dict[str, Any]:
        sections: Sections = {}
        for key in self._sent:
            question_sections = self._answered.get(key) or {"answers": {key: self._failure_fields(key)}}
            for name, entries in question_sections.items():
                sections.setdefault(name, {}).update(entries)
        return {"model": model_name, **sections, "usage": usage(self.input_tokens)}

    def _failure_fields(self, question_id: str) -> dict[str, Any]:
        error = self._failed[question_id]
        sent = self._sent[question_id]
        kind = sent.get("type") if isinstance(sent, Mapping) else None
        kind = kind if isinstance(kind, str) else None
        return {"type": kind, "error": error.code, "reason": error.reason, "message": str(error)}
