"""The operator's own question to a decision model."""

from collections.abc import Collection
from typing import Annotated, Literal

from msgspec import Meta

from sr_router.chat.request import ChatRequest
from sr_router.schema.section import Faults, Name, Section, Share
from sr_router.signals import model_queries
from sr_router.signals.model_client import Reply
from sr_router.signals.rule import LIKELY, ModelRule, SignalContext, SignalResult
from sr_service.engine.model_cards import Card

DEFAULT_TIMEOUT_MS = 1000

# For each type of question: the key that lists its options, and the fewest and most that it takes.
_LISTS = {"noul": "choices", "choice": "choices", "score": "levels", "set": "labels", "span": "labels"}
_OPTION_COUNTS = {"noul": (0, 2), "choice": (2, 255), "score": (2, 10), "set": (1, 255), "span": (1, 255)}


class _Option(Section):
    key: Name
    description: Name | None = None


class _Question(Section):
    type: Literal["noul", "choice", "score", "set", "span"]
    instructions: Name
    choices: list[_Option] = []
    labels: list[_Option] = []
    levels: list[Name] = []
    threshold: Share | None = None

    @property
    def keys(self) -> list[str]:
        return [option.key for option in self.choices or self.labels]

    def faults(self) -> Faults:
        list_key = _LISTS[self.type]
        for other in sorted(set(_LISTS.values()) - {list_key}):
            if self.gives(other):
                yield other, f"a {self.type} takes {list_key}; rename this"
        options = self.levels or self.keys
        least, most = _OPTION_COUNTS[self.type]
        distinct = len(set(options)) == len(options)
        if not (distinct and least <= len(options) <= most):
            yield list_key, f"a {self.type} needs {least} to {most} distinct {list_key}; there are {len(options)}"
        if self.type == "noul" and not set(options) <= {"true", "false"}:
            yield list_key, "a noul's keys are true and false; rename them"
        if self.threshold is not None and list_key != "labels":
            yield "threshold", "this is for a set or a span; use the rule's predicate"

    def fields(self) -> Reply:
        """The question as a worker takes it."""
        fields: Reply = {"type": self.type, "instructions": self.instructions}
        options = [{"key": option.key, "description": option.description} for option in self.choices or self.labels]
        if self.levels or options:
            fields[_LISTS[self.type]] = self.levels or options
        if self.threshold is not None:
            fields["threshold"] = self.threshold
        return fields


class _Input(Section):
    history: bool = False
    previous_turns: Annotated[int, Meta(ge=0, le=32)] = 0
    tool_results: bool = False


class SystemOneRule(ModelRule, kw_only=True):
    type = "systemone"

    question: _Question
    labels: list[Name] = []
    ignore_labels: list[Name] = []
    input: _Input = _Input()
    coverage: Literal["truncate", "full"] = "truncate"
    on_unscanned: Literal["unknown", "match", "no_match"] = "unknown"

    @property
    def exclusive(self) -> bool:
        return self.question.type == "choice"

    @property
    def known_labels(self) -> Collection[str]:
        return () if self.question.type == "noul" else self.question.keys

    @property
    def needs_label(self) -> bool:
        return self.question.type == "choice" and not self.labels

    def faults(self) -> Faults:
        if self.question.type == "score" and not self.predicate:
            yield "predicate", "a score needs one; add it, such as {gte: 1.5}"
        for key in ("labels", "ignore_labels"):
            for label in sorted(set(getattr(self, key)) - set(self.known_labels)):
                yield key, f"the question has no {label!r}; use one of its keys"

    def incompatibility(self, card: Card) -> str | None:
        question = self.question
        if not model_queries.answers(card, question.type):
            return f"answers no {question.type} questions; use a decision model that does"
        if question.type == "choice" and len(question.keys) > card["limits"].get("max_options", 255):
            return f"takes {card['limits']['max_options']} options; give fewer"
        if question.type == "choice" and model_queries.is_nli(card) and question.instructions.count("{label}") != 1:
            return "is an NLI model; write the instructions as a statement with one {label}"
        return None

    async def read(self, context: SignalContext) -> SignalResult:
        state = self._state(context.request)
        question = self.question.fields()
        if self.coverage == "truncate":
            answer = await model_queries.ask_about_start(context.models, self.model, state, question, self.timeout_ms)
            return self._result(answer)

        scan = await model_queries.ask_about_all(context.models, self, [state], question)
        results = [self._result(answer) for _, answer in scan.answers]
        best = max(results, key=lambda result: (result.matched, result.score), default=SignalResult(False))
        unread = bool(scan.unread) or context.request.has_token_ids
        if best.matched or not unread:
            return best
        if self.on_unscanned == "unknown":
            return SignalResult(None, unread=True)
        return SignalResult(self.on_unscanned == "match", unread=True)

    def _state(self, request: ChatRequest) -> str:
        """The text to ask about. It runs newest first, so that a cut loses the oldest."""
        texts = request.turns("user")[::-1]
        if not self.input.history:
            texts = texts[: 1 + self.input.previous_turns]
        if self.input.tool_results:
            texts += reversed(request.turns("tool"))
        return "\n\n".join(texts)

    def _result(self, answer: Reply) -> SignalResult:
        kind = self.question.type
        if kind in ("noul", "score"):
            passes = self.predicate or LIKELY
            return SignalResult(passes(answer[kind]), answer[kind])
        if kind == "choice":
            scores = answer["probabilities"]
            selected = [answer["choice"]]
        elif kind == "set":
            scores = answer["set"]["probabilities"]
            selected = list(scores) if self.predicate else answer["set"]["selected"]
        else:
            # In rising order, so that each label is left with its highest probability.
            spans = sorted(answer["spans"], key=lambda span: span["probability"])
            scores = {span["label"]: span["probability"] for span in spans}
            selected = list(scores)

        chosen = [label for label in selected if label not in self.ignore_labels]
        if self.predicate:
            chosen = [label for label in chosen if self.predicate(scores[label])]
        matched = any(label in self.labels for label in chosen) if self.labels else bool(chosen)
        score = max((scores[label] for label in selected), default=0)
        return SignalResult(matched, score, scores, chosen)
