"""The start-up plan, through `--dry-run`."""

import json
import os
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sr_providers import Runtime
from sr_service.cli.serve import main
from sr_service.config import model_sources, plan
from sr_service.config.memory import GIB, INTERPRETER_BYTES
from sr_service.config.settings import ModelSettings, ProcessSettings
from tests.samples import edit_json


@pytest.fixture
def dry_run(capsys, monkeypatch):
    monkeypatch.setattr(Runtime, "open", lambda *_: pytest.fail("a dry run opened a graph"))

    def run(*arguments):
        status = main([*map(str, arguments), "--dry-run", "--json"])
        out, err = capsys.readouterr()
        return err.splitlines() if status else json.loads(out)

    return run


@pytest.fixture(scope="module")
def chat_pack(pack_of):
    """Its wider scope has it exported before `dry_run` forbids opening graphs."""
    return pack_of("qwen3-chat")


def test_a_chat_models_cache_is_in_the_plan(dry_run, chat_pack):
    (model,) = dry_run(chat_pack, "--max-model-len", 100)["models"]
    assert model["settings"]["max_cache_tokens"] == {"value": 200, "origin": "derived: twice max_model_len"}
    (problem,) = dry_run(chat_pack, "--max-cache-tokens", 2**21, "--memory-budget", 1)
    assert "needs about 0.00 GiB, and 1.00 GiB" in problem  # 512 bytes a token.


def test_each_value_has_its_origin(dry_run, d3_pack, monkeypatch):
    monkeypatch.setenv("SR_MAX_QUEUE", "7")
    monkeypatch.setenv("SR_PORT", "1")
    report = dry_run(d3_pack, "--port", 9, "--graph-threads", "vision=1")
    (model,) = report["models"]
    assert report["settings"]["port"] == {"value": 9, "origin": "given: --port"}
    assert report["settings"]["host"]["origin"] == "default"
    assert model["settings"]["max_queue"] == {"value": 7, "origin": "given: SR_MAX_QUEUE"}
    assert model["settings"]["max_model_len"] == {"value": 8192, "origin": "derived: the pack's default"}
    assert model["settings"]["device"] == {"value": "cpu", "origin": "derived: no accelerator's wheel is installed"}
    threads = report["settings"]["threads"]["value"]
    assert {name: pool["value"] for name, pool in model["graph_threads"].items()} == {
        "stem": threads,
        "trunk": threads,
        "vision": 1,
    }
    assert "auto" not in [entry["value"] for entry in (report["settings"] | model["settings"]).values()]


def test_a_dry_run_downloads_and_writes_nothing(store, capsys):
    assert main(["--dry-run"]) == 0
    assert "google/flan-t5-base is exported at the start" in capsys.readouterr().out
    assert not store.exists()


def test_a_models_file_gives_each_model_its_own_settings(dry_run, d3_pack, tmp_path):
    file = tmp_path / "models.yaml"
    text = (
        f"models:\n- model: {d3_pack}\n  name: short\n  max_model_len: '99'\n  options: {{max_queue: 3}}\n- {d3_pack}\n"
    )
    file.write_text(text, "utf-8-sig", newline="\r\n")
    short, plain = dry_run("--models", file, "--max-model-len", 500)["models"]
    assert (short["name"], short["settings"]["max_queue"]["value"], plain["name"]) == ("short", 3, "tiny-d3")
    assert short["settings"]["max_model_len"] == {"value": 99, "origin": f"given: {file} models[0].max_model_len"}
    assert plain["settings"]["max_model_len"] == {"value": 500, "origin": "given: --max-model-len"}


def test_all_problems_are_reported_together(dry_run, d3_pack):
    problems = dry_run(
        *(d3_pack, "typo", "--threads", 0, "--port", "x", "--uds", "s", "--host", "::1", "--device", "cuda:1"),
        *("--max-model-len", 10**6, "--graph-threads", "trunc=1", "--log-level", "loud", "--profile", "fast"),
    )
    expected = [
        "--profile is not offered",
        "--threads is '0'; expected int >= 1",
        "--port is 'x'",
        "--log-level is 'loud'; use debug or info",
        "--uds s replaces TCP; leave out --host",
        "'typo' is not a pack",
        "choose 1 to 262144",
        "pip uninstall onnxruntime && pip install ./deploy/cuda",
        "did you mean trunk?",
    ]
    assert len(problems) == len(expected)
    assert all(part in problem for part, problem in zip(expected, problems, strict=True)), problems


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--device", "tpu"], "'tpu' is not supported"),
        (["--device", "cuda:"], "'cuda:' is not supported"),
        (["--device", "xpu:1"], "openvino:GPU.1 is missing"),
        (["--device", "npu:0"], "openvino:NPU is missing"),
        (["--device", "mps"], "coreml is missing"),
        (["--device", "rocm:0"], "onnxruntime-migraphx"),
        (["--dtype", "float16"], "cpu runs float32 or int8 or int4, not float16"),
        (["--dtype", "int8"], "export it with --precision int8"),
        (["--dtype", "int4"], "export it with --precision int4"),
        (["--family", "vela3"], "the pack's is 'decision3'"),
        (["--graph-threads", "stem"], "write NAME=N"),
        (["--graph-threads", "stem=2", "--threads", 1], "give at most 1"),
        (["--batch-window-ms", "nan"], "--batch-window-ms is 'nan'"),
        (["--memory-budget", "0.01"], "too much for --memory-budget"),
        (["./no/such"], "'./no/such' is not a pack"),
        (["c/d", "--served-model-name", "x"], "exactly one MODEL"),
        (["a/b", "c/b"], "2 models would be served as 'b'"),
    ],
)
def test_a_bad_start_gets_one_message(dry_run, d3_pack, arguments, message):
    (problem,) = dry_run(d3_pack, *arguments)
    assert message in problem


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "write only `models:`"),
        ("models: [", "cannot be read"),
        ("models:\n- model: a/b\n  model: c/d", "'model' is given twice"),
        ("models:\n- name: x", "give it a model"),
        ("models:\n- {model: a/b, devise: cpu}", "did you mean device?"),
        ("models:\n- {model: a/b, revision: 1234}", "models[0].revision is 1234"),
    ],
)
def test_a_bad_models_file_is_explained(dry_run, tmp_path, text, message):
    (tmp_path / "m.yaml").write_text(text)
    (problem,) = dry_run("--models", tmp_path / "m.yaml")
    assert message in problem


@given(
    st.dictionaries(
        st.sampled_from([*ProcessSettings.__struct_fields__, *ModelSettings.__struct_fields__]),
        st.text(max_size=6) | st.integers().map(str),
        max_size=4,
    )
)
def test_any_flags_give_a_plan_or_a_start_error(d3_pack, flags):
    try:
        assert plan.compile_plan([str(d3_pack)], flags, {}).threads >= 1
    except plan.StartError as error:
        assert all(";" in problem for problem in error.args)


def test_the_length_limit_gives_way_to_the_cgroup_unless_it_was_asked_for(dry_run, d3_pack, monkeypatch):
    sizes = dry_run(d3_pack)["models"][0]["estimated_memory_bytes"]
    limit = INTERPRETER_BYTES + sizes["held"] + sizes["working"] // 3
    monkeypatch.setattr(plan, "usable_memory", lambda: (limit, "the cgroup's memory limit"))
    report = dry_run(d3_pack)
    assert report["models"][0]["settings"]["max_model_len"]["value"] == 2048
    assert report["estimated_memory_bytes"] <= limit == report["settings"]["memory_budget"]["value"] * GIB
    assert "too much for the cgroup's memory limit" in dry_run(d3_pack, "--max-model-len", 8192)[0]


def test_tokenizing_takes_turns_where_the_kernel_sets_no_bound(dry_run, d3_pack, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(4)))
    assert dry_run(d3_pack, "--threads", 1)["settings"]["tokenizing_takes_turns"]["value"]


def test_the_starter_gives_way_only_to_another_decision_model(store, d3_pack, pack_of):
    def served():
        return [source.pack for source in model_sources.in_store()[0]]

    starter = shutil.copytree(d3_pack, store / "flan-t5-base")
    edit_json(
        starter / "pack.json", lambda fields: fields.update(name="flan-t5-base", source={"repo": model_sources.STARTER})
    )
    embedder = shutil.copytree(pack_of("embedding"), store / "embedding")
    assert served() == [embedder, starter]
    other = shutil.copytree(d3_pack, store / "tiny-d3")
    assert served() == [embedder, other]
    assert model_sources.find(model_sources.STARTER, None).pack == starter
    pinned = model_sources.find(f"{model_sources.STARTER}@abc123", None)
    assert (pinned.pack, pinned.revision) == (None, "abc123")
    edit_json(starter / "pack.json", lambda fields: fields["source"].update(revision="f" * 40, ref="v1"))
    assert [model_sources.find(model_sources.STARTER, revision).pack for revision in ("v1", "fff", "v2")] == [
        starter,
        starter,
        None,
    ]


def test_devices_are_listed_with_their_wheels(capsys):
    assert main(["--list-devices"]) == 0
    listing = capsys.readouterr().out
    assert listing.startswith("cpu       installed") and "pip install onnxruntime-openvino" in listing


def test_the_starter_is_preferred_to_the_smaller_flan(store, d3_pack):
    for folder, name in (("a-small-one", "flan-t5-small"), ("flan-t5-base", "flan-t5-base")):
        pack = shutil.copytree(d3_pack, store / folder)
        edit_json(pack / "pack.json", lambda fields, name=name: fields.update(source={"repo": f"google/{name}"}))
    assert [source.argument for source in model_sources.in_store()[0]] == ["flan-t5-base", "a-small-one"]
    assert model_sources.usual_decision_model() == "flan-t5-base"
    shutil.copytree(d3_pack, store / "tiny-d3")
    assert model_sources.usual_decision_model() == "tiny-d3"
