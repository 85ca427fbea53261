"""A chat model: one decoder graph with a KV cache, which `sr_packs.chat.kv_cache` keeps between runs."""

from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np

from sr_export.architectures import decoder, llama
from sr_export.architectures.encoder import Inputs
from sr_export.checkpoint import Checkpoint, generation_config
from sr_export.checkpoint.weights import Weights
from sr_export.errors import ExportError
from sr_export.graph import Graph, Value
from sr_export.graph.blocks import attention
from sr_export.heads import labels
from sr_export.pack_writer import BuildResult, PackWriter
from sr_export.tokenizer import chat_template, read_named_tokens, read_tokenizer
from sr_packs.chat.settings import ChatSettings
from sr_packs.manifest import Limits

# By `model_type`: the tokenizer's class, where tokenizer_config.json names none.
MODEL_TYPES = {"llama": "LlamaTokenizer", "qwen2": "Qwen2Tokenizer", "qwen3": "Qwen2Tokenizer"}

_DEFAULT_INPUT_TOKENS = 8192
_FLOAT_BYTES = 4

# Takes a layer's queries, keys and values (rotated, or else fused in one value), and the layer's index.
CachedAttention = Callable[[Sequence[Value], int], Value]


def build(checkpoint: Checkpoint, writer: PackWriter) -> BuildResult:
    config = checkpoint.read_json("config.json", llama.LlamaConfig)
    _require_chat_model(checkpoint)
    sampling_defaults = generation_config.read_sampling_defaults(checkpoint)
    tokenizer = read_tokenizer(checkpoint, MODEL_TYPES[config.model_type], generates=True)
    writer.add_tokenizer(tokenizer, config.vocab_size)
    weights = Weights.from_checkpoint(checkpoint)
    writer.add_embeddings(_find_token_table(weights, config)["weight"], config.vocab_size, config.hidden_size)
    with writer.write_graph("decoder") as graph:
        _build_decoder(graph, weights, config)
    weights.reject_unused(ignored=["*.rotary_emb.inv_freq"])

    named_tokens = read_named_tokens(checkpoint, MODEL_TYPES[config.model_type])
    eos_id = tokenizer.token_to_id(named_tokens.get("eos_token", ""))
    eos_token_ids = {eos_id, *generation_config.read_eos_token_ids(checkpoint)}
    num_layers = config.num_hidden_layers
    max_tokens = config.max_position_embeddings
    return BuildResult(
        family="causal_lm",
        surfaces=["generate"],
        parameters=weights.parameters_used,
        limits=Limits(min(max_tokens, _DEFAULT_INPUT_TOKENS), max_tokens),
        cache_bytes_per_token=2 * num_layers * config.num_kv_heads * config.head_size * _FLOAT_BYTES,
        settings=ChatSettings(
            vocabulary=config.vocab_size,
            layers=num_layers,
            key_heads=config.num_kv_heads,
            head_width=config.head_size,
            end_ids=sorted(eos for eos in eos_token_ids if eos is not None and 0 <= eos < config.vocab_size),
            template=chat_template.read_chat_template(checkpoint),
            template_tokens=named_tokens,
            sampling_defaults=sampling_defaults,
        ),
    )


def _require_chat_model(checkpoint: Checkpoint) -> None:
    class_name = labels.read_class_name(checkpoint)
    if checkpoint.find_file("modules.json"):
        class_name = "sentence-transformers model"
    if class_name and not class_name.endswith("ForCausalLM"):
        raise ExportError(
            f"{checkpoint} is a {class_name}, and this architecture is implemented only for generating text; "
            "export a ...ForCausalLM, or an embedder that is built on Qwen3"
        )


def _find_token_table(weights: Weights, config: llama.LlamaConfig) -> Weights:
    """Tied tensors are saved once, under either name."""
    if config.tie_word_embeddings and not weights["model.embed_tokens"]:
        return weights["lm_head"]
    return weights["model.embed_tokens"]


def _build_decoder(graph: Graph, weights: Weights, config: llama.LlamaConfig) -> None:
    stream = decoder.Residual(graph.add_input("embeddings", "tokens", config.hidden_size), config.rms_norm_eps)
    inputs = Inputs(graph)
    cached_attention = _build_packed_cache(graph, config) if graph.portable else _build_in_place_cache(graph, config)
    # The fused operator can split and rotate, but only heads of some widths, and not after per-head norms.
    takes_fused_qkv = not graph.portable and config.model_type != "qwen3" and config.head_size % 16 == 0

    def attend(index: int, qkv: Value) -> Value:
        if takes_fused_qkv:
            return cached_attention([qkv], index)
        self_attn = weights[f"model.layers.{index}.self_attn"]
        return cached_attention(_split_and_rotate(qkv, self_attn, config, inputs), index)

    for index in range(config.num_hidden_layers):
        decoder.add_layer(stream, weights[f"model.layers.{index}"], config, partial(attend, index))
    tied = config.tie_word_embeddings and not weights["lm_head"]
    head_weights = weights["model.embed_tokens" if tied else "lm_head"]
    lm_head = head_weights["weight"].read(config.vocab_size, config.hidden_size)
    gain = weights["model.norm.weight"].read(config.hidden_size)
    logits = stream.project_from(stream.normalize().op("Gather", inputs.output_indices), gain, lm_head, sensitive=True)
    graph.add_output("logits", logits, "rows", config.vocab_size)


def _split_and_rotate(qkv: Value, self_attn: Weights, config: llama.LlamaConfig, inputs: Inputs) -> list[Value]:
    key_width = config.num_kv_heads * config.head_size
    widths = [qkv.width - 2 * key_width, key_width, key_width]
    parts = qkv.graph.add_node("Split", qkv, widths, outputs=3, axis=1)
    q, k, v = (part.with_width(width) for part, width in zip(parts, widths, strict=True))
    if config.model_type == "qwen3":
        q = llama.norm(q, self_attn["q_norm"], config, config.head_size)
        k = llama.norm(k, self_attn["k_norm"], config, config.head_size)
    rotate = inputs.get_rotary(config.rope.frequencies, config.rope.magnitude)
    return [rotate(q, config.num_attention_heads), rotate(k, config.num_kv_heads), v]


def _build_in_place_cache(graph: Graph, config: llama.LlamaConfig) -> CachedAttention:
    """Every slot gets the same number of tokens, and the operator writes their keys and values into the cache."""
    # Stored packs name these inputs "last" and "longest", and the batch axis "lanes".
    seqlens_k = graph.add_input("last", "lanes", dtype=np.int32)
    total_sequence_length = graph.add_input("longest", dtype=np.int32)
    cache_shape = ("lanes", config.num_kv_heads, "capacity", config.head_size)

    @cache
    def get_slot_shape(width: int) -> Value:
        return seqlens_k.op("Shape").op("Concat", [-1, width], axis=0)

    @cache
    def get_rotary_tables() -> list[Value]:
        rope = config.rope
        angles = np.arange(config.max_position_embeddings, dtype=np.float32)[:, None] * rope.frequencies
        return [graph.add_constant(function(angles) * np.float32(rope.magnitude)) for function in (np.cos, np.sin)]

    def attend(parts: Sequence[Value], index: int) -> Value:
        is_fused = len(parts) == 1
        by_slot = [part.op("Reshape", get_slot_shape(part.width)) for part in parts]
        attended, next_keys, next_values = graph.add_node(
            "com.microsoft.GroupQueryAttention",
            *([*by_slot, None, None] if is_fused else by_slot),
            graph.add_input(f"keys_{index}", *cache_shape),
            graph.add_input(f"values_{index}", *cache_shape),
            seqlens_k,
            total_sequence_length,
            *(get_rotary_tables() if is_fused else ()),
            outputs=3,
            num_heads=config.num_attention_heads,
            kv_num_heads=config.num_kv_heads,
            do_rotary=int(is_fused),
        )
        graph.add_output(f"next_keys_{index}", next_keys, *cache_shape, in_place=True)
        graph.add_output(f"next_values_{index}", next_values, *cache_shape, in_place=True)
        return attended.reshape(-1, config.num_attention_heads * config.head_size)

    return attend


def _build_packed_cache(graph: Graph, config: llama.LlamaConfig) -> CachedAttention:
    """The sequences' caches lie end to end, and each new token has a separate attention block."""
    # A one-hot matrix that moves each new token to its empty position in the cache.
    scatter_matrix = graph.add_input("placing", "slots", "tokens")
    blocks = graph.add_input("blocks", "tokens", 4, dtype=np.int64)

    def extend_cache(name: str, new: Value) -> Value:
        graph.add_output(f"new_{name}", new, "tokens", new.width)
        return graph.add_input(name, "slots", new.width).add_unfused(scatter_matrix @ new)

    def attend(parts: Sequence[Value], index: int) -> Value:
        q, k, v = parts
        keys = extend_cache(f"keys_{index}", k)
        values = extend_cache(f"values_{index}", v)
        return attention(q, keys, values, blocks, heads=config.num_attention_heads)

    return attend
