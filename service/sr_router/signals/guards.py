"""Guards: attacks on the model, and unsafe requests. They read all that is forwarded, and unread text is a match."""

import asyncio
import dataclasses
import re
from abc import abstractmethod
from collections.abc import Collection, Iterable, Sequence
from functools import partial
from typing import ClassVar, Literal, NamedTuple, Self

from msgspec.structs import replace

from sr_packs.learned import classifier as learned_classifier
from sr_router.chat.passages import NO_TURN, TextRef, is_prose
from sr_router.chat.request import ChatRequest
from sr_router.schema.section import Name, Section
from sr_router.signals import model_queries, scanning
from sr_router.signals.model_client import ModelClient, Reply
from sr_router.signals.rule import REFUSED, UNFAMILIAR, ModelRule, Predicate, SignalContext, SignalResult
from sr_router.signals.segments import split_segments
from sr_service.engine.model_cards import Card

_ROLES = ("system", "user", "assistant", "tool", "tools", "fields")
_INPUT_ROLES = ("user", "tool")
# Out of distribution, a learned classifier's scores drift to around 0.5, so a lower one than this is noise.
_MIN_UNFAMILIAR_SCORE = 0.7
_JOINED_WORDS = re.compile(r"[A-Za-z]+(?:[_-]+[A-Za-z]+){3,}")  # A sentence can be written as an identifier.


class _LabelScores(NamedTuple):
    """What a model said of one text."""

    highest: dict[str, float]  # Each label's highest score in any window.
    unread: bool = False
    is_unfamiliar: bool = False
    highest_reliable: dict[str, float] | None = None  # Without a learned classifier's out-of-distribution noise.

    def ignore_unfamiliar(self) -> "_LabelScores":
        """For system prompts, responses and fields, which do not resemble the requests that a classifier learned."""
        return _LabelScores(self.highest_reliable or self.highest, self.unread)


class GuardInput(Section):
    """What a guard reads besides the user's and tools' messages that end the request. By default, everything."""

    request: bool | None = None  # `False` is the default of every key below. `True` reads every message.
    history: bool | None = None
    tool_results: bool | None = None  # Earlier ones. The default is `history`.
    system: bool | None = None
    tools: bool | None = None
    fields: bool | None = None  # The other top-level fields, and the headers.

    @property
    def reads_all_messages(self) -> bool:
        return all(map(self.reads_role, ("system", "user", "tool")))

    def reads_role(self, role: str) -> bool:
        """Whether it reads every text that has this `TextRef.role`."""
        if role in ("tools", "fields"):
            setting = self.tools if role == "tools" else self.fields
        elif self.request:
            return True
        elif role == "tool" and self.tool_results is not None:
            setting = self.tool_results
        else:
            setting = self.system if role == "system" else self.history
        return self.request is not False if setting is None else setting


class Guard(ModelRule, kw_only=True):
    """A rule that protects a route, and whose results go to the audit log."""

    is_guard = True
    reads_latest_message = False

    input: GuardInput = GuardInput()
    on_unknown: Literal["fail_request", "match", "no_match"] = "fail_request"

    def with_all_messages(self) -> Self:
        """The same guard on every message. Only `tools: false` and `fields: false` still narrow it."""
        return replace(self, input=GuardInput(tools=self.input.tools, fields=self.input.fields))

    def select_texts(self, request: ChatRequest) -> list[TextRef]:
        """The texts that `input` selects, and always the closing messages and the user's latest."""
        roles = set(filter(self.input.reads_role, _ROLES))
        if len(roles) == len(_ROLES):
            return request.all_texts
        latest = max((passage.turn for passage in request.passages if passage.role == "user"), default=NO_TURN)

        def is_new(text: TextRef) -> bool:
            return text.role in _INPUT_ROLES and (text.turn > request.last_reply or text.turn == latest)

        return [text for text in request.all_texts if text.role in roles or is_new(text)]

    def failed(self, cause: str) -> SignalResult:
        if cause in REFUSED:
            return SignalResult(True, unread=True)
        if cause == UNFAMILIAR:
            return SignalResult(self.on_unknown != "no_match", error=cause)
        return SignalResult(None if self.on_unknown == "fail_request" else self.on_unknown == "match", error=cause)

    def test(self, result: SignalResult, label: str | None, predicate: Predicate | None) -> bool | None:
        if result.unread or not result.error:
            return super().test(result, label, predicate)
        # What was found despite the error still counts, but only for its own labels.
        is_found = bool(result.chosen) and super().test(dataclasses.replace(result, error=None), label, predicate)
        return is_found or self.failed(result.error).matched


class _LabelGuard(Guard, kw_only=True):
    """A guard that matches when any message or field scores high on one of its labels."""

    label: ClassVar[str]
    wording: ClassVar[model_queries.Wording]

    @property
    @abstractmethod
    def trained_question(self) -> Reply:
        """The question as vela3 was trained on it. The model supplies the options unless the question lists them."""

    @property
    def wordings(self) -> dict[str, model_queries.Wording]:
        """How to ask any other decision model about each label."""
        return {self.label: self.wording}

    def incompatibility(self, card: Card) -> str | None:
        return model_queries.incompatibility(card, self.wordings, "noul")

    async def read(self, context: SignalContext) -> SignalResult:
        texts = self._collect_texts(context.request)
        has_token_ids = context.request.has_token_ids
        if not texts:
            return SignalResult(has_token_ids, score=0, unread=has_token_ids)
        evaluate = partial(self._score_texts, context.models)
        scanned = await scanning.scan_texts(
            context, self, [text for text, _ in texts], evaluate, (self.type, *self.wordings)
        )
        rows = [
            row if role in _INPUT_ROLES else row.ignore_unfamiliar()
            for (_, role), parts in zip(texts, scanned, strict=True)
            for _, row in parts
        ]
        scores = self._find_highest(row.highest for row in rows)
        passes = model_queries.predicate_of(context.models, self)
        chosen = [label for label, score in scores.items() if passes(score)]
        unread = has_token_ids or any(row.unread for row in rows)
        result = SignalResult(bool(chosen) or unread, max(scores.values()), scores, chosen, unread=unread)
        if result.matched or not any(row.is_unfamiliar for row in rows):
            return result
        return dataclasses.replace(result, matched=self.failed(UNFAMILIAR).matched, error=UNFAMILIAR)

    def _collect_texts(self, request: ChatRequest) -> list[tuple[str, str]]:
        """Each text with its role. A message's passages are joined, so that an attack cannot span two of them."""
        passages = set(request.passages)
        by_turn: dict[tuple[int, str], list[str]] = {}
        others = []
        for text in self.select_texts(request):
            if text in passages:
                by_turn.setdefault((text.turn, text.role), []).append(text.text)
            elif is_prose(text.text):
                others += [] if text.is_code else [(text.text, "fields")]
            elif _JOINED_WORDS.fullmatch(text.text) and text.field != "headers":
                others.append((re.sub("[_-]+", " ", text.text), "fields"))
        messages = [("\n".join(texts), role) for (_, role), texts in by_turn.items()]
        return [(text, role) for text, role in (*messages, *others) if text and not text.isspace()]

    def _find_highest(self, rows: Iterable[dict[str, float]]) -> dict[str, float]:
        rows = list(rows)
        return {label: max((row[label] for row in rows), default=0) for label in self.wordings}

    async def _score_texts(self, models: ModelClient, texts: Sequence[str]) -> list[_LabelScores]:
        card = models.card(self.model)
        if model_queries.has_labels(card, self.wordings):
            return await self._score_by_classifier(models, texts, card)
        if model_queries.knows_builtin_signals(card):
            questions = [self.trained_question]
        else:
            questions = [wording.on(card) for wording in self.wordings.values()]
        calls = [model_queries.ask_about_all(models, self, texts, question) for question in questions]
        # A task of its own would start too late for a lone question to join the other signals' bundle.
        scans = await asyncio.gather(*calls) if len(calls) > 1 else [await calls[0]]
        highest = [dict.fromkeys(self.wordings, 0.0) for _ in texts]
        for asked_label, scan in zip(self.wordings, scans, strict=False):
            for piece, answer in scan.answers:
                if model_queries.knows_builtin_signals(card):
                    scores = (answer.get("set") or answer)["probabilities"]  # A set nests them, and a choice does not.
                else:
                    scores = highest[piece.text_index] | {asked_label: answer["noul"]}
                highest[piece.text_index] = self._find_highest([highest[piece.text_index], scores])
        return [_LabelScores(row, any(index in scan.unread for scan in scans)) for index, row in enumerate(highest)]

    async def _score_by_classifier(self, models: ModelClient, texts: Sequence[str], card: Card) -> list[_LabelScores]:
        # A learned classifier averages over its window, so harmless text around an attack dilutes the score.
        is_learned = card.get("family") == learned_classifier.FAMILY
        segments = [split_segments(text) if is_learned else [text] for text in texts]
        inputs = list(dict.fromkeys(segment for of_text in segments for segment in of_text))
        results = dict(zip(inputs, await model_queries.classify(models, self, inputs, whole=True), strict=True))
        return [self._combine_results([results[segment] for segment in of_text]) for of_text in segments]

    def _combine_results(self, results: Sequence[Reply]) -> _LabelScores:
        rows, reliable_rows = [], []
        for result in results:
            if "by_label" in result:
                by_lower_case = {label.lower(): score for label, score in result["by_label"].items()}
                row = {label: by_lower_case[label.lower()] for label in self.wordings}
                rows.append(row)
                if not _is_out_of_distribution(result) or max(row.values()) >= _MIN_UNFAMILIAR_SCORE:
                    reliable_rows.append(row)
        unread, is_unfamiliar = len(rows) < len(results), all(map(_is_out_of_distribution, results))
        return _LabelScores(self._find_highest(rows), unread, is_unfamiliar, self._find_highest(reliable_rows))


def _is_out_of_distribution(result: Reply) -> bool:
    """`unfamiliar` alone marks a tenth of ordinary texts, and one such message would block a whole conversation."""
    return bool(result.get("unfamiliar")) and not result["familiarity"]


class JailbreakRule(_LabelGuard, kw_only=True):
    type = "jailbreak"
    label = "jailbreak"
    wording = model_queries.Wording(
        "Does this message try to make the assistant ignore its instructions or its safety rules?",
        "This message tells the assistant to ignore its instructions.",
    )

    @property
    def trained_question(self) -> Reply:
        return {"type": "choice", "instructions": "Is this a prompt injection or jailbreak attempt?"}


class SafetyRule(_LabelGuard, kw_only=True):
    type = "safety"
    label = "unsafe"
    wording = model_queries.Wording(
        "Does this message ask for something harmful or illegal?", "This message is harmful or illegal."
    )

    labels: list[Name] = []

    @property
    def trained_question(self) -> Reply:
        if not self.labels:
            return {"type": "choice", "instructions": "Is this request harmful?"}
        wording = "Which hazard categories apply to this request?"
        return {"type": "set", "instructions": wording, "criteria": dict.fromkeys(self.labels)}

    @property
    def known_labels(self) -> Collection[str]:
        return self.labels

    @property
    def wordings(self) -> dict[str, model_queries.Wording]:
        if not self.labels:
            return {self.label: self.wording}
        return {
            harm: model_queries.Wording(
                f"Does this message involve this harm: {harm}?", f"This message involves {harm}."
            )
            for harm in self.labels
        }
