"""Tiny random-weight encoders. Vela's and Qwen's start from the published files, and keep their spelling."""

import json
import shutil

import torch
import transformers
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from tests.samples import shared_json
from tests.standins import d3, vela3

WIDTH, LAYERS = 32, 5
EXITS, DIMENSIONS = [2, 3, LAYERS], [WIDTH, 16, 8]
HAZARDS = ["violence", "hate", "privacy"]
TAGS = ["O", "B-EMAIL_ADDRESS", "I-EMAIL_ADDRESS", "B-GPE", "I-GPE"]
HALU_PROMPT = "User request: {question}\n\n{context}"

# Folders of published files in ../shared.
EMBEDDING = "real/Vela-1.0-Encoder-307M-Embedding"
HALU = "real/Vela-1.0-Encoder-307M-Halu"
RERANKER = "real/Vela-1.0-Encoder-307M-Reranker"
QWEN3 = "real/Qwen3-Embedding-0.6B"

SIZES = {"hidden_size": WIDTH, "intermediate_size": 48, "num_hidden_layers": LAYERS, "num_attention_heads": 2}
# Vela's own depth and head width, which decide its exits and where YaRN's ramp lies.
DEEP = {"hidden_size": 128, "num_hidden_layers": 22}


def write_json(path, fields):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(fields))


def save(folder, model_class, config):
    torch.manual_seed(0)
    model = model_class(config)
    with torch.no_grad():
        for name, tensor in model.named_parameters():
            if tensor.ndim == 2:
                tensor.normal_(0, 1 if "embed" in name else tensor.shape[1] ** -0.5)
            else:
                tensor.normal_(float(name.endswith("weight")), 0.2)
    model.save_pretrained(folder)
    return folder


def save_as_written(folder, model_class, fields):
    """Weights for a config.json that stays as it is given. Transformers would respell it on saving."""
    write_json(folder / "config.json", fields)
    save(folder, model_class, model_class.config_class.from_pretrained(folder))
    write_json(folder / "config.json", fields)
    return folder


def labelled(labels):
    return {"id2label": dict(enumerate(labels)), "label2id": {label: index for index, label in enumerate(labels)}}


def add_modules(folder, pooling, *later, **settings):
    """sentence-transformers' files, in the format that published models have."""
    kinds = ["Transformer", "Pooling", *later]
    modules = [
        {"idx": n, "name": str(n), "path": f"{n}_{kind}" if n else "", "type": f"sentence_transformers.models.{kind}"}
        for n, kind in enumerate(kinds)
    ]
    write_json(folder / "modules.json", modules)
    flags = {
        f"pooling_mode_{mode}": mode == pooling for mode in ("cls_token", "mean_tokens", "max_tokens", "lasttoken")
    }
    write_json(folder / "1_Pooling/config.json", {"word_embedding_dimension": WIDTH, **flags})
    write_json(folder / "config_sentence_transformers.json", settings)
    if "Dense" in later:
        activation = "torch.nn.modules.activation.Tanh"
        fields = {"in_features": WIDTH, "out_features": 24, "bias": True, "activation_function": activation}
        write_json(folder / "2_Dense/config.json", fields)
        tensors = {"linear.weight": torch.randn(24, WIDTH) / 6, "linear.bias": torch.randn(24) / 6}
        save_file(tensors, folder / "2_Dense/model.safetensors")
    return folder


def add_published_modules(folder, published, width):
    write_json(folder / "modules.json", shared_json(f"{published}/modules.json"))
    pooling = shared_json(f"{published}/1_Pooling/config.json")
    write_json(folder / "1_Pooling/config.json", pooling | {"word_embedding_dimension": width})
    return folder


def write_vela_tokenizer(folder):
    """The published added tokens, around a small SentencePiece BPE that falls back to bytes, as mmBERT's does."""
    config = shared_json(f"{EMBEDDING}/tokenizer_config.json")
    added = {int(token_id): fields for token_id, fields in config["added_tokens_decoder"].items()}
    # Those that open the vocabulary keep their ids. The others close it, so their ids follow its size.
    opening = [fields["content"] for place, (token_id, fields) in enumerate(added.items()) if token_id == place]
    trained = Tokenizer(models.BPE(byte_fallback=True))
    trained.pre_tokenizer = pre_tokenizers.Metaspace()
    trained.decoder = decoders.Metaspace()
    reserved = [*opening, *(f"<0x{n:02X}>" for n in range(256))]
    trainer = trainers.BpeTrainer(special_tokens=reserved, show_progress=False)
    trained.train_from_iterator(["I was charged twice for one late order", d3.CORPUS[2]], trainer)

    # The trainer marks all that it reserves as special, which the bytes and most added tokens are not.
    tokenizer = Tokenizer.from_str(json.dumps(json.loads(trained.to_str()) | {"added_tokens": []}))
    tokenizer.add_tokens([AddedToken(**fields) for fields in added.values()])
    marks = [(token, tokenizer.token_to_id(token)) for token in ("<bos>", "<eos>")]
    tokenizer.post_processor = processors.TemplateProcessing("<bos> $A <eos>", "<bos> $A <eos> $B <eos>", marks)

    config["added_tokens_decoder"] = {tokenizer.token_to_id(fields["content"]): fields for fields in added.values()}
    write_json(folder / "tokenizer_config.json", config)
    write_json(folder / "special_tokens_map.json", shared_json(f"{EMBEDDING}/special_tokens_map.json"))
    tokenizer.save(str(folder / "tokenizer.json"))
    return tokenizer


def vela(folder, model_class=transformers.ModernBertModel, *, published=None, **fields):
    """Only Embedding's and Halu's config.json are at hand. The other models take Halu's, less its task."""
    config = shared_json(f"{published or HALU}/config.json")
    if not published:
        del config["id2label"], config["label2id"]
        config["architectures"] = [model_class.__name__]
    tokenizer = write_vela_tokenizer(folder)
    return save_as_written(folder, model_class, config | SIZES | {"vocab_size": tokenizer.get_vocab_size()} | fields)


def vela_sequence(folder, labels=("benign", "jailbreak", "other"), **fields):
    fields = {"classifier_pooling": "cls", **labelled(labels), **fields}
    return vela(folder, transformers.ModernBertForSequenceClassification, **fields)


def vela_hazard(folder):
    vela_sequence(folder, HAZARDS, classifier_pooling="mean", problem_type="multi_label_classification")
    policy = {
        "window_tokens_including_special_tokens": 32,
        "overlap_content_tokens": 15,
        "max_document_tokens_including_special_tokens": 600,
    }
    point = {"labels": HAZARDS, "thresholds": [0.01, 0.5, 0.99], "comparison": ">=", "input_policy": policy}
    write_json(folder / "operating_point.json", point)
    return folder


def vela_pii(folder):
    return vela(folder, transformers.ModernBertForTokenClassification, **labelled(TAGS))


def vela_halu(folder):
    vela(folder, transformers.ModernBertForTokenClassification, published=HALU)
    point = {"input_pair": [HALU_PROMPT, "answer"], "token_threshold": 0.5, "max_input_tokens": 200}
    write_json(folder / "operating_point.json", point)
    return folder


def vela_published_embedding(folder):
    """As it is published: no list of exits, and no norm at the early ones."""
    vela(folder, published=EMBEDDING, **DEEP)
    return add_published_modules(folder, EMBEDDING, DEEP["hidden_size"])


def vela_embedding(folder, normalization="final_norm"):
    """Too shallow for the built-in exits, so it lists its own."""
    contract = shared_json(f"{EMBEDDING}/config.json")["representation_contract"]
    contract["intermediate_normalization"] = normalization
    vela(folder, published=EMBEDDING, representation_contract=contract)
    write_json(folder / "matryoshka_config.json", {"layer_indices": EXITS, "dim_indices": DIMENSIONS})
    return add_published_modules(folder, EMBEDDING, WIDTH)


def vela_reranker(folder):
    sizes = {"layer_indices": EXITS, "dim_indices": DIMENSIONS, "hidden_size": WIDTH, "num_layers": LAYERS}
    listing = shared_json(f"{RERANKER}/matryoshka_config.json") | sizes
    vela(folder)
    write_json(folder / "matryoshka_config.json", listing)
    shapes = {
        f"{layer}.{d}.{name}": shape
        for layer in EXITS
        for d in DIMENSIONS
        for name, shape in {
            "0.weight": (d // 2, d),
            "0.bias": (d // 2,),
            "3.weight": (1, d // 2),
            "3.bias": (1,),
        }.items()
    }
    save_file(
        {name: torch.randn(shape) / 2 for name, shape in shapes.items()}, folder / "classification_heads.safetensors"
    )
    return folder


def qwen3_embedding(folder):
    """Its config says bfloat16, as the real one does, so a reference must be asked for float32."""
    config = shared_json(f"{QWEN3}/config.json")
    folder.mkdir()
    d3.write_tokenizer(folder, d3.CORPUS, None)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    end = "<|endoftext|>"
    end_id = tokenizer.token_to_id(end)
    tokenizer.post_processor = processors.TemplateProcessing(f"$A {end}", f"$A $B {end}", [(end, end_id)])
    tokenizer.save(str(folder / "tokenizer.json"))

    config |= SIZES | {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16, "max_window_layers": LAYERS}
    config |= {"vocab_size": tokenizer.get_vocab_size() + 40, "bos_token_id": end_id, "eos_token_id": end_id}
    save_as_written(folder, transformers.Qwen3Model, config)
    weights = folder / "model.safetensors"
    save_file({name: tensor.bfloat16() for name, tensor in load_file(weights).items()}, weights, {"format": "pt"})
    prompts = "config_sentence_transformers.json"
    write_json(folder / prompts, shared_json(f"{QWEN3}/{prompts}"))
    return add_published_modules(folder, QWEN3, WIDTH)


def with_tokenizer_of(repo, folder, model_class, **fields):
    """A small model behind a published tokenizer."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(repo)
    config = transformers.AutoConfig.from_pretrained(repo, **SIZES, **fields)
    save(folder, model_class, config)
    shutil.copy(hf_hub_download(repo, "tokenizer.json"), folder)
    write_json(folder / "tokenizer_config.json", {"model_max_length": tokenizer.model_max_length})
    return folder


WRITERS = {
    "vela3": vela3.write_checkpoint,
    "domain": vela_sequence,
    "safety": lambda folder: vela_sequence(
        folder, classifier_pooling="mean", norm_bias=True, attention_bias=True, mlp_bias=True, classifier_bias=True
    ),
    "nli": lambda folder: vela_sequence(folder, ["not_entailment", "Entailment"], num_hidden_layers=4),
    "nli3": lambda folder: vela_sequence(folder, ["contradiction", "entailment", "neutral"]),
    "hazard": vela_hazard,
    "pii": vela_pii,
    "halu": vela_halu,
    "embedding": vela_embedding,
    "published-embedding": vela_published_embedding,
    "raw-exits": lambda folder: vela_embedding(folder, "none"),
    "reranker": vela_reranker,
    "qwen3": qwen3_embedding,
    "dense": lambda folder: add_modules(
        with_tokenizer_of("FacebookAI/roberta-base", folder, transformers.RobertaModel),
        "cls_token",
        "Dense",
        "Normalize",
    ),
    "roberta": lambda folder: with_tokenizer_of(
        "FacebookAI/roberta-base", folder, transformers.RobertaForTokenClassification, **labelled(TAGS)
    ),
    "xlm-roberta": lambda folder: with_tokenizer_of(
        "FacebookAI/xlm-roberta-base", folder, transformers.XLMRobertaForSequenceClassification, **labelled(HAZARDS)
    ),
}
