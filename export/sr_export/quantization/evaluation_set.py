"""The evaluation set on which drift is measured: the built-in requests, or those of --panel."""

import json
import random
import tomllib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw

from sr_export.errors import ExportError
from sr_packs.chat.model import Generator
from sr_packs.decisions.questions import canonical, check_ids, read_question, read_state
from sr_packs.encoders.model import EncoderModel
from sr_packs.encoders.settings import Head, Labels, Relevance, Vectors
from sr_packs.errors import brief
from sr_packs.json_keys import reject_duplicate_keys
from sr_packs.model import Model
from sr_packs.text_files import read_text_file

Request = dict[str, Any]

BUILT_IN = "the built-in panel"  # Stored in pack.json as `drift.panel`.

_TEXT_FIELDS = ("state", "input", "query", "documents", "prompt", "messages")
_DECISION_FIELDS = ("state", "questions", "images", "videos", "roles")
_SERVING_FIELDS = ("model", "options")  # Recorded requests have them; they change no probability.
_COLOURS = ("red", "green", "blue", "orange")
_SHAPES = ("circle", "square", "triangle")


@dataclass(frozen=True)
class EvaluationSet:
    name: str
    requests: dict[str, Request]  # By a label for error messages.


def build_default_set(model: Model) -> EvaluationSet:
    requests: list[Request]
    if isinstance(model, Generator):
        texts = [canonical(state) for topic in _load_topics() for state in topic["states"][:2]]
        requests = [model.asking(text) for text in texts]
    elif isinstance(model, EncoderModel):
        options = {"options": {"overflow": "truncate"}}
        requests = [request | options for request in _build_encoder_requests(model.settings.head)]
    else:
        types = getattr(model, "question_types", ())
        requests = [request for request in _build_decision_requests() if is_supported(request["questions"]["q"], types)]
        if model.media_limits:
            requests.extend(_build_image_requests())
    random.Random(0).shuffle(requests)  # So that a shortened run is still varied.
    return EvaluationSet(BUILT_IN, {f"request {number}": r for number, r in enumerate(requests, 1)})


def read_evaluation_set(path: Path) -> EvaluationSet:
    """JSON Lines, checked before the export starts."""
    try:
        lines = read_text_file(path).split("\n")
    except (OSError, ValueError) as error:
        raise ExportError(f"the --panel file {path} cannot be read ({error}); give a UTF-8 file") from error
    requests = {}
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                requests[f"line {number}"] = validate_request(json.loads(line, object_pairs_hook=reject_duplicate_keys))
        except (ValueError, RecursionError) as error:
            raise ExportError(f"line {number} of {path}: {error}; put one complete request on each line") from error
    if not requests:
        raise ExportError(f"the --panel file {path} is empty; put one request on each line")
    return EvaluationSet(path.name, requests)


def list_texts(custom_set: EvaluationSet | None) -> Iterator[str]:
    """Every input text of `custom_set`, or else of the built-in set."""
    requests = custom_set.requests.values() if custom_set else [{"input": topic["states"]} for topic in _load_topics()]
    for request in requests:
        for name in _TEXT_FIELDS:
            yield from _collect_strings(request.get(name))


def _collect_strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield json.dumps(value, ensure_ascii=False)  # A structured state is read as one text.
        yield from _collect_strings([item for key, item in value.items() if key not in ("role", "type")])
    elif isinstance(value, list):
        for item in value:
            yield from _collect_strings(item)


def validate_request(request: object) -> Request:
    if not isinstance(request, dict):
        raise ValueError(f"{brief(request)} is not an object")
    # The body's schema depends on the model's head, which is not known yet.
    if request.keys() & {"input", "query", "prompt", "messages"}:
        return request
    if unexpected := request.keys() - {*_DECISION_FIELDS, *_SERVING_FIELDS}:
        raise ValueError(f"{brief(min(unexpected))} is not one of {', '.join(_DECISION_FIELDS)}")
    read_state(request.get("state"))
    check_ids(request.get("questions"))
    for fields in request["questions"].values():
        read_question(fields)
    return {name: request[name] for name in _DECISION_FIELDS if name in request}


def _load_topics() -> list[dict[str, Any]]:
    return list(tomllib.loads(resources.files(__package__).joinpath("evaluation_set.toml").read_text("utf-8")).values())


def _build_encoder_requests(head: Head) -> Iterator[Request]:
    for topic in _load_topics():
        texts = list(map(canonical, topic["states"]))
        for text, other in zip(texts, texts[1:] + texts[:1], strict=True):
            words = text.split()
            half = " ".join(words[: (len(words) + 1) // 2])
            if isinstance(head, Relevance):  # A document that contains the query, one that contains half, and another.
                yield {"query": text, "documents": [f"{other} {text}", f"{half} {other}", other]}
            elif isinstance(head, Labels) and head.kind == "grounded":
                yield {"input": {"context": text, "question": "What was said?", "answer": f"{half}. {other}"}}
            elif isinstance(head, Labels) and head.entailment is not None:
                yield {"input": [{"text": text, "text_pair": pair} for pair in (half, other)]}
            else:
                yield {"input": text}
        if isinstance(head, Vectors) or (isinstance(head, Labels) and head.kind != "grounded"):
            yield {"input": " ".join(texts[:10])}


def is_supported(question: dict[str, Any], types: Sequence[str]) -> bool:
    if "score" in types or question["type"] == "choice":
        return True
    # A model that answers no score questions takes no criteria for a noul question either.
    return question["type"] == "noul" and "criteria" not in question


def _build_decision_requests() -> Iterator[Request]:
    for topic in _load_topics():
        states = topic["states"]
        questions = topic["questions"]
        for question in questions:
            if question["type"] == "choice":
                question["criteria"] = {key: text or None for key, text in question["criteria"].items()}
        # Each topic's states also make one long one.
        for number, state in enumerate([*states, states[:10]]):
            yield {"state": state, "questions": {"q": questions[number % len(questions)]}}


def _build_image_requests() -> Iterator[Request]:
    questions = (
        {"type": "choice", "instructions": "Which colour are the shapes?", "criteria": dict.fromkeys(_COLOURS)},
        {"type": "choice", "instructions": "Which shape is drawn?", "criteria": dict.fromkeys(_SHAPES)},
        {"type": "score", "instructions": "How many shapes are there?", "criteria": ["one", "two", "three"]},
        {"type": "noul", "instructions": "Does the caption say PAID?"},
    )
    rng = random.Random(0)
    for number in range(16):
        image = Image.new("RGB", (320, 224), rng.choice(("white", "ivory", "silver")))
        draw = ImageDraw.Draw(image)
        colour = rng.choice(_COLOURS)
        sides = rng.choice((60, 4, 3))  # Sixty sides look like a circle.
        for index in range(rng.randint(1, 3)):
            draw.regular_polygon((60 + 100 * index, rng.randint(50, 110), 42), sides, fill=colour)
        draw.text((20, 170), rng.choice(("PAID", "OVERDUE")), fill="black", font_size=36)
        yield {"state": "A picture.", "questions": {"q": questions[number % 4]}, "images": [image]}
