"""ModernBERT: rotary attention that is global in some layers and local in the rest, with gated MLPs."""

from typing import Any, Literal

import msgspec
import numpy as np

from sr_export.architectures.encoder import Encoder, Inputs
from sr_export.checkpoint.schema import Size, require
from sr_export.checkpoint.weights import Weights
from sr_export.graph import Value
from sr_export.graph.blocks import ACTIVATIONS, Queries, attention, layer_norm, linear, project
from sr_export.graph.rope import Rope, RopeParameters

LayerType = Literal["full_attention", "sliding_attention"]


class ModernBertConfig(msgspec.Struct):
    vocab_size: Size
    hidden_size: Size
    intermediate_size: Size
    num_hidden_layers: Size
    num_attention_heads: Size
    max_position_embeddings: Size = 8192
    hidden_activation: str = "gelu"
    classifier_activation: str = "gelu"
    classifier_pooling: Literal["cls", "mean"] = "cls"
    norm_eps: float = 1e-5
    norm_bias: bool = False
    attention_bias: bool = False
    mlp_bias: bool = False
    classifier_bias: bool = False
    local_attention: Size = 128
    sliding_window: Size | None = None  # Half of `local_attention`, which it overrides.
    head_dim: Size | None = None
    partial_rotary_factor: float | None = None
    is_causal: bool | None = None
    # As Transformers 5 writes them, and as Transformers 4 does.
    layer_types: list[LayerType] | None = None
    rope_parameters: dict[LayerType, dict[str, Any] | None] | None = None
    global_attn_every_n_layers: Size = 3
    global_rope_theta: float = 160_000.0
    local_rope_theta: float | None = 10_000.0
    rope_scaling: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        require("hidden_activation", self.hidden_activation, *ACTIVATIONS)
        require("classifier_activation", self.classifier_activation, *ACTIVATIONS)
        require("head_dim", self.head_dim, None, self.head_size)
        require("partial_rotary_factor", self.partial_rotary_factor, None, 1)
        require("is_causal", self.is_causal, None, False)
        # Resolved here too, so that bad parameters are rejected before any weights are downloaded.
        self.resolve_rope(local=False)
        self.resolve_rope(local=True)
        if self.layer_types and len(self.layer_types) != self.num_hidden_layers:
            raise ValueError(f"{len(self.layer_types)} layer_types for {self.num_hidden_layers} layers")
        if self.hidden_size % (2 * self.num_attention_heads):
            raise ValueError(f"{self.num_attention_heads} heads do not divide a width of {self.hidden_size} in pairs")

    def is_local(self, layer: int) -> bool:
        if self.layer_types:
            return self.layer_types[layer] == "sliding_attention"
        return layer % self.global_attn_every_n_layers > 0

    @property
    def head_size(self) -> int:
        return self.hidden_size // self.num_attention_heads

    @property
    def half_window(self) -> int:
        """The number of visible tokens on each side in a local layer."""
        return self.sliding_window or self.local_attention // 2

    def resolve_rope(self, local: bool) -> Rope:
        layer_type: LayerType = "sliding_attention" if local else "full_attention"
        by_layer_type = self.rope_parameters or {}
        layer_parameters = by_layer_type.get(layer_type) or {}
        # `rope_scaling` governs local and global layers alike.
        fields = layer_parameters | (self.rope_scaling or {})
        theta = self.local_rope_theta if local and self.local_rope_theta else self.global_rope_theta
        return msgspec.convert(fields, RopeParameters).resolve(self.head_size, theta, self.max_position_embeddings)


class ModernBert(Encoder):
    """A pre-norm encoder whose linear layers are stored fused."""

    tokenizer_class = "PreTrainedTokenizerFast"
    prefix = "model"
    table = "embeddings.tok_embeddings.weight"
    unused_tensors = ("head.*", "decoder.*")
    limited_by_tokenizer = False  # Vela keeps its base model's tokenizer config, with four times the context.

    def configure(self, file: str) -> None:
        config = self.checkpoint.read_json(file, ModernBertConfig)
        self.config = config
        self.hidden_size = config.hidden_size
        self.num_layers = config.num_hidden_layers
        self.vocab_size = config.vocab_size
        self.max_positions = config.max_position_embeddings
        self.classifier_pooling = config.classifier_pooling
        self.sliding_window = config.half_window

    def embed(self, x: Value, inputs: Inputs) -> Value:
        return self._norm(x, self.backbone["embeddings.norm"])

    def layer(self, x: Value, index: int, inputs: Inputs, only_pooled: bool) -> Value:
        layer = self.backbone[f"layers.{index}"]
        x = self._add_attention(x, layer, index, inputs, only_pooled)
        return self._add_mlp(x, layer)

    def _add_attention(self, x: Value, layer: Weights, index: int, inputs: Inputs, only_pooled: bool) -> Value:
        config = self.config
        heads = config.num_attention_heads
        local = config.is_local(index)
        queries = Queries(inputs.local_blocks) if local else inputs.get_queries(only_pooled)
        band = (config.half_window, config.half_window) if local else None
        rope = config.resolve_rope(local)
        rotate = inputs.get_rotary(rope.frequencies, rope.magnitude)

        # The first layer's input comes straight from the embeddings' norm.
        normed = x if index == 0 else self._norm(x, layer["attn_norm"])
        sources = [queries.select(normed), normed, normed]
        q, k, v = _fused_linear(sources, layer["attn.Wqkv"], x.width, config.attention_bias)
        q = queries.select_rotary(rotate)(q, heads)
        k = rotate(k, heads)
        attended = attention(q, k, v, queries.blocks, heads=heads, band=band)
        x = queries.select(x) + linear(attended, layer["attn.Wo"], x.width, bias=config.attention_bias)
        if local and only_pooled:
            x = x.op("Gather", inputs.output_indices)
        return x

    def _add_mlp(self, x: Value, layer: Weights) -> Value:
        config = self.config
        normed = self._norm(x, layer["mlp_norm"])
        gate, up = _fused_linear([normed, normed], layer["mlp.Wi"], config.intermediate_size, config.mlp_bias)
        hidden = ACTIVATIONS[config.hidden_activation](gate) * up
        return x + linear(hidden, layer["mlp.Wo"], x.width, bias=config.mlp_bias)

    def final_norm(self, x: Value) -> Value:
        return self._norm(x, self.backbone["final_norm"])

    def classify(self, x: Value, classes: int, is_pooled: bool) -> Value:
        x = linear(x, self.weights["head.dense"], x.width, bias=self.config.classifier_bias, exact=True)
        x = self._norm(ACTIVATIONS[self.config.classifier_activation](x), self.weights["head.norm"])
        return linear(x, self.weights["classifier"], classes, bias=True, exact=True)

    def _norm(self, x: Value, weights: Weights) -> Value:
        return layer_norm(x, weights, self.config.norm_eps, bias=self.config.norm_bias)


def _fused_linear(sources: list[Value], weights: Weights, width: int, bias: bool) -> list[Value]:
    """Linear layers that are stored as one. Splitting the matrix here avoids a copy of the output in the graph."""
    matrices = np.split(weights["weight"].read(len(sources) * width, sources[0].width), len(sources))
    parts = [project(source, matrix) for source, matrix in zip(sources, matrices, strict=True)]
    if not bias:
        return parts
    biases = weights["bias"].read(len(parts) * width).reshape(-1, width)
    return [part + part_bias for part, part_bias in zip(parts, biases, strict=True)]
