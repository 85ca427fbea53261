"""Vela's heads that can stop at an early layer and at fewer channels: its Embedding and its Reranker."""

import re
from dataclasses import replace

import msgspec

from sr_export.checkpoint import Checkpoint
from sr_export.checkpoint.schema import Size, require
from sr_export.checkpoint.weights import Weights
from sr_export.errors import ExportError
from sr_export.graph import Value
from sr_export.graph.blocks import gelu, linear
from sr_export.heads.task import Task
from sr_packs.encoders.settings import Pooling, Relevance, Vectors

RERANKER_HEADS = "classification_heads.safetensors"

_MATRYOSHKA_FILE = "matryoshka_config.json"
_VELA_EMBEDDING = "Vela-1.0-Encoder-307M-Embedding"
_VELA_LAYERS = (3, 6, 11)
_VELA_DIMENSIONS = (512, 256, 128, 64)


class _Contract(msgspec.Struct):
    """Vela's statement of how a vector is read from the hidden states."""

    version: int = 1
    intermediate_normalization: str | None = None
    final_normalization: str = "final_norm"
    pooling: str | None = None
    truncate_before_l2_normalize: bool = True

    def __post_init__(self) -> None:
        require("representation_contract's version", self.version, 1)
        require("intermediate_normalization", self.intermediate_normalization, None, "none", "final_norm")
        require("final_normalization", self.final_normalization, "final_norm")
        require("truncate_before_l2_normalize", self.truncate_before_l2_normalize, True)


class _Config(msgspec.Struct):
    representation_contract: _Contract | None = None
    matryoshka_dimensions: list[Size] = []  # vLLM's key, for any embedder.


class _MatryoshkaConfig(msgspec.Struct):
    layer_indices: list[int] = []
    dim_indices: list[int] = []
    pooling_strategy: str | None = None
    representation_contract: _Contract | None = None


def add_embedder_exits(checkpoint: Checkpoint, task: Task, num_layers: int) -> Task:
    assert isinstance(task.head, Vectors)
    config = checkpoint.read_json("config.json", _Config)
    matryoshka = _read_matryoshka(checkpoint)
    hidden_size = task.head.dimensions[0]
    exits = matryoshka.layer_indices
    dimensions = matryoshka.dim_indices or config.matryoshka_dimensions
    if config.representation_contract or str(checkpoint).endswith(_VELA_EMBEDDING):
        exits = exits or [layer for layer in _VELA_LAYERS if layer < num_layers]
        dimensions = dimensions or [dimension for dimension in _VELA_DIMENSIONS if dimension < hidden_size]
    _check_exits(exits, dimensions, num_layers, hidden_size)
    contract = config.representation_contract or matryoshka.representation_contract or _Contract()
    _require_pooling(contract, matryoshka, task.pooling)
    return replace(
        task,
        head=msgspec.structs.replace(task.head, dimensions=sorted({hidden_size, *dimensions}, reverse=True)),
        early_exits=sorted(set(exits) - {num_layers}),
        norm_early_exits=contract.intermediate_normalization == "final_norm",
    )


def read_reranker_task(checkpoint: Checkpoint, num_layers: int, hidden_size: int) -> Task:
    matryoshka = _read_matryoshka(checkpoint)
    contract = matryoshka.representation_contract or _Contract()
    _require_pooling(contract, matryoshka, "cls")
    require("a reranker's intermediate_normalization", contract.intermediate_normalization, "final_norm", None)
    heads = Weights.from_checkpoint(checkpoint, [RERANKER_HEADS])
    matches = [re.match(r"(\d+)\.(\d+)\.", name) for name in heads.names]
    head_keys = [match for match in matches if match]  # A head's tensors are named by its layer and dimension.
    exits = matryoshka.layer_indices or [int(key[1]) for key in head_keys]
    dimensions = matryoshka.dim_indices or [int(key[2]) for key in head_keys] or [hidden_size]
    dimensions = sorted(set(dimensions), reverse=True)
    _check_exits(exits, dimensions, num_layers, hidden_size)

    def finish(x: Value, layer: int) -> Value:
        logits = []
        for dimension in dimensions:
            head = heads[f"{layer}.{dimension}"]
            hidden = gelu(linear(x.take_channels(dimension), head["0"], dimension // 2, bias=True, exact=True))
            logits.append(linear(hidden, head["3"], 1, bias=True, exact=True))
        return logits[0].op("Concat", *logits[1:], axis=1, width=len(logits))

    early_exits = sorted(set(exits) - {num_layers})
    return Task(Relevance(dimensions), "cls", finish, early_exits=early_exits, head_weights=[heads])


def _read_matryoshka(checkpoint: Checkpoint) -> _MatryoshkaConfig:
    matryoshka = checkpoint.read_json(_MATRYOSHKA_FILE, _MatryoshkaConfig, optional=True)
    if checkpoint.find_file(_MATRYOSHKA_FILE) and not (matryoshka.layer_indices or matryoshka.dim_indices):
        raise ExportError(f"{_MATRYOSHKA_FILE} of {checkpoint} lists no exits; set layer_indices and dim_indices")
    return matryoshka


def _require_pooling(contract: _Contract, matryoshka: _MatryoshkaConfig, pooling: Pooling | None) -> None:
    names = ("mean", "attention_mask_mean") if pooling == "mean" else (pooling,)
    require("representation_contract's pooling", contract.pooling, *names, None)
    require("pooling_strategy", matryoshka.pooling_strategy, *names, None)


def _check_exits(exits: list[int], dimensions: list[int], num_layers: int, hidden_size: int) -> None:
    for name, values, maximum in (("layer", exits, num_layers), ("dimension", dimensions, hidden_size)):
        for value in values:
            if not 1 <= value <= maximum:
                raise ExportError(f"an exit has the {name} {value}, outside 1 to {maximum}; check the checkpoint")
