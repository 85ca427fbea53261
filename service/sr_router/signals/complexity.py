"""How hard the user's latest message is."""

from collections.abc import Collection
from typing import Literal

from sr_router.schema.section import Amount, Faults, Name, Section
from sr_router.signals import embedding, model_queries
from sr_router.signals.rule import ModelRule, SignalContext, SignalResult
from sr_service.engine.model_cards import Card

_LEVELS = {
    "easy": "a fact or small talk that needs no thought",
    "medium": "a task of a few steps",
    "hard": "a problem that needs long reasoning or expert knowledge",
}
_WORDING = model_queries.Wording("How hard is this request?", "This request is {label}.")


class _Examples(Section):
    candidates: list[Name] = []


class ComplexityRule(ModelRule, kw_only=True):
    type = "complexity"

    labels: list[Literal["easy", "medium", "hard"]] = []
    # The older form, which compares embeddings.
    hard: _Examples = _Examples()
    easy: _Examples = _Examples()
    threshold: Amount = 0.1

    @property
    def embeds(self) -> bool:
        return bool(self.hard.candidates)

    @property
    def exclusive(self) -> bool:
        return True

    @property
    def known_labels(self) -> Collection[str]:
        return _LEVELS

    @property
    def needs_label(self) -> bool:
        return not self.labels

    def faults(self) -> Faults:
        if bool(self.hard.candidates) != bool(self.easy.candidates):
            yield "", "give candidates for both hard and easy, or for neither"

    def incompatibility(self, card: Card) -> str | None:
        if self.embeds:
            return embedding.incompatibility(card)
        return model_queries.incompatibility(card, _LEVELS, "choice")

    async def read(self, context: SignalContext) -> SignalResult:
        text = context.request.latest
        if not text.strip():
            return SignalResult(False)
        if self.embeds:
            level = await self._level_by_examples(context)
            scores = {level: 1.0}
        else:
            scores = await model_queries.label_probabilities(context.models, self, text, _LEVELS, _WORDING, _LEVELS)
        best = max(scores, key=scores.__getitem__)
        confident = self.predicate is None or self.predicate(scores[best])
        chosen = [best] if confident else []
        return SignalResult(confident and best in self.labels, scores[best], scores, chosen)

    async def _level_by_examples(self, context: SignalContext) -> str:
        cosines = await embedding.similarities(context, self, [*self.hard.candidates, *self.easy.candidates])
        nearest_hard = max(cosines[text] for text in self.hard.candidates)
        nearest_easy = max(cosines[text] for text in self.easy.candidates)
        margin = nearest_hard - nearest_easy
        if margin > self.threshold:
            return "hard"
        if margin < -self.threshold:
            return "easy"
        return "medium"
