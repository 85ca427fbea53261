"""Checkpoints as people save them after training: adapters, SetFit models and pickles."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_model
from sentence_transformers import SentenceTransformer

import sr_packs
from sr_export.cli import main
from sr_export.pipeline import ExportOptions, export
from sr_packs.activations import softmax
from tests.samples import MINILM, SENTIMENT, TEXTS, assert_close, edit_json


def add_random_adapter(model, **options):
    """PEFT initialises an adapter to a zero update, so every trainable tensor is perturbed."""
    torch.manual_seed(0)
    model = peft.get_peft_model(model, peft.LoraConfig(r=4, lora_alpha=12, **options))
    with torch.no_grad():
        for tensor in model.parameters():
            if tensor.requires_grad:
                tensor += torch.randn_like(tensor) * 0.03
    return model.eval().requires_grad_(False)


def export_and_load(directory, tmp_path, **options):
    return sr_packs.load(export(str(directory), ExportOptions(tmp_path / "pack", **options)))


def get_export_error(directory, tmp_path, capsys):
    assert main([str(directory), "--output", str(tmp_path / "pack")]) == 1
    assert not (tmp_path / "pack").exists()
    return capsys.readouterr().err


def assert_classifies_like(model, reference, tokenizer):
    for text, result in zip(TEXTS, model.classify(TEXTS)["results"], strict=True):
        assert_close(result["probabilities"], reference(**tokenizer(text, return_tensors="pt")).logits[0].softmax(0))


@pytest.mark.parametrize(
    ("base", "options"),
    [
        (MINILM, {"target_modules": ["query", "value"]}),
        (MINILM, {"target_modules": "all-linear", "use_dora": True, "bias": "all"}),
        (MINILM, {"target_modules": ["word_embeddings", "key"], "modules_to_save": ["pooler"], "use_rslora": True}),
        (MINILM, {"target_modules": ["query", "dense"], "rank_pattern": {"query": 2}, "alpha_pattern": {"dense": 3}}),
        (SENTIMENT, {"target_modules": ["q_lin"]}),
    ],
)
def test_an_adapter_alone_gives_its_base_a_new_head(tmp_path, base, options):
    classifier = transformers.AutoModelForSequenceClassification.from_pretrained(
        base, num_labels=3, ignore_mismatched_sizes=True
    )
    reference = add_random_adapter(classifier, task_type="SEQ_CLS", **options)
    reference.save_pretrained(tmp_path / "adapter")
    model = export_and_load(tmp_path / "adapter", tmp_path)
    assert_classifies_like(model, reference, transformers.AutoTokenizer.from_pretrained(base))


def test_an_adapter_beside_its_base_keeps_the_labels_and_passes_the_reference_check(source_of, tmp_path):
    directory = shutil.copytree(source_of("domain"), tmp_path / "both")
    base_model = export_and_load(directory, tmp_path / "plain")
    classifier = transformers.AutoModelForSequenceClassification.from_pretrained(directory)
    reference = add_random_adapter(
        classifier, task_type="SEQ_CLS", target_modules=["Wqkv", "Wi"], modules_to_save=["head"]
    )
    reference.save_pretrained(directory)
    edit_json(directory / "adapter_config.json", lambda fields: fields.update(base_model_name_or_path="/gone/base"))
    model = export_and_load(directory, tmp_path, against_reference=True)
    assert_classifies_like(model, reference, transformers.AutoTokenizer.from_pretrained(directory))
    assert model.classify("hi")["labels"] == base_model.classify("hi")["labels"]
    assert model.manifest.model_sha256 != base_model.manifest.model_sha256


def test_an_adapter_that_sentence_transformers_saved(tmp_path):
    reference = SentenceTransformer(MINILM, device="cpu")
    reference.add_adapter(peft.LoraConfig(task_type="FEATURE_EXTRACTION", r=4, init_lora_weights=False))
    reference.save(str(tmp_path / "adapter"), create_model_card=False)
    vectors = [item["embedding"] for item in export_and_load(tmp_path / "adapter", tmp_path).embed(TEXTS)["data"]]
    assert_close(vectors, reference.encode(TEXTS))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("options", "added"),
    [
        ({"target_modules": ["q_proj", "down_proj"]}, 0),
        ({"target_modules": ["embed_tokens"]}, 0),
        ({"target_modules": ["lm_head"]}, 0),
        ({"target_modules": ["v_proj"], "modules_to_save": ["embed_tokens"]}, 0),
        ({"target_modules": ["v_proj"], "modules_to_save": ["embed_tokens", "lm_head"]}, 8),
    ],
)
def test_an_adapter_of_a_chat_model_with_a_tied_head(source_of, tmp_path, options, added):
    base = shutil.copytree(source_of("qwen3-chat"), tmp_path / "base")
    config = transformers.AutoConfig.from_pretrained(base, tie_word_embeddings=True)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(base)
    chat = transformers.AutoModelForCausalLM.from_pretrained(base)
    chat.resize_token_embeddings(config.vocab_size + added, mean_resizing=False)
    reference = add_random_adapter(chat, task_type="CAUSAL_LM", **options)
    reference.save_pretrained(tmp_path / "adapter")
    ids = [5, 9, 200, config.vocab_size + added - 1, 17]
    assert_close(
        export_and_load(tmp_path / "adapter", tmp_path).forward([ids])[0][0],
        reference(torch.tensor([ids])).logits[0, -1],
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"peft_type": "IA3"}, "peft_type is 'IA3'"),
        ({"init_lora_weights": "pissa"}, "init_lora_weights is 'pissa'"),
        ({"layer_replication": [[0, 2]]}, "layer_replication is set"),
        ({"task_type": "QUESTION_ANS"}, "task_type is 'QUESTION_ANS'"),
        ({"base_model_name_or_path": None}, "names no base model"),
        ({"base_model_name_or_path": "/trained/elsewhere"}, "set base_model_name_or_path"),
        ({"base_model_name_or_path": MINILM}, "does not fit: the factors of"),
    ],
)
def test_unmergeable_adapter_is_rejected(source_of, tmp_path, capsys, change, message):
    add_random_adapter(transformers.AutoModel.from_pretrained(source_of("dense"))).save_pretrained(tmp_path / "adapter")
    edit_json(tmp_path / "adapter/adapter_config.json", lambda fields: fields.update(change))
    assert message in get_export_error(tmp_path / "adapter", tmp_path, capsys)


def test_setfit_checkpoint_warns_that_its_head_is_not_read(source_of, tmp_path, caplog):
    directory = shutil.copytree(source_of("dense"), tmp_path / "setfit")
    (directory / "model_head.pkl").write_bytes(b"never opened")
    assert export_and_load(directory, tmp_path).manifest.surfaces == ["embeddings"]
    assert "model_head.pkl, is a pickle, which can run code and is not read" in caplog.text


@pytest.mark.parametrize("module", ["", "2_Dense"])
def test_pickled_weights_are_rejected_with_a_conversion_command(source_of, model_of, tmp_path, capsys, module):
    directory = shutil.copytree(source_of("dense"), tmp_path / "my model")
    torch.save(load_file(directory / module / "model.safetensors"), directory / module / "pytorch_model.bin")
    (directory / module / "model.safetensors").unlink()
    message = get_export_error(directory, tmp_path, capsys)
    assert re.search("only in .*pytorch_model.bin, a pickle", message)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(message.splitlines()[-1], shell=True, check=True, env=os.environ | {"PATH": path})
    assert export_and_load(directory, tmp_path).embed(TEXTS)["data"] == model_of("dense").embed(TEXTS)["data"]


def test_a_tied_table_may_be_saved_under_the_heads_name(source_of, tmp_path):
    directory = shutil.copytree(source_of("qwen2-chat"), tmp_path / "tied")
    config = transformers.AutoConfig.from_pretrained(directory, tie_word_embeddings=True)
    config.save_pretrained(directory)
    reference = transformers.AutoModelForCausalLM.from_config(config).requires_grad_(False)
    save_model(reference, directory / "model.safetensors")
    assert "model.embed_tokens.weight" not in load_file(directory / "model.safetensors")
    logits = export_and_load(directory, tmp_path).forward([[5, 9, 17]])[0][0]
    assert_close(softmax(logits), reference(torch.tensor([[5, 9, 17]])).logits[0, -1].softmax(0), 1e-6)
