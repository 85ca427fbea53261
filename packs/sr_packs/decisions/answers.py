"""From a question's logits to its answer, by System One's formulas."""

from typing import Any

import numpy as np

from sr_packs.activations import softmax
from sr_packs.decisions.questions import Question, canonical
from sr_packs.errors import QuestionError
from sr_providers import Array


def require_finite(logits: Array) -> Array:
    if not np.isfinite(logits).all():
        raise QuestionError(
            "the model gave a number that is not finite; check its weights and export it again",
            code="invalid_model_output",
            reason="model_output",
        )
    return logits


def answer(question: Question, logits: Array) -> dict[str, Any]:
    probabilities = softmax(require_finite(logits))
    count = len(probabilities)
    best = int(probabilities.argmax())
    by_key = dict(zip(question.options, probabilities.tolist(), strict=True))
    fields: dict[str, Any] = {"type": question.type}
    if question.type == "noul":
        fields["noul"] = by_key["true"]
    elif question.type == "choice":
        fields["choice"] = list(by_key)[best]
        fields["confidence"] = _clamp((probabilities[best] - 1 / count) / (1 - 1 / count))
        fields["probabilities"] = by_key
    else:
        levels = np.arange(count)
        spread = (probabilities * np.abs(levels - best)).sum()
        uniform_spread = np.abs(levels - (count - 1) / 2).mean()
        fields["score"] = float((probabilities * levels).sum())
        fields["confidence"] = _clamp(1 - spread / uniform_spread)
        fields["probabilities"] = by_key
        fields["legend"] = {key: canonical(level) for key, level in question.options.items()}
    if question.require_full_input:
        fields["input_coverage"] = "complete"  # Input is read whole or refused.
    return fields


def _clamp(value: float) -> float:
    return min(max(float(value), 0.0), 1.0)
