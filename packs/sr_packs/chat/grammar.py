"""Which tokens a grammar allows next, as llguidance works it out, and the cache of compiled grammars."""

import re
import threading
from collections import OrderedDict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from llguidance import LLMatcher, LLParserLimits, LLTokenizer, TokenizerWrapper

from sr_packs.chat.tokens import ChatTokenizer
from sr_packs.errors import RequestError
from sr_providers import Array

CACHED_GRAMMARS = 32

_CACHED_CHARACTERS = 2**19  # A compiled grammar's memory grows with its text.
_STACK_BYTES = 240 * 2**20  # Only what is touched takes memory. Windows allows less than 256 MiB.
_STACK_LOCK = threading.Lock()  # The size is a setting of the whole process.
_REASON_CHARACTERS = 400
# Places in a grammar that the caller never saw, and advice on options that the caller cannot set.
_NOISE = re.compile(r"(at )?\d+\(\d+\): |failed to compile JSON schema: |\. Enable 'coerce_one_of'.*| \^+(?= |$)")
# A verbose error would quote the whole grammar and the reply so far.
_LIMITS = LLParserLimits(verbose_errors=False)


class GrammarError(RequestError):
    """A grammar cannot be compiled, or cannot be followed any further."""


class Matcher:
    """One sequence's place in a grammar."""

    def __init__(self, engine: LLMatcher, vocabulary: "_Vocabulary", param: str) -> None:
        self._engine = engine
        self._vocabulary = vocabulary
        self._param = param
        self._forced: list[int] | None = None
        self._allowed: Array | None = None

    def copy(self) -> "Matcher":
        twin = Matcher(self._engine.deep_copy(), self._vocabulary, self._param)
        twin._forced = self._forced
        twin._allowed = self._allowed
        return twin

    @property
    def forced(self) -> list[int]:
        """The next tokens, as far as the grammar leaves no choice. If it then is complete, the last is an end token."""
        if self._forced is None:
            # Only the mask is worked out without the GIL, so it goes first. It has one token if any is forced.
            has_no_choice = not self._engine.is_stopped() and len(self.allowed()) == 1
            self._forced = self._engine.compute_ff_tokens() if has_no_choice else []
            if self._forced:
                self._engine.consume_tokens(self._forced)  # The engine runs ahead of the sequence by these.
                self._allowed = None
            self._check()
            if self._engine.is_stopped():
                self._forced.append(self._vocabulary.eos_token_id)
        return self._forced

    def allowed(self) -> Array:
        """The ids that may come next, or after the forced ones if there are any."""
        if self._allowed is None:
            bits = np.frombuffer(self._engine.compute_bitmask(), np.uint8)
            self._check()
            mask = np.unpackbits(bits, count=len(self._vocabulary.tokens), bitorder="little")
            self._allowed = np.flatnonzero(mask.view(bool))
        return self._allowed

    def allowed_start(self, tokens: list[int]) -> list[int]:
        """As many of `tokens` as may come next, where none is forced."""
        return tokens[: self._engine.validate_tokens(tokens)]

    def consume(self, token: int) -> None:
        if self._forced:
            self._forced = self._forced[1:]
        else:
            self._engine.consume_token(token)
            self._forced = self._allowed = None
            self._check()

    def _check(self) -> None:
        if self._engine.is_error():
            message = f"{self._param} cannot be enforced: {_reason(self._engine)}; correct or simplify it"
            raise GrammarError(message, param=self._param)


@dataclass(frozen=True)
class Grammar:
    """A compiled grammar. `param` is the request's field that asked for it."""

    _start: Matcher
    param: str

    def matcher(self) -> Matcher:
        return self._start.copy()


class Grammars:
    """Compiles grammars for one model, and keeps those that were used last. Any thread may call it."""

    def __init__(self, tokenizer: ChatTokenizer, vocabulary: int, end_ids: Sequence[int]) -> None:
        self._tokenizer = tokenizer
        self._size = vocabulary
        self._end_ids = end_ids
        self._compiled: OrderedDict[tuple[str, str, str | None], Grammar] = OrderedDict()
        self._lock = threading.Lock()

    @cached_property
    def _vocabulary(self) -> "_Vocabulary":
        return _Vocabulary(self._tokenizer, self._size, self._end_ids)

    def prepare(self) -> None:
        """Index the vocabulary now. That holds the GIL, so a server must not leave it to the first request."""
        if self._end_ids:
            _ = self._vocabulary

    def compile(self, lark: str, param: str, cache_salt: str | None) -> Grammar:
        """`lark` is in llguidance's Lark syntax. It may name by `<[id]>` any of the tokenizer's `markup_ids`.

        No text in a grammar matches those tokens. The model's end tokens are allowed wherever the grammar may end.
        """
        if not self._end_ids:
            raise GrammarError(f"this model has no end token, so it cannot honour {param}; leave it out", param=param)
        key = (lark, param, cache_salt)  # Without the salt, compilation time would reveal another caller's grammar.
        compiled = self._compiled
        grammar = compiled.get(key) or _on_a_deep_stack(partial(self._compile, lark, param))
        with self._lock:
            compiled[key] = grammar
            compiled.move_to_end(key)
            while len(compiled) > CACHED_GRAMMARS or sum(len(text) for text, *_ in compiled) > _CACHED_CHARACTERS:
                compiled.popitem(last=False)
        return grammar

    def _compile(self, lark: str, param: str) -> Grammar:
        engine = LLMatcher(self._vocabulary.trie, LLMatcher.grammar_from_lark(lark), log_level=0, limits=_LIMITS)
        start = Matcher(engine, self._vocabulary, param)
        # A grammar that is too complex, or that nothing satisfies, mostly fails at its first choice.
        if start.forced[-1:] != [self._vocabulary.eos_token_id]:
            start.allowed()
        return Grammar(start, param)


def _on_a_deep_stack(work: Callable[[], Grammar]) -> Grammar:
    """llguidance recurses along a chain of rules, and a long one would overflow a usual stack and end the process."""
    with ThreadPoolExecutor(1, "grammar") as pool:
        with _STACK_LOCK:
            usual = threading.stack_size(_STACK_BYTES)
            try:
                result = pool.submit(work)
            finally:
                threading.stack_size(usual)
        return result.result()


class _Vocabulary:
    """A tokenizer as llguidance takes one. Its bytes are those that a reply is made of, so the two cannot disagree."""

    bos_token_id = None

    def __init__(self, tokenizer: ChatTokenizer, size: int, end_ids: Sequence[int]) -> None:
        self._tokenizer = tokenizer
        self.eos_token_id = end_ids[0]
        self._markup_ids = tokenizer.markup_ids.union(end_ids)
        self.special_token_ids = sorted(self._markup_ids)
        # llguidance marks a special token with the byte 0xFF, which no UTF-8 holds. It allows no empty token.
        self.tokens = [b"" if b"\xff" in data else data for data in map(tokenizer.bytes_of, range(size))]
        self.trie = LLTokenizer(TokenizerWrapper(self), eos_token=list(end_ids))

    def __call__(self, text: str | bytes) -> list[int]:
        """Tokens that spell exactly this text, split as the model is used to wherever that is possible."""
        text = text if isinstance(text, str) else text.decode()
        # A SentencePiece tokenizer puts a space before a text, and a line break in front takes that space instead.
        for lead in ("", "\n"):
            if (ids := self._spelling(self._tokenizer.text(lead + text), text)) is not None:
                return ids
        # The tokenizer normalizes this text, or reads markup in it.
        return self.trie.greedy_tokenize(text) if hasattr(self, "trie") else []

    def _spelling(self, ids: list[int], text: str) -> list[int] | None:
        """The last of `ids`, if they spell `text` with no markup."""
        whole = text.encode()
        rest = len(whole)  # A count, because cutting the text at each token would take seconds for a long one.
        start = len(ids)
        while rest and start:
            start -= 1
            token = ids[start]
            data = self.tokens[token] if token < len(self.tokens) and token not in self._markup_ids else b""
            if not (data and whole.endswith(data, 0, rest)):
                return None
            rest -= len(data)
        return None if rest else ids[start:]


def _reason(engine: LLMatcher) -> str:
    """llguidance's message, without the lines of the grammar that it quotes."""
    lines = [line.strip() for line in engine.get_error().splitlines()]
    prose = [line for line in lines if line and "|" not in line[:8] and not line.startswith("<")]
    reason = _NOISE.sub("", " ".join(prose)).replace("NoExtensionBias", "no token can continue the reply")
    return reason[:_REASON_CHARACTERS]
