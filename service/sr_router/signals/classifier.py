"""Any classifier's scores. The condition names a label and a predicate."""

from collections.abc import Collection

from sr_router.schema.section import Faults, Name
from sr_router.signals import model_queries
from sr_router.signals.rule import LIKELY, ModelRule, SignalContext, SignalResult
from sr_service.engine.model_cards import Card

_WORDING = model_queries.Wording("Which label fits this request?", "This request is {label}.")


class ClassifierRule(ModelRule, kw_only=True):
    type = "classifier"

    labels: list[Name]

    @property
    def known_labels(self) -> Collection[str]:
        return self.labels

    @property
    def needs_label(self) -> bool:
        return True

    def faults(self) -> Faults:
        if not self.labels:
            yield "labels", "the list is empty; give the classifier's labels"

    def incompatibility(self, card: Card) -> str | None:
        question_type = "choice" if len(self.labels) > 1 else None
        return model_queries.incompatibility(card, self.labels, question_type)

    async def read(self, context: SignalContext) -> SignalResult:
        text = context.request.latest
        if not text.strip():
            return SignalResult(False)
        options = dict.fromkeys(label.lower() for label in self.labels)
        probabilities = await model_queries.label_probabilities(
            context.models, self, text, options, _WORDING, self.labels
        )
        scores = {label: probabilities[label.lower()] for label in self.labels}
        passes = self.predicate or LIKELY
        chosen = [label for label, score in scores.items() if passes(score)]
        return SignalResult(bool(chosen), max(scores.values()), scores, chosen)
