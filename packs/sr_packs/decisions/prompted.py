"""The base of the families that put each question to the whole state, by itself."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from sr_packs.decisions.answers import answer
from sr_packs.decisions.job import DecisionJob, Sections
from sr_packs.decisions.model import DecisionModel, Roles
from sr_packs.decisions.questions import Content, Question, read_question, read_state, text_of
from sr_packs.errors import QuestionError, RequestError
from sr_packs.media import Media
from sr_packs.model import Row, check_characters, check_tokens
from sr_providers import Array


class PromptedModel(DecisionModel):
    """A family gives `row_maker`, and `logits` unless a question is one row whose output is its logits."""

    def build_job(
        self, state: object, questions: Mapping[str, Any], media: Media, roles: Roles, scan: int | None
    ) -> DecisionJob:
        if scan is not None:
            raise RequestError(
                f"{self.manifest.name} reads its whole input and has no scan budget; leave out options.max_tokens"
            )
        text = self.render(read_state(state))
        make_rows = self.row_maker(text, media)
        # Checked once here, so that an overlong state is not tokenized again for each question.
        limit = self.max_input_tokens
        overlong = len(text) > limit and self.tokenizer.text_within(text, limit) is None
        job = self._read_questions(questions)
        if overlong:
            for question_id, question in job.questions.items():
                job.fail(question_id, self.too_long(question))
            return job
        check_characters((len(text) + question.characters for question in job.questions.values()), limit)

        def read(question_id: str, outputs: list[Array]) -> Sections:
            question = job.questions[question_id]
            return {"answers": {question_id: answer(question, self.logits(question, outputs))}}

        tokens = 0
        for question_id, question in job.questions.items():
            try:
                rows = make_rows(question)
            except QuestionError as error:
                job.fail(question_id, error)
                continue
            job.add([question_id], rows, read)
            tokens += sum(row.tokens for row in rows)
            check_tokens(tokens)
        return job

    def _read_questions(self, questions: Mapping[str, Any]) -> DecisionJob:
        job = DecisionJob(questions)
        max_options = self.manifest.limits.max_options
        for question_id, fields in questions.items():
            try:
                job.questions[question_id] = read_question(fields, max_options, self.question_types)
            except QuestionError as error:
                job.fail(question_id, error)
        return job

    def render(self, state: Content) -> str:
        return text_of(state)

    @abstractmethod
    def row_maker(self, state: str, media: Media) -> Callable[[Question], Sequence[Row]]:
        """What turns each question about this state into rows."""

    def logits(self, question: Question, outputs: Sequence[Array]) -> Array:
        """One an option, from the outputs of a question's rows."""
        return outputs[0]
