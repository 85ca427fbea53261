"""Each family's portable graphs, checked against the MIGraphX and CoreML rules of `provider_rules.py`."""

import numpy as np
import onnx
import onnxruntime
import pytest
import transformers

from sr_export.graph import Graph, portable
from sr_export.pipeline import ExportOptions, export
from tests.export.provider_rules import check_coreml_support, check_migraphx_support
from tests.samples import MINILM
from tests.standins.omni import Omni

ENCODERS = ["domain", "safety", "pii", "reranker", "qwen3", "dense", "vela3"]
CHAT_MODELS = ["llama-chat", "qwen2-chat", "qwen3-chat"]
# CoreML has no logarithm. Nothing follows these two, so they leave the rest of T5's decoder in one partition.
T5_TAIL = ["it has no LogSoftmax", "it has no GatherElements"]


def load_optimized(path, temp_directory, length=None):
    """The graph as a provider receives it: after the basic optimizations, with every free axis of this length."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(temp_directory / "offered.onnx")
    if length:
        for value in onnx.load(path, load_external_data=False).graph.input:
            for axis in value.type.tensor_type.shape.dim:
                if axis.dim_param:
                    options.add_free_dimension_override_by_name(axis.dim_param, length)
    onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return onnx.load(options.optimized_model_filepath, load_external_data=False)


def find_unsupported(path, temp_directory, length=128):
    return {
        "MIGraphX": list(check_migraphx_support(load_optimized(path, temp_directory).graph)),
        "CoreML": list(check_coreml_support(load_optimized(path, temp_directory, length))),
    }


def assert_fully_supported(pack, temp_directory, length=128):
    unsupported = {path.name: find_unsupported(path, temp_directory, length) for path in pack.glob("*.onnx")}
    assert unsupported
    assert unsupported == {name: {"MIGraphX": [], "CoreML": []} for name in unsupported}


@pytest.mark.parametrize("name", [*ENCODERS, *CHAT_MODELS])
def test_encoders_and_chat_models(name, pack_of, tmp_path):
    assert_fully_supported(pack_of(name, "float32", "portable"), tmp_path)


@pytest.mark.parametrize("length", [64, 512, portable.MAX_TOKENS])
def test_d3_in_the_smallest_and_largest_buckets(length, d3_portable, tmp_path):
    assert_fully_supported(d3_portable, tmp_path, length)


@pytest.mark.parametrize("variant", ["nano", "mini"])
def test_omni(variant, tmp_path):
    source = Omni(tmp_path / variant, variant).folder
    assert_fully_supported(export(str(source), ExportOptions(tmp_path / "pack", target="portable")), tmp_path)


def test_mpnet(pack_of, tmp_path):
    config = transformers.MPNetConfig(hidden_size=16, num_hidden_layers=2, num_attention_heads=2, intermediate_size=16)
    transformers.MPNetForSequenceClassification(config).save_pretrained(tmp_path / "mpnet")
    transformers.AutoTokenizer.from_pretrained(MINILM).save_pretrained(tmp_path / "mpnet")
    assert_fully_supported(pack_of(str(tmp_path / "mpnet"), "float32", "portable"), tmp_path)


def test_t5_up_to_its_last_two_nodes(pack_of, tmp_path):
    pack = pack_of("google/flan-t5-small", "float32", "portable")
    assert find_unsupported(pack / "encoder.onnx", tmp_path) == {"MIGraphX": [], "CoreML": []}
    decoder = find_unsupported(pack / "decoder.onnx", tmp_path)
    assert decoder["MIGraphX"] == []
    assert [entry.partition(": ")[2] for entry in decoder["CoreML"]] == T5_TAIL


@pytest.mark.parametrize(
    ("build", "provider", "reason"),
    [
        (lambda x: x.op("Hardmax"), "MIGraphX", "it has no Hardmax"),
        (lambda x: x.op("Slice", [0], x.op("ArgMax").op("ReduceMax", [0], keepdims=0), [0]), "MIGraphX", "the data"),
        (lambda x: x.op("Floor"), "CoreML", "it has no Floor"),
        (lambda x: (x @ np.eye(4, dtype=np.float32)).op("Add", x), "CoreML", "not a constant"),
        (lambda x: x.reshape(-1, 1, 1, 1, 2, 2).op("Exp").reshape(-1, 4), "CoreML", "too many axes"),
    ],
)
def test_provider_rules_detect_unsupported_nodes(build, provider, reason, tmp_path):
    graph = Graph(tmp_path / "graph.onnx", "float32", "portable")
    graph.add_output("y", build(graph.add_input("x", "tokens", 4)), "rows", 4)
    graph.save()
    assert any(reason in entry for entry in find_unsupported(tmp_path / "graph.onnx", tmp_path)[provider])
