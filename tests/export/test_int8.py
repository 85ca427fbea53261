import json

import numpy as np
import onnx
import pytest

import sr_packs
from sr_export.cli import main
from sr_export.errors import ExportError
from sr_export.graph import Graph, blockwise, rounding
from sr_export.graph.blocks import project
from sr_export.pipeline import ExportOptions, export
from sr_export.quantization import drift, evaluation_set
from sr_packs.manifest import Manifest
from sr_providers import Runtime
from tests.samples import QUESTIONS, REQUEST, URGENT, assert_close, probabilities, words
from tests.standins.media import picture


@pytest.fixture(scope="module")
def d3_int8(d3_checkpoint, tmp_path_factory):
    options = ExportOptions(
        tmp_path_factory.mktemp("int8") / "d3", precision="int8", accept_drift=True, calibration="none"
    )
    return sr_packs.load(export(str(d3_checkpoint), options))


@pytest.fixture
def int8_flags(d3_checkpoint, tmp_path):
    return [str(d3_checkpoint), "--output", str(tmp_path / "pack"), "--precision", "int8", "--calibration", "none"]


@pytest.mark.parametrize("width", [256, 96, 7])
def test_matmul_tolerates_outliers_and_rows_of_any_scale(tmp_path, width):
    random = np.random.default_rng(0)
    matrix, x = random.standard_normal((40, width), np.float32), random.standard_normal((4, width), np.float32)
    if width > 7:  # An odd width cannot be rotated.
        x[:, 3] *= 100
        matrix[:, 3] /= 100
    x *= np.float32([[1e-6], [1], [1e6], [0]])
    graph = Graph(tmp_path / "g.onnx", "int8")
    graph.add_output("y", project(graph.add_input("x", "rows", width), matrix), "rows", 40)
    graph.save()
    error = Runtime().open(tmp_path / "g.onnx").run({"x": x})["y"] - x @ matrix.T
    # Weights in 7 bits leave about 2% of the input's size; an outlier's part of that cannot be rotated away.
    assert (np.abs(error).mean(axis=1) <= 0.02 * np.linalg.norm(x, axis=1)).all()


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("width", [256, 48])
def test_blockwise_matmul_matches_its_rounded_weights(tmp_path, width, bits):
    random = np.random.default_rng(0)
    integers = random.integers(-(2 ** (bits - 1)), 2 ** (bits - 1), (40, width // 16, 16))
    integers[:, :, 0] = -(2 ** (bits - 1))  # With the extreme in every block, rounding changes no weight.
    matrix = (integers.reshape(40, width) * random.standard_normal((40, 1))).astype(np.float32)
    x = random.standard_normal((3, width), np.float32) * np.float32([[1e-3], [1], [1e3]])
    graph = Graph(tmp_path / "g.onnx", "int8")
    graph.add_output("y", blockwise.project(graph.add_input("x", "rows", width), matrix, bits), "rows", 40)
    graph.save()
    expected = x @ matrix.T
    error = Runtime().open(tmp_path / "g.onnx").run({"x": x})["y"] - expected
    # What remains is the input's own rounding to 8 bits.
    assert (np.linalg.norm(error, axis=1) < 0.01 * np.linalg.norm(expected, axis=1)).all()


def test_width_not_divisible_by_the_block_size_is_rejected(tmp_path):
    x = Graph(tmp_path / "g.onnx", "int8").add_input("x", "rows", 24)
    with pytest.raises(ExportError, match=r"width of 24.*leave out --precision"):
        blockwise.project(x, np.ones((8, 24), np.float32), 8)


def test_no_weight_can_saturate(d3_int8):
    for name in d3_int8.manifest.graphs.values():
        constants = map(onnx.numpy_helper.to_array, onnx.load(d3_int8.folder / name).graph.initializer)
        assert {int(np.abs(weights).max()) for weights in constants if weights.dtype == np.int8} == {63}


def test_batching_and_prefix_sharing_change_no_output(d3_int8):
    states = ["hi", words(400), words(3)]
    rows = [row for state in states for row in d3_int8.prepare(state, QUESTIONS).rows]
    unbatched = [d3_int8.forward([d3_int8.prepare(s, {"q": q}).rows[0]])[0] for s in states for q in QUESTIONS.values()]
    assert_close(np.concatenate(d3_int8.forward(rows)), np.concatenate(unbatched), 1e-5)


def test_the_recorded_drift_is_the_real_one(d3_int8, d3_model):
    requests = list(evaluation_set.build_default_set(d3_model).requests.values())
    assert len({json.dumps(request["state"]) for request in requests}) >= 200
    pairs = [[probabilities(model.system_one(**request)) for model in (d3_model, d3_int8)] for request in requests]
    recorded = d3_int8.manifest.drift
    assert recorded.samples == len(pairs)
    assert recorded.agreement == pytest.approx(np.mean([a.argmax() == b.argmax() for a, b in pairs]))
    assert recorded.max_shift == pytest.approx(max(np.abs(a - b).max() for a, b in pairs), abs=1e-6)
    assert d3_int8.system_one(**REQUEST, images=[picture(64, 64)])["answers"].keys() == QUESTIONS.keys()


def test_the_starter_passes_on_its_real_weights(tmp_path):
    model = sr_packs.load(
        export("google/flan-t5-base", ExportOptions(tmp_path / "pack", precision="int8", calibration="none"))
    )
    assert model.manifest.drift.agreement >= 0.97
    assert model.manifest.drift.mean_shift < 0.02
    rows = [row for state in ("hi", words(300)) for row in model.prepare(state, QUESTIONS).rows]
    assert_close(np.concatenate(model.forward(rows)), np.concatenate([model.forward([row])[0] for row in rows]))


def test_accept_drift_keeps_the_pack_and_limits_evaluation_time(int8_flags, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(drift, "ACCEPT_DRIFT_TIMEOUT_SECONDS", 0)
    monkeypatch.setattr(rounding, "round_to_nearest", lambda m, *_: (np.sign(m).astype(np.int8), np.abs(m).max(axis=1)))
    assert main(int8_flags) == 1
    assert "under the 97% required" in capsys.readouterr().err
    assert not (tmp_path / "pack").exists()
    assert main([*int8_flags, "--accept-drift"]) == 0
    assert Manifest.read(tmp_path / "pack").drift.samples == 1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_custom_evaluation_set(int8_flags, tmp_path, encoding):
    lines = [
        json.dumps(REQUEST | {"model": "any"}),
        "",
        json.dumps({"state": "é\u2028", "questions": {"q": URGENT}}, ensure_ascii=False),
    ]
    (tmp_path / "mine.jsonl").write_text("\r\n".join(lines), encoding)
    assert main([*int8_flags, "--accept-drift", "--panel", str(tmp_path / "mine.jsonl")]) == 0
    recorded = Manifest.read(tmp_path / "pack").drift
    assert (recorded.panel, recorded.samples) == ("mine.jsonl", 4)


@pytest.mark.parametrize(
    "line",
    [
        "{",
        "[]",
        '{"state": "x"}',
        json.dumps(REQUEST | {"state": words(9000), "x": 1}),
        json.dumps(REQUEST).replace("{", '{"state": "x", ', 1),
    ],
    ids=range(5),
)
def test_invalid_request_error_names_its_line(int8_flags, tmp_path, capsys, line):
    (tmp_path / "mine.jsonl").write_text(f"{json.dumps(REQUEST)}\n{line}\n")
    assert main([*int8_flags, "--panel", str(tmp_path / "mine.jsonl")]) == 1
    assert "line 2 of" in capsys.readouterr().err


def test_drift_flags_need_int8(d3_checkpoint, capsys):
    assert main([str(d3_checkpoint), "--accept-drift"]) == 1
    assert "--precision int8" in capsys.readouterr().err
