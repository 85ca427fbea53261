"""A setting that changes the reference's output is honoured, or rejected by name."""

import json
import shutil

import pytest
import torch
import transformers
from huggingface_hub import snapshot_download
from sentence_transformers import CrossEncoder, SentenceTransformer

import sr_packs
from sr_export.cli import main
from sr_export.pipeline import ExportOptions, export
from sr_packs import catalog
from tests.samples import MARCO, TEXTS, assert_close, edit_json, shared_json, words
from tests.standins.encoders import SIZES, labelled, save, write_json

MPNET = "sentence-transformers/all-mpnet-base-v2"
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
OLD_YARN = {"type": "yarn", "factor": 2.0, "beta_fast": 8, "beta_slow": 2, "attention_factor": 1.3}


def copy_with_change(source, tmp_path, file, change):
    directory = shutil.copytree(source, tmp_path / "checkpoint")
    fields = json.loads((directory / file).read_bytes()) if (directory / file).exists() else {}
    write_json(directory / file, fields | change)
    return directory


def export_and_verify(directory, tmp_path, **options):
    """The export fails unless the pack agrees with Transformers."""
    return sr_packs.load(export(str(directory), ExportOptions(tmp_path / "pack", against_reference=True, **options)))


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("qwen2-chat", {"rope_parameters": YARN | {"rope_theta": 1e4}}),
        ("qwen3-chat", {"rope_parameters": None, "rope_scaling": OLD_YARN, "rope_theta": 5e4}),
        ("qwen3", {"rope_scaling": YARN}),
        ("llama-chat", {"rope_scaling": YARN, "original_max_position_embeddings": 256}),
        ("llama-chat", {"rope_parameters": {"rope_type": "linear", "factor": 2.0}}),
        ("domain", {"sliding_window": 5}),
    ],
)
def test_positions_follow_the_config(source_of, model_of, tmp_path, name, change):
    model = export_and_verify(copy_with_change(source_of(name), tmp_path, "config.json", change), tmp_path)
    request = {"prompt": words(40), "text": words(40)}
    request.pop("text" if "chat" in name else "prompt")
    assert model.probe(request) != pytest.approx(model_of(name).probe(request), abs=1e-4)


@pytest.mark.parametrize(
    ("name", "file", "change", "message"),
    [
        ("qwen3", "config.json", {"rope_scaling": YARN | {"mscale": 1.0}}, "mscale is 1.0"),
        ("domain", "config.json", {"rope_scaling": YARN | {"truncate": False}}, "truncate is False"),
        ("domain", "config.json", {"rope_scaling": {"rope_type": "longrope"}}, "rope_type is 'longrope'"),
        ("domain", "config.json", {"is_causal": True}, "is_causal is True"),
        ("domain", "config.json", {"per_layer_config": {"0": {"norm_eps": 1}}}, "per_layer_config"),
        ("dense", "config.json", {"is_causal": True}, "is_causal is True"),
        ("dense", "config.json", {"auto_map": {"AutoModel": "own.Bert"}}, "auto_map in config.json names own.Bert"),
        ("dense", "config.json", {"quantization_config": {"bits": 4}}, "quantization_config"),
        ("dense", "config.json", {"transformers_weights": "b.safetensors"}, "transformers_weights"),
        ("dense", "sentence_bert_config.json", {"query_length": 8}, "query_length is set"),
        ("dense", "sentence_bert_config.json", {"tokenizer_args": {"padding_side": "left"}}, "tokenizer_args is set"),
        ("dense", "sentence_bert_config.json", {"modality_config": {"message": {}}}, "modality_config"),
        ("dense", "matryoshka_config.json", {"sizes": [8]}, "layer_indices and dim_indices"),
        ("embedding", "config.json", {"representation_contract": {"pooling": "cls"}}, "pooling is 'cls'"),
        ("reranker", "matryoshka_config.json", {"pooling_strategy": "mean"}, "pooling_strategy is 'mean'"),
        ("llama-chat", "config.json", {"partial_rotary_factor": 0.5}, "partial_rotary_factor is 0.5"),
        ("llama-chat", "config.json", {"architectures": ["LlamaForSequenceClassification"]}, "only for generating"),
        ("qwen2-chat", "config.json", {"layer_types": ["sliding_attention"] * 2}, "layer_types is 'sliding"),
        ("qwen2-chat", "generation_config.json", {"suppress_tokens": [7]}, "suppress_tokens in generation_config"),
        ("qwen2-chat", "generation_config.json", {"top_p": 7}, "top_p is 7"),
    ],
)
def test_a_setting_that_is_not_implemented_is_named(source_of, tmp_path, capsys, name, file, change, message):
    assert (
        main([str(copy_with_change(source_of(name), tmp_path, file, change)), "--output", str(tmp_path / "pack")]) == 1
    )
    assert message in capsys.readouterr().err


def test_the_generation_config_gives_what_a_request_leaves_out(source_of, tmp_path):
    defaults = {"do_sample": False, "repetition_penalty": 3.0}
    directory = copy_with_change(source_of("qwen2-chat"), tmp_path, "generation_config.json", defaults)
    model = export_and_verify(directory, tmp_path)
    reference = transformers.AutoModelForCausalLM.from_pretrained(directory)
    tokenizer = transformers.AutoTokenizer.from_pretrained(directory)
    prompt = list(range(5, 205))

    def generate_expected(**options):
        ids = reference.generate(torch.tensor([prompt]), max_new_tokens=16, **options)[0, len(prompt) :]
        return tokenizer.decode(ids, skip_special_tokens=True)

    assert model.generate(prompt)["choices"][0]["text"] == generate_expected()
    unpenalized = model.generate(prompt, sr_packs.SamplingParams(temperature=0))["choices"][0]["text"]
    assert unpenalized == generate_expected(repetition_penalty=1.0) != generate_expected()


def test_t5s_activation_is_the_one_that_its_config_names(tmp_path):
    config = transformers.T5Config(
        d_model=32, d_kv=8, d_ff=48, num_layers=2, num_heads=4, feed_forward_proj="gated-gelu", decoder_start_token_id=0
    )
    directory = save(tmp_path / "t5", transformers.T5ForConditionalGeneration, config)
    transformers.AutoTokenizer.from_pretrained("google/flan-t5-small").save_pretrained(directory)
    edit_json(directory / "config.json", lambda fields: fields.update(dense_act_fn="relu"))
    assert export_and_verify(directory, tmp_path).manifest.surfaces == ["decisions"]


def test_a_cross_encoder_as_sentence_transformers_saves_it(tmp_path, capsys):
    reference = CrossEncoder(MARCO, device="cpu", max_length=24)
    reference.save_pretrained(str(tmp_path / "saved"), create_model_card=False)
    model = export_and_verify(tmp_path / "saved", tmp_path)
    results = sorted(model.rerank("Who met?", TEXTS, overflow="truncate")["results"], key=lambda r: r["index"])
    assert_close([r["logit"] for r in results], reference.predict([("Who met?", text) for text in TEXTS]))
    change = {"activation_fn": "torch.nn.modules.activation.Tanh"}
    directory = copy_with_change(tmp_path / "saved", tmp_path, "config_sentence_transformers.json", change)
    assert main([str(directory), "--output", str(tmp_path / "pack")]) == 1
    assert "activation_fn is 'Tanh'" in capsys.readouterr().err


def test_mpnet_on_its_real_weights(model_of):
    texts = [*TEXTS, words(370)]
    vectors = [item["embedding"] for item in model_of(MPNET).embed(texts)["data"]]
    assert_close(vectors, SentenceTransformer(MPNET, device="cpu").encode(texts))


@pytest.mark.parametrize(
    ("model_class", "target"),
    [
        (transformers.MPNetForSequenceClassification, "cpu"),
        (transformers.MPNetForSequenceClassification, "portable"),
        (transformers.MPNetForTokenClassification, "cpu"),
    ],
)
def test_mpnet_heads_on_sequences_of_several_attention_blocks(tmp_path, model_class, target):
    config = transformers.MPNetConfig(max_position_embeddings=1602, **SIZES, **labelled(["O", "B-X", "I-X"]))
    directory = save(tmp_path / "mpnet", model_class, config)
    tokenizer_files = snapshot_download(MPNET, allow_patterns=["tokenizer*.json"])
    transformers.AutoTokenizer.from_pretrained(tokenizer_files, model_max_length=1600).save_pretrained(directory)
    model = export_and_verify(directory, tmp_path, target=target)
    row = model.fitter(None, None).row(model.tokenizer.text(words(1590)))
    expected = model_class.from_pretrained(directory).requires_grad_(False)(torch.tensor([row.ids])).logits[0]
    assert_close(model.forward([row])[0], expected)


def test_every_file_that_upstream_pins_is_pinned():
    for repo, published in shared_json("real/digests.json").items():
        model = catalog.built_in(repo)
        needed = {name: digest for name, digest in published["files"].items() if not name.startswith("onnx/")}
        assert (model.revision, model.digests, model.licence) == (published["revision"], needed, "Apache-2.0")
