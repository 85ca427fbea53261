"""The files that contain a vocabulary: tokenizer.json, or the lists that came before it."""

from pathlib import Path
from typing import Any

import msgspec
from tokenizers import Tokenizer

from sr_export.checkpoint import Checkpoint
from sr_export.errors import ExportError

_SENTENCEPIECE_FILES = ("tokenizer.model", "spiece.model", "sentencepiece.bpe.model")

Step = dict[str, Any]


class Model(msgspec.Struct):
    vocab: dict[str, int] | list[tuple[str, float]]
    merges: list[str | tuple[str, str]] | None = None
    type: str | None = None


class TokenizerJson(msgspec.Struct):
    """tokenizer.json. Its model is most of the file, and is parsed only if a class rebuilds it."""

    model: msgspec.Raw
    added_tokens: list[dict[str, Any]] = []
    normalizer: Step | None = None
    pre_tokenizer: Step | None = None
    post_processor: Step | None = None
    truncation: Step | None = None
    padding: Step | None = None


def read_tokenizer_json(checkpoint: Checkpoint) -> TokenizerJson | None:
    path = checkpoint.find_file("tokenizer.json")
    if path is None:
        return None
    try:
        return msgspec.json.decode(path.read_bytes(), type=TokenizerJson)
    except ValueError as error:
        raise _make_corrupt_error(path, error) from error


def load_unmodified(checkpoint: Checkpoint, name: str = "tokenizer.json") -> Tokenizer:
    path = checkpoint.require_file(name)
    try:
        return Tokenizer.from_buffer(path.read_bytes())
    except ValueError as error:
        raise _make_corrupt_error(path, error) from error


def list_steps(step: Step | None) -> list[Step]:
    """A normalizer's, pre-tokenizer's or decoder's steps, whether it has none, one or a sequence."""
    if step is None:
        return []
    inner: list[Step] | None = step.get("normalizers") or step.get("pretokenizers") or step.get("decoders")
    return inner or [step]


def find_vocab_files(checkpoint: Checkpoint, *names: str) -> list[str]:
    """The paths of the files that replace tokenizer.json."""
    if not checkpoint.find_file(names[0]):
        raise make_missing_vocab_error(checkpoint, f"tokenizer.json and no {names[0]}")
    return [str(checkpoint.require_file(name)) for name in names]


def make_missing_vocab_error(checkpoint: Checkpoint, missing: str = "tokenizer.json") -> ExportError:
    for name in _SENTENCEPIECE_FILES:
        if checkpoint.find_file(name):
            return ExportError(
                f"{checkpoint} has its tokenizer only as the SentencePiece model {name}, which is not read. "
                "With transformers, sentencepiece and protobuf installed, write tokenizer.json into the directory that "
                "contains the checkpoint: AutoTokenizer.from_pretrained(directory).save_pretrained(directory)"
            )
    return ExportError(f"{checkpoint} has no {missing}; copy the tokenizer's files from the model it was trained from")


def _make_corrupt_error(path: Path, error: ValueError) -> ExportError:
    return ExportError(f"{path} is truncated or corrupt ({error}); download or copy it again")
