"""Keys and flags whose effect is on the plan or on a worker: what starts, what is refused, and what is warned of."""

import json
import re
import subprocess
import sys

import pytest

from sr_router.cli import main
from tests.fronting import decision, front_end
from tests.serving import serve

MODEL = {"name": "small", "backend_refs": [{"endpoint": "127.0.0.1:8001"}]}
FLAT = {
    "vllm_endpoints": [{"name": "one", "address": "127.0.0.1", "port": 8001, "models": ["small"]}],
    "default_model": "small",
}


def recipe(*decisions, **fields):
    return [{"name": "only", "decisions": list(decisions), **fields}]


def workers_of(plan):
    return {deployment["name"]: deployment["workers"] for deployment in plan["deployments"]}


def test_modes_refuses_a_mode_that_the_model_lacks(plan, refusal, write):
    def config(mode):
        reasoning = {"type": "reasoning_mode", "parameter": "mode", "modes": ["enabled"]}
        recipes = recipe(decision("all", None, {"model": "small", "reasoning_mode": mode}))
        return write({"providers": {"models": [MODEL | {"reasoning": reasoning}]}, "recipes": recipes})

    assert plan("--config", config("enabled"))["warnings"] == []
    assert "has no mode 'adaptive'" in refusal("--config", config("adaptive"))


def test_a_rule_at_the_response_stage_is_refused(refusal, write):
    config = {"recipes": recipe(signals={"safety": [{"name": "harm", "stage": "response"}]})}
    assert "stage: reading a model's answer is not implemented" in refusal("--config", write(config))


def test_management_api_says_where_management_is(plan, write, capsys):
    with front_end({"version": "v0.5"}) as front:
        port = int(front.url_of("Management").rpartition(":")[2])
        file = write({"global": {"services": {"management_api": {"port": port}}}})
        assert plan("--config", file)["management"] == f"127.0.0.1:{port}"
        assert main(["--config", str(file), "--status", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["ready"]


@pytest.mark.parametrize(("use_cpu", "origin"), [(True, "given"), (False, "derived")])
def test_the_flat_layouts_encoders_become_deployments(use_cpu, origin, plan, packs, write):
    config = FLAT | {
        "model_config": {"small": {"pii_policy": {"allow_by_default": False}}},
        "semantic_cache": {"enabled": True},
        "bert_model": {"model_id": str(packs / "embedding"), "use_cpu": use_cpu},
        "classifier": {"pii_model": {"model_id": str(packs / "pii")}},
    }
    workers = workers_of(plan("--config", write(config)))
    assert workers["pii"][0]["pack"] == str(packs / "pii")
    assert workers["embeddings"][0]["pack"] == str(packs / "embedding")
    assert workers["embeddings"][0]["settings"]["device"]["origin"].startswith(origin)


def test_data_parallel_size(plan, packs):
    assert len(workers_of(plan(packs / "t5", "-e", "--data-parallel-size", 2))["primary"]) == 2


def test_systemone_schema_refuses_any_other(plan, refusal, packs):
    settings = plan(packs / "t5", "--systemone-schema", "vllm-sr/5.0")["settings"]
    assert settings["systemone_schema"]["origin"] == "given: --systemone-schema"
    assert "use vllm-sr/5.0" in refusal(packs / "t5", "--systemone-schema", "vllm-sr/4.0")


@pytest.fixture(scope="module")
def worker(packs):
    with serve(packs / "embedding", "--threads", 1, "--max-bundle-tasks", 2, "--log-format", "text") as server:
        yield server


@pytest.mark.parametrize(("count", "status"), [(2, 200), (3, 413)])
def test_max_bundle_tasks(count, status, worker):
    tasks = [{"id": str(number), "embeddings": {"input": "a"}} for number in range(count)]
    assert worker.http.post("/v1/bundle", json={"tasks": tasks}).status_code == status


def test_log_format_gives_text_where_json_is_the_default(worker):
    assert " INFO Listening on http://" in worker.log


def test_cache_dir_is_where_an_export_finds_its_checkpoint(store, tmp_path):
    """The checkpoint cannot be exported, and the refusal quotes what only this folder holds."""
    repository = tmp_path / "downloads/models--example--model"
    commit = "0" * 40
    snapshot = repository / "snapshots" / commit
    snapshot.mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    (snapshot / "config.json").write_text(json.dumps({"model_type": "made-up", "architectures": ["MadeUpModel"]}))
    flags = ["--offline", "--cache-dir", repository.parent, "--port", "0"]
    ended = subprocess.run(
        [sys.executable, "-m", "sr_service", "example/model", *flags], capture_output=True, text=True
    )
    assert ended.returncode == 1
    assert re.search("MadeUpModel|made-up", ended.stderr), ended.stderr
