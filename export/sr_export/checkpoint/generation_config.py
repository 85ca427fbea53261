"""A chat checkpoint's decoding settings: its EOS tokens and its default sampling parameters."""

from typing import Any

import msgspec

from sr_export.checkpoint import Checkpoint
from sr_export.checkpoint.schema import require
from sr_export.errors import ExportError
from sr_packs.chat.params import check_ranges
from sr_packs.errors import RequestError

_FILE = "generation_config.json"
_SAMPLING_FIELDS = ("temperature", "top_p", "top_k", "min_p", "repetition_penalty")
# Each changes what Transformers generates, unless it is null or has the value given here.
_NOT_IMPLEMENTED: dict[str, Any] = {
    "bad_words_ids": [],
    "begin_suppress_tokens": [],
    "encoder_no_repeat_ngram_size": 0,
    "encoder_repetition_penalty": 1,
    "epsilon_cutoff": 0,
    "eta_cutoff": 0,
    "exponential_decay_length_penalty": None,
    "forced_bos_token_id": None,
    "forced_eos_token_id": None,
    "guidance_scale": 1,
    "min_length": 0,
    "min_new_tokens": 0,
    "no_repeat_ngram_size": 0,
    "num_beams": 1,
    "penalty_alpha": 0,
    "sequence_bias": [],
    "stop_strings": [],
    "suppress_tokens": [],
    "top_h": None,
    "typical_p": 1,
    "watermarking_config": None,
}


class _EosConfig(msgspec.Struct):
    eos_token_id: int | list[int] | None = None


def read_eos_token_ids(checkpoint: Checkpoint) -> set[int]:
    token_ids: set[int] = set()
    for file in ("config.json", _FILE):
        configured = checkpoint.read_json(file, _EosConfig, optional=True).eos_token_id
        token_ids.update([configured] if isinstance(configured, int) else configured or ())
    return token_ids


def read_sampling_defaults(checkpoint: Checkpoint) -> dict[str, Any]:
    """The values of the sampling fields that a request leaves out."""
    # Older checkpoints keep these keys in config.json.
    file = _FILE if checkpoint.find_file(_FILE) else "config.json"
    config = checkpoint.read_json(file, dict[str, Any])
    for key, neutral in _NOT_IMPLEMENTED.items():
        if config.get(key) is not None:
            require(f"{key} in {file}", config[key], neutral)
    defaults = {name: config[name] for name in _SAMPLING_FIELDS if config.get(name) is not None}
    if defaults.get("top_k") == 0:  # In Transformers, 0 disables top_k.
        del defaults["top_k"]
    if config.get("do_sample") is False:
        defaults["temperature"] = 0
    try:
        check_ranges(defaults.get, chat=False)
    except RequestError as error:
        raise ExportError(f"{file} of {checkpoint} is invalid: {error}") from error
    return defaults
