"""What an encoder's manifest says about its graphs and its head."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

Pooling = Literal["cls", "mean", "last"]


class Window(Struct, frozen=True, forbid_unknown_fields=True):
    tokens: Annotated[int, Meta(ge=2)]  # With the special tokens.
    overlap: Annotated[int, Meta(ge=0)] = 0


class Labels(Struct, frozen=True, tag="classify"):
    kind: Literal["sequence", "scores", "token", "grounded"]
    labels: list[str]
    # The rest is the model's operating point, if it has one.
    operating_point_sha256: str | None = None
    thresholds: list[float] | None = None  # One a label, or one in all for a grounded head.
    inclusive: bool = True  # Whether a probability that equals its threshold passes.
    window: Window | None = None
    scan_tokens: int | None = None
    prompt: str = ""  # A grounded head's, with {question} and {context}.

    @property
    def entailment(self) -> int | None:
        """The index of that label, if this is an NLI head."""
        names = [label.lower() for label in self.labels]
        nli = sorted(names) in (["entailment", "not_entailment"], ["contradiction", "entailment", "neutral"])
        return names.index("entailment") if nli and self.kind == "sequence" else None


class Vectors(Struct, frozen=True, tag="embeddings"):
    dimensions: list[int]  # The default first.
    normalized: bool
    prompts: dict[str, str] = {}  # By input type.
    default_prompt: str = ""


class Relevance(Struct, frozen=True, tag="rerank"):
    dimensions: list[int]  # The graph gives a logit for each. The default first.


Head = Labels | Vectors | Relevance


class EncoderSettings(Struct, frozen=True, kw_only=True):
    head: Head
    pooling: Pooling | None  # `None` for a head that labels each token.
    exits: list[int]  # Ascending. The graph `layers_N` goes from the exit before N to N.
    vocabulary: int
    reach: int | None = None  # How far a token sees to each side in a local layer.
    causal: bool = False
