"""What a request may ask of this model, beyond the ranges that hold for any."""

from collections.abc import Collection, Sequence

from sr_packs.chat.params import SamplingParams, refusal, stops_of, width_of
from sr_packs.chat.sequence_group import SequenceGroup
from sr_packs.errors import RequestError
from sr_packs.model import MAX_REQUEST_TOKENS, check_tokens

MAX_LOGPROBS = 100

_MAX_SEQUENCES = 1024
_MAX_STOPS = 64
_MAX_STOP_CHARACTERS = 256
_NEUTRAL_VALUES = {"temperature": (0, 1), "top_p": (1,), "top_k": (-1,), "min_p": (0,)}


def check(params: SamplingParams, prompts: int, vocabulary: int, max_slots: int) -> None:
    width = width_of(params)
    stops = stops_of(params)
    if width > max_slots:
        raise refusal("best_of" if params.best_of else "n", width, f"at most {max_slots}, or raise --max-num-seqs")
    if prompts * width > _MAX_SEQUENCES:
        raise RequestError(
            f"the request makes {prompts * width} texts; ask for {_MAX_SEQUENCES} at most", param="prompt"
        )
    for name in ("logprobs", "prompt_logprobs"):
        if (getattr(params, name) or 0) > MAX_LOGPROBS:
            raise refusal(name, getattr(params, name), f"at most {MAX_LOGPROBS}")
    if len(stops) > _MAX_STOPS or not all(0 < len(stop) <= _MAX_STOP_CHARACTERS for stop in stops):
        raise refusal("stop", params.stop, f"up to {_MAX_STOPS} strings of 1 to {_MAX_STOP_CHARACTERS} characters")
    if len(params.stop_token_ids or ()) > _MAX_STOPS:
        raise refusal("stop_token_ids", params.stop_token_ids, f"up to {_MAX_STOPS}")
    for name in ("stop_token_ids", "logit_bias"):
        check_ids(name, getattr(params, name) or (), vocabulary)
    _check_beam_search(params)


def _check_beam_search(params: SamplingParams) -> None:
    if params.use_beam_search:
        for name, neutral in _NEUTRAL_VALUES.items():
            value = getattr(params, name)
            if value not in neutral:
                raise refusal(name, value, f"{neutral[0]} with beam search, which draws nothing")
    elif params.length_penalty != 1:
        raise refusal("length_penalty", params.length_penalty, "use_beam_search with it")


def check_ids(name: str, ids: Collection[int], vocabulary: int) -> None:
    if stray := [token for token in ids if not 0 <= token < vocabulary]:
        raise RequestError(f"{name} has the token id {stray[0]}; give ids from 0 to {vocabulary - 1}", param=name)


def max_tokens(params: SamplingParams, prompt: int, default: int | None, context: int, cache_tokens: int) -> int:
    """How many tokens a reply may have. A `default` of `None` means all that fit."""
    width = width_of(params)
    slot_tokens = cache_tokens // width
    room = min(context, slot_tokens) - prompt
    asked = params.max_tokens or max(params.min_tokens, 1)
    if asked > room:
        bound = f"the {context} of --max-model-len"
        if slot_tokens < context:
            bound = f"the {slot_tokens} that --max-cache-tokens leaves for each of {width} texts"
        raise RequestError(
            f"the prompt's {prompt} tokens and {asked} more pass {bound}; ask for less, or raise it",
            code="max_length_exceeded",
            param="min_tokens" if params.min_tokens and not params.max_tokens else "max_tokens",
        )
    return params.max_tokens or min(room, default or room)


def check_size(groups: Sequence[SequenceGroup]) -> None:
    """Bound the memory of the reply."""
    params = groups[0].rules.params
    prompt_logprobs = groups[0].prompt_logprobs
    prompt_tokens = sum(len(group.rules.prompt) for group in groups)
    output_tokens = sum(group.rules.max_tokens * group.width for group in groups)
    check_tokens(prompt_tokens + output_tokens, "send fewer prompts, or lower max_tokens")
    prompt_scores = 0 if prompt_logprobs is None else prompt_tokens * params.n * (prompt_logprobs + 1)
    if prompt_scores + output_tokens * (params.logprobs or 0) > MAX_REQUEST_TOKENS:
        raise RequestError(
            f"the reply could hold over {MAX_REQUEST_TOKENS} log-probabilities; ask for fewer, or lower max_tokens",
            param="logprobs",
        )
