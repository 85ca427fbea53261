"""State that stays on its device, and graphs in their form for a GPU, against the pack's own graphs on the CPU.

These always run on the CPU provider, and also on a GPU where there is one.
"""

import tarfile
from dataclasses import replace
from itertools import product

import numpy as np
import pytest

import sr_packs
from sr_export.graph import Graph
from sr_packs.chat.batch import Batch
from sr_packs.errors import PackError
from sr_packs.loading import load_folder
from sr_packs.model import LoadOptions
from sr_providers import CPU, Device, ProviderError, Runtime
from tests.samples import QUESTIONS, ROOT, TEXTS, assert_close, probabilities, words
from tests.standins.media import picture

REWRITING_CPU = Device(replace(CPU.provider, name="rewriting", rewrites_graphs=True))
CUDA = Device.named("cuda")
DEVICES = [REWRITING_CPU] if CUDA.missing else [REWRITING_CPU, CUDA]
FLOAT32_TOLERANCE = 1e-4
FLOAT16_TOLERANCE = 0.02


@pytest.fixture(scope="module", params=product(DEVICES, (False, True)), ids=lambda case: f"{case[0]}-float16={case[1]}")
def runtime(request):
    device, float16 = request.param
    return Runtime(device, threads=1, float16=float16)


def load_pair(pack, runtime):
    return load_folder(pack, runtime, LoadOptions()), sr_packs.load(pack, device="cpu", threads=1)


def get_tolerance(runtime, scale=1):
    return (FLOAT16_TOLERANCE if runtime.float16 else FLOAT32_TOLERANCE) * max(1, scale)


def test_chain_of_encoder_graphs_matches_cpu(pack_of, runtime):
    model, reference = load_pair(pack_of("embedding"), runtime)
    assert len(model.manifest.graphs) > 1
    rows = [model.fitter(None, None).fit(model.tokenizer.read(text, 512))[0] for text in TEXTS]
    for actual, expected in zip(model.forward(rows), reference.forward(rows), strict=True):
        assert_close(actual, expected, get_tolerance(runtime, np.abs(expected).max()))


def test_d3_with_a_prompt_of_several_stem_runs_matches_cpu(d3_pack, runtime):
    request = {"state": words(700), "questions": QUESTIONS, "images": [picture(300, 230)]}
    actual, expected = (probabilities(model.system_one(**request)) for model in load_pair(d3_pack, runtime))
    assert_close(actual, expected, get_tolerance(runtime))


@pytest.mark.parametrize("name", ["llama-chat", "qwen2-chat", "qwen3-chat"])
def test_interleaved_generations_match_cpu(name, pack_of, runtime):
    """Sequences join, fork, outgrow the cache's capacity and reuse a prefix."""
    model, reference = load_pair(pack_of(name), runtime)
    random = np.random.default_rng(0)
    batch, jobs, sequences, deltas = model.batch(step_tokens=50), [], [], []
    prefix = random.integers(3, 250, 40).tolist()
    for step in range(120):
        if step in (0, 9, 15, 80):
            prompt = prefix + random.integers(3, 250, random.integers(1, 80)).tolist()
            body = {"prompt": prompt, "n": 1 + (step == 9), "seed": 0, "max_tokens": 30, "logprobs": 0}
            jobs.append(model.job(body | {"ignore_eos": True}, chat=False))
            sequences.append(jobs[-1].groups[0].sequences[0])
        deltas += batch.step([job.groups[0] for job in jobs])
    assert jobs[-1].groups[0].cached_tokens >= len(prefix)
    for job, sequence in zip(jobs, sequences, strict=True):
        response = job.whole("", [delta for delta in deltas if delta.group in job.groups])
        (logits,) = reference.forward([sequence.tokens[:-1]], last=30)
        expected = logits[np.arange(30), sequence.output] - np.log(np.exp(logits).sum(axis=1))
        assert_close(response["choices"][0]["logprobs"]["token_logprobs"], expected, get_tolerance(runtime))


def count_decode_bytes(model, prompt_tokens):
    batch = Batch(model._cache(), 4096, 1, 512, draft_tokens=0)
    job = model.job({"prompt": [5] * prompt_tokens, "max_tokens": 8, "ignore_eos": True}, chat=False)
    while batch.last_shape != (1, 1):
        batch.step(job.groups)
    return model.graph("decoder").host_input_bytes


def test_host_bytes_of_a_decode_step_do_not_grow_with_the_context(pack_of, runtime):
    for model in load_pair(pack_of("qwen3-chat"), runtime):
        assert 0 < count_decode_bytes(model, 10) == count_decode_bytes(model, 1000) < 1024


def test_hidden_states_between_d3_graphs_are_not_bound_from_the_host(d3_pack, runtime):
    for model in load_pair(d3_pack, runtime):
        token_count = model.system_one(state=words(400), questions=QUESTIONS)["usage"]["input_tokens"]
        hidden_bytes = 4 * model.graph("trunk").input_shapes["hidden"][1] * token_count // len(QUESTIONS)
        assert 0 < model.graph("trunk").host_input_bytes < hidden_bytes


def test_stored_packs_reproduce_their_golden_outputs(tmp_path, runtime):
    with tarfile.open(ROOT / "tests/stored/format-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    models = [load_folder(pack, runtime, LoadOptions()) for pack in tmp_path.iterdir()]
    assert len(models) == 9
    assert all(model.manifest.known_answers and model.runtime.device == runtime.device for model in models)


def test_float16_overflow_is_an_error(tmp_path):
    graph = Graph(tmp_path / "graph.onnx", "float32")
    graph.add_output("y", graph.add_input("x", "rows", 2) @ np.array([[1, 1], [1, 1]], np.float32), "rows", 2)
    graph.save()
    opened = Runtime(DEVICES[-1], float16=True).open(tmp_path / "graph.onnx")
    assert opened.run({"x": np.ones((1, 2), np.float32)})["y"].tolist() == [[2, 2]]
    with pytest.raises(ProviderError, match="float32"):
        opened.run({"x": np.array([[np.float16(np.inf), 1]], np.float32)})


def test_load_rejects_a_dtype_that_the_device_lacks(pack_of):
    for dtype in ("float16", "bfloat16"):
        with pytest.raises(PackError, match=dtype):
            sr_packs.load(pack_of("embedding"), device="cpu", dtype=dtype)


def test_each_device_with_its_own_memory_has_its_own_executor():
    host, openvino, first, again, second = (
        Runtime(Device.named(name)).executor for name in ("cpu", "openvino", "rocm:0", "rocm:0", "rocm:1")
    )
    assert host is openvino and first is again
    assert len({id(executor.lock) for executor in (host, first, second)}) == 3
