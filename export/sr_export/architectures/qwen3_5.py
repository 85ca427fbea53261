"""The layers of Qwen3.5's text model: gated delta-rule and gated softmax attention, each with an MLP."""

from typing import Annotated, Any

import msgspec
import numpy as np

from sr_export.checkpoint.schema import Size, require
from sr_export.checkpoint.weights import Weights
from sr_export.graph import Value
from sr_export.graph.blocks import Queries, Rotary, attention, gated_mlp, linear, project, rms_norm, silu
from sr_export.graph.delta_rule import Recurrence, l2_normalize_heads

LINEAR = "linear_attention"
FULL = "full_attention"


class RopeConfig(msgspec.Struct):
    rope_theta: float
    partial_rotary_factor: float | None = None
    rope_type: str | None = None
    type: str = "default"  # The older name of `rope_type`.
    mrope_interleaved: bool = True
    mrope_section: tuple[int, int, int] = (11, 11, 10)


class TextConfig(msgspec.Struct):
    vocab_size: Size
    hidden_size: Size
    intermediate_size: Size
    num_hidden_layers: Size
    layer_types: list[str]  # Only this counts: d3-edge's `full_attention_interval` is stale.
    num_attention_heads: Size
    num_key_value_heads: Size
    head_dim: Size
    linear_num_key_heads: Size
    linear_num_value_heads: Size
    linear_key_head_dim: Size
    linear_value_head_dim: Size
    linear_conv_kernel_dim: Annotated[int, msgspec.Meta(ge=2)]
    max_position_embeddings: Size
    rope_parameters: RopeConfig
    rope_scaling: dict[str, Any] | None = None
    partial_rotary_factor: float = 0.25  # Counts only where `rope_parameters` has none.
    rms_norm_eps: float = 1e-6
    hidden_act: str = "silu"
    attention_bias: bool = False
    attn_output_gate: bool = True

    def __post_init__(self) -> None:
        require("hidden_act", self.hidden_act, "silu")
        require("attention_bias", self.attention_bias, False)
        require("attn_output_gate", self.attn_output_gate, True)
        # Transformers would read this older block in place of `rope_parameters`.
        require("rope_scaling", self.rope_scaling or None, None)
        require("rope_type", self.rope_parameters.rope_type or self.rope_parameters.type, "default")
        require("mrope_interleaved", self.rope_parameters.mrope_interleaved, True)
        for layer_type in self.layer_types:
            require("a layer's type", layer_type, LINEAR, FULL)
        if self.rotary_width % 2 or not 0 < self.rotary_width <= self.head_dim:
            raise ValueError(f"partial_rotary_factor gives {self.rotary_width} channels, not pairs within head_dim")
        if len(self.layer_types) != self.num_hidden_layers:
            raise ValueError(f"{len(self.layer_types)} layer_types for {self.num_hidden_layers} layers")

    @property
    def rotary_width(self) -> int:
        factor = self.rope_parameters.partial_rotary_factor
        return int(self.head_dim * (self.partial_rotary_factor if factor is None else factor))


def build_rotary(positions: Value, config: TextConfig) -> Rotary:
    """`positions` holds each token's time, row and column. The frequencies take those axes in turn."""
    rope = config.rope_parameters
    pairs = np.arange(config.rotary_width // 2)
    cyclic_axes = pairs % 3
    is_in_section = pairs // 3 < np.array(rope.mrope_section)[cyclic_axes]
    axes = np.where(is_in_section, cyclic_axes, 0)
    frequencies = rope.rope_theta ** (-pairs / len(pairs))
    return Rotary.from_positions(positions, axes, frequencies.astype(np.float32))


def norm(x: Value, weights: Weights, config: TextConfig, width: int | None = None) -> Value:
    return rms_norm(x, 1 + weights["weight"].read(width or x.width), config.rms_norm_eps)


def add_mlp(x: Value, layer: Weights, config: TextConfig) -> Value:
    mlp = layer["mlp"]
    normed = norm(x, layer["post_attention_layernorm"], config)
    return x + gated_mlp(normed, mlp["gate_proj"], mlp["up_proj"], mlp["down_proj"], config.intermediate_size, silu)


def add_full_attention(x: Value, layer: Weights, config: TextConfig, rotate: Rotary, queries: Queries) -> Value:
    self_attn = layer["self_attn"]
    heads = config.num_attention_heads
    num_kv_heads = config.num_key_value_heads
    head_dim = config.head_dim

    normed = norm(x, layer["input_layernorm"], config)
    k = linear(normed, self_attn["k_proj"], num_kv_heads * head_dim)
    k = rotate(norm(k, self_attn["k_norm"], config, head_dim), num_kv_heads)
    v = linear(normed, self_attn["v_proj"], num_kv_heads * head_dim)

    # Head by head, q_proj holds a query and then its gate.
    fused = self_attn["q_proj.weight"].read(heads * 2 * head_dim, x.width).reshape(heads, 2, head_dim, x.width)
    selected = queries.select(normed)
    q = project(selected, fused[:, 0].reshape(-1, x.width))
    gate = project(selected, fused[:, 1].reshape(-1, x.width))
    q = queries.select_rotary(rotate)(norm(q, self_attn["q_norm"], config, head_dim), heads)

    attended = attention(q, k, v, queries.blocks, heads=heads) * gate.op("Sigmoid")
    return queries.select(x) + linear(attended, self_attn["o_proj"], x.width)


def add_linear_attention(x: Value, layer: Weights, config: TextConfig, recurrence: Recurrence) -> Value:
    weights = layer["linear_attn"]
    heads = config.linear_num_value_heads
    num_kv_heads = config.linear_num_key_heads

    normed = recurrence.mask_gaps(norm(x, layer["input_layernorm"], config))
    q, k, v = _convolve_qkv(normed, weights, config, recurrence)
    q = _repeat_heads(l2_normalize_heads(q, config.linear_key_head_dim), num_kv_heads, heads)
    k = _repeat_heads(l2_normalize_heads(k, config.linear_key_head_dim), num_kv_heads, heads)

    # These two matmuls stay in float32: they are tiny, and their errors would build up in the state.
    beta = linear(normed, weights["in_proj_b"], heads, exact=True).op("Sigmoid")
    step = linear(normed, weights["in_proj_a"], heads, exact=True) + weights["dt_bias"].read(heads)
    decay = step.op("Softplus") * -np.exp(weights["A_log"].read(heads))
    attended = recurrence.apply_rule(q, k, v, decay, beta, heads, f"{weights.name}.state")

    # Unlike the model's other norms, this one scales by its weight and not by 1 + weight.
    attended = rms_norm(attended, weights["norm.weight"].read(config.linear_value_head_dim), config.rms_norm_eps)
    gate = silu(linear(normed, weights["in_proj_z"], v.width))
    return x + linear(attended * gate, weights["out_proj"], x.width)


def _convolve_qkv(x: Value, weights: Weights, config: TextConfig, recurrence: Recurrence) -> list[Value]:
    key_width = config.linear_num_key_heads * config.linear_key_head_dim
    value_width = config.linear_num_value_heads * config.linear_value_head_dim
    channels = 2 * key_width + value_width
    # Split here rather than in the graph, which would copy the widest tensor of the layer.
    split_indices = [key_width, 2 * key_width]
    matrices = np.split(weights["in_proj_qkv.weight"].read(channels, x.width), split_indices)
    kernels = np.split(weights["conv1d.weight"].read(channels, 1, config.linear_conv_kernel_dim)[:, 0], split_indices)
    return [
        recurrence.convolve(project(x, matrix), taps, f"{weights.name}.{part}")
        for part, matrix, taps in zip("qkv", matrices, kernels, strict=True)
    ]


def _repeat_heads(x: Value, heads: int, target_heads: int) -> Value:
    if heads == target_heads:
        return x
    size = x.width // heads
    repeated = x.reshape(-1, heads, size).op("Gather", np.arange(target_heads) // (target_heads // heads), axis=1)
    return repeated.reshape(-1, target_heads * size)
