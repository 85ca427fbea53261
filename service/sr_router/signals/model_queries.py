"""A fixed set of labels, judged by whichever the deployment has: a classifier with those labels, or questions."""

import asyncio
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sr_packs import packing
from sr_router.deployments.config import PATTERNS
from sr_router.signals.model_client import ModelClient, NoAnswer, Reply
from sr_router.signals.rule import LIKELY, TOO_LONG, UNFAMILIAR, ModelRule, Predicate
from sr_service.engine.model_cards import Card

_CALIBRATED = {"jailbreak": 0.88, "domain": 0.41, "pii": 0.18, "safety": 0.52}  # Upstream's, for vela3-fast.
_WINDOW_TOKENS = 512
_SCAN_TOKENS = 32768
_PROMPT_TOKENS = 160  # Room for a built-in question beside its state.
_CHARACTERS_A_TOKEN = 3
_MAX_TOKENS_A_CHARACTER = 4  # One for each byte of UTF-8.
_SHORTEST_PIECE = 32


@dataclass(frozen=True)
class Wording:
    """A built-in signal as a question, and as the statement that an NLI model needs instead."""

    question: str
    statement: str

    def on(self, card: Card, options: Mapping[str, str | None] | None = None) -> Reply:
        """The question for this model: a choice among `options`, or else yes or no."""
        instructions = self.statement if is_nli(card) else self.question
        if not options:
            return {"type": "noul", "instructions": instructions}
        choices = [{"key": key, "description": description} for key, description in options.items()]
        return {"type": "choice", "instructions": instructions, "choices": choices}


class Piece(NamedTuple):
    """A range of characters in one of several texts."""

    text_index: int
    start: int
    end: int


class PieceAnswer(NamedTuple):
    piece: Piece
    answer: Reply


class Scan(NamedTuple):
    """What a model said of each piece of some texts."""

    answers: list[PieceAnswer]
    unread: set[int]  # The indices of the texts that were too long to read.


def knows_builtin_signals(card: Card) -> bool:
    """Whether the model knows the built-in signals by their wordings."""
    return card.get("family") == "vela3"


def predicate_of(models: ModelClient, rule: ModelRule) -> Predicate:
    """What a score must pass: the rule's predicate, else the model's calibrated threshold, else even odds."""
    if rule.predicate:
        return rule.predicate
    if rule.type not in _CALIBRATED or rule.model == PATTERNS:
        return LIKELY
    try:
        card = models.card(rule.model)
    except NoAnswer:
        return LIKELY
    return Predicate(gte=_CALIBRATED[rule.type]) if knows_builtin_signals(card) else LIKELY


def is_nli(card: Card) -> bool:
    return has_labels(card, ["entailment"])


def head_of(card: Card, *kinds: str) -> Reply | None:
    """The model's first head that reads text and is of one of these kinds."""
    heads: Sequence[Reply] = card.get("heads") or ()
    for head in heads:
        if head["kind"] in kinds and "text" in head["inputs"]:
            return head
    return None


def has_labels(card: Card, labels: Collection[str]) -> bool:
    head = head_of(card, "sequence", "scores")
    return head is not None and {label.lower() for label in labels} <= {label.lower() for label in head["labels"]}


def answers(card: Card, kind: str) -> bool:
    """Whether the model answers questions of this type."""
    question_types = card.get("question_types") or ("choice", "noul", "score")
    return "decisions" in card["surfaces"] and kind in question_types


def incompatibility(card: Card, labels: Collection[str], kind: str | None) -> str | None:
    """`kind` is the type of question that can stand in for the labels."""
    if has_labels(card, labels) or (kind and answers(card, kind)):
        return None
    head = head_of(card, "sequence", "scores")
    problem = f"has the labels {', '.join(head['labels'])[:300]}" if head else "is no sequence classifier"
    alternative = ", or a decision model" if kind else ""
    return f"{problem}; use a classifier with {', '.join(labels)}{alternative}"


def _window(card: Card, max_tokens: int | None) -> Reply:
    """The size and overlap of the windows in which a classifier reads a whole text."""
    head = head_of(card, "sequence", "scores", "token") or {}
    preferred = head["window"]["tokens"] if head.get("window") else _WINDOW_TOKENS
    tokens = min(preferred, card["limits"]["max_input_tokens"], max_tokens or _SCAN_TOKENS)
    overlap = min(tokens // 2 - 1, tokens - 8)
    return {"tokens": tokens, "overlap": max(overlap, 0)}


def _classify_options(models: ModelClient, deployment: str, whole: bool) -> Reply:
    policy = models.policy(deployment)
    options: Reply
    if whole or policy.overflow == "window":
        options = {"overflow": "window", "window": _window(models.card(deployment), policy.max_tokens)}
    elif policy.gives("overflow"):
        options = {"overflow": policy.overflow}
    else:
        options = {"overflow": "truncate"}  # The start of a text is enough to tell its subject.
    # Unless `overflow` is window, `max_tokens` is the size of a window, and does not limit a whole text.
    if policy.max_tokens and (policy.overflow == "window" or not whole):
        options["max_tokens"] = policy.max_tokens
    return options


async def classify(models: ModelClient, rule: ModelRule, texts: Sequence[str], whole: bool) -> list[Reply]:
    """Each text's result, with `by_label` if the head gives that. One that was too long keeps its `error`."""
    options = _classify_options(models, rule.model, whole)
    at_once = models.card(rule.model)["limits"].get("max_inputs") or len(texts)
    results = []
    for start in range(0, len(texts), at_once):
        reply = await models.classify(rule.model, texts[start : start + at_once], options, rule.timeout_ms)
        for result in reply["results"]:
            if result.get("error") not in (None, *TOO_LONG):
                raise NoAnswer(result["error"])
            if numbers := result.get("probabilities") or result.get("scores"):
                result["by_label"] = dict(zip(reply["labels"], numbers, strict=True))
        results += reply["results"]
    return results


async def label_probabilities(
    models: ModelClient,
    rule: ModelRule,
    text: str,
    options: Mapping[str, str | None],
    wording: Wording,
    needed: Collection[str],
) -> dict[str, float]:
    """The probability of each label, in lower case if a classifier gave it."""
    card = models.card(rule.model)
    if not has_labels(card, needed):
        answer = await ask_about_start(models, rule.model, text, wording.on(card, options), rule.timeout_ms)
        return dict(answer["probabilities"])
    (result,) = await classify(models, rule, [text], whole=False)
    if "error" in result:
        raise NoAnswer(result["error"])
    if result.get("unfamiliar"):
        raise NoAnswer(UNFAMILIAR)
    return {label.lower(): probability for label, probability in result["by_label"].items()}


async def ask_about_start(
    models: ModelClient, deployment: str, text: str, question: Reply, timeout_ms: int | None
) -> Reply:
    """Ask about a text, or about as much of its start as the model can read."""
    max_tokens = models.card(deployment)["limits"]["max_input_tokens"]
    text = text[: 2 * _CHARACTERS_A_TOKEN * max_tokens]  # The cut is generous, since a refusal only halves the text.
    while True:
        answer = await models.question(deployment, text, question, timeout_ms)
        error = answer.get("error")
        if not error:
            return answer
        if error not in TOO_LONG or len(text) < _SHORTEST_PIECE:
            raise NoAnswer(error)
        text = text[: len(text) // 2]


async def ask_about_all(models: ModelClient, rule: ModelRule, texts: Sequence[str], question: Reply) -> Scan:
    """Ask about the whole of each text, in overlapping pieces that the model can read."""

    def text_of(piece: Piece) -> str:
        return texts[piece.text_index][piece.start : piece.end]

    size = _piece_characters(models.card(rule.model))
    longest_text = _CHARACTERS_A_TOKEN * (models.policy(rule.model).max_tokens or _SCAN_TOKENS)
    pending: list[Piece] = []
    unread = set()
    for index, text in enumerate(texts):
        if len(text) > longest_text:
            unread.add(index)
        else:
            pending += _split(Piece(index, 0, len(text)), size)

    answered: list[PieceAnswer] = []
    while pieces := [piece for piece in pending if text_of(piece).strip()]:
        calls = [models.question(rule.model, text_of(piece), question, rule.timeout_ms) for piece in pieces]
        replies = await asyncio.gather(*calls)
        pending = []
        for piece, answer in zip(pieces, replies, strict=True):
            length = piece.end - piece.start
            if not answer.get("error"):
                answered.append(PieceAnswer(piece, answer))
            elif answer["error"] not in TOO_LONG:
                raise NoAnswer(answer["error"])
            elif length < _SHORTEST_PIECE:
                unread.add(piece.text_index)
            else:  # This text has more tokens than prose of its length, so it needs smaller pieces.
                pending += _split(piece, length * 2 // 5)
    return Scan(answered, unread)


def get_max_text_characters(models: ModelClient, deployment: str) -> int:
    """The length up to which `classify` and `ask_about_all` read the whole of any text."""
    card = models.card(deployment)
    if head_of(card, "sequence", "scores", "token") and not is_nli(card):
        return int(card["limits"].get("max_scan_tokens") or _SCAN_TOKENS) // _MAX_TOKENS_A_CHARACTER
    return _CHARACTERS_A_TOKEN * (models.policy(deployment).max_tokens or _SCAN_TOKENS)


def _piece_characters(card: Card) -> int:
    # A piece must fit in one of the model's own windows, because combining several would dilute a match.
    limits = card["limits"]
    tokens: int = limits.get("truncate_tokens") or limits["max_input_tokens"]
    return _CHARACTERS_A_TOKEN * max(tokens - _PROMPT_TOKENS, tokens // 4)


def _split(piece: Piece, size: int) -> list[Piece]:
    """Pieces of `size` characters that overlap by a quarter."""
    windows = packing.windows(piece.end - piece.start, size, size // 4)
    return [Piece(piece.text_index, piece.start + start, piece.start + end) for start, end in windows]
