"""Exporting vela3-fast: its adapters, and the packages that are rejected."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from sr_export.cli import main
from tests.samples import edit_json
from tests.standins import vela3


def test_adapters_keep_their_shared_layers_low_rank_and_can_be_int8(source_of, pack_of, model_of):
    weights = [path for path in pack_of("vela3").iterdir() if path.suffix == ".npy" and path.stem != "embeddings"]
    assert (
        len(weights) == 9
        and sum(np.load(path).nbytes for path in weights)
        < sum(p.stat().st_size for p in Path(source_of("vela3")).glob("*_adapter*")) / 2
    )
    assert model_of("vela3", "int8").manifest.drift.agreement > 0.8


def rewrite_tensors(path, change, metadata):
    tensors = load_file(path)
    change(tensors)
    save_file(tensors, path, metadata)


def edit_config(file, **fields):
    return lambda directory: edit_json(directory / file, lambda config: config.update(fields))


LORA = {"lora_rank": "4", "lora_alpha": "8"}


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda f: edit_json(f / "vela3_config.json", lambda c: c.update(format="vela3/3")), "format is 'vela3/3'"),
        (lambda f: edit_json(f / "vela3_config.json", lambda c: c["adapters"]["span"].update(file="../x")), "outside"),
        (lambda f: edit_json(f / "config.json", lambda c: c.update(attention_windows=[None])), "each of 6 layers"),
        (edit_config("config.json", mlp_bias=True), "mlp_bias is True"),
        (edit_config("config.json", rope_scaling={"type": "linear", "factor": 2}), "rope_scaling.type is 'linear'"),
        (
            edit_config("config.json", rope_parameters={"full_attention": {"rope_type": "yarn"}}),
            "rope_parameters.full_attention.rope_type is 'yarn'",
        ),
        (
            lambda f: edit_json(f / "vela3_config.json", lambda c: c["span"]["router_label_sets"].update(law=["a"])),
            "router_label_sets is 'law'",
        ),
        (
            lambda f: rewrite_tensors(f / vela3.file_of("span"), lambda t: t.update(spare=torch.ones(1)), LORA),
            "such as spare",
        ),
        (
            lambda f: rewrite_tensors(
                f / vela3.file_of("span"), lambda t: t.pop("encoder.layers.0.mlp.up_proj.lora_A"), LORA
            ),
            "no tensor",
        ),
        (lambda f: rewrite_tensors(f / vela3.file_of("span"), len, None), "no lora_rank"),
        (lambda f: (f / "SHA256SUMS").write_text(f"{'0' * 64}  ner_adapter.safetensors\n"), "ner_adapter.*SHA-256"),
    ],
)
def test_invalid_package_is_rejected(source_of, tmp_path, capsys, corrupt, message):
    corrupt(directory := shutil.copytree(source_of("vela3"), tmp_path / "v"))
    assert main([str(directory), "--output", str(tmp_path / "pack")]) == 1
    assert re.search(message, capsys.readouterr().err)
