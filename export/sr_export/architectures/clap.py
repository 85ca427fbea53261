"""CLAP's audio tower: a Swin transformer over a spectrogram folded into a square.

Its sizes are fixed, so every shift, window and merge is one gather by indices computed at export.
"""

from typing import Any

import msgspec
import numpy as np

from sr_export.checkpoint.schema import Size, require
from sr_export.checkpoint.weights import Weights
from sr_export.graph import Value
from sr_export.graph.blocks import layer_norm, linear, linear_activation
from sr_providers import Array

_NORM_EPSILON = 1e-5  # Of the norms that take PyTorch's default.
_MASKED_SCORE = -100.0  # Between tokens that only the shift brought into one window.


class ClapConfig(msgspec.Struct):
    depths: list[Size] = msgspec.field(default_factory=lambda: [2, 2, 6, 2])
    num_attention_heads: list[Size] = msgspec.field(default_factory=lambda: [4, 8, 16, 32])
    patch_embeds_hidden_size: Size = 96
    window_size: Size = 8
    patch_size: Size = 4
    patch_stride: Any = 4
    spec_size: Size = 256
    num_mel_bins: Size = 64
    mlp_ratio: float = 4
    projection_dim: Size = 512
    layer_norm_eps: float = 1e-5
    hidden_act: str = "gelu"
    projection_hidden_act: str = "relu"
    enable_fusion: bool = False
    enable_patch_layer_norm: bool = True
    flatten_patch_embeds: bool = True
    patch_embed_input_channels: int = 1
    qkv_bias: bool = True

    def __post_init__(self) -> None:
        require("CLAP's enable_fusion", self.enable_fusion, False)
        require("CLAP's enable_patch_layer_norm", self.enable_patch_layer_norm, True)
        require("CLAP's flatten_patch_embeds", self.flatten_patch_embeds, True)
        require("CLAP's patch_embed_input_channels", self.patch_embed_input_channels, 1)
        require("CLAP's qkv_bias", self.qkv_bias, True)
        require("CLAP's hidden_act", self.hidden_act, "gelu")
        require("CLAP's projection_hidden_act", self.projection_hidden_act, "relu")
        require("CLAP's patch_stride", self.patch_stride, self.patch_size, [self.patch_size] * 2)
        sides = [self.spec_size / self.patch_size / 2**stage for stage in range(len(self.depths))]
        if len(self.depths) != len(self.num_attention_heads) or any(side % self.window_size for side in sides):
            raise ValueError("CLAP needs a count of heads for each stage, and an integer number of windows in each")
        if self.spec_size % self.num_mel_bins:
            raise ValueError(f"CLAP's num_mel_bins is {self.num_mel_bins}, and must divide spec_size {self.spec_size}")

    @property
    def max_frames(self) -> int:
        """The number of frames that fill the square."""
        return self.spec_size**2 // self.num_mel_bins


def build_tower(features: Value, frames: int, weights: Weights, config: ClapConfig) -> Value:
    """From [1, 1, frames, mels] to the projected vector."""
    encoder = weights["audio_model.audio_encoder"]
    x = _batch_norm(features.reshape(frames, config.num_mel_bins), encoder["batch_norm"])
    x = _embed_patches(_fold_into_square(x, frames, config), encoder["patch_embed"], config)

    side = config.spec_size // config.patch_size
    for stage, (depth, heads) in enumerate(zip(config.depths, config.num_attention_heads, strict=True)):
        for index in range(depth):
            block = encoder[f"layers.{stage}.blocks.{index}"]
            is_shifted = index % 2 == 1 and side > config.window_size
            shift = config.window_size // 2 if is_shifted else 0
            x = _add_window_attention(x, block, side, heads, shift, config)
            x = _add_mlp(x, block, config)
        if stage < len(config.depths) - 1:
            side //= 2
            x = _merge_patches(x, encoder[f"layers.{stage}.downsample"], side)
    x = layer_norm(x, encoder["norm"], _NORM_EPSILON).op("ReduceMean", [0])

    projection = weights["audio_projection"]
    x = linear(x, projection["linear1"], config.projection_dim, bias=True).op("Relu")
    return linear(x, projection["linear2"], config.projection_dim, bias=True)


def _batch_norm(x: Value, weights: Weights) -> Value:
    scale = weights["weight"].read(x.width)
    shift = weights["bias"].read(x.width)
    mean = weights["running_mean"].read(x.width)
    variance = weights["running_var"].read(x.width)
    return (x - mean) * (scale / np.sqrt(variance + _NORM_EPSILON)) + shift


def _fold_into_square(x: Value, frames: int, config: ClapConfig) -> Value:
    """Resample the spectrogram in time, cut it into strips, and stack those into an image."""
    size = config.spec_size
    strips = size // config.num_mel_bins
    sources, coefficients = _compute_bicubic_taps(frames, strips * size)
    x = (x.op("Gather", sources) * coefficients[..., None]).op("ReduceSum", [1], keepdims=0)
    return x.reshape(strips, size, config.num_mel_bins).transpose(0, 2, 1).reshape(1, 1, size, size)


def _embed_patches(image: Value, weights: Weights, config: ClapConfig) -> Value:
    width = config.patch_embeds_hidden_size
    patch = config.patch_size
    kernel = weights["proj.weight"].read(width, 1, patch, patch)
    x = image.op("Conv", kernel, weights["proj.bias"].read(width), strides=[patch, patch])
    x = x.reshape(width, -1).transpose(1, 0).with_width(width)
    return layer_norm(x, weights["norm"], _NORM_EPSILON)


def _merge_patches(x: Value, weights: Weights, merged_side: int) -> Value:
    """Each square of four tokens becomes one token of twice the width."""
    grid = np.arange(4 * merged_side**2).reshape(merged_side, 2, merged_side, 2)
    order = grid.transpose(0, 2, 3, 1).ravel()
    merged = x.op("Gather", order).reshape(-1, 4 * x.width)
    return linear(layer_norm(merged, weights["norm"], _NORM_EPSILON), weights["reduction"], 2 * x.width)


def _add_window_attention(x: Value, block: Weights, side: int, heads: int, shift: int, config: ClapConfig) -> Value:
    weights = block["attention.self"]
    window = config.window_size
    head_dim = x.width // heads
    grid = np.arange(side * side).reshape(side, side)
    order = _partition_windows(np.roll(grid, (-shift, -shift), (0, 1)), window).ravel()
    normed = layer_norm(x, block["layernorm_before"], config.layer_norm_eps).op("Gather", order)

    def project_heads(name: str) -> Value:
        return linear(normed, weights[name], x.width, bias=True).reshape(-1, window**2, heads, head_dim)

    q = project_heads("query")
    k = project_heads("key")
    v = project_heads("value")
    scores = (q * head_dim**-0.5).transpose(0, 2, 1, 3) @ k.transpose(0, 2, 3, 1)
    scores += _build_position_bias(weights["relative_position_bias_table"], window, heads)
    if shift:
        scores += _build_shift_mask(side, window, shift)
    attended = scores.op("Softmax", axis=-1) @ v.transpose(0, 2, 1, 3)
    attended = attended.transpose(0, 2, 1, 3).reshape(-1, x.width)
    in_grid_order = attended.op("Gather", np.argsort(order))
    return x + linear(in_grid_order, block["attention.output.dense"], x.width, bias=True)


def _add_mlp(x: Value, block: Weights, config: ClapConfig) -> Value:
    normed = layer_norm(x, block["layernorm_after"], config.layer_norm_eps)
    hidden = linear_activation(normed, block["intermediate.dense"], int(config.mlp_ratio * x.width), "gelu")
    return x + linear(hidden, block["output.dense"], x.width, bias=True)


def _partition_windows(grid: Array, window: int) -> Array:
    """From [side, side] to a row for each window."""
    return grid.reshape(len(grid) // window, window, -1, window).transpose(0, 2, 1, 3).reshape(-1, window**2)


def _build_position_bias(table: Weights, window: int, heads: int) -> Array:
    """[heads, queries, keys], by the offset between two tokens of a window."""
    offsets_per_axis = 2 * window - 1
    rows, columns = np.divmod(np.arange(window**2), window)
    row_offsets = rows[:, None] - rows + window - 1
    column_offsets = columns[:, None] - columns + window - 1
    by_offset = table.read(offsets_per_axis**2, heads)
    return np.transpose(by_offset[row_offsets * offsets_per_axis + column_offsets], (2, 0, 1))


def _build_shift_mask(side: int, window: int, shift: int) -> Array:
    """[windows, 1, queries, keys]: keeps apart the tokens that wrapped around an edge from those that did not."""
    wrapped = np.where(np.arange(side) >= side - shift, 1, 0)
    regions = _partition_windows(2 * wrapped[:, None] + wrapped, window)
    is_masked = regions[:, None, :, None] != regions[:, None, None, :]
    return np.where(is_masked, _MASKED_SCORE, -0.0).astype(np.float32)


def _compute_bicubic_taps(length: int, output_length: int) -> tuple[Array, Array]:
    """PyTorch's bicubic resampling with aligned corners: each output's four source indices and coefficients."""
    positions = np.arange(output_length, dtype=np.float32) * np.float32((length - 1) / (output_length - 1))
    sources = np.floor(positions)[:, None] + np.arange(-1, 3)
    distance = np.abs(positions[:, None] - sources)
    a = -0.75  # PyTorch's parameter for Keys' kernel.
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    coefficients = np.where(distance <= 1, near, far)
    return sources.clip(0, length - 1).astype(np.int64), coefficients.astype(np.float32)
