"""The subject of the user's latest message."""

from collections.abc import Collection

from sr_router.schema.section import Name, Number, Section
from sr_router.signals import model_queries
from sr_router.signals.rule import ModelRule, SignalContext, SignalResult
from sr_service.engine.model_cards import Card

_DOMAINS = (
    "biology",
    "business",
    "chemistry",
    "computer science",
    "economics",
    "engineering",
    "health",
    "history",
    "law",
    "math",
    "other",
    "philosophy",
    "physics",
    "psychology",
)
_WORDING = model_queries.Wording("Which subject area is this request about?", "This request is about {label}.")


class ModelScore(Section):
    model: Name
    score: Number


class DomainRule(ModelRule, kw_only=True):
    type = "domain"

    enabled: bool = True  # A rule that is switched off never matches, and needs no model.
    labels: list[Name] = []
    model_scores: list[ModelScore] = []

    @property
    def exclusive(self) -> bool:
        return True

    @property
    def known_labels(self) -> Collection[str]:
        return [label.lower() for label in self.labels or [self.name]]

    def incompatibility(self, card: Card) -> str | None:
        if not (self.labels or self.name.lower() in _DOMAINS or model_queries.has_labels(card, self.known_labels)):
            return f"knows no subject {self.name!r}; give the rule labels, such as {', '.join(_DOMAINS[:3])}"
        return model_queries.incompatibility(card, self.known_labels, "choice")

    async def read(self, context: SignalContext) -> SignalResult:
        text = context.request.latest
        if not (self.enabled and text.strip()):
            return SignalResult(False)
        # All of a recipe's domain rules ask the same question, so it is answered once.
        domain_rules = [rule for rule in context.rules if isinstance(rule, DomainRule)]
        recipe_labels = [label for rule in domain_rules for label in rule.known_labels]
        options = dict.fromkeys([*_DOMAINS, *recipe_labels])
        labels = self.known_labels
        scores = await model_queries.label_probabilities(context.models, self, text, options, _WORDING, labels)
        best = max(scores, key=scores.__getitem__)
        passes = model_queries.predicate_of(context.models, self)
        matched = best in labels and passes(scores[best])
        chosen = [best] if matched else []
        return SignalResult(matched, max(scores[label] for label in labels), scores, chosen)
