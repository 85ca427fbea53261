"""Random-weight d3 checkpoints: the published config files at smaller sizes, with BF16 tensors of the real names."""

import itertools
import json
import string
import zlib

import ml_dtypes
import numpy as np
from safetensors.numpy import save_file
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

from sr_packs.d3 import prompt
from tests.samples import shared_json

L, F = "linear_attention", "full_attention"

# Where ../shared has each model's config.json and decision_config.json.
PUBLISHED = {"d3-edge": "d3", "d3-lite": "real/d3-lite", "d3-nano": "real/d3-nano", "d3-mini": "real/d3-mini"}
# Only d3-edge's are at hand, so every stand-in takes those.
PROCESSOR_FILES = ("preprocessor_config.json", "video_preprocessor_config.json")

# Keeps a model's own layers, counts of heads and rotary sections.
NARROW = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "vision": {"depth": 2, "hidden_size": 192, "intermediate_size": 48},
}
TINY = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "layer_types": [L, L, F, L, F, F],
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 2,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "linear_conv_kernel_dim": 4,
    "mrope_section": [2, 1, 1],
    "vision": {"depth": 2, "hidden_size": 32, "num_heads": 2, "intermediate_size": 48, "num_position_embeddings": 36},
}
EDGE = {
    "vocab_size": 248320,
    "hidden_size": 1024,
    "intermediate_size": 3584,
    "layer_types": [L, L, F, L, L, F, L, L, F, F, F, F],
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "head_dim": 256,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 16,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "linear_conv_kernel_dim": 4,
    "mrope_section": [11, 11, 10],
    "vision": {
        "depth": 12,
        "hidden_size": 768,
        "num_heads": 12,
        "intermediate_size": 3072,
        "num_position_embeddings": 2304,
    },
}

PAIRS = ["".join(pair) for pair in itertools.product(string.ascii_uppercase, repeat=2)]
CODES = [*string.ascii_uppercase, *(pair for pair in PAIRS if pair[1] != "Q")][:255]
MEDIA_TOKENS = {
    "vision_start_token_id": "<|vision_start|>",
    "vision_end_token_id": "<|vision_end|>",
    "image_token_id": "<|image_pad|>",
    "video_token_id": "<|video_pad|>",
}
# As in the real file, this keeps combining marks with their letters, which Transformers does not.
SHIPPED_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
CORPUS = [
    prompt.HEAD,
    "assistant\n\nState:\n(empty)\n\nQuestion:\nOptions:\nNo / false\nYes / true.\n\nReply नमस्ते दुनिया สวัสดีครับ",
    "I was charged twice for one order. The parcel is late. Which team? Is the customer happy? billing sales",
    *CODES,
]


def write_checkpoint(folder, sizes=TINY, *, model="d3-edge", shards=1, prefix="", corpus=(), seed=0, **changes):
    """`shards=0` writes one model.safetensors and no index. Other keywords go into decision_config.json."""
    config = shared_json(f"{PUBLISHED[model]}/config.json")
    decision = shared_json(f"{PUBLISHED[model]}/decision_config.json") | changes
    processors = {name: shared_json(f"d3/{name}") for name in PROCESSOR_FILES}
    folder.mkdir(parents=True)
    tokenizer = write_tokenizer(folder, [*decision["codes"], *corpus], sizes.get("vocab_size"))

    text = config["text_config"]
    vision = config["vision_config"]
    _resize(text, vision, {"vocab_size": tokenizer.get_vocab_size() + 16} | sizes)
    text["eos_token_id"] = tokenizer.token_to_id("<|endoftext|>")
    config |= {key: tokenizer.token_to_id(token) for key, token in MEDIA_TOKENS.items()}
    decision["token_ids"] = [tokenizer.token_to_id(code) for code in decision["codes"]]
    write_json(folder / "config.json", config)
    write_json(folder / "decision_config.json", decision | changes)
    for name, fields in processors.items():
        write_json(folder / name, fields)

    shapes = {prefix + name: shape for name, shape in tensor_shapes(text, vision).items()}
    files = [f"model-{i + 1:05}-of-{shards:05}.safetensors" for i in range(shards)] or ["model.safetensors"]
    placed = dict(zip(shapes, itertools.cycle(files)))
    for file in files:
        names = [name for name in shapes if placed[name] == file]
        tensors = {name: random_tensor(name, shapes[name], seed).astype(ml_dtypes.bfloat16) for name in names}
        save_file(tensors, folder / file, metadata={"format": "pt"})
    if shards:
        write_json(folder / "model.safetensors.index.json", {"metadata": {}, "weight_map": placed})
    readout = 2 * random_tensor("readout", (len(decision["codes"]), text["hidden_size"]), seed)
    save_file({"weight": readout}, folder / "readout.safetensors")
    return folder


def _resize(text, vision, sizes):
    sizes = dict(sizes)
    vision |= sizes.pop("vision")
    if "mrope_section" in sizes:
        text["rope_parameters"]["mrope_section"] = sizes.pop("mrope_section")
    text |= sizes
    text["num_hidden_layers"] = len(text["layer_types"])
    vision["out_hidden_size"] = text["hidden_size"]


def write_json(path, fields):
    path.write_text(json.dumps(fields, indent=2))


def write_tokenizer(folder, corpus, vocab_size):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(SHIPPED_SPLIT), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=20_000, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator([*CORPUS, *corpus], trainer)
    if vocab_size:
        tokenizer.model = padded_model(tokenizer, vocab_size - 276)
    tokenizer.add_special_tokens(["<|endoftext|>", "<|im_start|>", "<|im_end|>", *MEDIA_TOKENS.values()])
    tokenizer.add_tokens([AddedToken(tag, normalized=False) for tag in ("<think>", "</think>")])
    tokenizer.save(str(folder / "tokenizer.json"))

    tokenizer.add_special_tokens(["<|audio_start|>"])  # As in the real files, listed in the config alone.
    added = {
        str(token_id): {"content": token.content, "special": token.special, "normalized": False}
        for token_id, token in tokenizer.get_added_tokens_decoder().items()
    }
    fields = {"tokenizer_class": "Qwen2Tokenizer", "pad_token": "<|endoftext|>", "added_tokens_decoder": added}
    write_json(folder / "tokenizer_config.json", fields)
    return tokenizer


def padded_model(tokenizer, size):
    """Fill the vocabulary with merges, so that it costs the time and memory of the real one."""
    model = json.loads(tokenizer.to_str())["model"]
    vocab, merges = model["vocab"], [tuple(merge) for merge in model["merges"]]
    endings = [token for token in vocab if token.isascii() and token.islower() and token.isalpha()]
    # No pre-token has a space inside, so these merges never apply.
    for first, second in itertools.product(endings, [token for token in vocab if token.startswith("Ġ")] + endings):
        if len(vocab) == size:
            break
        if first + second not in vocab:
            vocab[first + second] = len(vocab)
            merges.append((first, second))
    assert len(vocab) == size, "the corpus is too small to fill the vocabulary"
    return models.BPE(vocab, merges)


def tensor_shapes(text, vision):
    hidden, mlp, size = text["hidden_size"], text["intermediate_size"], text["head_dim"]
    heads, value_size = text["linear_num_value_heads"], text["linear_value_head_dim"]
    channels = 2 * text["linear_num_key_heads"] * text["linear_key_head_dim"] + heads * value_size
    mixers = {
        L: {
            "linear_attn.in_proj_qkv.weight": (channels, hidden),
            "linear_attn.in_proj_z.weight": (heads * value_size, hidden),
            "linear_attn.in_proj_a.weight": (heads, hidden),
            "linear_attn.in_proj_b.weight": (heads, hidden),
            "linear_attn.out_proj.weight": (hidden, heads * value_size),
            "linear_attn.conv1d.weight": (channels, 1, text["linear_conv_kernel_dim"]),
            "linear_attn.A_log": (heads,),
            "linear_attn.dt_bias": (heads,),
            "linear_attn.norm.weight": (value_size,),
        },
        F: {
            "self_attn.q_proj.weight": (2 * text["num_attention_heads"] * size, hidden),
            "self_attn.k_proj.weight": (text["num_key_value_heads"] * size, hidden),
            "self_attn.v_proj.weight": (text["num_key_value_heads"] * size, hidden),
            "self_attn.o_proj.weight": (hidden, text["num_attention_heads"] * size),
            "self_attn.q_norm.weight": (size,),
            "self_attn.k_norm.weight": (size,),
        },
    }
    every_layer = {
        "input_layernorm.weight": (hidden,),
        "post_attention_layernorm.weight": (hidden,),
        "mlp.gate_proj.weight": (mlp, hidden),
        "mlp.up_proj.weight": (mlp, hidden),
        "mlp.down_proj.weight": (hidden, mlp),
    }
    shapes = {
        "language_model.embed_tokens.weight": (text["vocab_size"], hidden),
        "language_model.norm.weight": (hidden,),
    }
    for index, kind in enumerate(text["layer_types"]):
        shapes |= {f"language_model.layers.{index}.{name}": s for name, s in (every_layer | mixers[kind]).items()}

    width, wide = vision["hidden_size"], vision["intermediate_size"]
    block = {
        "norm1": (width,),
        "norm2": (width,),
        "attn.qkv": (3 * width, width),
        "attn.proj": (width, width),
        "mlp.linear_fc1": (wide, width),
        "mlp.linear_fc2": (width, wide),
    }
    tower = {f"blocks.{index}.{name}": shape for index in range(vision["depth"]) for name, shape in block.items()}
    tower["patch_embed.proj"] = (width, 3, 2, 16, 16)
    tower |= {"merger.norm": (width,), "merger.linear_fc1": (4 * width,) * 2, "merger.linear_fc2": (hidden, 4 * width)}
    for name, shape in tower.items():
        shapes |= {f"visual.{name}.weight": shape, f"visual.{name}.bias": shape[:1]}
    return shapes | {"visual.pos_embed.weight": (vision["num_position_embeddings"], width)}


def random_tensor(name, shape, seed):
    values = np.random.default_rng([seed, zlib.crc32(name.encode())]).standard_normal(shape, np.float32)
    if name.endswith("dt_bias"):
        return values - 3  # Slow decay, as in trained models, so that a state wrongly carried over shows.
    if len(shape) == 1:
        plain_scale = name.endswith("weight") and ("visual" in name or "linear_attn" in name)
        return 0.2 * values + plain_scale
    if "embed_tokens" not in name and "pos_embed" not in name:
        values /= np.sqrt(np.prod(shape[1:]), dtype=np.float32)
    return values
