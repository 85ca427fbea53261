"""Qwen3 as an embedder: causal attention with grouped heads, and last-token pooling."""

from sr_export.architectures import llama
from sr_export.architectures.encoder import Encoder, Inputs
from sr_export.checkpoint.weights import Weights
from sr_export.graph import Value
from sr_export.graph.blocks import CAUSAL, Queries, attention, gated_mlp, linear, silu


class Qwen3(Encoder):
    """Qwen3's decoder layers, run without a KV cache."""

    tokenizer_class = "Qwen2Tokenizer"
    prefix = "model"
    table = "embed_tokens.weight"
    unused_tensors = ("lm_head.*",)
    causal = True

    def configure(self, file: str) -> None:
        config = self.checkpoint.read_json(file, llama.LlamaConfig)
        self.config = config
        self.hidden_size = config.hidden_size
        self.num_layers = config.num_hidden_layers
        self.vocab_size = config.vocab_size
        self.max_positions = config.max_position_embeddings

    def layer(self, x: Value, index: int, inputs: Inputs, only_pooled: bool) -> Value:
        config = self.config
        layer = self.backbone[f"layers.{index}"]
        normed = llama.norm(x, layer["input_layernorm"], config)
        queries = inputs.get_queries(only_pooled)
        x = queries.select(x) + self._attend(normed, layer["self_attn"], inputs, queries)

        mlp = layer["mlp"]
        normed = llama.norm(x, layer["post_attention_layernorm"], config)
        return x + gated_mlp(normed, mlp["gate_proj"], mlp["up_proj"], mlp["down_proj"], config.intermediate_size, silu)

    def _attend(self, x: Value, weights: Weights, inputs: Inputs, queries: Queries) -> Value:
        config = self.config
        heads = config.num_attention_heads
        head_dim = config.head_size
        bias = config.attention_bias
        rotate = inputs.get_rotary(config.rope.frequencies, config.rope.magnitude)

        q = linear(queries.select(x), weights["q_proj"], heads * head_dim, bias=bias)
        k = linear(x, weights["k_proj"], config.num_kv_heads * head_dim, bias=bias)
        v = linear(x, weights["v_proj"], config.num_kv_heads * head_dim, bias=bias)
        q = queries.select_rotary(rotate)(llama.norm(q, weights["q_norm"], config, head_dim), heads)
        k = rotate(llama.norm(k, weights["k_norm"], config, head_dim), config.num_kv_heads)
        # A pooled token's block already ends with it, so it needs no causal mask.
        attended = attention(q, k, v, queries.blocks, heads=heads, band=None if queries.tokens else CAUSAL)
        return linear(attended, weights["o_proj"], x.width, bias=bias)

    def final_norm(self, x: Value) -> Value:
        return llama.norm(x, self.backbone["norm"], self.config)
