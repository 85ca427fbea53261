"""OpenVINO on the CPU, for real, in an environment of its own."""

import os
import platform
import re
import shutil
import subprocess

import msgspec
import onnx
import pytest

from sr_packs import SamplingParams
from sr_packs.manifest import Manifest, sha256
from tests.environments import create_environment
from tests.programs import program
from tests.samples import MINILM, QUESTIONS, ROOT, TEXTS, assert_close, probabilities, words
from tests.serving import serve
from tests.standins.media import data_url, file_of, picture

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="onnxruntime-openvino is built for x86-64")

OPENVINO = "OpenVINOExecutionProvider"
# OpenVINO's CPU, with inputs padded to buckets as for its NPU. It still compiles one program for all shapes.
BUCKETED_PLUGIN = """
from dataclasses import replace
from sr_providers.devices import _BUILT_IN
(plain,) = (provider for provider in _BUILT_IN if provider.name == "openvino")
row = replace(plain, name="shapes", auto_units=(), bucketed_units=".*")
"""


@pytest.fixture(scope="module")
def command():
    return create_environment("openvino"), "-m", "sr_service"


def test_an_encoder_d3_and_a_chat_model_answer_as_on_the_cpu(command, pack_of, model_of, d3_portable, d3_model):
    packs = (pack_of(name, "float32", "portable") for name in (MINILM, "qwen3-chat"))
    with serve(*packs, d3_portable, "--device", "openvino", command=command) as server:
        written = server.http.post("/v1/completions", json={"prompt": "The parcel", "seed": 1, "n": 2}).json()
        assert (
            written["choices"] == model_of("qwen3-chat").generate("The parcel", SamplingParams(seed=1, n=2))["choices"]
        )
        found, expected = (
            server.http.post("/v1/embeddings", json={"input": TEXTS}).json(),
            model_of(MINILM).embed(TEXTS),
        )
        assert_close(*([item["embedding"] for item in reply["data"]] for reply in (found, expected)))
        for request in (
            {"state": "hi"},
            {"state": words(700)},
            {"state": "See.", "images": [data_url(file_of(picture(300, 200)))]},
        ):
            reply = server.http.post("/v1/systemone", json=request | {"questions": QUESTIONS}).json()
            assert_close(probabilities(reply), probabilities(d3_model.system_one(**request, questions=QUESTIONS)))
        for card in server.http.get("/v1/models").json()["data"]:
            assert card["device"] == "openvino:CPU"
            assert all(graph[OPENVINO]["heavy_nodes"] for graph in card["placement"].values())


def test_auto_says_what_it_chose_and_why(command, pack_of):
    with serve(pack_of("domain", "float32", "portable"), pack_of("pii"), command=command) as server:
        portable, other = server.http.get("/v1/models").json()["data"]
    assert (portable["device"], other["device"]) == ("openvino:CPU", "cpu")
    assert "openvino:GPU failed" in portable["device_reason"]
    assert "--target portable" in other["device_reason"]


@pytest.mark.parametrize(
    ("device", "status", "message"), [("openvino", 0, "from the CPU"), ("npu:0", 1, "the device is there")]
)
def test_the_check_passes_here_and_fails_on_absent_hardware(command, pack_of, device, status, message):
    arguments = [pack_of("domain", "float32", "portable"), "--device", device, "--check"]
    done = subprocess.run([*command, *arguments], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert (done.returncode, message in done.stdout) == (status, True), done.stdout


@pytest.fixture(scope="module")
def split_pack(pack_of, tmp_path_factory):
    """MiniLM, with the first product of each feed-forward layer as an operator that OpenVINO leaves to the CPU."""
    pack = shutil.copytree(pack_of(MINILM, "float32", "portable"), tmp_path_factory.mktemp("split") / "split")
    manifest = Manifest.read(pack)
    (file,) = manifest.graphs.values()
    model = onnx.load(pack / file, load_external_data=False)
    widening = {matrix.name for matrix in model.graph.initializer if matrix.dims == [384, 1536]}
    for node in model.graph.node:
        if node.op_type == "MatMul" and node.input[1] in widening:
            node.op_type, node.domain = "TransposeMatMul", "com.microsoft"
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    (pack / file).write_bytes(model.SerializeToString())
    msgspec.structs.replace(manifest, files=manifest.files | {file: sha256(pack / file)}).write(pack)
    return pack


def test_a_split_graph_is_refused_or_passed_over_unless_it_is_allowed(command, split_pack, model_of, tmp_path):
    (tmp_path / "models.yaml").write_text(f"""
        models:
          - {{model: {split_pack}, name: named, device: openvino}}
          - {{model: {split_pack}, name: auto}}
          - {{model: {split_pack}, name: allowed, device: openvino, min_device_share: 0.5}}
    """)
    with serve("--models", tmp_path / "models.yaml", command=command, until="degraded") as server:
        named, auto, allowed = server.http.get("/v1/models").json()["data"]
        reply = server.http.post("/v1/embeddings", json={"model": "allowed", "input": TEXTS}).json()
        log = server.log
    assert named["status"] == "failed" and re.search(r"give --min-device-share 0\.(7|69);", named["reason"])
    assert auto["device"] == "cpu" and "openvino:CPU takes only" in auto["device_reason"]

    # A token's multiply-adds in a layer: four square matrices, two feed-forward ones, and attention over 256 tokens.
    on_cpu = 384 * 1536 / (4 * 384 * 384 + 2 * 384 * 1536 + 2 * 256 * 384)
    (placement,) = allowed["placement"].values()
    assert placement["CPUExecutionProvider"] == {
        "nodes": 6, "heavy_nodes": 6, "pieces": 6, "share": pytest.approx(on_cpu, abs=1e-4)
    }  # fmt: skip
    assert (placement[OPENVINO]["pieces"], placement[OPENVINO]["share"]) == (7, pytest.approx(1 - on_cpu, abs=1e-4))
    assert re.search(r"openvino:CPU takes [\d.]+% of the arithmetic, and the graph is cut into 13 pieces", log)
    assert_close(*([item["embedding"] for item in each["data"]] for each in (reply, model_of(MINILM).embed(TEXTS))))


@pytest.fixture
def bucketed(tmp_path, monkeypatch):
    """Adds the device `shapes`."""
    (tmp_path / "my_provider.py").write_text(BUCKETED_PLUGIN)
    (tmp_path / "mine-1.dist-info").mkdir()
    (tmp_path / "mine-1.dist-info/METADATA").write_text("Name: mine\nVersion: 1")
    (tmp_path / "mine-1.dist-info/entry_points.txt").write_text("[sr_onnx.providers]\nshapes = my_provider:row")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)


@pytest.fixture
def ir_frontend(command, tmp_path, monkeypatch):
    """Gives a copy of the wheel the library with which OpenVINO reads a CPU's programs back."""
    (wheel,) = command[0].parents[1].glob("lib/*/site-packages/onnxruntime")
    version = next(wheel.glob("capi/libopenvino.so.*.*")).name.removeprefix("libopenvino.so.")
    libraries = ROOT / ".venvs" / f"openvino-ir-{version}"
    if not any(libraries.glob("lib/libopenvino_ir_frontend*")):
        create = [program("micromamba"), "create", "--quiet", "--yes", "--prefix", libraries, "-c", "conda-forge"]
        subprocess.run([*create, "--no-deps", f"libopenvino-ir-frontend={version}", "pugixml=1.15"], check=True)
    copy = shutil.copytree(wheel, tmp_path / "wheel/onnxruntime")
    for library in (*libraries.glob("lib/libopenvino_ir_frontend.so.????"), libraries / "lib/libpugixml.so.1"):
        shutil.copy(library, copy / "capi")
    monkeypatch.setenv("PYTHONPATH", str(copy.parent), prepend=os.pathsep)
    yield
    shutil.rmtree(copy)


def programs_in(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*.blob")}


def test_chat_in_buckets_answers_as_on_the_cpu(command, bucketed, pack_of, model_of):
    arguments = (pack_of("qwen3-chat", "float32", "portable"), "--device", "shapes", "--max-model-len", 256)
    with serve(*arguments, command=command) as server:
        # The first grows out of its bucket. The second is prefilled in three parts.
        for prompt, params in [
            (list(range(10, 130)), {"seed": 1, "n": 2, "max_tokens": 20, "ignore_eos": True}),
            (list(range(20, 170)), {"temperature": 0, "max_tokens": 4, "logprobs": 0}),
        ]:
            found = server.http.post("/v1/completions", json={"prompt": prompt, **params}).json()["choices"]
            expected = model_of("qwen3-chat").generate(prompt, SamplingParams(**params))["choices"]
            assert [choice["text"] for choice in found] == [choice["text"] for choice in expected]
        assert_close(found[0]["logprobs"]["token_logprobs"], expected[0]["logprobs"]["token_logprobs"])
        assert re.search("up to 256 tokens.*is ready", server.log, re.DOTALL)
        assert "lacks libopenvino_ir_frontend" in server.log


def test_a_program_is_compiled_once_and_later_starts_read_it(command, bucketed, ir_frontend, pack_of, tmp_path):
    cache = tmp_path / "cache"
    pack = pack_of("qwen3-chat", "float32", "portable")
    arguments = (pack, "--device", "shapes", "--max-model-len", 200, "--compile-cache-dir", cache)
    request = {"prompt": list(range(10, 160)), "temperature": 0}

    # Two at once: one of them compiles, and the other waits for it.
    with serve(*arguments, command=command, until=None) as one, serve(*arguments, command=command) as other:
        one.wait_for(lambda: "is ready" in one.log)
        assert sum(int(re.search(r"(\d+) new", server.log)[1]) for server in (one, other)) == 1
        programs = programs_in(cache)
        expected = one.http.post("/v1/completions", json=request).json()["choices"]
    with serve(*arguments, command=command) as later:
        assert later.http.post("/v1/completions", json=request).json()["choices"] == expected
        assert re.search("1 found in .*, 0 new", later.log)
    assert len(programs) == 1 and programs_in(cache) == programs  # OpenVINO writes anew any that it cannot read.
