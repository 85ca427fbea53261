"""What every signal has: a rule in the config, and what it finds in a request."""

from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple

from sr_router.chat.caller import ANONYMOUS, Caller
from sr_router.chat.passages import TextRef
from sr_router.chat.request import ChatRequest
from sr_router.schema.section import Count, Faults, Name, Number, Section
from sr_router.signals.model_client import ModelClient
from sr_router.signals.scan_cache import CacheScope
from sr_service.engine.model_cards import Card

Key = tuple[str, str]  # A rule's type and name.


# A model's word for an input that it did not read because of its length.
TOO_LONG = ("max_length_exceeded", "scan_budget_exceeded", "request_tokens", "request_too_large")
# Its words for any input that it would not read. The caller chose that input.
REFUSED = (*TOO_LONG, "invalid_request", "invalid_input", "http_400")
# A learned classifier found the text unlike its examples, so its probabilities mean nothing.
UNFAMILIAR = "unfamiliar"
# Scripts that put no spaces between words.
UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
LETTER = rf"[^\W{UNSPACED}]"  # A word character of any script that does put spaces between words.


class Predicate(Section):
    """Bounds on a number. Calling it tells whether a value lies within them all."""

    gt: Number | None = None
    gte: Number | None = None
    lt: Number | None = None
    lte: Number | None = None

    def faults(self) -> Faults:
        if not any(map(self.gives, ("gt", "gte", "lt", "lte"))):
            yield "", "it is empty; give gt, gte, lt or lte"

    def __call__(self, value: float) -> bool:
        return (
            (self.gt is None or value > self.gt)
            and (self.gte is None or value >= self.gte)
            and (self.lt is None or value < self.lt)
            and (self.lte is None or value <= self.lte)
        )


LIKELY = Predicate(gte=0.5)


class Span(NamedTuple):
    """A labelled range of characters in a passage of the request."""

    passage: TextRef
    start: int
    end: int
    label: str
    probability: float


@dataclass(frozen=True)
class SignalResult:
    """What one rule found in one request."""

    matched: bool | None  # `None` is unknown.
    score: float | None = None
    scores: Mapping[str, float] = field(default_factory=dict)  # By label.
    chosen: Collection[str] = ()  # The labels that the rule itself would act on.
    spans: Sequence[Span] = ()
    unread: bool = False  # Some of the text was too long to read.
    error: str | None = None

    @property
    def has_failed(self) -> bool:
        """Whether the rule's model could not be asked, or did not answer."""
        return self.error not in (None, UNFAMILIAR)


@dataclass(frozen=True)
class SignalContext:
    """What a rule may look at."""

    request: ChatRequest
    models: ModelClient
    rules: Sequence["Rule"]  # Every rule of the same recipe.
    example_vectors: dict[Any, Any]  # The embeddings of the rules' examples, which later requests use again.
    caller: Caller = ANONYMOUS
    cache: CacheScope = field(default_factory=CacheScope)  # The caller's part of the guards' cache.


class Rule(Section, kw_only=True):
    """A signal as the config declares it, and how to read it from a request."""

    type: ClassVar[str]  # The name that a condition's `type` uses.
    is_guard: ClassVar[bool] = False
    reads_latest_message: ClassVar[bool] = False  # By default, it reads the text of that message and of no other.

    name: Name
    description: str = ""

    @property
    def exclusive(self) -> bool:
        """Whether a condition's label must have won, whatever the condition's predicate says."""
        return False

    @property
    def needs_label(self) -> bool:
        """Whether the rule means nothing unless its condition names a label."""
        return False

    @property
    def known_labels(self) -> Collection[str] | None:
        """The labels that a condition may name. `None` allows any."""
        return ()

    @abstractmethod
    async def read(self, context: SignalContext) -> SignalResult:
        """Evaluate the rule on a request. Raises `NoAnswer` if a model that it needs gives none."""

    def failed(self, cause: str) -> SignalResult:
        """The result to use when the rule could not be read."""
        return SignalResult(None, error=cause)

    def test(self, result: SignalResult, label: str | None, predicate: Predicate | None) -> bool | None:
        """The value of a condition, which may narrow the rule by a label or by a predicate of its own."""
        if result.matched is None or result.unread or result.error:
            return result.matched
        if predicate is None:
            return label in result.chosen if label else result.matched
        if label is None:
            if self.exclusive and not result.matched:
                return False
            return predicate(result.score or 0)
        if self.exclusive and label != max(result.scores, key=result.scores.__getitem__, default=None):
            return False
        return predicate(result.scores.get(label, 0))


class ModelRule(Rule, kw_only=True):
    """A rule that a model judges."""

    reads_latest_message = True

    deployment: Name | None = None  # Filled in from the bindings when the config is compiled.
    timeout_ms: Count | None = None
    predicate: Predicate | None = None
    stage: Literal["request", "response"] = "request"

    @property
    def model(self) -> str:
        return self.deployment or ""

    @property
    def embeds(self) -> bool:
        return False

    @abstractmethod
    def incompatibility(self, card: Card) -> str | None:
        """Why this model cannot judge the rule, to follow "the deployment X"."""

    def unimplemented(self) -> Faults:
        if self.stage == "response":
            yield "stage", "reading a model's answer is not implemented; remove this rule"
