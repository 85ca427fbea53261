"""The texts that produce GPTQ's calibration activations: the built-in ones, or those of --calibration."""

import json
import logging
import random
import re
import textwrap
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import resources
from itertools import cycle
from pathlib import Path
from typing import Any

from tqdm import tqdm

from sr_export.errors import ExportError
from sr_export.quantization import evaluation_set
from sr_export.quantization.activations import Activations
from sr_export.quantization.evaluation_set import EvaluationSet, Request
from sr_packs.chat.model import Generator
from sr_packs.decisions.model import DecisionModel
from sr_packs.encoders.model import EncoderModel
from sr_packs.encoders.settings import Head, Labels, Relevance
from sr_packs.errors import RequestError, brief
from sr_packs.model import Model
from sr_packs.text_files import read_text_file

log = logging.getLogger(__name__)

NONE = "none"  # As the value of --calibration.
MAX_TOKENS = 16_384  # Limits the time and the disk space, whatever the file's size.

# A run returns every layer's inputs at once, so its length sets the peak memory.
_MAX_PASSAGE_CHARACTERS = 600
_MIN_PASSAGE_CHARACTERS = 8
_LOGIT_ROWS = 96
_RANDOM_OPTION_COUNT = 12
_FORMAT_HINT = "save it as plain UTF-8 text, with one text on each line"


@dataclass(frozen=True)
class Calibration:
    name: str
    texts: list[str]


def load_default_texts() -> Calibration:
    return Calibration("the built-in calibration text", _load_built_in_data()["texts"])


def read_calibration(path: Path) -> Calibration:
    """One text on each line, checked before the export starts."""
    try:
        content = read_text_file(path)
    except OSError as error:
        raise ExportError(
            f"the calibration file {path} cannot be read ({error.strerror}); give a text file, or {NONE}"
        ) from error
    except UnicodeError as error:
        raise ExportError(f"the calibration file {path} cannot be read ({error}); {_FORMAT_HINT}") from error
    if "\0" in content:
        raise ExportError(f"the calibration file {path} is not plain text; {_FORMAT_HINT}")
    texts = [text for line in content.splitlines() if (text := line.strip())]
    if not texts:
        raise ExportError(f"the calibration file {path} is empty; put one text on each line")
    if _is_request(texts[0]):
        raise ExportError(f"the calibration file {path} contains --panel requests; put only a text on each line")
    random.Random(0).shuffle(texts)  # So that the part of a long file that is used is still varied.
    return Calibration(str(path), texts)


def require_disjoint(calibration: Calibration, custom_set: EvaluationSet | None) -> None:
    """Reject a text that is also evaluated: drift measured on calibration data would be underestimated."""
    texts = evaluation_set.list_texts(custom_set)
    evaluated = {_normalize_text(part) for text in texts for part in (text, *text.splitlines())} - {""}
    set_name = custom_set.name if custom_set else evaluation_set.BUILT_IN
    for text in calibration.texts:
        if _normalize_text(text) in evaluated:
            raise ExportError(
                f"{brief(text)} is in both {calibration.name} and {set_name}, "
                "which would hide drift; remove it from one of them"
            )


def run_calibration(model: Model, calibration: Calibration, activations: Activations) -> None:
    """Run the texts through a calibration build, each as the type of request that the model serves."""
    passages = [passage for text in calibration.texts for passage in _split_passages(text)]
    pairs = list(zip(passages, passages[1:] + passages[:1], strict=True))
    if _takes_text_pairs(model):
        pairs = pairs[::2]
    with tqdm(pairs, desc="Calibrating", unit="text", delay=2, mininterval=2) as bar:
        for index, ((text, next_text), question) in enumerate(zip(bar, _cycle_questions(model), strict=False)):
            if activations.max_row_count >= MAX_TOKENS:
                log.info("Calibration has its %d tokens after %.0f%% of the text", MAX_TOKENS, 100 * index / len(pairs))
                break
            try:
                _run_within_limit(model, text, next_text, question)
            except RequestError as error:
                raise ExportError(
                    f"{brief(text)} of {calibration.name} cannot be run ({error}); "
                    f"give other texts with --calibration FILE, or use --calibration {NONE}"
                ) from error


def _load_built_in_data() -> dict[str, Any]:
    return tomllib.loads(resources.files(__package__).joinpath("calibration.toml").read_text("utf-8"))


def _is_request(line: str) -> bool:
    try:
        evaluation_set.validate_request(json.loads(line))
    except (ValueError, RecursionError):
        return False
    return True


def _normalize_text(text: str) -> str:
    """Equal for texts that differ only in case, spacing or punctuation."""
    return " ".join(re.findall(r"\w+", text.casefold()))


def _split_passages(text: str) -> list[str]:
    return [text] if len(text) <= _MAX_PASSAGE_CHARACTERS else textwrap.wrap(text, _MAX_PASSAGE_CHARACTERS)


def _cycle_questions(model: Model) -> Iterator[Request]:
    """The built-in questions in turn. One that lists no options gets random words, to vary a decoder's input."""
    content = _load_built_in_data()
    # Only plain letters, which every tokenizer can tell apart.
    words = sorted(set(re.findall(r"\b[a-z]{4,}\b", " ".join(content["texts"]))))
    rng = random.Random(0)
    types = getattr(model, "question_types", ())
    for question in cycle(entry for entry in content["questions"] if evaluation_set.is_supported(entry, types)):
        if question["type"] == "choice":
            options = question.get("criteria") or rng.sample(words, _RANDOM_OPTION_COUNT)
            yield question | {"criteria": options if isinstance(options, dict) else dict.fromkeys(options)}
        else:
            yield question


def _takes_text_pairs(model: Model) -> bool:
    if isinstance(model, EncoderModel):
        return _build_encoder_request(model.settings.head, "", "") != {"input": ""}
    return isinstance(model, Generator)


def _run_within_limit(model: Model, text: str, next_text: str, question: Request) -> None:
    try:
        _run_text(model, text, next_text, question)
    except RequestError as error:
        if error.code != "max_length_exceeded" or len(text) < _MIN_PASSAGE_CHARACTERS:
            raise
        _run_within_limit(model, text[: len(text) // 2], next_text[: len(text) // 2], question)


def _run_text(model: Model, text: str, next_text: str, question: Request) -> None:
    if isinstance(model, Generator):
        # `next_text` replaces a generated response, which would take far longer.
        ids = model.prompts(model.asking(text))[0] + model.tokenizer.text(next_text)
        model.forward([ids[: model.max_input_tokens]], last=_LOGIT_ROWS)
    elif isinstance(model, EncoderModel):
        request = _build_encoder_request(model.settings.head, text, next_text)
        model.answer(request | {"options": {"overflow": "truncate"}})
    else:
        assert isinstance(model, DecisionModel)
        model.probabilities({"state": text, "questions": {"q": question}})


def _build_encoder_request(head: Head, text: str, next_text: str) -> Request:
    if isinstance(head, Relevance):
        return {"query": text, "documents": [next_text]}
    if isinstance(head, Labels) and head.kind == "grounded":
        return {"input": {"context": next_text, "question": "What does it say?", "answer": text}}
    if isinstance(head, Labels) and head.entailment is not None:
        return {"input": [{"text": next_text, "text_pair": text}]}
    return {"input": text}
