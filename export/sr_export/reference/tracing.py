"""Tracing a Transformers model with Optimum. No code from the model's repository is run."""

import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import onnx
import tokenizers
import torch
import transformers
from optimum.exporters.onnx import onnx_export_from_model

from sr_export.checkpoint import Checkpoint
from sr_export.errors import ExportError
from sr_export.tokenizer import files, post_processors, settings, validation

_CLASSES = {
    "feature-extraction": transformers.AutoModel,
    "text-classification": transformers.AutoModelForSequenceClassification,
    "token-classification": transformers.AutoModelForTokenClassification,
}
_TOKEN_FILES = ("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json")
_SLOW_FILES = ("vocab.txt", "vocab.json", "merges.txt", "spiece.model", "spm.model", "sentencepiece.bpe.model")
_INPUTS = {"input_ids", "attention_mask", "token_type_ids"}


@dataclass(frozen=True)
class Sizes:
    hidden_size: int
    num_layers: int
    vocab_size: int
    max_positions: int


def read_sizes(checkpoint: Checkpoint) -> Sizes:
    transformers.logging.set_verbosity_error()
    try:
        config = transformers.AutoConfig.from_pretrained(checkpoint.directory, trust_remote_code=False)
        return Sizes(config.hidden_size, config.num_hidden_layers, config.vocab_size, config.max_position_embeddings)
    except (ValueError, AttributeError) as error:
        raise _make_export_error(checkpoint, error) from error


def load_tokenizer(checkpoint: Checkpoint) -> tokenizers.Tokenizer:
    names = _TOKEN_FILES if checkpoint.find_file("tokenizer.json") else (*_TOKEN_FILES, *_SLOW_FILES)
    for name in names:
        checkpoint.find_file(name)  # Downloaded here, because Transformers reads only the directory.
    try:
        loaded = transformers.AutoTokenizer.from_pretrained(checkpoint.directory, trust_remote_code=False)
        backend = cast(tokenizers.Tokenizer, loaded.backend_tokenizer)
    except Exception as error:  # Each tokenizer class fails in its own way.
        raise _make_export_error(checkpoint, error) from error
    config = settings.read_tokenizer_config(checkpoint)
    validation.check_truncation(checkpoint, config, files.read_tokenizer_json(checkpoint))
    if "token_type_ids" not in loaded.model_input_names and backend.post_processor:
        post_processors.drop_types(backend)
    return backend


def trace_model(checkpoint: Checkpoint, task: str, pack_directory: Path) -> tuple[onnx.ModelProto, int]:
    """The graph, and how many parameters it has."""
    try:
        model, loading_info = _CLASSES[task].from_pretrained(
            checkpoint.directory,
            dtype=torch.float32,
            trust_remote_code=False,
            use_safetensors=True,
            output_loading_info=True,
        )
        # Transformers would fill them with random numbers. An embedder never runs the pooler.
        unused = "pooler." if task == "feature-extraction" else ()
        if missing := [name for name in loading_info["missing_keys"] if not name.startswith(unused)]:
            raise ValueError(f"the checkpoint has no tensor {missing[0]}")
        with tempfile.TemporaryDirectory(dir=pack_directory) as temp_dir, warnings.catch_warnings(action="ignore"):
            onnx_export_from_model(model, temp_dir, task=task, monolith=True, do_validation=False)
            graph = onnx.load(Path(temp_dir) / "model.onnx")
        if unexpected := {declared.name for declared in graph.graph.input} - _INPUTS:
            raise ValueError(f"its graph needs the input {min(unexpected)}")
    except Exception as error:  # Tracing runs the architecture's own code, which may raise anything.
        raise _make_export_error(checkpoint, error) from error
    return graph, model.num_parameters()


def _make_export_error(checkpoint: Checkpoint, error: Exception) -> ExportError:
    cause = str(error).strip().partition("\n")[0][:300]
    return ExportError(f"Optimum cannot export {checkpoint} as a text encoder ({cause}); choose another model")
