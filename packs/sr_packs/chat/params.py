"""How text is drawn: vLLM's request types, and the range of each field."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from sr_packs.errors import RequestError, brief

_FINITE = 1e300
_COUNT = Annotated[int, Meta(ge=1)], "a whole number above 0"
_SIZE = Annotated[int, Meta(ge=0)], "a whole number from 0"
_PENALTY = Annotated[float, Meta(ge=-2, le=2)], "a number from -2 to 2"
_SWITCH = bool, "true or false"
_FIELDS: dict[str, tuple[Any, str]] = {
    "model": (str, "a model's name"),
    "cache_salt": (Annotated[str, Meta(min_length=1, max_length=1024)], "a string of 1 to 1024 characters"),
    "temperature": (Annotated[float, Meta(ge=0, le=_FINITE)], "a number from 0"),
    "top_p": (Annotated[float, Meta(gt=0, le=1)], "a number above 0, up to 1"),
    "top_k": (Annotated[int, Meta(ge=-1)], "-1 or a whole number above 0"),
    "min_p": (Annotated[float, Meta(ge=0, le=1)], "a number from 0 to 1"),
    "repetition_penalty": (Annotated[float, Meta(gt=0, le=_FINITE)], "a number above 0"),
    "length_penalty": (Annotated[float, Meta(ge=-16, le=16)], "a number from -16 to 16"),
    "stop": (str | list[str], "a string or a list of strings"),
    "stop_token_ids": (list[int], "a list of token ids"),
    "logit_bias": (dict[Any, Annotated[float, Meta(ge=-_FINITE, le=_FINITE)]], "an object of token id to number"),
    **dict.fromkeys(("stream_options", "chat_template_kwargs"), (dict[str, Any], "an object")),
    **dict.fromkeys(("presence_penalty", "frequency_penalty"), _PENALTY),
    **dict.fromkeys(("n", "best_of", "max_tokens", "max_completion_tokens"), _COUNT),
    **dict.fromkeys(("min_tokens", "top_logprobs", "prompt_logprobs", "seed"), _SIZE),
    **dict.fromkeys(("stream", "echo", "ignore_eos", "use_beam_search"), _SWITCH),
    **dict.fromkeys(("include_stop_str_in_output", "skip_special_tokens", "include_reasoning"), _SWITCH),
}


class SamplingParams(msgspec.Struct, frozen=True, kw_only=True):
    """docs/chat.md gives each field's meaning. A value out of range raises `RequestError`."""

    n: int = 1
    best_of: int | None = None
    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int = -1
    min_p: float = 0.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    repetition_penalty: float = 1.0
    max_tokens: int | None = None
    min_tokens: int = 0
    stop: str | Sequence[str] | None = None
    stop_token_ids: Sequence[int] | None = None
    include_stop_str_in_output: bool = False
    ignore_eos: bool = False
    logprobs: int | None = None
    prompt_logprobs: int | None = None
    logit_bias: dict[int, float] | None = None
    seed: int | None = None
    skip_special_tokens: bool = True
    use_beam_search: bool = False
    length_penalty: float = 1.0
    response_format: dict[str, Any] | None = None
    structured_outputs: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        check_ranges(lambda name: getattr(self, name, None), chat=False)


class BeamSearchParams(msgspec.Struct, frozen=True):
    """A search that returns its `beam_width` best sequences, the best first."""

    beam_width: int
    max_tokens: int
    ignore_eos: bool = False
    temperature: float = 0.0
    length_penalty: float = 1.0
    include_stop_str_in_output: bool = False

    def __post_init__(self) -> None:
        check_ranges(lambda name: getattr(self, name, None), chat=False)
        if not (isinstance(self.beam_width, int) and self.beam_width > 0):
            raise refusal("beam_width", self.beam_width, _COUNT[1])


def width_of(params: SamplingParams) -> int:
    """How many texts are made for each prompt."""
    return params.best_of or params.n


def stops_of(params: SamplingParams) -> Sequence[str]:
    return [params.stop] if isinstance(params.stop, str) else params.stop or ()


def refusal(name: str, value: object, wanted: str) -> RequestError:
    return RequestError(f"{name} is {brief(value)}; give {wanted}", param=name)


def check_ranges(get: Callable[[str], Any], chat: bool) -> None:
    """What holds for any model. `limits.py` has what depends on the model."""
    for name, (kind, wanted) in (*_FIELDS.items(), ("logprobs", _SWITCH if chat else _SIZE)):
        value = get(name)
        if value is None:
            continue
        try:
            msgspec.convert(value, kind)
        except msgspec.ValidationError as error:
            raise refusal(name, value, wanted) from error
    if get("top_k") == 0:
        raise refusal("top_k", 0, _FIELDS["top_k"][1])
    best_of = get("best_of")
    if best_of and best_of < (get("n") or 1):
        raise refusal("best_of", best_of, "at least n")
    max_tokens = get("max_completion_tokens") or get("max_tokens")
    min_tokens = get("min_tokens") or 0
    if max_tokens and min_tokens > max_tokens:
        raise refusal("min_tokens", min_tokens, f"at most max_tokens ({max_tokens})")
