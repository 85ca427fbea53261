"""One request's use of the cache: finding an earlier answer, and keeping a new one."""

import asyncio
import hashlib
import logging
import math
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar, get_args

import msgspec

from sr_packs.errors import brief
from sr_providers import Array
from sr_router.cache import fingerprint, wording
from sr_router.cache.call_gate import CallGate
from sr_router.cache.config import StoreConfig
from sr_router.cache.store import Entry, open_store
from sr_router.chat.events import Failure, ToolCallDelta
from sr_router.chat.reply_codec import EncodedReply
from sr_router.chat.stream_decoder import StreamDecoder
from sr_router.chat.wire_format import WireFormat
from sr_router.errors import RouterError
from sr_router.plugins.plugin import Outgoing
from sr_router.plugins.response_cache import Control, Controls, Judge, ResponseCache
from sr_router.signals import model_queries
from sr_router.signals.model_client import NoAnswer

log = logging.getLogger(__name__)

T = TypeVar("T")

_STORE_SECONDS = 1.0
_FIRST_SECONDS = 15.0
_REST_SECONDS = 5.0  # After a failure, so that a store that is down does not slow every request.
_LONGEST_QUERY = 100_000  # In characters. A longer one matches only exactly, which bounds the work of comparing.
_SAME_REQUEST = "Do the two requests ask for the same thing?"


class Cache:
    """A store whose failures are misses."""

    def __init__(self, config: StoreConfig) -> None:
        self.config = config
        self.store = open_store(config)
        self._gate = CallGate()
        self._rests_until = 0.0

    async def warm(self) -> None:
        """The first call connects, and may have to make a collection."""
        await self.attempt(lambda: self.store.get(""), _FIRST_SECONDS)

    async def close(self) -> None:
        await self.attempt(self.store.close)

    async def attempt(self, call: Callable[[], Awaitable[T]], seconds: float = _STORE_SECONDS) -> T | None:
        if time.monotonic() < self._rests_until:
            return None
        try:
            async with self._gate.acquire(seconds):
                return await call()
        except Exception as error:  # Each client has errors of its own.
            if time.monotonic() < self._rests_until:
                return None  # A concurrent call has logged this outage.
            self._rests_until = time.monotonic() + _REST_SECONDS
            log.warning(
                "The %s cache failed (%s); requests miss for a while", self.config.backend_type, type(error).__name__
            )
            return None


@dataclass(frozen=True)
class Hit:
    entry: Entry
    similarity: float | None = None  # `None` if it is exact.


@dataclass(frozen=True)
class _Candidate:
    hit: Hit
    rewording: wording.Rewording


class Lookup:
    """Holds one request's key, and its vector once that is needed, from the search until the reply is kept."""

    def __init__(
        self,
        cache: Cache,
        settings: ResponseCache,
        wire_format: WireFormat,
        outgoing: Outgoing,
        shapes_answer: object,
        caller_headers: Mapping[str, str],
    ) -> None:
        """`shapes_answer` is whatever does so besides the request's body."""
        self._cache = cache
        self._settings = settings
        self._format = wire_format
        self._request = outgoing.request
        self._models = outgoing.evaluator.models
        self._embedder = cache.config.embedding.deployment or ""
        self._controls = _controls(settings.request_controls, caller_headers)
        self._query, rest = wire_format.requests.cache_identity(outgoing.request)
        space = self._vector_space()
        # The order of a request's own fields means nothing, but within them it may, as in a schema.
        self._partition = _digest(
            [shapes_answer, settings.revision, wire_format.path, sorted(rest.items()), space or False]
        )
        self._key = f"{self._partition}-{_digest(self._query)}"
        self._is_to_be_embedded = space is not None and len(self._query) <= _LONGEST_QUERY
        self._vector: Array | None = None

    async def find(self) -> Hit | None:
        if self._controls.keys() & {"no-cache", "bypass"}:
            return None
        oldest = time.time() - self._controls.get("max-age", math.inf)
        hit = await self._find_exact(oldest) or await self._find_similar(oldest)
        if hit is None:
            return None
        await self._cache.attempt(partial(self._cache.store.touch, hit.entry.key))
        reply = self._format.replies.replay(EncodedReply(hit.entry.body, hit.entry.content_type), self._request)
        return Hit(msgspec.structs.replace(hit.entry, body=reply.body), hit.similarity)

    async def keep(self, reply: EncodedReply) -> None:
        if self._controls.keys() & {"no-store", "bypass"}:
            return
        self._models.renew()
        vector = await self._embedded()
        if vector is None and self._settings.mode == "semantic" and self._query:
            return
        if seconds := self._lifetime():
            now = time.time()
            query = "" if vector is None else self._query
            entry = Entry(self._key, self._partition, query, reply.body, reply.content_type, now, now + seconds)
            await self._cache.attempt(partial(self._cache.store.put, entry, vector))

    def _vector_space(self) -> tuple[str | None, int | None] | None:
        """Vectors of two models cannot be compared, so this is part of the key. `None` if there is no vector."""
        if self._settings.mode == "exact" or not self._query:
            return None
        try:
            card = self._models.card(self._embedder)
        except NoAnswer:
            return None
        return card.get("model_sha256"), self._cache.config.embedding.dimension

    def _lifetime(self) -> int:
        usual = self._settings.ttl_seconds or self._cache.config.ttl_seconds
        if "ttl" not in self._controls:
            return usual
        return min(self._controls["ttl"], self._settings.request_controls.max_ttl_seconds or usual)

    async def _find_exact(self, oldest: float) -> Hit | None:
        entry = await self._cache.attempt(partial(self._cache.store.get, self._key))
        return Hit(entry) if entry and entry.created >= oldest else None

    async def _find_similar(self, oldest: float) -> Hit | None:
        vector = await self._embedded()
        if vector is None:
            return None
        recall = self._settings.semantic.match.recall
        nearest = await self._cache.attempt(partial(self._cache.store.nearest, self._partition, vector, recall.top_k))
        recalled = [
            Hit(entry, cosine)
            for entry, cosine in nearest or ()
            if cosine >= recall.min_similarity and entry.created >= oldest
        ]
        if not recalled:
            return None
        # A query or a stored reply can be long, so they are read off the event loop.
        reworded = await asyncio.to_thread(self._reworded, recalled)
        confirmed = await asyncio.gather(*map(self._confirmed, reworded))
        return await self._judged([candidate for candidate in confirmed if candidate])

    def _reworded(self, recalled: list[Hit]) -> list[_Candidate]:
        """Those whose wording allows them to be the same question, and whose reply may answer a paraphrase."""
        has_judge = self._settings.semantic.match.judge is not None
        # A system prompt or an earlier turn can make the whole query an operand, as "Translate each message" does.
        # So does a plain completion, which continues its prompt.
        is_standalone = self._request.has_roles and len(self._request.messages) == 1
        candidates = []
        for hit in recalled:
            rewording = wording.compare(self._query, hit.entry.query, is_standalone)
            if rewording and (has_judge or not rewording.needs_judge) and not self._calls_tools(hit.entry):
                candidates.append(_Candidate(hit, rewording))
        return candidates

    def _calls_tools(self, entry: Entry) -> bool:
        """A call's arguments come from the exact words of its request. A reply that cannot be read may hold one."""
        if EncodedReply(entry.body, entry.content_type).is_stream:
            events = StreamDecoder(self._format.replies).feed(entry.body + b"\n\n")
        else:
            events = self._format.replies.decode(entry.body)
        return any(isinstance(event, ToolCallDelta | Failure) for event in events)

    async def _confirmed(self, candidate: _Candidate) -> _Candidate | None:
        """Shared text raises the cosine of two queries, so the passages that differ must reach it by themselves."""
        entry = candidate.hit.entry
        passages = candidate.rewording.passages
        cosines = [candidate.hit.similarity or 0.0, 1.0]
        if passages and passages != [(self._query, entry.query)]:
            try:
                vectors = await self._embed([text for passage in passages for text in passage])
            except NoAnswer:
                return None
            cosines += (vectors[::2] * vectors[1::2]).sum(axis=1).tolist()
        if min(cosines) < self._settings.semantic.match.recall.min_similarity:
            return None
        return _Candidate(Hit(entry, min(cosines)), candidate.rewording)

    async def _embedded(self) -> Array | None:
        """The vector by which the query is stored and searched for."""
        if self._is_to_be_embedded:
            self._is_to_be_embedded = False
            with suppress(NoAnswer):
                self._vector = await self._query_vector()
        return self._vector

    async def _query_vector(self) -> Array:
        try:
            vectors = await self._embed([self._query])
        except NoAnswer as cause:
            if str(cause) != "max_length_exceeded":
                raise
            # Cutting the query could drop its question, so its words stand in for an embedding.
            widths = self._models.card(self._embedder).get("embedding", {}).get("dimensions")
            if not widths:
                raise
            width = self._cache.config.embedding.dimension or widths[0]
            return await asyncio.to_thread(fingerprint.of, self._query, width)
        return vectors.ravel()

    async def _embed(self, texts: list[str]) -> Array:
        dimension = self._cache.config.embedding.dimension
        fields: dict[str, Any] = {"dimensions": dimension} if dimension else {}
        return await self._models.embed(self._embedder, texts, **fields)

    async def _judged(self, candidates: list[_Candidate]) -> Hit | None:
        judge = self._settings.semantic.match.judge
        sure = next((each.hit for each in candidates if not each.rewording.needs_judge), None)
        if judge is None or not candidates:
            return sure
        try:
            verdicts = await asyncio.gather(*(self._is_same(judge, each.rewording) for each in candidates))
        except NoAnswer as cause:
            log.warning("The cache's judge gave no answer (%s), and on_error is %s", cause, judge.on_error)
            return sure if judge.on_error == "skip" else None
        return next((each.hit for each, is_same in zip(candidates, verdicts, strict=True) if is_same), None)

    async def _is_same(self, judge: Judge, rewording: wording.Rewording) -> bool:
        """The judge sees only the passages that differ, because shared text would sway it too."""
        scores = await asyncio.gather(*(self._sameness(judge, *passage) for passage in rewording.passages))
        return all(score >= judge.min_score for score in scores)

    async def _sameness(self, judge: Judge, query: str, earlier: str) -> float:
        model = judge.deployment or ""
        if model_queries.is_nli(self._models.card(model)):  # Each must follow from the other.
            asked = [(earlier, query), (query, earlier)]
        else:
            asked = [(f"Request 1: {earlier}\nRequest 2: {query}", _SAME_REQUEST)]
        questions = [
            self._models.question(model, state, {"type": "noul", "instructions": text}, judge.timeout_ms)
            for state, text in asked
        ]
        answers = await asyncio.gather(*questions)
        if errors := [answer["error"] for answer in answers if "error" in answer]:
            raise NoAnswer(errors[0])
        return float(min(answer["noul"] for answer in answers))


def _digest(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value)).hexdigest()[:32]


def _controls(rules: Controls, headers: Mapping[str, str]) -> dict[str, int]:
    """The caller's directives, each with its seconds or 0."""
    if not rules.enabled:
        return {}
    allowed = rules.allowed or get_args(Control)
    controls = {}
    for directive in headers.get(rules.header, "").lower().replace(",", " ").split():
        name, _, seconds = directive.partition("=")
        has_seconds = seconds.isdecimal() and len(seconds) < 12
        needs_seconds = name in ("max-age", "ttl")
        if name not in allowed or has_seconds != needs_seconds:
            remedy = f"use {', '.join(allowed)}, with =SECONDS after max-age and ttl"
            raise RouterError(400, "invalid_request", f"{rules.header} has {brief(directive)}; {remedy}", rules.header)
        controls[name] = int(seconds) if has_seconds else 0
    return controls
