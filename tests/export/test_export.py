import json
import resource
import shutil
import subprocess
import sys

import msgspec
import pytest
from safetensors.numpy import load_file, save_file

import sr_packs
from sr_export.architectures import qwen3_5
from sr_export.architectures.d3_config import DecisionConfig, ModelConfig
from sr_export.cli import main
from sr_export.staging import staged
from sr_packs import catalog
from sr_packs.manifest import Manifest, sha256
from tests.samples import ROOT, edit_json, shared_json
from tests.standins import d3

SHARD = "model-00001-of-00001.safetensors"


@pytest.fixture
def checkpoint(d3_checkpoint, tmp_path):
    return shutil.copytree(d3_checkpoint, tmp_path / "tuned")


def read_files(directory):
    return {str(path.relative_to(directory)): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def edit_tensors(checkpoint, change):
    tensors = load_file(checkpoint / SHARD)
    change(tensors)
    save_file(tensors, checkpoint / SHARD)


def edit_decision_config(**changes):
    return lambda directory: edit_json(directory / "decision_config.json", lambda fields: fields.update(changes))


def edit_text_config(**changes):
    return lambda directory: edit_json(directory / "config.json", lambda fields: fields["text_config"].update(changes))


def truncate_file(name):
    return lambda directory: (directory / name).write_bytes((directory / name).read_bytes()[:-200])


def test_an_export_describes_itself_and_is_listed(checkpoint, store, capsys):
    (checkpoint / "LICENSE").write_text("terms")
    assert main([str(checkpoint)]) == 0
    manifest = Manifest.read(store / "tuned")
    assert (manifest.format_version, manifest.family, manifest.limits.default_input_tokens) == (1, "decision3", 8192)
    assert manifest.files == {p.name: sha256(p) for p in (store / "tuned").iterdir() if p.name != "pack.json"}
    assert "LICENSE" in manifest.files
    assert main(["--list"]) == 0
    listing = capsys.readouterr().out
    assert "vllm-sr/d3-edge" in listing
    assert f"from {checkpoint}" in listing


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (
            edit_decision_config(attention_mode="prefix_bidir"),
            "attention_mode is 'prefix_bidir', which is not implemented",
        ),
        (edit_decision_config(attention_mode="causal"), "attention_mode is 'causal'"),
        (edit_decision_config(prompt_layout="header-v1"), "prompt_layout is 'header-v1'"),
        (edit_decision_config(temperature=0), "temperature is 0"),
        (edit_decision_config(token_ids=list(range(255))), "the code 'A' tokenizes to"),
        (edit_text_config(hidden_act="gelu"), "hidden_act is 'gelu'"),
        (edit_text_config(intermediate_size=80), "has the shape [96, 64] where the config implies [80, 64]"),
        (edit_text_config(num_hidden_layers=3, layer_types=[d3.L, d3.L, d3.F]), "layers.3."),
        (lambda directory: (directory / "config.json").write_text('{"model_type": "mamba"}'), "architecture 'mamba'"),
        (truncate_file("config.json"), "config.json of"),
        (truncate_file("tokenizer.json"), "tokenizer.json"),
        (truncate_file(SHARD), SHARD),
        (lambda directory: (directory / SHARD).unlink(), f"has no {SHARD}"),
        (lambda directory: (directory / "decision_config.json").unlink(), "has no decision_config.json"),
        (
            lambda f: edit_tensors(f, lambda t: t.pop("language_model.norm.weight")),
            "no tensor language_model.norm.weight",
        ),
        (lambda f: edit_tensors(f, lambda t: t["language_model.norm.weight"].fill(float("nan"))), "not finite"),
        (
            lambda directory: (directory / "MODEL_MANIFEST.json").write_text(
                json.dumps({"files_sha256": {SHARD: "0" * 64}})
            ),
            "0" * 64,
        ),
    ],
)
def test_invalid_checkpoint_gives_one_error_and_preserves_the_pack(
    checkpoint, d3_pack, tmp_path, capsys, corrupt, message
):
    target = shutil.copytree(d3_pack, tmp_path / "out" / "pack")
    before = read_files(target.parent)
    corrupt(checkpoint)
    assert main([str(checkpoint), "--output", str(target)]) == 1
    assert message in capsys.readouterr().err.splitlines()[-1]
    assert read_files(target.parent) == before


def test_a_full_disk_gets_one_message(checkpoint, tmp_path):
    command = [sys.executable, "-m", "sr_export", checkpoint, "--output", tmp_path / "out" / "pack"]
    process = subprocess.run(
        command,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200_000,) * 2),
        capture_output=True,
        text=True,
    )
    assert process.returncode == 1
    assert "cannot write the pack" in process.stderr
    assert "Traceback" not in process.stderr
    assert list((tmp_path / "out").iterdir()) == []


def test_directory_with_other_files_is_never_replaced(checkpoint, capsys):
    before = read_files(checkpoint)
    assert main([str(checkpoint), "--output", str(checkpoint)]) == 1
    assert "would be lost" in capsys.readouterr().err
    assert read_files(checkpoint) == before


def test_a_pack_of_another_format_is_replaced(checkpoint, d3_pack, tmp_path):
    pack = shutil.copytree(d3_pack, tmp_path / "pack")
    edit_json(pack / "pack.json", lambda fields: fields.update(format_version=99))
    assert main([str(checkpoint), "--output", str(pack)]) == 0
    assert Manifest.read(pack).format_version == 1


def test_backup_left_by_a_killed_export_is_restored(d3_pack, tmp_path):
    shutil.copytree(d3_pack, tmp_path / ".pack.old")
    (tmp_path / ".pack.partial").mkdir()
    with pytest.raises(KeyboardInterrupt), staged(tmp_path / "pack"):
        raise KeyboardInterrupt
    assert [path.name for path in tmp_path.iterdir()] == ["pack"]
    assert read_files(tmp_path / "pack") == read_files(d3_pack)


def test_two_models_of_one_name_both_stay_in_the_store(checkpoint, store, tmp_path):
    same_name = shutil.copytree(checkpoint, tmp_path / "other" / "tuned")
    for source in (checkpoint, same_name, checkpoint):
        assert main([str(source)]) == 0
    assert len(list(store.iterdir())) == 2
    assert sr_packs.load(same_name).manifest.source.folder == str(same_name)


def test_against_reference_detects_an_incorrect_pack(checkpoint, tmp_path, monkeypatch, capsys):
    assert main([str(checkpoint), "--output", str(tmp_path / "right"), "--against-reference"]) == 0
    monkeypatch.setattr(qwen3_5, "silu", lambda x: x.op("Relu"))
    assert main([str(checkpoint), "--output", str(tmp_path / "wrong"), "--against-reference"]) == 1
    assert "differ from Transformers'" in capsys.readouterr().err
    assert not (tmp_path / "wrong").exists()


def test_against_reference_names_its_extra(checkpoint, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert main([str(checkpoint), "--against-reference"]) == 1
    error = capsys.readouterr().err
    assert 'run: pip install "' in error
    assert all(f'"{package}' in error for package in ("peft", "torch", "transformers"))


def test_real_configs_parse_and_match_the_tiny_models_tensors():
    config = shared_json("d3/config.json")
    assert msgspec.convert(config, ModelConfig).text_config.layer_types == d3.EDGE["layer_types"]
    assert len(msgspec.convert(shared_json("d3/decision_config.json"), DecisionConfig).codes) == 255
    names = d3.tensor_shapes(config["text_config"], config["vision_config"]).keys()
    assert names == shared_json("d3/model.safetensors.index.json")["weight_map"].keys()
    for name in ("config.json", "decision_config.json", "model.safetensors.index.json", "preprocessor_config.json"):
        assert catalog.built_in("vllm-sr/d3-edge").digests[name] == sha256(ROOT.parent / "shared/d3" / name)
