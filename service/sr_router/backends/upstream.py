"""What answers for a provider model: one of our deployments, or the back ends of `remote.py`."""

import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, replace
from typing import Self

import aiohttp
from multidict import CIMultiDict

from sr_packs.errors import RequestError
from sr_router.backends import dialects
from sr_router.backends.config import ProviderModel
from sr_router.chat.events import Failure
from sr_router.chat.formats import BACKEND_FORMATS, CHAT_COMPLETIONS
from sr_router.chat.losses import Losses
from sr_router.chat.request import ChatRequest
from sr_router.chat.wire_format import WireFormat
from sr_router.deployments.fleet import Fleet
from sr_router.deployments.replica import ReplyTooLargeError
from sr_router.errors import RouterError

_SAMPLES = 200
# The HTTP status for an error code that a backend reports inside a 200 response. Any other code gives 502.
STATUS_BY_REPORTED_CODE = {
    "invalid_request_error": 400,
    "context_length_exceeded": 400,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "overloaded_error": 503,
}


class BackendError(RouterError):
    """A failure of the backend, as opposed to one of the router or its stores. Another model may succeed."""


@dataclass(frozen=True)
class BackendRequest:
    """A request, and the format in which its back end gets it."""

    wire_format: WireFormat
    request: ChatRequest
    warnings: Sequence[str] = ()  # Of what the translation dropped, approximated or generated.

    @classmethod
    def of(
        cls, client_format: WireFormat, request: ChatRequest, model: ProviderModel, allowed_losses: Collection[str]
    ) -> Self:
        """The caller's request in the model's format. Raises `RouterError` if that format cannot express it."""
        losses = Losses(model.api_format, allowed_losses)
        wire_format = client_format
        if model.api_format != client_format.api:
            wire_format = BACKEND_FORMATS[model.api_format]
            try:
                portable = client_format.requests.to_portable(request, losses)
            except RequestError as error:
                raise RouterError.of(error) from error
            request = wire_format.requests.from_portable(portable, request, losses)
            if model.deployment:  # The other formats have a place for thoughts, and never expect them in the text.
                request.extras.fields["include_reasoning"] = True
        if model.reasoning and request.reasoning and wire_format.api != CHAT_COMPLETIONS.api:
            request = model.reasoning.rules.outside_chat(request)
        return cls(wire_format, wire_format.requests.for_backend(request, losses, model.is_hosted), losses.warnings)

    @property
    def path(self) -> str:
        return self.wire_format.path

    def encode(self, dialect: dialects.Dialect = "vllm", model: str | None = None) -> bytes:
        """`model` replaces the request's own."""
        request = dialects.adapted(self.request, dialect, is_chat=self.wire_format.api == CHAT_COMPLETIONS.api)
        return self.wire_format.requests.encode(replace(request, model=model) if model else request)


@dataclass(frozen=True)
class Reply:
    """One whose first bytes have come."""

    response: aiohttp.ClientResponse
    first: bytes
    started: float
    # Called with whether the body failed validation, for the health of the endpoint that sent it.
    record_outcome: Callable[[bool], None] = lambda _: None


class Upstream(ABC):
    """One provider model's way to answer, and its recent latencies."""

    def __init__(self, model: ProviderModel) -> None:
        self.model = model
        self.latencies = {metric: deque[float](maxlen=_SAMPLES) for metric in ("ttft", "tpot")}

    @property
    @abstractmethod
    def inflight(self) -> int: ...

    @property
    @abstractmethod
    def is_up(self) -> bool: ...

    @abstractmethod
    def open(self, request: BackendRequest, headers: CIMultiDict[str]) -> AbstractAsyncContextManager[Reply]:
        """Leaving it early closes the connection, which tells the back end to stop."""

    def create_error(self, failure: Failure) -> BackendError:
        """Only known codes are kept, because the code becomes a metric label."""
        reason = failure.message or "its response reports an error; try again"
        message = f"the back end of {self.model.name} failed: {reason}"
        if failure.code in STATUS_BY_REPORTED_CODE:
            return BackendError(STATUS_BY_REPORTED_CODE[failure.code], failure.code, message)
        return BackendError(502, "bad_gateway", message)

    def failure(self, error: Exception) -> BackendError:
        if isinstance(error, ReplyTooLargeError):
            return self.create_error(Failure(f"{error}; ask for less"))
        if isinstance(error, TimeoutError):
            return BackendError(504, "request_timeout", f"the back end of {self.model.name} did not answer in time")
        return BackendError(
            502, "bad_gateway", f"the back end of {self.model.name} failed or cannot be reached; try again shortly"
        )


class Deployed(Upstream):
    """A chat model that one of the front end's own deployments serves."""

    def __init__(self, model: ProviderModel, fleet: Fleet) -> None:
        super().__init__(model)
        self._fleet = fleet
        self._pool = fleet.deployments[model.deployment or ""]

    @property
    def inflight(self) -> int:
        return sum(stats.calls for stats in self._pool.stats.values())

    @property
    def is_up(self) -> bool:
        return bool(self._pool.card)

    @asynccontextmanager
    async def open(self, request: BackendRequest, headers: CIMultiDict[str]) -> AsyncIterator[Reply]:
        started = time.monotonic()
        # The worker refuses an adapter's name itself, so that name is passed on.
        names_adapter = request.request.model != self.model.name

        def body_for(model: str) -> bytes:
            return request.encode(model=None if names_adapter else model)

        self._fleet.card(self._pool.name)
        async with self._pool.stream(request.path, body_for, headers) as (response, first):
            yield Reply(response, first, started)
