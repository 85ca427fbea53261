"""Rejecting tokenizer settings that change the reference's output, and that a pack does not implement."""

import json

from tokenizers import Tokenizer, models

from sr_export.checkpoint import Checkpoint
from sr_export.errors import ExportError
from sr_export.tokenizer import files, settings
from sr_export.tokenizer.settings import TokenizerConfig

_MISTRAL_MIN_VOCAB_SIZE = 100_000  # Transformers leaves the pattern of a smaller vocabulary alone.
# The decoders that `sr_packs.chat.tokens` can apply per token. Strip removes only a text's leading space.
_DECODERS = (
    ["ByteLevel"],
    ["Metaspace"],
    ["Replace", "ByteFallback", "Fuse"],
    ["Replace", "ByteFallback", "Fuse", "Strip"],
)


def check_splitting(checkpoint: Checkpoint, config: TokenizerConfig, tokenizer: Tokenizer) -> None:
    if config.fast_tokenizer_files:
        hint = "copy the newest of those files to tokenizer.json, and remove the key"
        raise _make_error(checkpoint, "fast_tokenizer_files", config.fast_tokenizer_files, hint)
    # With no version in config.json, Transformers takes any model for one of Mistral's.
    may_be_patched = config.fix_mistral_regex and tokenizer.get_vocab_size() > _MISTRAL_MIN_VOCAB_SIZE
    if may_be_patched and not settings.read_model_config(checkpoint).transformers_version:
        raise _make_error(checkpoint, "fix_mistral_regex", True, "remove it to keep the tokenizer's own pattern")


def check_truncation(checkpoint: Checkpoint, config: TokenizerConfig, saved: files.TokenizerJson | None) -> None:
    stored = saved.truncation if saved else None
    side = config.truncation_side or (stored or {}).get("direction", "right").lower()
    if side != "right":
        hint = 'set it to "right" in tokenizer_config.json if a long text may lose its end instead'
        raise _make_error(checkpoint, "truncation_side", side, hint)


def check_generating(checkpoint: Checkpoint, config: TokenizerConfig, tokenizer: Tokenizer) -> None:
    hint = "set it to false in tokenizer_config.json"
    if config.split_special_tokens:
        raise _make_error(checkpoint, "split_special_tokens", True, f"{hint}; those in messages stay text anyway")
    can_be_cleaned = config.clean_up_bpe or not isinstance(tokenizer.model, models.BPE)
    if config.clean_up_tokenization_spaces and can_be_cleaned:
        raise _make_error(checkpoint, "clean_up_tokenization_spaces", True, hint)
    decoder = json.loads(tokenizer.decoder.__getstate__()) if tokenizer.decoder else None
    steps = [step["type"] for step in files.list_steps(decoder)]
    if steps not in _DECODERS:
        hint = "give tokenizer.json a ByteLevel decoder or a SentencePiece one, whichever fits its vocabulary"
        raise _make_error(checkpoint, "decoder", steps, hint)


def _make_error(checkpoint: Checkpoint, key: str, value: object, hint: str) -> ExportError:
    return ExportError(
        f"the tokenizer of {checkpoint} has the {key} {json.dumps(value)}, which is not implemented; {hint}"
    )
