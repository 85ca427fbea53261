"""A checkpoint's tokenizer as Transformers 5 runs it, which rebuilds most steps by class, whatever the file says."""

from tokenizers import Tokenizer, normalizers

from sr_export.checkpoint import Checkpoint
from sr_export.errors import ExportError
from sr_export.tokenizer import classes, files, post_processors, settings, tokens, validation

_NO_LIMIT = 10**9  # Transformers writes 1e30 for none.


def read_tokenizer(
    checkpoint: Checkpoint, default_class: str, *, force_class: bool = False, generates: bool = False
) -> Tokenizer:
    """`force_class` uses `default_class` whatever the checkpoint names. `generates` is for a chat model."""
    config = settings.read_tokenizer_config(checkpoint)
    name = default_class if force_class else classes.resolve_class_name(checkpoint, config, default_class)
    tokenizer_class = classes.BY_NAME[name]
    tokenizer_json = files.read_tokenizer_json(checkpoint)
    added = tokens.read_tokens(checkpoint, tokenizer_class.tokens, tokenizer_json)
    parts = classes.Parts(checkpoint, config, tokenizer_json, added, name)
    try:
        tokenizer = tokenizer_class.build(parts)
        added.add_to(tokenizer, resets_token_flags=tokenizer_class.resets_token_flags)
        tokenizer.post_processor = tokenizer_class.build_post_processor(parts, tokenizer)
    except ExportError:
        raise
    except Exception as error:  # The library raises a bare Exception for a vocabulary that it cannot use.
        raise ExportError(f"the tokenizer of {checkpoint} is invalid ({error}); check its files") from error

    if "token_type_ids" not in (config.model_input_names or tokenizer_class.inputs):
        post_processors.drop_types(tokenizer)
    validation.check_splitting(checkpoint, config, tokenizer)
    if generates:
        validation.check_generating(checkpoint, config, tokenizer)
    elif not force_class:
        validation.check_truncation(checkpoint, config, tokenizer_json)
    return tokenizer


def read_named_tokens(checkpoint: Checkpoint, default_class: str) -> dict[str, str]:
    """The text of each named special token, such as `eos_token`."""
    name = classes.resolve_class_name(checkpoint, settings.read_tokenizer_config(checkpoint), default_class)
    named = tokens.read_tokens(checkpoint, classes.BY_NAME[name].tokens, files.read_tokenizer_json(checkpoint)).named
    return {role: token.content for role, token in named.items()}


def read_max_length(checkpoint: Checkpoint) -> int | None:
    config = settings.read_tokenizer_config(checkpoint)
    limit = config.model_max_length or config.max_len
    return int(limit) if isinstance(limit, int | float) and 0 < limit < _NO_LIMIT else None


def add_lowercasing(tokenizer: Tokenizer) -> Tokenizer:
    steps: list[normalizers.Normalizer] = [normalizers.Lowercase()]
    if tokenizer.normalizer:
        steps.append(tokenizer.normalizer)
    tokenizer.normalizer = normalizers.Sequence(steps)
    return tokenizer
