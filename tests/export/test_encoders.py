import hashlib
import json
import shutil
import subprocess
from pathlib import Path

import pytest
import transformers

import sr_packs
from sr_export.cli import main
from sr_packs.manifest import Manifest
from tests.environments import create_environment
from tests.samples import MARCO, MINILM, TEXTS, assert_close, edit_json, words

NLI = "cross-encoder/nli-deberta-v3-xsmall"


@pytest.mark.parametrize(
    ("name", "file", "change", "message"),
    [
        (
            "dense",
            "1_Pooling/config.json",
            {"pooling_mode_max_tokens": True},
            "the pooling is ['cls_token', 'max_tokens']",
        ),
        ("dense", "2_Dense/config.json", {"activation_function": "os.system"}, "activation is 'system'"),
        ("dense", "2_Dense/config.json", {"out_features": 5}, "has the shape [24, 32]"),
        ("dense", "config.json", {"position_embedding_type": "relative_key"}, "'relative_key', which is not"),
        ("dense", "config.json", {"num_hidden_layers": 4}, "encoder.layer.4."),
        ("dense", "config_sentence_transformers.json", {"truncate_dim": 8}, "truncate_dim is 8"),
        ("dense", "config.json", {"model_type": "electra"}, 'pip install "optimum-onnx'),
        ("domain", "config.json", {"architectures": ["ModernBertForQuestionAnswering"]}, "task is not implemented"),
        ("domain", "config.json", {"problem_type": "regression"}, "'regression'"),
        ("domain", "config.json", {"id2label": {"0": "a", "2": "b", "3": "c"}}, "give each index"),
        ("pii", "config.json", {"id2label": {"0": "O", "1": "S-GPE"}}, "'S-GPE' would make no span"),
        ("hazard", "operating_point.json", {"thresholds": [0.5]}, "a threshold for each"),
        ("hazard", "operating_point.json", {"comparison": "<"}, "comparison is '<'"),
        ("halu", "operating_point.json", {"input_pair": ["{context.__class__}", ""]}, "input_pair starts with"),
        ("embedding", "matryoshka_config.json", {"layer_indices": [9]}, "layer 9, outside 1 to 5"),
        ("qwen3", "config.json", {"rope_parameters": {"rope_type": "yarn"}}, "'yarn'"),
    ],
)
def test_unsupported_setting_is_rejected(source_of, tmp_path, capsys, name, file, change, message):
    directory = shutil.copytree(source_of(name), tmp_path / name)
    edit_json(directory / file, lambda fields: fields.update(change))
    assert main([str(directory), "--output", str(tmp_path / "pack")]) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "pack").exists()


def test_unknown_module_is_rejected(source_of, tmp_path, capsys):
    directory = shutil.copytree(source_of("dense"), tmp_path / "dense")
    edit_json(directory / "modules.json", lambda modules: modules[2].update(type="custom.Dense"))
    assert main([str(directory), "--output", str(tmp_path / "pack")]) == 1
    assert "custom.Dense" in capsys.readouterr().err


def test_a_classifier_has_upstreams_identity_and_velas_limit(source_of, pack_of):
    names = ["config", "operating_point", "special_tokens_map", "tokenizer", "tokenizer_config"]
    names = [*(f"{name}.json" for name in names), "model.safetensors"]
    files = {name: hashlib.sha256(Path(source_of("hazard"), name).read_bytes()).hexdigest() for name in names}
    listing = json.dumps({"format": "task-heads/1", "files": files}, sort_keys=True, separators=(",", ":"))
    manifest = Manifest.read(pack_of("hazard"))
    assert manifest.model_sha256 == hashlib.sha256(listing.encode()).hexdigest()
    assert manifest.limits.default_input_tokens == 32768
    assert Manifest.read(pack_of(MINILM)).licence == "apache-2.0"


@pytest.mark.parametrize(
    ("name", "measure", "min_agreement"),
    [
        (MINILM, "cosine", 0.995),
        (MARCO, "ranked pairs", 0.97),
        ("domain", "labels", 0.8),
        ("hazard", "label sets", 0.8),
        ("roberta", "span sets", 0.3),
        ("halu", "span sets", 0.1),
        ("qwen3", "cosine", 0.99),
    ],
)
def test_int8_is_measured_by_its_task_and_is_batch_invariant(model_of, name, measure, min_agreement):
    model = model_of(name, "int8")
    drift = model.manifest.drift
    assert (drift.measure, drift.samples >= 200, drift.max_shift > 0) == (measure, True, True)
    assert drift.agreement >= min_agreement
    rows = [
        model.fitter(None, "truncate").fit(model.tokenizer.read(text, 512))[0] for text in ("hi", words(400), *TEXTS)
    ]
    for batched, row in zip(model.forward(rows), rows, strict=True):
        assert_close(batched, model.forward([row])[0])


def test_encoder_with_custom_evaluation_set(source_of, tmp_path, capsys):
    flags = [source_of("domain"), "--output", str(tmp_path / "pack"), "--precision=int8", "--accept-drift"]
    flags.append("--calibration=none")
    (tmp_path / "mine.jsonl").write_text(json.dumps({"input": TEXTS, "model": "any"}))
    assert main([*flags, "--panel", str(tmp_path / "mine.jsonl")]) == 0
    assert Manifest.read(tmp_path / "pack").drift.samples == len(TEXTS)
    (tmp_path / "mine.jsonl").write_text(json.dumps({"query": "a", "documents": TEXTS}))
    assert main([*flags, "--panel", str(tmp_path / "mine.jsonl")]) == 1
    assert "line 1 of mine.jsonl cannot be answered" in capsys.readouterr().err


def test_optimum_exports_in_a_separate_environment(tmp_path):
    python = create_environment("optimum")
    process = subprocess.run(
        [python, "-m", "sr_export", NLI, "--output", tmp_path / "pack"], capture_output=True, text=True
    )
    assert "agrees with Transformers" in process.stderr and not process.returncode, process.stderr

    model = sr_packs.load(tmp_path / "pack")  # Here, where there is no Optimum.
    tokenizer = transformers.AutoTokenizer.from_pretrained(NLI)
    reference = transformers.AutoModelForSequenceClassification.from_pretrained(NLI).requires_grad_(False)
    pairs = [(text, "Two people met.") for text in (*TEXTS[:2], "yo", words(450))]
    results = model.classify([{"text": text, "text_pair": pair} for text, pair in pairs])["results"]
    for pair, result in zip(pairs, results, strict=True):
        assert_close(
            result["probabilities"], reference(**tokenizer(*pair, return_tensors="pt")).logits[0].softmax(0), 1e-3
        )
    questions = {
        "topic": {
            "type": "choice",
            "instructions": "This is about {label}.",
            "criteria": dict.fromkeys(["sport", "money"]),
        },
        "paid": {"type": "noul", "instructions": "The customer paid."},
    }
    answers = model.system_one(state="The customer paid the invoice twice.", questions=questions)["answers"]
    assert answers["topic"]["choice"] == "money" and answers["paid"]["noul"] > 0.9
