"""Comparing an encoder's token ids and outputs with those of Transformers, at many shapes."""

import logging
from itertools import cycle, islice
from typing import Any

import numpy as np
import torch
import transformers
from safetensors.torch import load_file

from sr_export.checkpoint import Checkpoint
from sr_export.heads import labels, modules
from sr_export.heads.exits import RERANKER_HEADS
from sr_export.reference import loading
from sr_export.reference.tolerance import check_tolerance, make_mismatch_error
from sr_packs.encoders.model import EncoderModel
from sr_packs.encoders.settings import Vectors
from sr_packs.encoders.truncation import EncoderRow
from sr_providers import Array

log = logging.getLogger(__name__)

_VECTOR_TOLERANCE = 1e-4
_LOGIT_TOLERANCE = 1e-3
# The sequence lengths of each batch. Tracing saw none of these shapes.
_BATCH_SHAPES = ([1], [2], [65], [129], [1000], [2, 2, 2], [65, 65, 65], [129, 2, 65])
_TEXTS = (
    "The parcel is late, and Ada's mail gets no reply.",
    "नमस्ते दुनिया, สวัสดีครับ",
    " 東京  🙂 Café:\ta@example.com\n",
)


class Reference:
    """Transformers' encoder with the checkpoint's head, run on one sequence at a time."""

    def __init__(self, checkpoint: Checkpoint, model: EncoderModel) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self._checkpoint = checkpoint
        self._settings = model.settings
        heads_file = checkpoint.find_file(RERANKER_HEADS)
        self._heads = load_file(heads_file) if heads_file else None
        self._is_classifier = labels.is_classifier(checkpoint) and not self._heads
        auto: Any = transformers.AutoModel
        if self._is_classifier and model.settings.pooling:
            auto = transformers.AutoModelForSequenceClassification
        elif self._is_classifier:
            auto = transformers.AutoModelForTokenClassification
        with loading.open_base_directory(checkpoint) as directory:
            self._model = loading.load_model(auto, checkpoint, directory)
            self.tokenizer = transformers.AutoTokenizer.from_pretrained(directory, trust_remote_code=False)

    def compute_output(self, row: EncoderRow) -> Array:
        with torch.inference_mode():
            return np.asarray(self._run_model(row))

    def _run_model(self, row: EncoderRow) -> Any:
        inputs = {"input_ids": torch.tensor([row.ids])}
        if getattr(self._model.config, "type_vocab_size", 0) > 1:
            inputs["token_type_ids"] = torch.tensor([row.types])
        if self._is_classifier:
            return self._model(**inputs).logits[0]
        head = self._settings.head
        result = self._model(**inputs, output_hidden_states=True)
        hidden = result.last_hidden_state[0]
        if row.exit != self._settings.exits[-1]:
            contract = getattr(self._model.config, "representation_contract", None) or {}
            normed = self._heads or contract.get("intermediate_normalization") == "final_norm"
            hidden = result.hidden_states[row.exit][0]
            if normed:
                hidden = self._model.final_norm(hidden)
        pooled = {"cls": hidden[0], "mean": hidden.mean(0), "last": hidden[-1]}[self._settings.pooling or "cls"]
        if isinstance(head, Vectors):
            return _apply_dense_layers(self._checkpoint, pooled)
        logits = []
        for dimension in getattr(head, "dimensions", ()):
            name = f"{row.exit}.{dimension}"
            middle = torch.nn.functional.gelu(_linear(pooled[:dimension], self._heads, f"{name}.0"))
            logits.append(_linear(middle, self._heads, f"{name}.3"))
        return torch.cat(logits)


def compare_with_reference(checkpoint: Checkpoint, model: EncoderModel) -> None:
    reference = Reference(checkpoint, model)
    truncator = model.fitter(None, "truncate")
    lowered = modules.read_modules(checkpoint) and modules.read_transformer_config(checkpoint).do_lower_case
    for texts in (*([text] for text in _TEXTS), _TEXTS[:2]):
        ids = truncator.row(*map(model.tokenizer.text, texts)).ids
        if ids != reference.tokenizer(*(text.lower() if lowered else text for text in texts)).input_ids:
            raise make_mismatch_error(f"the pack's token ids differ from Transformers' for {texts}")

    is_embedder = isinstance(model.settings.head, Vectors)
    text_ids = model.tokenizer.text(_TEXTS[0])
    max_difference = 0.0
    tolerance = _VECTOR_TOLERANCE if is_embedder else _LOGIT_TOLERANCE
    *early_exits, last_exit = model.settings.exits
    batches = [(lengths, last_exit) for lengths in _BATCH_SHAPES]
    batches += [(_BATCH_SHAPES[-1], layer) for layer in early_exits]
    for lengths, layer in batches:
        rows = []
        for offset, requested in enumerate(lengths):
            length = min(requested, model.max_input_tokens)
            encoded = truncator.row(text_ids, list(islice(cycle(text_ids), offset, offset + length)))
            rows.append(EncoderRow(encoded.ids[:length], encoded.types[:length], layer))
        try:
            outputs = model.forward(rows)
        except Exception as error:  # ONNX Runtime's exceptions share no narrower base.
            raise make_mismatch_error(f"the pack's graph fails at lengths {lengths} ({str(error)[:200]})") from error
        for row, actual in zip(rows, outputs, strict=True):
            expected = reference.compute_output(row)
            # A vector is compared at unit length, whatever its norm.
            scale = max(float(np.linalg.norm(expected)), 1) if is_embedder else 1
            difference = np.abs(actual - expected).max() / scale if actual.shape == expected.shape else np.inf
            check_tolerance(tolerance, difference, "outputs", f"rows of {lengths} tokens")
            max_difference = max(max_difference, difference)
    log.info("The pack agrees with Transformers within %.1e, at %d shapes", max_difference, len(_BATCH_SHAPES))


def _apply_dense_layers(checkpoint: Checkpoint, x: Any) -> Any:
    for module in modules.read_modules(checkpoint):
        if module.class_name == "Dense":
            config = checkpoint.read_json(f"{module.path}/config.json", dict[str, Any])
            activation = getattr(torch.nn, config.get("activation_function", "Tanh").rpartition(".")[2])
            tensors = load_file(checkpoint.require_file(f"{module.path}/model.safetensors"))
            x = activation()(_linear(x, tensors, "linear"))
    return x


def _linear(x: Any, tensors: Any, name: str) -> Any:
    return tensors[f"{name}.weight"].float() @ x + tensors.get(f"{name}.bias", 0)
