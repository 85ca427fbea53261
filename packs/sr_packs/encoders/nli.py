"""An NLI classifier as a decision model: it weighs statements about the state, and cannot read a question."""

from collections.abc import Callable, Sequence

import numpy as np

from sr_packs.decisions.prompted import PromptedModel
from sr_packs.decisions.questions import Content, Question, canonical
from sr_packs.encoders.classifier import Classifier
from sr_packs.encoders.job import Fields, ItemError
from sr_packs.encoders.truncation import EncoderRow
from sr_packs.errors import QuestionError, RequestError, brief
from sr_packs.media import Media
from sr_providers import Array

_PLACEHOLDER = "{label}"
_MAX_HYPOTHESES = 2048


class NliModel(Classifier, PromptedModel):
    """A classifier that also answers questions, by how strongly the state entails each option's statement."""

    question_types = ("choice", "noul")

    def describe(self) -> Fields:
        decision_card = PromptedModel.describe(self)
        classifier_card = Classifier.describe(self)
        return decision_card | classifier_card | {"limits": classifier_card["limits"] | decision_card["limits"]}

    def render(self, state: Content) -> str:
        return canonical(state)

    def row_maker(self, state: str, media: Media) -> Callable[[Question], list[EncoderRow]]:
        fitter = self.fitter(None, "reject")
        hypothesis_count = 0
        premise = self.tokenizer.read(state, fitter.limit)

        def make_rows(question: Question) -> list[EncoderRow]:
            nonlocal hypothesis_count
            hypotheses = _hypotheses(question)
            hypothesis_count += len(hypotheses)
            if hypothesis_count > _MAX_HYPOTHESES:
                raise RequestError(f"the questions make over {_MAX_HYPOTHESES} statements to weigh; ask fewer at once")
            try:
                return [fitter.fit(premise, fitter.read(hypothesis))[0] for hypothesis in hypotheses]
            except ItemError as error:
                raise self.too_long(question) from error

        return make_rows

    def logits(self, question: Question, outputs: Sequence[Array]) -> Array:
        entailment = self.head.entailment or 0
        if question.type == "choice":
            return np.array([output[entailment] for output in outputs])
        (logits,) = outputs
        return np.array([np.logaddexp.reduce(np.delete(logits, entailment)), logits[entailment]])


def _hypotheses(question: Question) -> list[str]:
    statement = question.instructions
    if not isinstance(statement, str | None):
        raise QuestionError(f"instructions is {brief(statement)}; an NLI model takes a statement as a string")
    if question.type == "noul":
        if question.options["false"] is not None:
            raise QuestionError("an NLI model weighs one statement; describe only true, or use a choice")
        return [canonical(question.options["true"] or statement or "")]
    if statement is None or statement.count(_PLACEHOLDER) != 1:
        raise QuestionError(
            f"instructions is {brief(statement)}; an NLI model needs a statement with one {_PLACEHOLDER}, "
            f"such as 'This text is about {_PLACEHOLDER}.'"
        )
    return [statement.replace(_PLACEHOLDER, canonical(text or key)) for key, text in question.options.items()]
