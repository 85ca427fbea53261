"""What tokenizer_config.json and config.json say about a tokenizer, apart from its tokens."""

from typing import Any

import msgspec

from sr_export.checkpoint import Checkpoint


class TokenizerConfig(msgspec.Struct):
    tokenizer_class: str | None = None
    auto_map: dict[str, Any] | list[str | None] | None = None
    model_max_length: Any = None  # Too large for 64 bits, if there is no limit.
    max_len: int | None = None
    model_input_names: list[str] | None = None
    do_lower_case: bool = True
    strip_accents: bool | None = None
    tokenize_chinese_chars: bool = True
    add_prefix_space: bool | None = None
    trim_offsets: bool = True
    legacy: bool | None = None
    add_bos_token: bool | None = None
    add_eos_token: bool | None = None
    truncation_side: str | None = None
    split_special_tokens: bool | None = None
    clean_up_tokenization_spaces: bool | None = None
    clean_up_bpe: bool = msgspec.field(
        default=False, name="clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output"
    )
    fix_mistral_regex: bool | None = None
    fast_tokenizer_files: list[str] = []


class ModelConfig(msgspec.Struct):
    model_type: str = ""
    tokenizer_class: str | None = None
    transformers_version: str | None = None


def read_tokenizer_config(checkpoint: Checkpoint) -> TokenizerConfig:
    return checkpoint.read_json("tokenizer_config.json", TokenizerConfig, optional=True)


def read_model_config(checkpoint: Checkpoint) -> ModelConfig:
    return checkpoint.read_json("config.json", ModelConfig)
