"""Nothing that a release offered goes away. The lists are in the YAML files beside this one."""

import inspect
import os
import pkgutil
import re
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

import sr_packs
from sr_router.cli import main
from tests.fronting import decision, front_end, provider
from tests.serving import free_port, serve

HERE = Path(__file__).parent
SURFACE = yaml.safe_load((HERE / "surface.yaml").read_text())
CONFIG_KEYS = yaml.safe_load((HERE / "config_keys.yaml").read_text())
SCRIPTS = tomllib.loads((HERE.parents[1] / "pyproject.toml").read_text())["project"]["scripts"]

QUESTION = {"state": "It is late.", "questions": {"late": {"type": "noul", "instructions": "Is it late?"}}}
KEY = {"authorization": "Bearer key"}


@pytest.mark.parametrize("name", SURFACE["python"])
def test_a_call_that_worked_still_means_the_same(name):
    released = inspect.signature(eval(f"lambda {SURFACE['python'][name]}: None")).parameters
    today = inspect.signature(pkgutil.resolve_name(name)).parameters
    for position, old in enumerate(released.values()):
        new = today[old.name]
        assert new.kind in (old.kind, new.POSITIONAL_OR_KEYWORD)
        if old.kind is old.POSITIONAL_OR_KEYWORD:
            assert list(today).index(old.name) == position
        if old.default is ...:
            assert new.default is not new.empty
        elif old.default is not old.empty:
            assert new.default == old.default, old.name
    for added in today.keys() - released.keys():
        assert today[added].default is not inspect.Parameter.empty, f"{added} is new, so it needs a default"


def test_errors_keep_their_classes_and_fields():
    request = sr_packs.RequestError("why", code="a", reason="b", param="c")
    question = sr_packs.QuestionError("why", question="d")
    assert (request.code, request.reason, request.param, question.question) == ("a", "b", "c", "d")
    assert isinstance(request, ValueError)
    assert isinstance(question, sr_packs.RequestError)
    assert issubclass(sr_packs.PackError, Exception)


@pytest.mark.parametrize("command", SURFACE["flags"])
def test_flags(command, capsys):
    script, *arguments = command.split()
    with pytest.raises(SystemExit):
        pkgutil.resolve_name(SCRIPTS[script])([*arguments, "--help"])
    usage = capsys.readouterr().out
    # A flag that another's description mentions does not count.
    headings = " ".join(re.findall(r"^  (-.*?)(?:  |$)", usage, re.MULTILINE))
    assert set(SURFACE["flags"][command]) - set(re.split("[ ,]", headings)) == set()


def test_the_exporter_runs_as_a_module():
    """The servers below run `python -m sr_service` and `python -m sr_router`."""
    assert b"sr-export" in subprocess.check_output([sys.executable, "-m", "sr_export", "--help"])


def setting_of(variable):
    return variable.removeprefix("SR_").lower()


def origin_of(setting, plan):
    model = plan["models"][0]
    entries = plan["settings"] | model["settings"] | {"graph_threads": model["graph_threads"].get("trunk")}
    return entries[setting]["origin"]


def pack_for(variable, packs):
    return packs / ("chat" if variable == "SR_MAX_CACHE_TOKENS" else "d3")


@pytest.mark.parametrize(("variable", "value"), (SURFACE["model_variables"] | SURFACE["process_variables"]).items())
def test_a_variable_reaches_the_plan(variable, value, plan, packs, monkeypatch):
    monkeypatch.setenv(variable, str(value))
    assert variable in origin_of(setting_of(variable), plan(pack_for(variable, packs)))


@pytest.mark.parametrize(("variable", "value"), SURFACE["model_variables"].items())
def test_a_key_of_a_models_file_reaches_the_plan(variable, value, plan, packs, write):
    key = setting_of(variable)
    file = write({"models": [{"model": str(pack_for(variable, packs)), key: value}]})
    assert f"models[0].{key}" in origin_of(key, plan("--models", file))


def test_the_other_keys_of_a_models_file(plan, refusal, packs, write):
    entry = {"model": "example/model", "revision": "main", "name": "own", "options": {"max_queue": 3}}
    named, bare = plan("--models", write({"models": [entry, str(packs / "t5")]}))["models"]
    assert named["name"] == "own"
    assert named["settings"]["max_queue"]["value"] == 3
    assert bare["pack"] == str(packs / "t5")
    cramped = {"model": str(packs / "t5"), "memory_budget_gib": 1e-6}
    assert "GiB" in refusal("--models", write({"models": [cramped]}))


def test_the_variables_that_choose_models(plan, refusal, packs, write, monkeypatch):
    monkeypatch.setenv("SR_PACKS", str(packs))
    assert plan("t5")["models"][0]["pack"] == str(packs / "t5")
    with monkeypatch.context() as patch:
        patch.setenv("SR_MODELS", str(write({"models": ["nli"]})))
        assert [model["pack"] for model in plan()["models"]] == [str(packs / "nli")]
    with monkeypatch.context() as patch:
        patch.setenv("SR_SERVED_MODEL_NAME", "own")
        assert plan("t5")["models"][0]["name"] == "own"
    monkeypatch.setenv("SR_REVISION", "main")
    assert "revision" in refusal("t5", "nli").lower()


def test_the_front_ends_variables(plan, refusal, write, monkeypatch):
    file = write({"version": "v0.5"})
    monkeypatch.setenv("SR_THREADS", "1")
    assert "--threads" in plan("--config", file)["worker_threads"]["origin"]
    monkeypatch.setenv("VLLM_SRUN_CPU_THREADS", "1")
    assert "VLLM_SRUN_CPU_THREADS" in plan("--config", file)["worker_threads"]["origin"]
    monkeypatch.setenv("VLLM_SRUN_READY_TIMEOUT", "soon")
    assert "VLLM_SRUN_READY_TIMEOUT" in refusal("--config", file)


@pytest.mark.parametrize("variable", ["SR_LOG_LEVEL", "SR_LOG_FORMAT"])
def test_the_front_end_reads_the_variables_of_its_log(variable, monkeypatch, capsys):
    monkeypatch.setenv(variable, "loud")
    with pytest.raises(SystemExit):
        main(["-e", "--dry-run"])
    assert "'loud'" in capsys.readouterr().err


def nested(path, fields):
    """`fields` at a path of `config_keys.yaml`."""
    steps = [] if path == "top" else path.split(".")
    for step in reversed(steps):
        fields = {step.removesuffix("[]"): [fields]} if step.endswith("[]") else {step: fields}
    return fields


def config_with(layout, path, fields):
    if layout == "flat":
        return {"default_model": "small"} | nested(path, fields)
    if layout == "plugins":
        kind, _, inside = path.partition(".")
        plugin = {"type": kind, "configuration": nested(inside or "top", fields)}
        return {"recipes": [{"name": "only", "plugins": [plugin]}]}
    return nested(path, fields)


@pytest.mark.parametrize(("layout", "path"), [(layout, path) for layout in CONFIG_KEYS for path in CONFIG_KEYS[layout]])
def test_config_keys(layout, path, refusal, write):
    """Each key is left blank. A made-up one beside them shows how an unknown key is reported there."""
    keys = CONFIG_KEYS[layout][path]
    errors = refusal("--config", write(config_with(layout, path, dict.fromkeys([*keys, "made_up"]))))
    complaint = re.search(r"made_up: ([^;\n]+)", errors)[1]
    assert re.findall(rf"(\w+): {re.escape(complaint)}", errors) == ["made_up"]


def test_older_spellings(plan):
    (granting, _) = plan("--config", HERE / "v0.3.yaml")["listeners"]
    assert granting["apis"]["chat_completions"] == ["auto"]


@pytest.fixture(scope="module")
def eager_metrics():
    folders = [str(HERE / "eager_metrics"), os.environ.get("PYTHONPATH")]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", os.pathsep.join(filter(None, folders)))
        yield


@pytest.fixture(scope="module")
def worker(packs, eager_metrics):
    with serve(packs / "t5", packs / "chat", "--threads", "1", "--max-queue", "1") as server:
        yield server


@pytest.fixture(scope="module")
def front(backend, judge, eager_metrics):
    apis = {"chat_completions": {}, "systemone": {}, "responses": {}, "messages": {}}
    offline = {"endpoint": f"http://127.0.0.1:{free_port()}", "public_name": "offline"}
    model = provider("small", backend, pricing={"prompt_per_1m": 1}, pii_policy={"allow_by_default": False})
    cached = decision("all", None, "small", tier=1, plugins={"response_cache": {"mode": "exact", "scope": "global"}})
    # Only such a rule starts a deployment that may stay offline. It is never read, because its tier is the worse.
    rule = {"name": "late", "deployment": "offline", "question": QUESTION["questions"]["late"]}
    unreached = decision("unreached", "systemone:late", "small", tier=2)
    config = {
        "listeners": [{"port": 0, "api_keys": ["key"], "apis": apis}],
        "providers": {"models": [model]},
        "recipes": [{"name": "only", "signals": {"systemone": [rule]}, "decisions": [cached, unreached]}],
        "global": {
            "router": {"headers": {"debug": "any"}, "prompt_guard": {"name": "attack"}},
            "model_catalog": {
                "deployments": {"primary": judge.deployment | {"public_name": "judge"}, "offline": offline},
                "bindings": {"pii": "patterns"},
            },
        },
    }
    with front_end(config) as running:
        running.http.headers.update(KEY)
        yield running


@pytest.mark.parametrize("port", SURFACE["routes"])
def test_routes(port, worker, front):
    urls = {"worker": worker.url, "listener": front.url}
    url = urls.get(port) or front.url_of(port.capitalize())
    body = {"model": "primary"} if port == "management" else {}

    def is_served(route):
        method, path = route.split()
        reply = front.http.request(method, url + path, json=body if method == "POST" else None)
        return reply.status_code not in (404, 405, 500)

    assert not is_served("GET /made-up")
    assert [route for route in SURFACE["routes"][port] if not is_served(route)] == []


def missing_headers(server, replies):
    wanted = SURFACE["headers"][server]
    return [(kind, name) for kind in wanted for name in wanted[kind] if name not in replies[kind].headers]


def overloaded(worker):
    """The reply to one of several calls at once, of which the worker's queue takes one."""
    body = {"prompt": "a", "max_tokens": 100, "ignore_eos": True}

    def refused():
        with ThreadPoolExecutor(8) as pool:
            replies = pool.map(lambda _: worker.http.post("/v1/completions", json=body), range(8))
        return [reply for reply in replies if reply.status_code == 429]

    return worker.wait_for(refused, seconds=60)[0]


def test_a_workers_headers(worker):
    replies = {
        "answer": worker.http.post("/v1/systemone", json=QUESTION),
        "stream": worker.http.post("/v1/completions", json={"prompt": "a", "max_tokens": 1, "stream": True}),
        "models": worker.http.get("/v1/models"),
        "console": worker.http.get("/"),
        "overloaded": overloaded(worker),
    }
    assert missing_headers("worker", replies) == []


def test_the_front_ends_headers(front):
    replies = {
        "routed": front.chat("Good day", headers={"x-vsr-debug": "true"}),
        "cached": front.chat("Good day"),
        "stream": front.chat("Good day", stream=True),
        "unknown_signal": front.chat("fail"),
        "jailbreak": front.chat("yes"),
        "personal_data": front.chat("Write to ada@example.com"),
        "question": front.http.post("/v1/systemone", json=QUESTION),
        "models": front.http.get("/v1/models"),
        "console": front.http.get(front.url_of("Management")),
        "wrong_key": front.chat("Good day", headers={"authorization": "Bearer wrong"}),
        "not_ready": front.http.post("/v1/systemone", json=QUESTION | {"model": "offline"}),
    }
    assert missing_headers("front_end", replies) == []


@pytest.mark.parametrize("server", SURFACE["metrics"])
def test_metrics_and_their_labels(server, worker, front):
    url = worker.url if server == "worker" else front.url_of("Metrics")
    today = {}
    for family in text_string_to_metric_families(front.http.get(f"{url}/metrics").text):
        name = f"{family.name}_total" if family.type == "counter" else family.name
        labels = {label for sample in family.samples for label in sample.labels}
        today[f"{family.type} {name}"] = labels - {"le"}
    released = {metric: set(labels) for metric, labels in SURFACE["metrics"][server].items()}
    assert {metric: today.get(metric) for metric in released} == released
