"""Qwen3.5's vision tower, for one image or one pair of video frames."""

import math
from itertools import product
from typing import Any

import msgspec
import numpy as np

from sr_export.checkpoint.schema import Size, require
from sr_export.checkpoint.weights import Weights
from sr_export.graph import Graph, Value
from sr_export.graph.blocks import Rotary, attention, gelu_tanh, layer_norm, linear, project

_EPSILON = 1e-6


class RopeConfig(msgspec.Struct, frozen=True):
    rope_type: str | None = None
    type: str = "axial"  # The older name of `rope_type`.
    rope_theta: float | None = None


class VisionConfig(msgspec.Struct):
    depth: Size
    hidden_size: Size
    intermediate_size: Size
    num_heads: Size
    num_position_embeddings: Size
    patch_size: Size = 16
    spatial_merge_size: Size = 2
    temporal_patch_size: int = 2
    in_channels: int = 3
    hidden_act: str = "gelu_pytorch_tanh"
    rope_parameters: RopeConfig = RopeConfig()
    rope_scaling: dict[str, Any] | None = None
    rope_theta: float = 10_000.0  # Counts only where `rope_parameters` has none.
    num_attention_heads: int | None = None  # Transformers would take it in place of `num_heads`.
    deepstack_visual_indexes: list[int] = []

    def __post_init__(self) -> None:
        require("temporal_patch_size", self.temporal_patch_size, 2)
        require("in_channels", self.in_channels, 3)
        require("the vision tower's hidden_act", self.hidden_act, "gelu_pytorch_tanh")
        require("the vision tower's num_attention_heads", self.num_attention_heads, self.num_heads, None)
        require("deepstack_visual_indexes", self.deepstack_visual_indexes, [])
        require("the vision tower's rope_scaling", self.rope_scaling or None, None)
        # For this tower, Transformers reads "default" as "axial".
        rope_type = self.rope_parameters.rope_type or self.rope_parameters.type
        require("the vision tower's rope_type", rope_type, "axial", "default")


def build_tower(graph: Graph, weights: Weights, config: VisionConfig, out_width: int) -> None:
    width = config.hidden_size
    patch_shape = (config.in_channels, config.temporal_patch_size, config.patch_size, config.patch_size)
    patches = graph.add_input("patches", "patches", math.prod(patch_shape))
    coordinates = graph.add_input("places", "patches", 2, dtype=np.int64)  # Row and column.
    blocks = graph.add_input("blocks", "blocks", 4, dtype=np.int64)

    embed = weights["patch_embed.proj"]
    patch_matrix = embed["weight"].read(width, *patch_shape).reshape(width, -1)
    x = project(patches, patch_matrix, exact=True) + embed["bias"].read(width)
    grid = graph.add_input("grid", 2, dtype=np.int64)
    x += _interpolate_positions(grid, coordinates, weights["pos_embed.weight"], config)

    # Half of a head's pairs are rotated by the row, and half by the column.
    per_axis = width // config.num_heads // 4
    base = config.rope_parameters.rope_theta or config.rope_theta
    frequencies = (base ** (-np.arange(per_axis) / per_axis)).astype(np.float32)
    rotate = Rotary.from_positions(coordinates.cast(np.float32), np.arange(2).repeat(per_axis), np.tile(frequencies, 2))
    for index in range(config.depth):
        x = _apply_block(x, weights[f"blocks.{index}"], config, rotate, blocks)

    merger = weights["merger"]
    x = layer_norm(x, merger["norm"], _EPSILON).reshape(-1, width * config.spatial_merge_size**2)
    x = linear(x, merger["linear_fc1"], x.width, bias=True, exact=True).op("Gelu")
    graph.add_output("features", linear(x, merger["linear_fc2"], out_width, bias=True, exact=True), "tokens", out_width)


def _apply_block(x: Value, block: Weights, config: VisionConfig, rotate: Rotary, blocks: Value) -> Value:
    heads = config.num_heads
    normed = layer_norm(x, block["norm1"], _EPSILON)
    matrices = np.split(block["attn.qkv.weight"].read(3 * x.width, x.width), 3)
    biases = np.split(block["attn.qkv.bias"].read(3 * x.width), 3)
    q = project(normed, matrices[0]) + biases[0]
    k = project(normed, matrices[1]) + biases[1]
    v = project(normed, matrices[2]) + biases[2]
    attended = attention(rotate(q, heads), rotate(k, heads), v, blocks, heads=heads)
    x += linear(attended, block["attn.proj"], x.width, bias=True)

    normed = layer_norm(x, block["norm2"], _EPSILON)
    hidden = gelu_tanh(linear(normed, block["mlp.linear_fc1"], config.intermediate_size, bias=True))
    return x + linear(hidden, block["mlp.linear_fc2"], x.width, bias=True)


def _interpolate_positions(grid: Value, coordinates: Value, table: Weights, config: VisionConfig) -> Value:
    """The learned square of embeddings, interpolated bilinearly over the image's grid of patches."""
    side = math.isqrt(config.num_position_embeddings)
    embeddings = grid.graph.add_constant(table.read(side * side, config.hidden_size))
    # CoreML has no Floor, Min or Abs, so this is written without them.
    scaled = coordinates.cast(np.float32) * (side - 1.0) / (grid.cast(np.float32) - 1.0).op("Max", 1.0)
    floor = (scaled * -1.0).op("Ceil") * -1.0
    corners = []
    for steps in product((0, 1), repeat=2):
        step = np.array(steps, np.float32)
        corner = (floor + step).op("Clip", 0.0, side - 1.0)
        axis_weights = (scaled - floor) * (2 * step - 1) + (1 - step)  # The fraction for a step of 1, else 1 minus it.
        index = (corner * np.array([side, 1], np.float32)).op("ReduceSum", [1], keepdims=0)
        weight = axis_weights.op("Gather", [0], axis=1) * axis_weights.op("Gather", [1], axis=1)
        corners.append(embeddings.op("Gather", index.cast(np.int64)) * weight)
    return sum(corners[1:], corners[0])
