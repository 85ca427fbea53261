"""How close the user's latest message is to example texts."""

from collections.abc import Sequence
from typing import Any, Literal

from sr_router.schema.section import Faults, Name, Number, Size
from sr_router.signals.rule import ModelRule, SignalContext, SignalResult
from sr_service.engine.model_cards import Card


async def similarities(context: SignalContext, rule: ModelRule, examples: Sequence[str]) -> dict[str, float]:
    """The cosine of the latest message to each example. Examples are embedded once, with the first request."""
    model_digest = context.models.card(rule.model).get("model_sha256")
    key = (model_digest, tuple(examples))
    texts = [context.request.latest]
    if key not in context.example_vectors:
        texts += examples
    options: dict[str, Any] = {"overflow": "truncate"}
    if max_tokens := context.models.policy(rule.model).max_tokens:
        options["max_tokens"] = max_tokens
    vectors = await context.models.embed(rule.model, texts, rule.timeout_ms, options=options)
    example_vectors = context.example_vectors.setdefault(key, vectors[1:])
    cosines = example_vectors @ vectors[0]
    return dict(zip(examples, cosines.tolist(), strict=True))


def incompatibility(card: Card) -> str | None:
    return None if "embeddings" in card["surfaces"] else "makes no embeddings; use an embedding model"


class EmbeddingRule(ModelRule, kw_only=True):
    type = "embedding"

    candidates: list[Name]
    threshold: Number
    aggregation_method: Literal["max", "any", "mean", "avg"] = "max"
    negative_candidates: list[Name] = []
    top_k: Size | None = None  # Filled in from the catalog's `embedding_config`.

    @property
    def embeds(self) -> bool:
        return True

    def faults(self) -> Faults:
        if not self.candidates:
            yield "candidates", "the list is empty; give an example"
        if self.predicate:
            yield "predicate", "an embedding rule has a threshold instead; remove this"

    def incompatibility(self, card: Card) -> str | None:
        return incompatibility(card)

    async def read(self, context: SignalContext) -> SignalResult:
        if not context.request.latest:
            return SignalResult(False)
        rivals = [rule for rule in context.rules if isinstance(rule, EmbeddingRule) and rule.model == self.model]
        examples = dict.fromkeys(text for rule in rivals for text in (*rule.candidates, *rule.negative_candidates))
        cosines = await similarities(context, self, list(examples))
        passing = [rule for rule in rivals if rule.passes(cosines)]
        passing.sort(key=lambda rule: -rule.score(cosines))
        winners = passing[: self.top_k] if self.top_k else passing
        return SignalResult(any(rule is self for rule in winners), self.score(cosines))

    def score(self, cosines: dict[str, float]) -> float:
        candidate_cosines = [cosines[text] for text in self.candidates]
        if self.aggregation_method in ("max", "any"):
            return max(candidate_cosines)
        return sum(candidate_cosines) / len(candidate_cosines)

    def passes(self, cosines: dict[str, float]) -> bool:
        score = self.score(cosines)
        return score >= self.threshold and all(score > cosines[text] for text in self.negative_candidates)
