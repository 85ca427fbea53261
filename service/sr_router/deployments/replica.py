"""One worker as the front end sees it: its address, its health and its card."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import aiohttp
import msgspec

from sr_router import credentials
from sr_router.deployments.config import DeploymentConfig
from sr_service.engine.model_cards import API_VERSION, Card
from sr_service.http.private_port import PrivatePort

log = logging.getLogger(__name__)

BROKEN = (aiohttp.ClientError, OSError)

_USUAL_INPUT_TOKENS = 8192
_PROBE_SECONDS = 2
_POLL_SECONDS = 0.5
_POLL_SECONDS_WHEN_READY = 5
_LARGEST_REPLY = 2**28  # Room for the most embeddings that a worker gives at once.


async def read_within(response: aiohttp.ClientResponse, limit: int, start: bytes = b"") -> bytes:
    """The rest of a reply, after the `start` that was read already. One that never ends must not fill the memory."""
    pieces = [start]
    size = len(start)
    async for piece in response.content.iter_any():
        pieces.append(piece)
        size += len(piece)
        if size > limit:
            raise ReplyTooLargeError(limit)
    return b"".join(pieces)


class ReplyTooLargeError(OSError):
    def __init__(self, limit: int) -> None:
        super().__init__(f"its reply is over the limit of {limit // 2**20} MiB")


@dataclass(frozen=True)
class Answer:
    """A worker's reply, read whole."""

    status: int
    body: bytes
    headers: Mapping[str, str]


class _Readiness(msgspec.Struct):
    status: str = "failed"
    reason: str | None = None


class _Health(_Readiness):
    api_version: Any = None
    models: dict[str, _Readiness] | None = None


class _Head(msgspec.Struct):
    kind: str
    labels: list[str]
    inputs: list[str]
    window: dict[str, int] | None = None


class _Card(msgspec.Struct):
    """What the front end reads of a card. The contract lets a worker leave most of it out."""

    surfaces: list[str]
    repo: str | None = None
    question_types: list[str] = []
    heads: list[_Head] = []
    limits: dict[str, int] = {}
    engine_args: dict[str, Any] = {}


class _Listing(msgspec.Struct):
    data: list[Card]
    limits: dict[str, int] = {}


class _Probe(NamedTuple):
    """What a probe found."""

    state: str
    reason: str | None = None
    card: Card | None = None


class Replica:
    """The connection to one worker, and its state as last probed."""

    def __init__(
        self,
        label: str,
        endpoint: str | None,
        model: str,
        config: DeploymentConfig,
        incompatibility: Callable[[Card], str | None],
    ) -> None:
        """`incompatibility` says why a card keeps its worker out of the pool.

        With no `endpoint`, its supervisor sets `private_port` for as long as the worker listens on one.
        """
        self.label = label
        self.model = model
        self.state = "starting"
        self.reason: str | None = None
        self.card: Card | None = None  # Only while it is ready.
        self.watched = True  # False while its supervisor is starting it, when no answer is no news.
        self.endpoint = endpoint
        self.private_port: PrivatePort | None = None
        self._config = config
        self._incompatibility = incompatibility
        self._poked = asyncio.Event()
        self._options: dict[str, Any] = {"allow_redirects": False}
        connector: aiohttp.BaseConnector
        if endpoint and endpoint.startswith("unix://"):
            self._base = "http://localhost"
            connector = aiohttp.UnixConnector(endpoint.removeprefix("unix://"), limit=0)
        else:
            self._base = (endpoint or "").rstrip("/")
            connector = aiohttp.TCPConnector(limit=0)
        if config.tls and self._base.startswith("https:"):
            self._options |= {"ssl": credentials.client_context(config.tls), "server_hostname": config.tls.server_name}
        self._session = aiohttp.ClientSession(
            connector=connector, timeout=aiohttp.ClientTimeout(), cookie_jar=aiohttp.DummyCookieJar()
        )
        self.on_lost: set[Callable[[], None]] = set()  # Calls in flight ask here to be told if it becomes unreachable.

    async def open(self, path: str, body: bytes | None, headers: Mapping[str, str] | None) -> aiohttp.ClientResponse:
        headers = {**(headers or {}), **self._config.headers, **credentials.auth_header(self._config.auth)}
        method = "GET" if body is None else "POST"
        base = self._base
        if self.private_port:
            base = self.private_port.url
            headers |= self.private_port.headers
        elif not base:
            raise ConnectionRefusedError("it is not listening")
        return await self._session.request(method, base + path, data=body, headers=headers, **self._options)

    async def send(self, path: str, body: bytes | None = None, headers: Mapping[str, str] | None = None) -> Answer:
        async with await self.open(path, body, headers) as reply:
            return Answer(reply.status, await read_within(reply, _LARGEST_REPLY), reply.headers)

    def report(self, state: str, reason: str | None = None, card: Card | None = None) -> None:
        if state != self.state:
            level = logging.INFO if state in ("loading", "ready", "stopped") else logging.WARNING
            log.log(level, "%s is %s%s", self.label, state, f": {reason}" if reason else "")
        self.state = state
        self.reason = reason
        self.card = card
        if state == "unreachable":
            for notify in list(self.on_lost):
                notify()

    def poke(self) -> None:
        """Probe now."""
        self._poked.set()

    async def watch(self) -> None:
        try:
            while True:
                self._poked.clear()
                probe = await self._probe()
                if self.watched or probe.state != "unreachable":
                    self.report(probe.state, probe.reason, probe.card)
                with suppress(TimeoutError):
                    async with asyncio.timeout(_POLL_SECONDS_WHEN_READY if self.card else _POLL_SECONDS):
                        await self._poked.wait()
        finally:
            await self._session.close()

    async def _probe(self) -> _Probe:
        try:
            async with asyncio.timeout(_PROBE_SECONDS):
                health = await self._get("/health", _Health)
                if health.api_version != API_VERSION:
                    return _Probe("incompatible", f"it speaks contract {health.api_version}, and this is {API_VERSION}")
                readiness = health if health.models is None else health.models.get(self.model)
                if readiness and readiness.status != "ready":
                    return _Probe(readiness.status, readiness.reason)
                if readiness and self.card:
                    return _Probe("ready", card=self.card)
                listing = await self._get("/v1/models", _Listing)
        except (*BROKEN, ValueError) as error:
            return _Probe("unreachable", str(error) or f"it gave no answer in {_PROBE_SECONDS} s")
        return self._read_card(listing)

    def _read_card(self, listing: _Listing) -> _Probe:
        card = next((card for card in listing.data if card.get("id") == self.model), None)
        if card is None:
            served = ", ".join(str(card.get("id")) for card in listing.data)
            return _Probe("failed", f"it serves {served}, and not {self.model!r}; set the deployment's model")
        try:
            defaults = msgspec.to_builtins(msgspec.convert(card, _Card))
        except ValueError as error:
            return _Probe("incompatible", f"its model card cannot be read ({error})")
        card = defaults | card
        card["limits"].setdefault("max_input_tokens", _USUAL_INPUT_TOKENS)
        if incompatibility := self._incompatibility(card):
            return _Probe("incompatible", incompatibility)
        return _Probe("ready", card=card | {"worker_limits": listing.limits})

    async def _get(self, path: str, schema: Any) -> Any:
        answer = await self.send(path)
        if answer.status not in (200, 503):
            raise ValueError(f"{path} gave HTTP {answer.status}; check the endpoint and auth")
        return msgspec.json.decode(answer.body, type=schema)
