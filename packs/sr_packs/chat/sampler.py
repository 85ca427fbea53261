"""From logits to a token, by vLLM's rules and in its order."""

from collections.abc import Collection, Sequence

import numpy as np

from sr_packs.chat.params import SamplingParams
from sr_providers import Array

_GREEDY_BELOW = 1e-5
_LARGEST = 1e300


def log_softmax(logits: Array) -> Array:
    shifted = logits.astype(np.float64) - logits.max(axis=-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True)))


def adjusted(
    logits: Array, params: SamplingParams, prompt: Sequence[int], output: Sequence[int], ends: Collection[int]
) -> Array:
    """With the bias and the penalties. `ends` are the tokens that would end the text."""
    logits = logits.astype(np.float64)
    if params.logit_bias:
        logits[list(params.logit_bias)] += list(params.logit_bias.values())
    if (penalty := params.repetition_penalty) != 1:
        seen = np.unique([*prompt, *output])
        with np.errstate(over="ignore"):
            penalized = np.where(logits[seen] > 0, logits[seen] / penalty, logits[seen] * penalty)
        logits[seen] = penalized.clip(-_LARGEST, _LARGEST)
    if output and (params.presence_penalty or params.frequency_penalty):
        seen, counts = np.unique(output, return_counts=True)
        logits[seen] -= params.presence_penalty + params.frequency_penalty * counts
    if len(output) < params.min_tokens:
        logits[list(ends)] = -np.inf
    return logits


def probabilities(logits: Array, params: SamplingParams) -> Array:
    """Each token's probability, after the temperature and the three cuts. Tokens that tie at a cut all stay."""
    weights = _weights(logits, params)
    return np.asarray(weights / weights.sum())


def _weights(logits: Array, params: SamplingParams) -> Array:
    """In proportion to the probabilities, with 1 for the likeliest token."""
    # One array is reused, because each new one of a vocabulary's size costs as much as the arithmetic.
    weights: Array = np.subtract(logits, logits.max(), dtype=np.float64)
    if params.temperature != 1:
        weights /= params.temperature
    np.exp(weights, out=weights)
    if params.min_p:
        weights *= weights >= params.min_p
    if 0 < params.top_k < len(weights):
        weights *= weights >= np.partition(weights, -params.top_k)[-params.top_k]
    if params.top_p < 1:
        total = weights.sum()
        # Tokens below this weigh too little, even all together, to reach the cut. So they need no sorting.
        negligible = (1 - params.top_p) * total / len(weights) / 2
        falling = np.sort(weights[weights > negligible])[::-1]
        last = min(int(falling.cumsum().searchsorted(params.top_p * total)), len(falling) - 1)
        weights *= weights >= falling[last]
    return weights


def draw(logits: Array, params: SamplingParams, rng: np.random.Generator) -> int:
    if params.temperature < _GREEDY_BELOW:
        return int(logits.argmax())
    with np.errstate(over="ignore"):
        totals = _weights(logits, params).cumsum()
    return int(totals.searchsorted(rng.random() * totals[-1], side="right"))


def best(scores: Array, count: int) -> list[int]:
    """The indices of the highest, the highest first."""
    count = min(count, len(scores))
    found = np.argpartition(-scores, count - 1)[:count]
    return [int(index) for index in found[np.argsort(-scores[found], kind="stable")]]
