"""The size of a request, and the kinds of input in it."""

import re
from typing import Literal

from sr_router.schema.section import Faults
from sr_router.signals.rule import Rule, SignalContext, SignalResult

_MULTIPLIERS = {"": 1, "K": 1e3, "M": 1e6}


class Tokens(int):
    """A number of tokens, which a config may write as 8K or 1M."""

    @classmethod
    def parse(cls, text: str) -> "Tokens":
        found = re.fullmatch(r"(\d+(?:\.\d+)?) ?([KM]?)", text.upper().replace("_", ""))
        if not found:
            raise ValueError("give a number of tokens, such as 500, 8K or 1M")
        number, suffix = found.groups()
        return cls(round(float(number) * _MULTIPLIERS[suffix]))


class ContextRule(Rule, kw_only=True):
    type = "context"

    min_tokens: Tokens = Tokens(0)
    max_tokens: Tokens | None = None

    def faults(self) -> Faults:
        if not (self.gives("min_tokens") or self.gives("max_tokens")):
            yield "", "it has no range; give min_tokens or max_tokens"
        elif self.max_tokens is not None and self.max_tokens < self.min_tokens:
            yield "max_tokens", f"it is under min_tokens ({self.min_tokens}); raise it"

    async def read(self, context: SignalContext) -> SignalResult:
        tokens = context.request.tokens
        too_many = self.max_tokens is not None and tokens > self.max_tokens
        return SignalResult(tokens >= self.min_tokens and not too_many, score=tokens)


class InputModalityRule(Rule, kw_only=True):
    type = "input_modality"

    modality: Literal["text", "image", "audio", "video", "file"]

    async def read(self, context: SignalContext) -> SignalResult:
        return SignalResult(self.modality in context.request.modalities)
