"""What the cache, an algorithm or a binding asks of a model's card.

Each check returns why the model will not do, or `None` if it will.
"""

from collections.abc import Sequence
from functools import partial

from sr_router.config.root import Config
from sr_router.deployments.plan import Requirement
from sr_router.signals import embedding, model_queries, pii_patterns
from sr_router.signals.complexity import ComplexityRule
from sr_router.signals.guards import JailbreakRule
from sr_router.signals.pii import PiiRule
from sr_router.signals.rule import ModelRule
from sr_service.engine.model_cards import Card
from sr_service.errors import suggest


def answers(question_type: str, card: Card) -> str | None:
    if model_queries.answers(card, question_type):
        return None
    return f"answers no {question_type} questions; use a decision model"


def is_decision_model(card: Card) -> str | None:
    if "decisions" in card["surfaces"]:
        return None
    return f"serves {', '.join(card['surfaces'])}, and answers no questions; name a decision model"


def serves(surface: str, card: Card) -> str | None:
    if surface == "decisions":
        return is_decision_model(card)
    if surface in card["surfaces"]:
        return None
    return f"serves {', '.join(card['surfaces'])}, and not {surface}; grant a model that does"


def generates(card: Card) -> str | None:
    return None if "generate" in card["surfaces"] else "generates no text; use a chat model"


def embeds(dimension: int | None, card: Card) -> str | None:
    if incompatibility := embedding.incompatibility(card):
        return incompatibility
    offered = card.get("embedding", {}).get("dimensions", [])
    if dimension and dimension not in offered:
        return f"has no dimension {dimension}; use {', '.join(map(str, offered))}"
    return None


def finds(labels: Sequence[str], card: Card | None) -> str | None:
    """A misspelt label would let its data through. `card` is `None` for patterns alone."""
    known = set(pii_patterns.LABELS)
    if card is not None:
        head = model_queries.head_of(card, "token")
        if not head:
            return None  # Only a token head lists the labels that it finds.
        known |= {tag[len("B-") :] for tag in head["labels"] if tag != "O"}
    for label in labels:
        if label not in known:
            return f"finds no {label!r}; {suggest(label.upper(), known)}"
    return None


def check_default_threshold(rule: ModelRule, card: Card) -> str | None:
    """For a guard with no threshold. Flan-T5 scores attacks far below the default, so it would catch none."""
    if card.get("family") != "t5_decision":
        return None
    return (
        f"is a Flan-T5 model, on which the {rule.type} guard {rule.name} catches nothing at the default threshold "
        f"of 0.5; measure it with `sr-eval FILE --config CONFIG --signal {rule.name}` and set predicate: {{gte: N}}, "
        "or bind a model that was trained as a guard"
    )


def of_bindings(config: Config) -> list[Requirement]:
    """These start nothing, and hold wherever the deployment is started for another reason."""
    all_bindings = [config.shared.model_catalog.bindings, *(recipe.model_bindings for recipe in config.recipes)]
    return [
        Requirement(deployment, bindings.at(signal), f"the {signal} binding", partial(_judges, signal), starts=False)
        for bindings in all_bindings
        for signal, deployment in bindings.by_signal.items()
    ]


def _judges(signal: str, card: Card) -> str | None:
    # The labels of the other signals depend on their rules.
    for rule_class in (PiiRule, JailbreakRule, ComplexityRule):
        if rule_class.type == signal:
            return rule_class(name=signal).incompatibility(card)
    judges = model_queries.head_of(card, "sequence", "scores", "token") or "decisions" in card["surfaces"]
    return None if judges else f"cannot judge {signal}; bind a classifier or a decision model"
