"""The config and the norm that Llama, Qwen2 and Qwen3 share. Qwen2 adds biases, and Qwen3 a norm for each head."""

import msgspec

from sr_export.checkpoint.schema import Size, require
from sr_export.checkpoint.weights import Weights
from sr_export.graph import Value
from sr_export.graph.blocks import rms_norm
from sr_export.graph.rope import Rope, RopeParameters


class LlamaConfig(msgspec.Struct):
    model_type: str
    vocab_size: Size
    hidden_size: Size
    intermediate_size: Size
    num_hidden_layers: Size
    num_attention_heads: Size
    max_position_embeddings: Size
    num_key_value_heads: Size | None = None
    head_dim: Size | None = None
    rms_norm_eps: float = 1e-6
    rope_theta: float = 10_000.0
    rope_parameters: RopeParameters | None = None
    rope_scaling: RopeParameters | None = None
    original_max_position_embeddings: Size | None = None
    partial_rotary_factor: float | None = None
    hidden_act: str = "silu"
    attention_bias: bool = False
    mlp_bias: bool = False
    use_sliding_window: bool = False
    layer_types: list[str] | None = None
    is_causal: bool = True
    tie_word_embeddings: bool = False

    def __post_init__(self) -> None:
        require("hidden_act", self.hidden_act, "silu")
        require("mlp_bias", self.mlp_bias, False)
        require("use_sliding_window", self.use_sliding_window, False)
        require("is_causal", self.is_causal, True)
        require("partial_rotary_factor", self.partial_rotary_factor, None, 1)
        for layer_type in self.layer_types or ():
            require("an entry of layer_types", layer_type, "full_attention")
        if self.model_type == "qwen2":
            self.attention_bias = False  # Its class does not read this key.

    @property
    def num_kv_heads(self) -> int:
        return self.num_key_value_heads or self.num_attention_heads

    @property
    def head_size(self) -> int:
        if self.head_dim:
            return self.head_dim
        if self.model_type == "qwen3":
            return 128  # The default of Transformers' class.
        return self.hidden_size // self.num_attention_heads

    @property
    def rope(self) -> Rope:
        parameters = self.rope_scaling or self.rope_parameters or RopeParameters()
        if self.original_max_position_embeddings:
            parameters.original_max_position_embeddings = self.original_max_position_embeddings
        return parameters.resolve(self.head_size, self.rope_theta, self.max_position_embeddings)


def norm(x: Value, weights: Weights, config: LlamaConfig, width: int | None = None) -> Value:
    return rms_norm(x, weights["weight"].read(width or x.width), config.rms_norm_eps)
