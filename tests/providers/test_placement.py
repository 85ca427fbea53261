"""The estimate of a graph's arithmetic, against formulas and real runs, and the settings of devices."""

import json
import math
from pathlib import Path

import numpy as np
import onnx.parser
import onnxruntime
import pytest
import yaml

import sr_packs
from sr_providers import arithmetic, devices
from sr_providers.devices import Device
from sr_router.plan.front_end_plan import Flags, compile_front
from sr_service.cli.serve import main
from tests.samples import MINILM

# It rounds the length up to chunks of 48, by a shape that the graph computes, and multiplies once for each chunk.
CHUNKED = """
<ir_version: 8, opset_import: ["": 18]>
chunked (float[tokens, 8] x, float[8, 4] first, float[4, 5] matrix) => (float[tokens, 5] y)
<int64[1] size = {48}, int64[3] zeros = {0, 0, 0}, int64[3] by_chunk = {-1, 48, 8}, int64[2] flat = {-1, 4},
 int64[4] order = {0, 1, 3, 2}>
{
    length = Shape<end = 1>(x)
    negative = Neg(length)
    missing = Mod(negative, size)
    unordered = Concat<axis = 0>(zeros, missing)
    pads = Gather(unordered, order)
    padded = Pad(x, pads)
    chunks = Reshape(padded, by_chunk)
    [loop] last, outputs = Scan<num_scan_inputs = 1, body = step (float[] state, float[] chunk) => (float[] kept, float[] out) {
        [inside] out = MatMul(chunk, state)
        kept = Identity(state)
    }>(first, chunks)
    rows = Reshape(outputs, flat)
    [after] y = MatMul(rows, matrix)
}
"""  # noqa: E501


def test_a_loops_body_counts_once_for_each_turn(tmp_path):
    onnx.save(onnx.parser.parse_model(CHUNKED), tmp_path / "g.onnx")
    heavy = {n.name: (n.multiply_adds, n.parent) for n in arithmetic.nodes(tmp_path / "g.onnx") if n.multiply_adds}
    assert heavy == {"inside": (6 * 48 * 8 * 4, "loop"), "after": (6 * 48 * 4 * 5, None)}


@pytest.mark.parametrize("target", ["cpu", "portable"])
def test_an_encoders_arithmetic_is_that_of_its_architecture(pack_of, target):
    nodes = arithmetic.nodes(pack_of(MINILM, "float32", target) / "layers_6.onnx")
    a_token = 4 * 384 * 384 + 2 * 384 * 1536 + 2 * 256 * 384
    assert sum(node.multiply_adds for node in nodes) == pytest.approx(6 * 256 * a_token, rel=1e-3)


@pytest.mark.parametrize("option", [{"min_device_share": 1.5}, {"min_device_share": np.nan}, {"compile_cache_gib": -1}])
def test_python_options_out_of_range_are_refused(d3_pack, option):
    with pytest.raises(sr_packs.PackError, match=f"{next(iter(option))} is"):
        sr_packs.load(d3_pack, **option)


def test_chat_is_refused_by_name_where_each_change_of_shape_loads_a_program(pack_of, monkeypatch):
    monkeypatch.setattr(Device, "missing", None)
    with pytest.raises(sr_packs.PackError, match="rocm:0 does not run chat models"):
        sr_packs.load(pack_of("qwen3-chat", "float32", "portable"), device="rocm")


@pytest.mark.parametrize(("name", "key"), [("rocm", "migraphx_model_cache_dir"), ("coreml", "ModelCacheDirectory")])
def test_a_providers_cache_option_is_added_to_its_others(name, key, tmp_path):
    provider = devices.providers()[name]
    options = provider.options("0", 1)
    assert provider.with_cache(options, tmp_path) == {**options, key: str(tmp_path)}


def test_warming_up_past_the_longest_pass_is_refused(d3_pack, capsys):
    assert main([str(d3_pack), "--max-model-len", "1024", "--warm-up-tokens", "2048", "--dry-run"]) == 1
    assert "give at most 1024" in capsys.readouterr().err


def test_a_deployment_passes_its_share_to_its_worker(d3_pack, tmp_path):
    deployments = {"primary": {"artifact": str(d3_pack), "min_device_share": 0.5}}
    (tmp_path / "config.yaml").write_text(yaml.safe_dump({"global": {"model_catalog": {"deployments": deployments}}}))
    plan = compile_front(Flags(config=tmp_path / "config.yaml", engine=True), {})
    (worker,) = plan.deployments["primary"].managed
    assert "--min-device-share=0.5" in worker.arguments and worker.plan.models[0].load.min_device_share == 0.5


@pytest.mark.parametrize("name", ["stem", "trunk"])
def test_d3s_products_have_the_shapes_that_a_run_gives_them(d3_portable, name, tmp_path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_profiling = True
    options.profile_file_prefix = str(tmp_path / "profile")
    session = onnxruntime.InferenceSession(d3_portable / f"{name}.onnx", options)
    lengths = {"tokens": arithmetic.TOKENS, "blocks": 1, "rows": 1}
    zeros = {}
    for arg in session.get_inputs():
        shape = [lengths.get(axis, axis) for axis in arg.shape]
        zeros[arg.name] = np.zeros(shape, np.int64 if "int64" in arg.type else np.float32)
    session.run(None, zeros)

    counted = 0
    for event in json.loads(Path(session.end_profiling()).read_text()):
        facts = event["args"]
        if facts.get("op_name") == "MatMul":
            left, output = (facts[side][0]["float"] for side in ("input_type_shape", "output_type_shape"))
            counted += math.prod(output) * left[-1]
    nodes = arithmetic.nodes(d3_portable / f"{name}.onnx")
    assert sum(node.multiply_adds for node in nodes if node.name.startswith("MatMul")) == counted > 0
