"""The files in which sentence-transformers says how it runs a model, for embedders and cross-encoders alike."""

from dataclasses import replace
from typing import Any

import msgspec

from sr_export.checkpoint import Checkpoint
from sr_export.checkpoint.schema import Size, require
from sr_export.errors import ExportError
from sr_export.heads.task import Task

# The library reads the first of these that it finds. All but the first come from its early versions.
_TRANSFORMER_FILES = [f"sentence_{name}_config.json" for name in ("bert", "roberta", "distilbert", "xlm-roberta")]
_HIDDEN_STATES = {"method": "forward", "method_output_name": "last_hidden_state"}
_LOGITS = {"method": "forward", "method_output_name": "logits"}
# These change how fast the model runs, or restate its task.
_IGNORED_KEYS = {"backend", "module_output_name", "unpad_inputs"}


class Module(msgspec.Struct):
    type: str
    path: str = ""

    @property
    def class_name(self) -> str:
        return self.type.rpartition(".")[2] if self.type.startswith("sentence_transformers.") else self.type


class TransformerConfig(msgspec.Struct):
    max_seq_length: Size | None = None
    do_lower_case: bool = False
    transformer_task: str = "feature-extraction"
    modality_config: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        require("modality_config", self.modality_config, None, {"text": _HIDDEN_STATES}, {"text": _LOGITS})


class ModelConfig(msgspec.Struct):
    prompts: dict[str, str | None] = {}
    default_prompt_name: str | None = None
    truncate_dim: int | None = None
    activation_fn: str | None = None  # A cross-encoder's.

    def __post_init__(self) -> None:
        require("truncate_dim", self.truncate_dim, None)
        require("default_prompt_name", self.default_prompt_name, None, *self.prompts)

    @property
    def default_prompt(self) -> str:
        return self.prompts.get(self.default_prompt_name or "") or ""


def read_modules(checkpoint: Checkpoint) -> list[Module]:
    return checkpoint.read_json("modules.json", list[Module]) if checkpoint.find_file("modules.json") else []


def read_transformer_config(checkpoint: Checkpoint) -> TransformerConfig:
    name = next(filter(checkpoint.find_file, _TRANSFORMER_FILES), None)
    if name is None:
        return TransformerConfig()
    for key, value in checkpoint.read_json(name, dict[str, Any]).items():
        if value and key not in _IGNORED_KEYS and key not in TransformerConfig.__struct_fields__:
            raise ExportError(f"{key} is set in {name}, which is not implemented; export a model that leaves it out")
    return checkpoint.read_json(name, TransformerConfig)


def read_model_config(checkpoint: Checkpoint) -> ModelConfig:
    return checkpoint.read_json("config_sentence_transformers.json", ModelConfig, optional=True)


def apply_cross_encoder_config(checkpoint: Checkpoint, task: Task) -> Task:
    """A classifier that the library saved as a cross-encoder may set a length limit and lower-casing."""
    class_names = [module.class_name for module in read_modules(checkpoint)]
    if not class_names:
        return task
    require("the list in a cross-encoder's modules.json", class_names, ["Transformer"])
    require("a cross-encoder's default prompt", read_model_config(checkpoint).default_prompt, "")
    config = read_transformer_config(checkpoint)
    return replace(task, limit=task.limit or config.max_seq_length, lower_case=config.do_lower_case)
