"""An embedder's pooling, dense layers, prompts and limit, as sentence-transformers saves them."""

import logging
from dataclasses import dataclass
from typing import Any

import msgspec

from sr_export.checkpoint import Checkpoint
from sr_export.checkpoint.schema import Size, require
from sr_export.checkpoint.weights import Weights
from sr_export.errors import ExportError
from sr_export.graph import Value
from sr_export.graph.blocks import ACTIVATIONS, linear
from sr_export.heads import labels, modules
from sr_export.heads.task import Task
from sr_packs.encoders.settings import Pooling, Vectors

log = logging.getLogger(__name__)

# By the name in either of the library's two formats.
_POOLINGS: dict[str, Pooling] = {
    "cls": "cls",
    "cls_token": "cls",
    "mean": "mean",
    "mean_tokens": "mean",
    "lasttoken": "last",
}
_MODE_PREFIX = "pooling_mode_"
_SETFIT_HEAD = "model_head.pkl"
_PROMPT_NAMES = {"query": ("query",), "document": ("document", "passage", "corpus")}


class _DenseConfig(msgspec.Struct, forbid_unknown_fields=True):
    in_features: Size
    out_features: Size
    bias: bool = True
    activation_function: str = "torch.nn.modules.activation.Tanh"
    module_input_name: str = "sentence_embedding"
    module_output_name: str = "sentence_embedding"
    use_residual: bool = False


@dataclass(frozen=True)
class Dense:
    weights: Weights
    width: int
    bias: bool
    activation: str

    def __call__(self, x: Value) -> Value:
        return ACTIVATIONS[self.activation](linear(x, self.weights["linear"], self.width, bias=self.bias, exact=True))


def read_embedding_task(checkpoint: Checkpoint, width: int) -> Task:
    if checkpoint.has_file(_SETFIT_HEAD):
        log.warning(
            "%s is a SetFit model. Its head, %s, is a pickle, which can run code and is not read. "
            "The pack is its embedder alone, and does not classify.",
            checkpoint,
            _SETFIT_HEAD,
        )
    module_list = modules.read_modules(checkpoint)
    if not module_list:
        return _build_mean_pooling_task(checkpoint, width)
    normalized = module_list[-1].class_name == "Normalize"
    _check_modules(module_list, normalized)
    transformer = modules.read_transformer_config(checkpoint)
    require("transformer_task", transformer.transformer_task, "feature-extraction")
    model = modules.read_model_config(checkpoint)
    pooling = _read_pooling(checkpoint, module_list[1], has_prompts=any(model.prompts.values()))
    layers = [_read_dense(checkpoint, module) for module in module_list if module.class_name == "Dense"]

    def finish(x: Value, _: int) -> Value:
        for layer in layers:
            x = layer(x)
        return x

    return Task(
        Vectors([layers[-1].width if layers else width], normalized, _map_prompts(model), model.default_prompt),
        pooling,
        finish,
        head_weights=[layer.weights for layer in layers],
        limit=transformer.max_seq_length,
        lower_case=transformer.do_lower_case,
    )


def _check_modules(module_list: list[modules.Module], normalized: bool) -> None:
    class_names = [module.class_name for module in module_list]
    after_pooling = class_names[2:-1] if normalized else class_names[2:]
    is_implemented = class_names[:2] == ["Transformer", "Pooling"] and set(after_pooling) <= {"Dense"}
    if not is_implemented or module_list[0].path:
        raise ExportError(
            f"modules.json lists {', '.join(class_names)}, which is not implemented; export a model that has a "
            "Transformer in its root directory, a Pooling, any Dense layers and at most a last Normalize"
        )


def _map_prompts(model: modules.ModelConfig) -> dict[str, str]:
    """By input type, or empty if the model has a prompt for none."""
    prompts = {}
    for input_type, names in _PROMPT_NAMES.items():
        present = [name for name in names if name in model.prompts]
        if present:
            prompts[input_type] = model.prompts[present[0]] or ""
    if not prompts:
        return {}
    # An input type without a prompt of its own is embedded as it is.
    return dict.fromkeys(_PROMPT_NAMES, "") | prompts


def _build_mean_pooling_task(checkpoint: Checkpoint, width: int) -> Task:
    class_name = labels.read_class_name(checkpoint)
    if "For" in class_name and not class_name.endswith(("ForMaskedLM", "ForPreTraining")):
        raise ExportError(
            f"{checkpoint} is a {class_name}, whose task is not implemented; export a sequence or token "
            "classifier, a reranker, or a sentence-transformers model"
        )
    log.info("%s has no task head, so it embeds by the mean of its tokens, as in sentence-transformers", checkpoint)
    return Task(Vectors([width], normalized=False), "mean", lambda x, _: x)


def _read_pooling(checkpoint: Checkpoint, module: modules.Module, has_prompts: bool) -> Pooling:
    config = checkpoint.read_json(f"{module.path}/config.json", dict[str, Any])
    flagged = [key.removeprefix(_MODE_PREFIX) for key in config if key.startswith(_MODE_PREFIX) and config[key]]
    modes = config.get("pooling_mode") or flagged
    mode: Any = modes[0] if isinstance(modes, list) and len(modes) == 1 else modes
    require("the pooling", mode, *_POOLINGS)
    if has_prompts and _POOLINGS[mode] != "last":
        require("include_prompt", config.get("include_prompt", True), True)
    return _POOLINGS[mode]


def _read_dense(checkpoint: Checkpoint, module: modules.Module) -> Dense:
    config = checkpoint.read_json(f"{module.path}/config.json", _DenseConfig)
    activation = config.activation_function.rpartition(".")[2].lower()
    require("a Dense layer's activation", activation, *ACTIVATIONS)
    require("use_residual", config.use_residual, False)
    for name in (config.module_input_name, config.module_output_name):
        require("what a Dense layer works on", name, "sentence_embedding")
    weights = Weights.from_checkpoint(checkpoint, [f"{module.path}/model.safetensors"])
    return Dense(weights, config.out_features, config.bias, activation)
