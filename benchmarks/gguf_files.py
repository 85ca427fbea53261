"""GGUF files of a model's shape, with random weights and no vocabulary: llama.cpp's speed depends on neither."""

import subprocess
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import gguf
import numpy as np

Config = Mapping[str, Any]
Shapes = dict[str, tuple[int, ...]]

# d3 reads out 255 options. A table of its whole vocabulary would make llama.cpp compute logits that it does not need.
_D3_LOGITS = 256


def quantized(model: Path, kind: str, programs: Path, write: Callable[[Path], None]) -> Path:
    """The file `model`-`kind`.gguf. If it is missing, it is quantized from the float16 file that `write` makes."""
    path = model.with_name(f"{model.name}-{kind}.gguf")
    if not path.exists():
        exact = path.with_suffix(".f16")
        unfinished = path.with_suffix(".part")
        write(exact)
        run = subprocess.run([programs / "llama-quantize", exact, unfinished, kind], capture_output=True, text=True)
        exact.unlink()
        if run.returncode:
            raise SystemExit(f"llama-quantize could not make {path.name}:\n{run.stderr[-2000:]}")
        unfinished.rename(path)
    return path


def write_llama(config: Config, path: Path) -> None:
    """A Llama whose output matrix is its embedding table, as SmolLM2's is."""
    width = config["hidden_size"]
    head = width // config["num_attention_heads"]
    layer = _attention(config, head) | _mlp(config) | {"ffn_norm.weight": (width,)}
    writer = _writer(path, "llama", config, head)
    writer.add_rope_dimension_count(head)
    _finish(writer, (config["vocab_size"], width), [layer] * config["num_hidden_layers"])


def write_d3(config: Config, path: Path) -> None:
    """d3's text layers, from the `text_config` of a checkpoint."""
    width = config["hidden_size"]
    head = config["head_dim"]
    recurrent = [kind == "linear_attention" for kind in config["layer_types"]]
    writer = _writer(path, "qwen35", config, head)
    writer.add_array("qwen35.attention.recurrent_layers", recurrent)
    writer.add_rope_dimension_count(int(head * config["rope_parameters"]["partial_rotary_factor"]))
    writer.add_rope_dimension_sections([*config["rope_parameters"]["mrope_section"], 0])
    writer.add_ssm_conv_kernel(config["linear_conv_kernel_dim"])
    writer.add_ssm_state_size(config["linear_key_head_dim"])
    writer.add_ssm_group_count(config["linear_num_key_heads"])
    writer.add_ssm_time_step_rank(config["linear_num_value_heads"])
    writer.add_ssm_inner_size(config["linear_num_value_heads"] * config["linear_value_head_dim"])

    gated_queries = (2 * config["num_attention_heads"] * head, width)
    full = _attention(config, head) | {"attn_q.weight": gated_queries}
    full |= {"attn_q_norm.weight": (head,), "attn_k_norm.weight": (head,)}
    rest = _mlp(config) | {"post_attention_norm.weight": (width,)}
    layers = [(_linear_attention(config) if linear else full) | rest for linear in recurrent]
    _finish(writer, (_D3_LOGITS, width), layers)


def _attention(config: Config, head: int) -> Shapes:
    width = config["hidden_size"]
    queries = config["num_attention_heads"] * head
    keys = config["num_key_value_heads"] * head
    return {
        "attn_norm.weight": (width,),
        "attn_q.weight": (queries, width),
        "attn_k.weight": (keys, width),
        "attn_v.weight": (keys, width),
        "attn_output.weight": (width, queries),
    }


def _linear_attention(config: Config) -> Shapes:
    width = config["hidden_size"]
    heads = config["linear_num_value_heads"]
    values = heads * config["linear_value_head_dim"]
    channels = 2 * config["linear_num_key_heads"] * config["linear_key_head_dim"] + values
    return {
        "attn_norm.weight": (width,),
        "attn_qkv.weight": (channels, width),
        "attn_gate.weight": (values, width),
        "ssm_conv1d.weight": (channels, config["linear_conv_kernel_dim"]),
        "ssm_dt.bias": (heads,),
        "ssm_a": (heads,),
        "ssm_beta.weight": (heads, width),
        "ssm_alpha.weight": (heads, width),
        "ssm_norm.weight": (config["linear_value_head_dim"],),
        "ssm_out.weight": (width, values),
    }


def _mlp(config: Config) -> Shapes:
    width = config["hidden_size"]
    inner = config["intermediate_size"]
    return {"ffn_gate.weight": (inner, width), "ffn_up.weight": (inner, width), "ffn_down.weight": (width, inner)}


def _writer(path: Path, architecture: str, config: Config, head: int) -> gguf.GGUFWriter:
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_tokenizer_model("none")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_key_length(head)
    writer.add_value_length(head)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    return writer


def _finish(writer: gguf.GGUFWriter, table: tuple[int, int], layers: list[Shapes]) -> None:
    shapes: Shapes = {"token_embd.weight": table, "output_norm.weight": table[1:]}
    for number, layer in enumerate(layers):
        shapes |= {f"blk.{number}.{name}": shape for name, shape in layer.items()}
    random = np.random.default_rng(0)
    writer.add_vocab_size(table[0])
    for name, shape in shapes.items():
        writer.add_tensor(name, _weights(name, shape, random))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _weights(name: str, shape: tuple[int, ...], random: np.random.Generator) -> np.ndarray:
    if name.endswith("ssm_a"):
        # A slow decay: a state that overflows or turns subnormal would change the speed.
        return np.full(shape, -0.05, np.float32)
    if len(shape) == 1:
        return np.ones(shape, np.float32)
    weights = 0.02 * random.standard_normal(shape, np.float32)
    return weights if "conv1d" in name else weights.astype(np.float16)
