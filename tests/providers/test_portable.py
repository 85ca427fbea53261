"""The portable target, length buckets, float16 and the choice of a device, as far as a CPU can show them."""

from dataclasses import replace

import numpy as np
import onnx
import pytest

import sr_packs
from sr_export.graph import Graph, delta_rule
from sr_export.pipeline import ExportOptions, export
from sr_packs.loading import load_folder
from sr_packs.model import LoadOptions
from sr_providers import CPU, Device, Runtime, buckets, devices
from sr_service.cli.serve import main
from tests.samples import QUESTIONS, REQUEST, TEXTS, assert_close, probabilities, words
from tests.standins.media import picture

BUCKETED = Device(replace(CPU.provider, name="shapes", bucketed_units=".*"))
FIXED = Device(replace(BUCKETED.provider, needs_fixed_lengths=True))
PLUGIN = """
from sr_providers import Provider
row = Provider(
    name="mine", execution_provider="CPUExecutionProvider", wheel="mine", auto_units=("",), bucketed_units="",
    precisions=("float32", "float16"),
)
"""


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    """A package that adds a provider, installed for one test."""
    (tmp_path / "my_provider.py").write_text(PLUGIN)
    (tmp_path / "mine-1.dist-info").mkdir()
    (tmp_path / "mine-1.dist-info/METADATA").write_text("Name: mine\nVersion: 1")
    (tmp_path / "mine-1.dist-info/entry_points.txt").write_text("[sr_onnx.providers]\nmine = my_provider:row")
    monkeypatch.syspath_prepend(tmp_path)
    devices.providers.cache_clear()
    yield
    devices.providers.cache_clear()


def assert_standard(model):
    assert (model.manifest.target, model.manifest.operators) == ("portable", [])
    for name in model.manifest.graphs.values():
        onnx.checker.check_model(model.folder / name)
        assert [(o.domain, o.version) for o in onnx.load(model.folder / name).opset_import] == [("", 18)]


@pytest.mark.parametrize("name", ["safety", "pii", "embedding", "reranker", "qwen3", "dense"])
def test_portable_encoders_match_transformers_and_ignore_buckets(name, source_of, tmp_path):
    pack = export(source_of(name), ExportOptions(tmp_path / "pack", target="portable", against_reference=True))
    model, bucketed = sr_packs.load(pack), load_folder(pack, Runtime(BUCKETED), LoadOptions(warm_up_tokens=128))
    assert_standard(model)
    rows = [model.fitter(None, None).fit(model.tokenizer.read(text, 512))[0] for text in TEXTS]
    for found, expected in zip(bucketed.forward(rows), model.forward(rows), strict=True):
        assert_close(found, expected)


def test_portable_t5_matches_transformers(tmp_path, t5_model):
    pack = export("google/flan-t5-small", ExportOptions(tmp_path / "pack", target="portable", against_reference=True))
    bucketed = load_folder(pack, Runtime(BUCKETED), LoadOptions(warm_up_tokens=128))
    assert_standard(bucketed)
    assert_close(probabilities(bucketed.system_one(**REQUEST)), probabilities(t5_model.system_one(**REQUEST)))


def test_d3_in_buckets_meets_few_shapes(d3_portable, d3_model, monkeypatch):
    model, shapes = load_folder(d3_portable, Runtime(BUCKETED), LoadOptions()), set()
    assert_standard(model)
    trunk = model.graph("trunk")
    run = trunk._run_to_host
    monkeypatch.setattr(
        trunk, "_run_to_host", lambda inputs: shapes.add(tuple(x.shape for x in inputs.values())) or run(inputs)
    )
    for count in (1, 9, 30, 64, 200, 700):
        request = {"state": words(count), "questions": QUESTIONS, "images": [picture(300, 230)] * (count == 9)}
        assert_close(probabilities(model.system_one(**request)), probabilities(d3_model.system_one(**request)))
    assert len(shapes) <= 4


def test_a_session_for_each_bucket_answers_alike_and_has_no_node_that_depends_on_a_length(d3_portable, d3_model):
    model = load_folder(d3_portable, Runtime(FIXED), LoadOptions())
    for count in (9, 200, 9):
        request = {"state": words(count), "questions": QUESTIONS, "images": [picture(300, 230)] * (count == 200)}
        assert_close(probabilities(model.system_one(**request)), probabilities(d3_model.system_one(**request)))
    for name in model.manifest.graphs:
        graph = model.graph(name)
        session = graph._get_bucket_session(frozenset(buckets.shortest(graph.input_shapes).items())).handle
        kinds = {node.op_type for part in session.get_provider_graph_assignment_info() for node in part.get_nodes()}
        assert "MatMul" in kinds
        assert not kinds & {"Shape", "Range"}


def test_chat_in_a_session_for_each_bucket_writes_the_same_text(pack_of):
    pack = pack_of("qwen3-chat", "float32", "portable")
    params = sr_packs.SamplingParams(temperature=0, max_tokens=70, ignore_eos=True)
    free, fixed = (load_folder(pack, Runtime(device), LoadOptions()) for device in (CPU, FIXED))
    assert fixed.generate(words(70), params)["choices"] == free.generate(words(70), params)["choices"]


def test_the_chunked_delta_rule_holds_where_keys_repeat_and_nothing_decays(tmp_path):
    random = np.random.default_rng(0)
    keys = 1 + 0.01 * random.standard_normal((150, 8), np.float32)
    inputs = {
        "k": keys / np.linalg.norm(keys, axis=1, keepdims=True),
        "v": random.standard_normal((150, 8), np.float32),
    }
    inputs |= {"decay": np.zeros((150, 1), np.float32), "beta": np.ones((150, 1), np.float32)}
    graph = Graph(tmp_path / "g.onnx", "float32", "portable")
    k, v, decay, beta = (graph.add_input(name, "tokens", x.shape[1]) for name, x in inputs.items())
    graph.add_output("y", delta_rule._apply_delta_rule(k, k, v, None, decay, beta, 1)[0], "tokens", 8)
    graph.save()
    # With beta 1, a unit key reads back exactly the value that it has just written.
    assert_close(Runtime().open(tmp_path / "g.onnx").run(inputs)["y"] * 8**0.5, inputs["v"])


def test_portable_int8_equals_the_cpu_targets(model_of):
    assert_standard(portable := model_of("qwen3", "int8", "portable"))
    assert portable.manifest.drift.agreement == pytest.approx(
        model_of("qwen3", "int8").manifest.drift.agreement, abs=1e-4
    )


def test_a_plugin_is_a_device_and_float16_rounds_the_products(plugin, d3_portable, capsys):
    assert main([str(d3_portable), "--device", "mine", "--dtype", "float16", "--warm-up-tokens", "128", "--check"]) == 0
    report = capsys.readouterr().out
    assert "reproduces its known answers on mine" in report and "vision: " in report
    assert all(1e-6 < float(line.split()[2]) < 0.01 for line in report.splitlines() if "from the CPU" in line)


def test_auto_takes_an_accelerator_only_where_the_pack_suits_it_and_passes(
    plugin, d3_portable, d3_pack, monkeypatch, caplog
):
    assert [str(sr_packs.load(pack).runtime.device) for pack in (d3_portable, d3_pack)] == ["mine", "cpu"]
    with pytest.raises(sr_packs.PackError, match=r"mine lacks the operator .* --target portable"):
        sr_packs.load(d3_pack, device="mine")
    monkeypatch.setattr("sr_providers.buckets.cut", lambda *given, cut=buckets.cut: -cut(*given))
    assert sr_packs.load(d3_portable).runtime.device == CPU
    assert "Passing over mine" in caplog.text


def test_a_provider_that_takes_no_heavy_node_is_refused(d3_portable):
    idle = Device(replace(CPU.provider, name="idle", execution_provider="AzureExecutionProvider"))
    with pytest.raises(sr_packs.PackError, match="idle takes none of the heavy nodes"):
        load_folder(d3_portable, Runtime(idle), LoadOptions())


def test_two_runtime_wheels_are_refused(d3_pack, tmp_path, monkeypatch):
    monkeypatch.setattr(devices, "installed_wheels", lambda: ["onnxruntime", "onnxruntime-gpu"])
    with pytest.raises(sr_packs.PackError, match="both installed"):
        sr_packs.load(d3_pack)
