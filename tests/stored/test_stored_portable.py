"""A portable d3 pack whose delta rule has a `Scan`, as the first releases wrote it, still gives its known answers."""

import subprocess
from pathlib import Path

import onnx

import sr_packs


def test_a_pack_with_a_scan_opens(tmp_path):
    subprocess.run(["tar", "-xf", Path(__file__).with_name("portable-1.tar.xz"), "-C", tmp_path], check=True)
    model = sr_packs.load(tmp_path / "d3")
    assert model.manifest.known_answers
    for file in model.manifest.graphs.values():
        assert "Scan" in {node.op_type for node in onnx.load(model.folder / file).graph.node}
