"""One module for each architecture, each with a `build` that writes a pack's graphs and tables."""

from collections.abc import Callable
from typing import Any

import msgspec

from sr_export.architectures import bert, chat, d3, modernbert, mpnet, omni, qwen3, t5, traced, vela3
from sr_export.checkpoint import Checkpoint
from sr_export.checkpoint.schema import require
from sr_export.errors import ExportError
from sr_export.pack_writer import BuildResult, PackWriter

Builder = Callable[[Checkpoint, PackWriter], BuildResult]

# By the `model_type` in config.json.
BUILDERS: dict[str, Builder] = {
    "bert": bert.Bert.build,
    "distilbert": bert.DistilBert.build,
    "llama": chat.build,
    "modernbert": modernbert.ModernBert.build,
    "mpnet": mpnet.MpNet.build,
    "qwen2": chat.build,
    "qwen3": qwen3.Qwen3.build,
    "qwen3_5": d3.build,
    "roberta": bert.Roberta.build,
    "t5": t5.build,
    "ultrabert": vela3.build,
    "xlm-roberta": bert.XlmRoberta.build,
}
FLOAT32_ONLY = {omni.build: "goes through the Omni builder", traced.build: "has no builder and goes through Optimum"}
WITHOUT_REFERENCE = (omni.build, vela3.build)
# Transformers has no class for these, so their builders follow the publisher's own code.
_CUSTOM_CODE_BUILDERS = (d3.build, omni.build, vela3.build)
_WITHOUT_ADAPTERS = (omni.build, traced.build, vela3.build)


class _Config(msgspec.Struct):
    """The keys that Transformers reads for every architecture."""

    model_type: str | None = None
    architectures: list[str] | None = None
    auto_map: dict[str, Any] | None = None
    quantization_config: Any = None
    per_layer_config: Any = None
    transformers_weights: str | None = None

    def __post_init__(self) -> None:
        if self.quantization_config:
            raise ExportError("config.json has a quantization_config; export the unquantized checkpoint")
        require("per_layer_config", self.per_layer_config or None, None)
        require("transformers_weights", self.transformers_weights, None, "model.safetensors")


def select_builder(checkpoint: Checkpoint) -> Builder:
    config = checkpoint.read_json("config.json", _Config)
    builder = _select_by_class(checkpoint, config)
    auto_map = config.auto_map or {}
    custom_classes = [name for key, name in auto_map.items() if key.startswith("AutoModel")]
    if custom_classes and builder not in _CUSTOM_CODE_BUILDERS and not checkpoint.is_built_in:
        raise ExportError(
            f"auto_map in config.json names {custom_classes[0]}, a class in the model's own code, which is never run. "
            f"If it computes what Transformers' {config.model_type} does, remove auto_map; else choose another model"
        )
    if checkpoint.adapter and builder in _WITHOUT_ADAPTERS:
        raise ExportError(
            f"an adapter cannot be merged into the architecture {config.model_type!r}; "
            "merge it with PEFT's merge_and_unload, and export the result"
        )
    return builder


def _select_by_class(checkpoint: Checkpoint, config: _Config) -> Builder:
    if config.architectures == [omni.ARCHITECTURE]:
        return omni.build
    # Qwen3's embedders name the same class as its chat models, and add sentence-transformers' file.
    if config.architectures == ["Qwen3ForCausalLM"] and not checkpoint.find_file("modules.json"):
        return chat.build
    return BUILDERS.get(str(config.model_type), traced.build)
