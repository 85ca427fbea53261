"""Comparing a decision model's probabilities with those of Transformers."""

import logging
from importlib import import_module
from typing import Any

import numpy as np
from PIL import Image

from sr_export.checkpoint import Checkpoint
from sr_export.reference import loading
from sr_export.reference.tolerance import check_tolerance
from sr_packs.decisions.model import DecisionModel
from sr_packs.decisions.questions import read_question, text_of

log = logging.getLogger(__name__)

_TOLERANCE = 1e-4
_MEDIA_TOLERANCE = 1e-3

_MODULES = {"decision3": "d3", "t5_decision": "t5"}
_TEAM = {
    "type": "choice",
    "instructions": "Which team should take this?",
    "criteria": {"billing": "Charges and refunds", "support": None},
}
_URGENT = {"type": "noul", "instructions": "Is this urgent?", "criteria": {"true": "It cannot wait a day."}}
_MOOD = {"type": "score", "instructions": "How upset is the writer?", "criteria": ["calm", "annoyed", "angry"]}
_REQUESTS: list[dict[str, Any]] = [
    {"state": "", "questions": {"team": _TEAM}},
    {"state": "I was charged twice for one order.", "questions": {"team": _TEAM, "urgent": _URGENT, "mood": _MOOD}},
    {"state": {"b": [1, 2], "a": 1e-7, "note": "café"}, "questions": {"urgent": _URGENT}},
    {"state": "नमस्ते दुनिया, สวัสดีครับ", "questions": {"mood": _MOOD}},
    {"state": "The parcel is late and nobody answers my mail. " * 30, "questions": {"team": _TEAM, "mood": _MOOD}},
]


def _build_media_requests() -> list[dict[str, Any]]:
    def draw_image(size: tuple[int, int], angle: int) -> Image.Image:
        bands = [Image.linear_gradient("L").rotate(angle), Image.radial_gradient("L"), Image.linear_gradient("L")]
        return Image.merge("RGB", bands).resize(size)

    frames = [draw_image((160, 120), 20 * step) for step in range(5)]
    return [
        {
            "state": "Two photos.",
            "questions": {"team": _TEAM},
            "images": [draw_image((333, 250), 90), draw_image((60, 90), 10)],
        },
        {"state": "A clip.", "questions": {"urgent": _URGENT}, "videos": [frames]},
    ]


def compare_with_reference(checkpoint: Checkpoint, model: DecisionModel) -> None:
    with loading.open_base_directory(checkpoint) as directory:
        reference = import_module(f"{__package__}.{_MODULES[model.manifest.family]}").Reference(directory)
    reference.model = loading.apply_adapter(reference.model, checkpoint)
    max_difference = 0.0
    requests = [*_REQUESTS, *(_build_media_requests() if model.media_limits else ())]
    for request in requests:
        media = {key: request[key] for key in ("images", "videos") if key in request}
        tolerance = _MEDIA_TOLERANCE if media else _TOLERANCE
        questions = [read_question(fields) for fields in request["questions"].values()]
        expected = np.concatenate(reference.compute_probabilities(text_of(request["state"]), questions, **media))
        difference = np.abs(model.probe(request) - expected).max()
        check_tolerance(tolerance, difference, "probabilities", f"the state {text_of(request['state'])[:40]!r}")
        max_difference = max(max_difference, difference)
    log.info("The pack agrees with Transformers within %.1e on %d requests", max_difference, len(requests))
