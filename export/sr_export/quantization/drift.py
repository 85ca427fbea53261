"""Measuring drift: the quantization error of a pack's predictions against float32's, in the terms of its task."""

import logging
import time
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any, cast

import numpy as np
from tqdm import tqdm

from sr_export.errors import ExportError
from sr_export.quantization.evaluation_set import EvaluationSet, Request
from sr_packs.activations import softmax
from sr_packs.chat.model import Generator
from sr_packs.decisions.model import DecisionModel
from sr_packs.encoders.model import EncoderModel
from sr_packs.encoders.settings import Labels
from sr_packs.errors import RequestError
from sr_packs.manifest import Drift, Precision
from sr_packs.model import Model
from sr_providers import Array

log = logging.getLogger(__name__)

ACCEPT_DRIFT_TIMEOUT_SECONDS = 30.0

_COSINE = "cosine"
_MIN_AGREEMENT = 0.97
_MIN_COSINE = 0.99
_RESPONSE_TOKENS = 16
_MEASURES = {"sequence": "labels", "scores": "label sets", "token": "span sets", "grounded": "span sets"}

# A prediction (`None` for an embedding), and its probabilities or vector.
Sample = tuple[object, Array]
Predictions = list[list[Sample]]


def predict(
    model: Model, dataset: EvaluationSet, *, baseline: Predictions | None = None, timeout: float = np.inf
) -> Predictions:
    """Run requests until `timeout` seconds have passed, or only those that have float32 predictions in `baseline`."""
    requests = list(dataset.requests.items())
    if baseline:
        requests = requests[: len(baseline)]
    predictions: Predictions = []
    deadline = time.monotonic() + timeout
    # `mininterval` keeps a log file short; a run shorter than `delay` shows no bar.
    with tqdm(requests, desc=f"Evaluating {model.manifest.precision}", unit="request", delay=2, mininterval=2) as bar:
        for name, request in bar:
            expected = baseline[len(predictions)] if baseline else []
            try:
                predictions.append(list(_predict_samples(model, request, expected)))
            except RequestError as error:
                raise ExportError(f"{name} of {dataset.name} cannot be answered: {error}") from error
            if time.monotonic() > deadline:
                break
    return predictions


def measure_drift(model: Model, dataset: EvaluationSet, expected: Predictions, quantized: Predictions) -> Drift:
    if len(expected) < len(dataset.requests):
        log.info("--accept-drift shortened the evaluation to %d of %d requests", len(expected), len(dataset.requests))
    name = _get_measure(model)
    all_pairs: list[tuple[Sample, Sample]] = []
    media_pairs: list[tuple[Sample, Sample]] = []
    by_request = zip(expected, quantized, strict=True)
    for request, (expected_samples, quantized_samples) in zip(dataset.requests.values(), by_request, strict=False):
        pairs = list(zip(expected_samples, quantized_samples, strict=True))
        all_pairs += pairs
        if request.get("images") or request.get("videos"):
            media_pairs += pairs
    precision = model.manifest.precision
    if media_pairs:
        log.info("With media, %s", _format_drift(_compute_drift(dataset, name, media_pairs), precision))
    drift = _compute_drift(dataset, name, all_pairs)
    log.info("On %s, %s", dataset.name, _format_drift(drift, precision))
    return drift


def check_drift(drift: Drift, precision: Precision) -> None:
    if drift.measure == _COSINE:
        minimum = _MIN_COSINE
        required = str(minimum)
    else:
        minimum = _MIN_AGREEMENT
        required = f"{minimum:.0%}"
    if not drift.agreement >= minimum:  # So that NaN fails.
        higher_precision = "int8" if precision == "int4" else "float32"
        raise ExportError(
            f"{_format_agreement(drift, precision)}, under the {required} required; "
            f"export in {higher_precision}, or keep this pack with --accept-drift"
        )


def _get_measure(model: Model) -> str:
    if isinstance(model, Generator):
        return "next tokens"
    if not isinstance(model, EncoderModel):
        return "decisions"
    if isinstance(model.settings.head, Labels):
        return _MEASURES[model.settings.head.kind]
    return _COSINE if "embeddings" in model.manifest.surfaces else "ranked pairs"


def _predict_samples(model: Model, request: Request, expected: list[Sample]) -> Iterator[Sample]:
    if isinstance(model, Generator):
        yield from _predict_next_tokens(model, request, [cast(int, token) for token, _ in expected])
        return
    if isinstance(model, DecisionModel) and "questions" in request:
        yield from ((probabilities.argmax(), probabilities) for probabilities in model.probabilities(request))
        return
    if not isinstance(model, EncoderModel):
        raise RequestError("it has no questions, and this is a decision model")
    match _get_measure(model):
        case "cosine":
            data = model.answer(request | {"encoding_format": "float"})["data"]
            yield from ((None, np.array(item["embedding"])) for item in data)
        case "ranked pairs":
            results = sorted(model.answer(request | {"top_n": None})["results"], key=lambda result: result["index"])
            for first, second in combinations(results, 2):
                yield first["logit"] > second["logit"], np.array([r["relevance_score"] for r in (first, second)])
        case "span sets":
            options = request.get("options", {}) | {"return_tokens": True}
            for result in model.answer(request | {"options": options})["results"]:
                spans = [(span["label"], span["start"], span["end"]) for span in result["spans"]]
                yield spans, np.array([token["probabilities"] for token in result["tokens"]])
        case _:
            yield from map(_parse_label_result, model.answer(request)["results"])


def _predict_next_tokens(model: Generator, request: Request, response_ids: list[int]) -> Iterator[Sample]:
    """Teacher-forced on float32's `response_ids`, so that one changed token does not change all that follow."""
    prompt = model.prompts(request)[0]
    response_ids = response_ids or model.likeliest(prompt, _RESPONSE_TOKENS)
    (logits,) = model.forward([prompt + response_ids[:-1]], last=len(response_ids))
    yield from ((int(row.argmax()), softmax(row)[[token]]) for row, token in zip(logits, response_ids, strict=True))


def _parse_label_result(result: dict[str, Any]) -> Sample:
    if "label" in result:
        return result["label"], np.array(result["probabilities"])
    scores = result["scores"]
    selected = result.get("selected", [score >= 0.5 for score in scores])
    return selected, np.array(scores)


def _compute_drift(dataset: EvaluationSet, name: str, pairs: Sequence[tuple[Sample, Sample]]) -> Drift:
    if not pairs:
        raise ExportError(f"{dataset.name} gives nothing to compare; give each query two documents or more")
    if name == _COSINE:
        agreements = [a @ b / np.sqrt((a @ a) * (b @ b)) for (_, a), (_, b) in pairs]
        errors = [1 - cosine for cosine in agreements]
    else:
        agreements = [expected == quantized for (expected, _), (quantized, _) in pairs]
        errors = [np.abs(a - b).max(initial=0) for (_, a), (_, b) in pairs]
    return Drift(dataset.name, name, len(pairs), float(np.mean(agreements)), float(np.mean(errors)), float(max(errors)))


def _format_agreement(drift: Drift, precision: Precision) -> str:
    if drift.measure == _COSINE:
        return f"{precision} has a mean cosine to float32 of {drift.agreement:.4f} over {drift.samples} vectors"
    return f"{precision} agrees with float32 on {drift.agreement:.1%} of {drift.samples} {drift.measure}"


def _format_drift(drift: Drift, precision: Precision) -> str:
    if drift.measure == _COSINE:
        return f"{_format_agreement(drift, precision)}, and {1 - drift.max_shift:.4f} at the least"
    errors = f"{drift.mean_shift:.3f} on average and {drift.max_shift:.3f} at most"
    return f"{_format_agreement(drift, precision)}; probabilities shift by {errors}"
