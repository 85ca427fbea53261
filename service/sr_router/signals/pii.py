"""Personal data: a model's spans, joined with those that patterns find."""

import re
import time
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import phonenumbers

from sr_router.chat.passages import TextRef, is_prose
from sr_router.deployments.config import PATTERNS
from sr_router.schema.section import Faults, Name
from sr_router.signals import long_text, model_queries, pii_columns, pii_patterns, pii_phones, scanning
from sr_router.signals.guards import Guard
from sr_router.signals.model_client import ModelClient, NoAnswer, Reply
from sr_router.signals.normalised import Normalised
from sr_router.signals.rule import UNSPACED, SignalContext, SignalResult, Span
from sr_router.signals.scan_cache import CacheScope
from sr_service.engine.model_cards import Card

# A tagger gives these to ordinary schema values such as "Needs Review", so they do not count where masking is refused.
IMPERSONAL_LABELS = ("ORG", "LOC", "MISC", "ORGANIZATION", "LOCATION", "GPE", "DATE_TIME")

_LABELS = ("PERSON", "LOCATION", "DATE_TIME", "US_DRIVER_LICENSE", "US_PASSPORT", *pii_patterns.LABELS)
_QUESTION = {"type": "span", "instructions": "Which spans are personal data?", "criteria": dict.fromkeys(_LABELS)}
_LONGEST_WORD = 40
_LETTERS = re.compile(rf"[^\W{UNSPACED}]{{1,{_LONGEST_WORD}}}")
_PATTERN_SECONDS = 20  # Of processor time, so that load does not shorten it. What is left then counts as unread.
_SHORTEST_COST = 20  # Even an empty text costs as much as this many characters.
_URL_HOST_PREFIXES = ("://", "://[")


class _Finding(NamedTuple):
    """A `Span` without its passage, so that a cache of them holds no text."""

    start: int
    end: int
    label: str
    probability: float


class _Detection(NamedTuple):
    findings: Sequence[_Finding] = ()
    unread: bool = False


class PiiRule(Guard, kw_only=True):
    type = "pii"

    ignore_labels: list[Name] = []
    regions: list[Name] | None = None  # Whose phone numbers are found without a country code or a cue word.

    def faults(self) -> Faults:
        yield from super().faults()
        for region in self.regions or ():
            if region not in phonenumbers.SUPPORTED_REGIONS:
                yield "regions", f"{region!r} is no region; give a country's two capital letters, such as GB"

    @property
    def known_labels(self) -> Collection[str] | None:
        return None

    def incompatibility(self, card: Card) -> str | None:
        if model_queries.head_of(card, "token") or model_queries.answers(card, "span"):
            return None
        return f"finds no spans (span_required); use a token classifier, or `{PATTERNS}` for no model at all"

    async def read(self, context: SignalContext) -> SignalResult:
        passages = self.select_texts(context.request)
        try:
            detections, failure = await self._detect(context, passages, self.model), SignalResult(False)
        except NoAnswer as cause:  # Caught here, because what the patterns find still counts.
            detections, failure = await self._detect(context, passages, PATTERNS), self.failed(str(cause))
        passes = model_queries.predicate_of(context.models, self)
        spans = []
        scores: dict[str, float] = {}
        for passage, detection in zip(passages, detections, strict=True):
            for start, end, label, probability in detection.findings:
                if label not in self.ignore_labels and passes(probability):
                    spans.append(Span(passage, start, end, label, probability))
                    if probability > scores.get(label, -1):
                        scores[label] = probability
        unread = failure.unread or context.request.has_token_ids or any(detection.unread for detection in detections)
        matched = bool(spans) or unread or failure.matched
        score = max(scores.values(), default=0)
        return SignalResult(
            matched, score, scores, sorted(scores, key=scores.__getitem__), spans, unread, failure.error
        )

    async def _detect(self, context: SignalContext, passages: Sequence[TextRef], model: str) -> list[_Detection]:
        """One detection for each passage. Only those that are not in the cache are scanned."""
        regions = pii_phones.DEFAULT_REGIONS if self.regions is None else tuple(self.regions)
        model_identity = PATTERNS if model == PATTERNS else scanning.get_model_identity(context.models, model)
        cache = context.cache.narrow(self.type, model_identity, regions)
        digests = [passage.digest for passage in passages]
        detections: dict[bytes, _Detection] = cache.get_many(digests)
        if missing := {
            digest: each for digest, each in zip(digests, passages, strict=True) if digest not in detections
        }:
            size = sum(len(passage.text) + _SHORTEST_COST for passage in missing.values())
            views = await long_text.run(lambda: {each: Normalised(each.text) for each in missing.values()}, size)
            by_model = {} if model == PATTERNS else await self._detect_by_model(context, views)
            detections |= await long_text.run(lambda: _add_pattern_findings(views, by_model, regions, cache), size)
        return [detections[digest] for digest in digests]

    async def _detect_by_model(
        self, context: SignalContext, views: dict[TextRef, Normalised]
    ) -> dict[TextRef, _Detection]:
        # A name cannot hold a space, so people write Ada_Lovelace, which a model does not take for a name.
        texts = {
            passage: view.text.replace("_", " ") if passage.is_name or not is_prose(view.text) else view.text
            for passage, view in views.items()
            if not passage.is_code
        }
        evaluate = partial(self._find_spans, context.models)
        scanned = await scanning.scan_texts(context, self, list(texts.values()), evaluate, [self.type])
        detections = {}
        for (passage, text), parts in zip(texts.items(), scanned, strict=True):
            findings = []
            for offset, part in parts:
                for start, end, label, probability in part.findings:
                    if passage.is_maskable or label not in IMPERSONAL_LABELS:
                        start, end = views[passage].original(*_whole_words(text, offset + start, offset + end))
                        findings.append(_Finding(start, end, label, probability))
            detections[passage] = _Detection(findings, any(part.unread for _, part in parts))
        return detections

    async def _find_spans(self, models: ModelClient, texts: Sequence[str]) -> list[_Detection]:
        card = models.card(self.model)
        if model_queries.head_of(card, "token"):
            results = await model_queries.classify(models, self, texts, whole=True)
            return [_Detection(unread=True) if "error" in each else _Detection(_read_spans(each)) for each in results]
        question = {"preset": "pii"} if "pii" in card.get("presets", ()) else _QUESTION
        scan = await model_queries.ask_about_all(models, self, texts, question)
        findings: list[list[_Finding]] = [[] for _ in texts]
        for piece, answer in scan.answers:
            findings[piece.text_index] += _read_spans(answer, piece.start)
        return [_Detection(of_text, index in scan.unread) for index, of_text in enumerate(findings)]


def _read_spans(answer: Reply, offset: int = 0) -> list[_Finding]:
    return [
        _Finding(offset + span["start"], offset + span["end"], span["label"], span["probability"])
        for span in answer["spans"]
    ]


def _whole_words(text: str, start: int, end: int) -> tuple[int, int]:
    """A model tags pieces of words, and a masked name must not leave its last letters behind."""
    backwards = text[max(start - _LONGEST_WORD, 0) : start + 1][::-1]
    if before := _LETTERS.match(backwards):
        start -= before.end() - 1
    if after := _LETTERS.match(text, end - 1):
        end = after.end()
    return start, end


def _add_pattern_findings(
    views: dict[TextRef, Normalised], by_model: dict[TextRef, _Detection], regions: Sequence[str], cache: CacheScope
) -> dict[bytes, _Detection]:
    """Each passage's complete detection, by its digest. Those that finish within the time limit are cached."""
    deadline = time.thread_time() + _PATTERN_SECONDS
    detections = {}
    for passage, view in views.items():
        model_findings, unread = by_model.get(passage, _Detection())
        findings: list[_Finding] = []
        try:
            findings.extend(_match_patterns(passage, view, regions, deadline))
        except TimeoutError:
            detections[passage.digest] = _Detection([*findings, *model_findings], unread=True)
        else:
            detections[passage.digest] = _Detection([*findings, *model_findings], unread)
            cache.put(passage.digest, detections[passage.digest])
    return detections


def _match_patterns(passage: TextRef, view: Normalised, regions: Sequence[str], deadline: float) -> Iterator[_Finding]:
    """Raises `TimeoutError` when the thread's processor time passes `deadline`."""
    # A field's key, such as "phone", is a cue for its value.
    cue = pii_columns.get_cue(passage.cue) or passage.cue.rpartition(" ")[2][-_LONGEST_WORD:]
    prefix = f"{cue}: " if cue else ""
    for start, end, label in _iter_matches(prefix + view.text, len(prefix), regions, deadline):
        start, end = start - len(prefix), end - len(prefix)
        # The host of an image or of an MCP server is where the backend connects to, and is no person's address.
        if passage.is_maskable or label != "IP_ADDRESS" or not view.text.endswith(_URL_HOST_PREFIXES, 0, start):
            yield _Finding(*view.original(start, end), label, 1.0)


def _iter_matches(text: str, start: int, regions: Sequence[str], deadline: float) -> Iterator[pii_patterns.Match]:
    """The matches that begin at or after `start`: first those in a cued column, then the others."""

    def check_deadline() -> None:
        if time.thread_time() > deadline:
            raise TimeoutError

    cued = sorted(set(pii_columns.iter_matches(text, regions, check_deadline)))
    cued = [match for match in cued if match.start >= start]
    yield from cued
    text = pii_patterns.strike_out(text, cued)
    for chunk_start in range(start, len(text), long_text.CHUNK):
        check_deadline()
        # The search runs past both ends, so that no match is cut. A match belongs to the chunk where it starts.
        chunk_end = chunk_start + long_text.CHUNK
        offset = max(chunk_start - long_text.LONGEST_MATCH, 0)
        for match in pii_patterns.find(text[offset : chunk_end + long_text.LONGEST_MATCH], regions):
            if chunk_start <= offset + match.start < chunk_end:
                yield pii_patterns.Match(offset + match.start, offset + match.end, match.label)
