"""Omni's towers for an image (SigLIP) and for speech (Whisper's encoder). Each reads one input of a fixed size."""

import msgspec
import numpy as np

from sr_export.checkpoint.schema import Size, require
from sr_export.checkpoint.weights import Weights
from sr_export.graph import Value
from sr_export.graph.blocks import ACTIVATIONS, attention, gelu, layer_norm, linear, linear_activation, project

_WHISPER_EPSILON = 1e-5


class SiglipConfig(msgspec.Struct):
    """The defaults are Transformers': a real file may hold little more than the image's size."""

    hidden_size: Size = 768
    intermediate_size: Size = 3072
    num_hidden_layers: Size = 12
    num_attention_heads: Size = 12
    image_size: Size = 224
    patch_size: Size = 16
    hidden_act: str = "gelu_pytorch_tanh"
    layer_norm_eps: float = 1e-6
    num_channels: int = 3
    vision_use_head: bool = True
    is_causal: bool | None = None

    def __post_init__(self) -> None:
        require("the image tower's num_channels", self.num_channels, 3)
        require("the image tower's vision_use_head", self.vision_use_head, True)
        require("the image tower's is_causal", self.is_causal, False, None)
        require("the image tower's hidden_act", self.hidden_act, *ACTIVATIONS)


class WhisperConfig(msgspec.Struct):
    """`scale_embedding` has no effect: Transformers' encoder never applies it."""

    d_model: Size
    encoder_layers: Size
    encoder_attention_heads: Size
    encoder_ffn_dim: Size
    num_mel_bins: Size = 80
    max_source_positions: Size = 1500
    activation_function: str = "gelu"
    is_causal: bool | None = None

    def __post_init__(self) -> None:
        require("the speech tower's is_causal", self.is_causal, False, None)
        require("the speech tower's activation_function", self.activation_function, *ACTIVATIONS)


def build_siglip(pixels: Value, weights: Weights, config: SiglipConfig) -> Value:
    """From [1, 3, size, size] to the pooled vector."""
    width = config.hidden_size
    patch = config.patch_size
    token_count = (config.image_size // patch) ** 2
    embed = weights["embeddings.patch_embedding"]
    kernel = embed["weight"].read(width, 3, patch, patch)
    x = pixels.op("Conv", kernel, embed["bias"].read(width), strides=[patch, patch])
    x = _as_tokens(x, width) + weights["embeddings.position_embedding.weight"].read(token_count, width)

    for index in range(config.num_hidden_layers):
        layer = weights[f"encoder.layers.{index}"]
        normed = layer_norm(x, layer["layer_norm1"], config.layer_norm_eps)
        x += _attend(normed, layer["self_attn"], config.num_attention_heads, token_count)
        x = _add_siglip_mlp(x, layer["mlp"], layer["layer_norm2"], config)
    x = layer_norm(x, weights["post_layernorm"], config.layer_norm_eps)

    head = weights["head"]
    pooled = _pool_by_attention(x, head, config.num_attention_heads, token_count)
    return _add_siglip_mlp(pooled, head["mlp"], head["layernorm"], config)


def _add_siglip_mlp(x: Value, mlp: Weights, norm: Weights, config: SiglipConfig) -> Value:
    normed = layer_norm(x, norm, config.layer_norm_eps)
    hidden = linear_activation(normed, mlp["fc1"], config.intermediate_size, config.hidden_act)
    return x + linear(hidden, mlp["fc2"], x.width, bias=True)


def _pool_by_attention(x: Value, head: Weights, heads: int, token_count: int) -> Value:
    """Attention with one learned query."""
    matrices = np.split(head["attention.in_proj_weight"].read(3 * x.width, x.width), 3)
    biases = np.split(head["attention.in_proj_bias"].read(3 * x.width), 3)
    probe = head["probe"].read(1, 1, x.width)[0]
    q = x.graph.add_constant(probe @ matrices[0].T + biases[0])
    k = project(x, matrices[1]) + biases[1]
    v = project(x, matrices[2]) + biases[2]
    one_block = x.graph.add_constant(np.array([[0, 1, 0, token_count]]))
    attended = attention(q, k, v, one_block, heads=heads)
    return linear(attended, head["attention.out_proj"], x.width, bias=True)


def build_whisper(features: Value, weights: Weights, config: WhisperConfig) -> Value:
    """From [1, mels, frames] to a state for every second frame."""
    width = config.d_model
    token_count = config.max_source_positions
    x = _apply_conv_gelu(features, weights["conv1"], config.num_mel_bins, width, stride=1)
    x = _apply_conv_gelu(x, weights["conv2"], width, width, stride=2)
    x = _as_tokens(x, width) + weights["embed_positions.weight"].read(token_count, width)
    for index in range(config.encoder_layers):
        layer = weights[f"layers.{index}"]
        normed = layer_norm(x, layer["self_attn_layer_norm"], _WHISPER_EPSILON)
        x += _attend(normed, layer["self_attn"], config.encoder_attention_heads, token_count, key_bias=False)
        normed = layer_norm(x, layer["final_layer_norm"], _WHISPER_EPSILON)
        hidden = linear_activation(normed, layer["fc1"], config.encoder_ffn_dim, config.activation_function)
        x += linear(hidden, layer["fc2"], width, bias=True)
    return layer_norm(x, weights["layer_norm"], _WHISPER_EPSILON)


def _apply_conv_gelu(x: Value, weights: Weights, channels: int, width: int, stride: int) -> Value:
    kernel = weights["weight"].read(width, channels, 3)
    return gelu(x.op("Conv", kernel, weights["bias"].read(width), strides=[stride], pads=[1, 1]))


def _as_tokens(channels: Value, width: int) -> Value:
    return channels.reshape(width, -1).transpose(1, 0).with_width(width)


def _attend(x: Value, weights: Weights, heads: int, token_count: int, key_bias: bool = True) -> Value:
    q = linear(x, weights["q_proj"], x.width, bias=True)
    k = linear(x, weights["k_proj"], x.width, bias=key_bias)
    v = linear(x, weights["v_proj"], x.width, bias=True)
    one_block = x.graph.add_constant(np.array([[0, token_count, 0, token_count]]))
    attended = attention(q, k, v, one_block, heads=heads)
    return linear(attended, weights["out_proj"], x.width, bias=True)
