"""A call's rate limits: who its caller is, what it costs, and the headers that say what is left."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import msgspec

from sr_packs.chat.conversation import Attachment
from sr_router.backends.upstream import BackendRequest
from sr_router.chat.events import Usage
from sr_router.config.listeners import Listener
from sr_router.server import callers
from sr_router.server.exchange import Exchange
from sr_router.server.snapshot import ConfigSnapshot

_BYTES_PER_TOKEN = 4
# The size of a media file says little about its token count, so each counts as at most 4,096 tokens.
_MAX_MEDIA_BYTES = 4096 * _BYTES_PER_TOKEN


def charge(
    snapshot: ConfigSnapshot,
    listener: Listener,
    exchange: Exchange,
    model: str,
    body: bytes,
    files: Iterable[bytes] = (),
) -> None:
    """For a call that generates no tokens. `files` are a form's other parts. Raises `RouterError` over a limit."""
    byte_count = len(body) + sum(min(len(file), _MAX_MEDIA_BYTES) for file in files)
    exchange.reply_headers |= Account(snapshot, listener, exchange).charge(model, byte_count // _BYTES_PER_TOKEN)


class Account:
    """One call's caller, under one configuration's rules."""

    def __init__(self, snapshot: ConfigSnapshot, listener: Listener, exchange: Exchange) -> None:
        self._limiter = snapshot.rate_limiter
        self._config = snapshot.plan.config.shared.services.ratelimit
        self._exchange = exchange
        self._caller = callers.identify(listener, exchange)
        self._limits_tokens = any(rule.tokens_per_unit for rule in self._config.rules)
        # By model, the input tokens charged for a request with media, which the backend's usage may raise.
        self._provisional_tokens: dict[str, int] = {}

    def charge(self, model: str, input_tokens: int) -> dict[str, str]:
        """Returns the reply's `x-ratelimit-*` headers. Raises `RouterError` if a limit refuses the call."""
        quota = self._limiter.charge(self._config, self._caller, model, input_tokens)
        return quota.headers if quota else {}

    def charge_chat(self, model: str, translated: BackendRequest) -> dict[str, str]:
        """As `charge`, for the whole body that is forwarded: a backend may put any field into the prompt."""
        if not self._limits_tokens:
            return self.charge(model, 0)
        media_sizes = [
            len(msgspec.json.encode(part.extras.fields))
            for message in translated.request.messages
            for part in message.content
            if isinstance(part, Attachment) and part.modalities
        ]
        byte_count = len(translated.encode()) - sum(max(size - _MAX_MEDIA_BYTES, 0) for size in media_sizes)
        input_tokens = math.ceil(byte_count / _BYTES_PER_TOKEN)
        if media_sizes:
            self._provisional_tokens[model] = input_tokens
        return self.charge(model, input_tokens)

    @contextmanager
    def charging_output(self, model: str, usage: Callable[[], Usage | None]) -> Iterator[None]:
        """Around a relay, however it ends. Without an estimate, a stream that asks for no usage would be free."""
        exchange = self._exchange
        observer = exchange.observer
        estimate = 0

        async def count(data: bytes) -> None:
            nonlocal estimate
            # A stream has about a token an event.
            estimate += data.count(b"data:") if exchange.status else len(data) // _BYTES_PER_TOKEN
            if observer:
                await observer(data)

        if self._limits_tokens:
            exchange.observer = count
        try:
            yield
        finally:
            exchange.observer = observer
            reported = usage()
            tokens = reported.completion_tokens if reported else estimate
            if reported and model in self._provisional_tokens:
                tokens += max(reported.prompt_tokens - self._provisional_tokens[model], 0)
            self._limiter.charge_output(self._config, self._caller, model, tokens)
