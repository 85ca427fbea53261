"""T5: an encoder, and a decoder that gives the log-probability of each token of given responses."""

import msgspec
import numpy as np

from sr_export.checkpoint import Checkpoint
from sr_export.checkpoint.schema import Size, require
from sr_export.checkpoint.weights import Weights
from sr_export.graph import Graph, Value, relative_positions
from sr_export.graph.blocks import ACTIVATIONS, attention, gated_mlp, linear, project, rms_norm
from sr_export.pack_writer import BuildResult, PackWriter
from sr_export.tokenizer import read_tokenizer
from sr_packs.decisions.questions import MAX_OPTIONS
from sr_packs.manifest import Limits
from sr_packs.t5.model import T5Settings

# Relative positions set no limit, but their bias is quadratic: 200 MB for flan-t5-base at this length.
_MAX_INPUT_TOKENS = 2048
# Tied tensors are saved once or several times, under any of these names.
_TOKEN_TABLES = ("shared.weight", "encoder.embed_tokens.weight", "decoder.embed_tokens.weight")


class T5Config(msgspec.Struct):
    vocab_size: Size
    d_model: Size
    d_kv: Size
    d_ff: Size
    num_heads: Size
    num_layers: Size
    num_decoder_layers: Size | None = None
    relative_attention_num_buckets: Size = 32
    relative_attention_max_distance: Size = 128
    layer_norm_epsilon: float = 1e-6
    feed_forward_proj: str = "relu"
    dense_act_fn: str = "gelu_new"
    is_gated_act: bool = True
    architectures: list[str] | None = None
    tie_word_embeddings: bool = True
    scale_decoder_outputs: bool | None = None
    n_positions: Size = 512
    decoder_start_token_id: int = 0
    eos_token_id: int = 1

    def __post_init__(self) -> None:
        # The original T5 has "relu"; the instruction-tuned ones all build on T5 1.1.
        require("feed_forward_proj", self.feed_forward_proj, "gated-gelu")
        require("is_gated_act", self.is_gated_act, True)
        require("dense_act_fn", self.dense_act_fn, *ACTIVATIONS)
        require("architectures", self.architectures, ["T5ForConditionalGeneration"], None)

    @property
    def scales_outputs(self) -> bool:
        if self.scale_decoder_outputs is None:
            return self.tie_word_embeddings
        return self.scale_decoder_outputs


def build(checkpoint: Checkpoint, writer: PackWriter) -> BuildResult:
    config = checkpoint.read_json("config.json", T5Config)
    writer.add_tokenizer(read_tokenizer(checkpoint, "T5Tokenizer"), config.vocab_size)

    weights = Weights.from_checkpoint(checkpoint)
    writer.add_embeddings(_find_token_table(weights), config.vocab_size, config.d_model)
    with writer.write_graph("encoder") as graph:
        graph.add_output("encoded", _build_stack(graph, weights["encoder"], config), "tokens", config.d_model)
    with writer.write_graph("decoder") as graph:
        _build_decoder(graph, weights, config)
    weights.reject_unused(ignored=_TOKEN_TABLES)
    return BuildResult(
        family="t5_decision",
        surfaces=["decisions"],
        quadratic_memory=True,
        parameters=weights.parameters_used,
        limits=Limits(min(config.n_positions, _MAX_INPUT_TOKENS), _MAX_INPUT_TOKENS, MAX_OPTIONS),
        settings=T5Settings(config.decoder_start_token_id, config.eos_token_id),
    )


def _find_token_table(weights: Weights) -> Weights:
    """If there is none, reading the result reports the missing tensor."""
    return next((weights[name] for name in _TOKEN_TABLES if weights[name]), weights[_TOKEN_TABLES[0]])


def _build_decoder(graph: Graph, weights: Weights, config: T5Config) -> None:
    encoded = graph.add_input("encoded", "prompt_tokens", config.d_model)
    x = _build_stack(graph, weights["decoder"], config, encoded)
    if config.scales_outputs:
        x = x * config.d_model**-0.5
    tied = config.tie_word_embeddings and not weights["lm_head"]
    head = _find_token_table(weights) if tied else weights["lm_head.weight"]
    logits = project(x, head.read(config.vocab_size, x.width), exact=True)
    targets = graph.add_input("targets", "tokens", 1, dtype=np.int64)
    graph.add_output("log_probabilities", logits.op("LogSoftmax").op("GatherElements", targets, axis=1), "tokens", 1)


def _build_stack(graph: Graph, weights: Weights, config: T5Config, encoded: Value | None = None) -> Value:
    """The encoder, or with `encoded` the decoder."""
    x = graph.add_input("embeddings", "tokens", config.d_model)
    blocks = graph.add_input("blocks", "rows", 4, dtype=np.int64)
    prompt_blocks = graph.add_input("prompt_blocks", "prompts", 4, dtype=np.int64) if encoded else None
    bias = _build_position_bias(x, weights, config, causal=encoded is not None)
    num_layers = config.num_layers
    if encoded and config.num_decoder_layers:
        num_layers = config.num_decoder_layers

    for index in range(num_layers):
        sublayers = weights[f"block.{index}.layer"]
        normed = _norm(x, sublayers["0.layer_norm"], config)
        x += _attend(normed, normed, sublayers["0.SelfAttention"], blocks, config, bias)
        if encoded and prompt_blocks:
            normed = _norm(x, sublayers["1.layer_norm"], config)
            x += _attend(normed, encoded, sublayers["1.EncDecAttention"], prompt_blocks, config)
        x += _feed_forward(x, sublayers["2" if encoded else "1"], config)
    return _norm(x, weights["final_layer_norm"], config)


def _build_position_bias(x: Value, weights: Weights, config: T5Config, causal: bool) -> Value:
    """The first layer holds the table, and all layers add the same bias."""
    table = weights["block.0.layer.0.SelfAttention.relative_attention_bias.weight"]
    max_length = x.get_length() if x.graph.portable else x.graph.add_input("longest", dtype=np.int64)
    return relative_positions.build_bias(
        relative_positions.build_offsets(max_length),
        table.read(config.relative_attention_num_buckets, config.num_heads),
        config.relative_attention_max_distance,
        causal=causal,
    )


def _attend(
    x: Value, memory: Value, weights: Weights, blocks: Value, config: T5Config, bias: Value | None = None
) -> Value:
    width = config.num_heads * config.d_kv
    q = linear(x, weights["q"], width)
    k = linear(memory, weights["k"], width)
    v = linear(memory, weights["v"], width)
    attended = attention(q, k, v, blocks, heads=config.num_heads, scale=1.0, bias=bias)
    return linear(attended, weights["o"], x.width)


def _feed_forward(x: Value, weights: Weights, config: T5Config) -> Value:
    mlp = weights["DenseReluDense"]
    normed = _norm(x, weights["layer_norm"], config)
    return gated_mlp(normed, mlp["wi_0"], mlp["wi_1"], mlp["wo"], config.d_ff, ACTIVATIONS[config.dense_act_fn])


def _norm(x: Value, weights: Weights, config: T5Config) -> Value:
    return rms_norm(x, weights["weight"].read(x.width), config.layer_norm_epsilon)
