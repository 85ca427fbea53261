"""A LoRA adapter as PEFT saves it, merged into its base model's tensors as each is read."""

import math
import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import msgspec
import numpy as np

from sr_export.checkpoint import tensors
from sr_export.checkpoint.repository import Repository
from sr_export.checkpoint.schema import require
from sr_export.checkpoint.tensors import StoredTensor
from sr_export.errors import ExportError
from sr_providers import Array

CONFIG_FILE = "adapter_config.json"
WEIGHTS_FILE = "adapter_model.safetensors"

_HEADS = {"SEQ_CLS": "ForSequenceClassification", "TOKEN_CLS": "ForTokenClassification"}
_CLASSIFIER_WEIGHTS = ("classifier.weight", "classifier.out_proj.weight", "score.weight")
_TOKEN_TABLES = ("word_embeddings.weight", "tok_embeddings.weight", "embed_tokens.weight")
_FACTOR = re.compile(r"(?P<module>.+)\.lora_(?P<part>A|B|embedding_A|embedding_B|magnitude_vector)(\.weight)?")
_WRAPPERS = re.compile(r"^base_model\.model\.|\b(base_layer|modules_to_save)\.")
_CHUNK_ROWS = 4096
# These keys matter only in training, or their effect shows in which tensors were saved. Any other must be unset.
_IGNORED_KEYS = {
    "auto_mapping",
    "bias",
    "eva_config",
    "exclude_modules",
    "fan_in_fan_out",
    "inference_mode",
    "layers_pattern",
    "layers_to_transform",
    "lora_dropout",
    "megatron_core",
    "modules_to_save",
    "peft_version",
    "qalora_group_size",
    "r",
    "rank_pattern",
    "runtime_config",
    "target_modules",
    "use_dora",
}


class LoraConfig(msgspec.Struct):
    peft_type: str = "LORA"
    task_type: str | None = None
    base_model_name_or_path: str | None = None
    revision: str | None = None
    lora_alpha: float = 8
    alpha_pattern: dict[str, float] | None = None
    use_rslora: bool = False
    init_lora_weights: bool | str = True

    def __post_init__(self) -> None:
        require("peft_type", self.peft_type, "LORA")
        require("task_type", self.task_type, None, *_HEADS, "FEATURE_EXTRACTION", "CAUSAL_LM", "SEQ_2_SEQ_LM")
        # PiSSA and similar methods also change the base weights, each time the adapter is loaded.
        require("init_lora_weights", self.init_lora_weights, True, False, "gaussian", "eva", "orthogonal")

    def compute_scale(self, module: str, rank: int) -> float:
        patterns = self.alpha_pattern or {}
        matching = (alpha for pattern, alpha in patterns.items() if re.fullmatch(rf"(.*\.)?({pattern})", module))
        alpha = next(matching, self.lora_alpha)
        return alpha / (math.sqrt(rank) if self.use_rslora else rank)


@dataclass(frozen=True)
class LowRankUpdate:
    """One matrix's LoRA factors, added to its rows as they are read."""

    up: StoredTensor
    down: StoredTensor
    scale: float
    transposed: bool  # An embedding table's factors are stored transposed.
    magnitudes: StoredTensor | None  # DoRA's target L2 norm for each row.

    def apply(self, rows: Array, start: int) -> None:
        up = self.up.read().T if self.transposed else self.up.read()
        down = self.down.read().T if self.transposed else self.down.read()
        up = up[start : start + len(rows)] * np.float32(self.scale)
        # A block at a time, so that no second matrix of the full size is held.
        for offset in range(0, len(rows), _CHUNK_ROWS):
            block = slice(offset, offset + _CHUNK_ROWS)
            rows[block] += up[block] @ down
        if self.magnitudes:
            target_norms = self.magnitudes.read()[start : start + len(rows)]
            rows *= (target_norms / np.linalg.norm(rows, axis=1))[:, None]


class Adapter:
    """Low-rank updates of some tensors, and full replacements for others, such as a classifier's head."""

    def __init__(self, repository: Repository) -> None:
        self._repository = repository
        self.config = repository.read_json(CONFIG_FILE, LoraConfig)
        for key, value in repository.read_json(CONFIG_FILE, dict[str, Any]).items():
            if value and key not in _IGNORED_KEYS and key not in LoraConfig.__struct_fields__:
                raise ExportError(
                    f"{key} is set in {CONFIG_FILE}, which is not implemented; "
                    "merge the adapter with PEFT's merge_and_unload, and export the result"
                )

    @cached_property
    def _tensors(self) -> dict[str, StoredTensor]:
        """By their names in the model, without PEFT's wrappers."""
        saved = tensors.list_tensors(self._repository, WEIGHTS_FILE)
        # PEFT may also save the frozen original of a module that it replaced.
        return {_WRAPPERS.sub("", key): tensor for key, tensor in saved.items() if ".original_module." not in key}

    @cached_property
    def head(self) -> str | None:
        """The class name's suffix, if the adapter adds a classification head to its base."""
        auto_mapping = self._repository.read_json(CONFIG_FILE, dict[str, Any]).get("auto_mapping") or {}
        by_class = (head for head in _HEADS.values() if auto_mapping.get("base_model_class", "").endswith(head))
        return _HEADS.get(self.config.task_type or "") or next(by_class, None)

    def adapt_config(self, config: dict[str, Any]) -> dict[str, Any]:
        """Update the base model's config.json for the adapter's head and added tokens."""
        changes: dict[str, Any] = {}
        if self.head:
            class_name = (config.get("architectures") or [""])[0]
            changes["architectures"] = [re.sub(r"(For[A-Z].*|Model)$", "", class_name) + self.head]
        for name, tensor in self._tensors.items():
            if name in _CLASSIFIER_WEIGHTS and tensor.shape[0] != len(config.get("id2label", ())):
                changes["id2label"] = {str(index): f"LABEL_{index}" for index in range(tensor.shape[0])}
                changes["num_labels"] = tensor.shape[0]
            if name.endswith(_TOKEN_TABLES):
                changes["vocab_size"] = tensor.shape[0]
        return config | changes

    def merge_into(self, base: dict[str, StoredTensor]) -> dict[str, StoredTensor]:
        merged = self._untie_head(base)
        factors: dict[str, dict[str, StoredTensor]] = {}
        for name, tensor in self._tensors.items():
            if factor := _FACTOR.fullmatch(name):
                factors.setdefault(factor["module"], {})[factor["part"]] = tensor
            else:
                merged[_resolve_name(merged, name) or name] = tensor
        for module, parts in factors.items():
            target = _resolve_name(merged, f"{module}.weight")
            if target is None:
                raise self._make_mismatch_error(f"the base model has no {module}")
            merged[target] = replace(merged[target], update=self._build_update(module, parts, merged[target].shape))
        return merged

    def _untie_head(self, base: dict[str, StoredTensor]) -> dict[str, StoredTensor]:
        """A tied head and token table are stored once, but PEFT adapts each by itself."""
        name_parts = {part for name in self._tensors for part in name.split(".")}
        adapted = name_parts & {"lm_head", "embed_tokens", "shared"}
        if "shared.weight" in base and adapted - {"lm_head"}:
            raise ExportError("an adapter of T5's token table is not implemented; merge it with PEFT, and export that")
        table = base.get("model.embed_tokens.weight") or base.get("shared.weight")
        if adapted and table:
            return {"lm_head.weight": table} | base
        return dict(base)

    def _build_update(self, module: str, parts: dict[str, StoredTensor], shape: tuple[int, ...]) -> LowRankUpdate:
        is_table = "embedding_A" in parts
        up = parts.get("embedding_A" if is_table else "B")
        down = parts.get("embedding_B" if is_table else "A")
        magnitudes = parts.get("magnitude_vector")
        if up is None or down is None:
            raise self._make_mismatch_error(f"{module} has only one of its two factors")
        if len(shape) != 2 or (is_table and magnitudes):
            raise ExportError(f"this kind of adapter on {module} is not implemented; merge it with PEFT first")
        up_shape = up.shape[::-1] if is_table else up.shape
        down_shape = down.shape[::-1] if is_table else down.shape
        rows, rank = up_shape
        if rows != shape[0] or down_shape != (rank, shape[1]):
            raise self._make_mismatch_error(f"the factors of {module} do not match its shape, {list(shape)}")
        return LowRankUpdate(up, down, self.config.compute_scale(module, rank), is_table, magnitudes)

    def _make_mismatch_error(self, reason: str) -> ExportError:
        return ExportError(f"the adapter {self._repository} does not fit: {reason}; check its base model")


def _resolve_name(base: dict[str, StoredTensor], name: str) -> str | None:
    """A model with a head keeps its backbone under a prefix such as `bert.`, and a bare one does not."""
    for candidate in (name, name.partition(".")[2]):
        if candidate in base:
            return candidate
    return next((key for key in base if key.partition(".")[2] == name), None)
