"""One sequence as it grows: its tokens, its text, and why it ended."""

from copy import copy
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from sr_packs.chat.detokenizer import Detokenizer
from sr_packs.chat.grammar import Grammar, Matcher
from sr_packs.chat.params import SamplingParams
from sr_packs.chat.sampler import best
from sr_packs.chat.tokens import ChatTokenizer
from sr_packs.errors import RequestError
from sr_providers import Array


@dataclass(frozen=True)
class Scored:
    """A token's log-probability and rank before any sampling rule, and those of the likeliest tokens."""

    token: int
    logprob: float
    rank: int
    likeliest: dict[int, float]

    @classmethod
    def of(cls, token: int, logprobs: Array, count: int) -> Self:
        likeliest = {other: float(logprobs[other]) for other in best(logprobs, count)} if count else {}
        rank = int(np.count_nonzero(logprobs > logprobs[token])) + 1
        return cls(token, float(logprobs[token]), rank, likeliest)


@dataclass(frozen=True)
class Piece:
    """What one token adds to a reply."""

    token: int
    text: str
    offset: int  # Of the token in the whole text.
    scored: Scored | None
    finish_reason: str | None
    stop_reason: str | int | None


@dataclass(frozen=True)
class Rules:
    """What the sequences of one prompt share."""

    prompt: list[int]
    params: SamplingParams
    max_tokens: int
    ends: frozenset[int]
    tokenizer: ChatTokenizer
    cache_salt: str | None = None
    grammar: Grammar | None = None
    tag_ids: frozenset[int] = frozenset()  # The reply is parsed by these, so they are never skipped.

    def __post_init__(self) -> None:
        # A grammar decides when a reply ends, and may allow fewer replies than a search has beams.
        for name in ("ignore_eos", "min_tokens", "use_beam_search"):
            if self.grammar and getattr(self.params, name):
                raise RequestError(f"{name} cannot be used with {self.grammar.param}; leave it out", param=name)


@dataclass(eq=False)
class Sequence:
    """One reply in the making: its tokens and text so far, and how much of it the KV cache holds."""

    rules: Rules
    detokenizer: Detokenizer
    matcher: Matcher | None = None
    output: list[int] = field(default_factory=list)
    pieces: list[Piece] = field(default_factory=list)
    score: float = 0.0  # Its summed log-probability, where replies are ranked.
    cached: int = 0  # How many of its tokens the cache holds.
    parent: "Sequence | None" = None  # Whose slot to copy, until it has its own.

    @property
    def tokens(self) -> list[int]:
        return self.rules.prompt + self.output

    @property
    def length(self) -> int:
        return len(self.rules.prompt) + len(self.output)

    @property
    def finished(self) -> bool:
        return bool(self.pieces and self.pieces[-1].finish_reason)

    @property
    def uncached_count(self) -> int:
        return self.length - self.cached

    @property
    def can_decode(self) -> bool:
        """Whether the cache lacks only the token that was generated last."""
        return bool(self.output) and self.uncached_count == 1

    @property
    def forced(self) -> list[int]:
        """The next tokens, where its grammar leaves no choice."""
        return self.matcher.forced if self.matcher and not self.finished else []

    def uncached(self, most: int) -> list[int]:
        """The next tokens that the cache lacks."""
        prompt = self.rules.prompt
        from_prompt = prompt[self.cached : self.cached + most]
        from_output = self.output[max(self.cached - len(prompt), 0) :]
        return (from_prompt + from_output)[:most]

    def fork(self) -> "Sequence":
        return replace(
            self,
            detokenizer=copy(self.detokenizer),
            matcher=self.matcher and self.matcher.copy(),
            output=self.output[:],
            pieces=self.pieces[:],
            parent=self,
        )

    def append(self, token: int, logprobs: Array | None) -> None:
        params = self.rules.params
        self.output.append(token)
        is_end = token in self.rules.ends
        is_last = len(self.output) == self.rules.max_tokens

        offset = self.detokenizer.length
        may_stop = len(self.output) > params.min_tokens
        text = self.detokenizer.add(self._visible_bytes(token), may_stop=may_stop, last=is_end or is_last)

        finish_reason = None
        if is_end or self.detokenizer.stopped_by:
            finish_reason = "stop"
        elif is_last:
            finish_reason = "length"
        stop_reason = token if token in (params.stop_token_ids or ()) else self.detokenizer.stopped_by
        scored = None
        if logprobs is not None and params.logprobs is not None:
            scored = Scored.of(token, logprobs, params.logprobs)
        self.pieces.append(Piece(token, text, offset, scored, finish_reason, stop_reason))
        if self.matcher and not finish_reason:
            self.matcher.consume(token)

    def _visible_bytes(self, token: int) -> bytes:
        rules = self.rules
        if token in rules.ends and not rules.params.include_stop_str_in_output:
            return b""
        if rules.params.skip_special_tokens and token in rules.tokenizer.control_ids and token not in rules.tag_ids:
            return b""
        return rules.tokenizer.bytes_of(token)
