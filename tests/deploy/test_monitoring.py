"""The dashboard and the alerts, in a real Prometheus that scrapes a real worker and router."""

import json
import re
import shutil
import subprocess
from contextlib import ExitStack

import httpx
import pytest
import yaml

from tests.fronting import chat_backend, decision, front_end, provider
from tests.programs import program
from tests.samples import REQUEST, ROOT, URGENT
from tests.serving import Server, free_port, serve

FILES = ROOT / "deploy/prometheus"
PANELS = json.loads((ROOT / "deploy/grafana/dashboard.json").read_text())["panels"]
QUERIES = [target["expr"].replace("$__rate_interval", "1m") for panel in PANELS for target in panel.get("targets", ())]
(GROUP,) = yaml.safe_load((FILES / "alerts.yml").read_text())["groups"]


def config_of(worker, backend, pack):
    rules = [
        {"name": name, "question": URGENT, "predicate": {"gte": 0}, "deployment": name, "timeout_ms": timeout}
        for name, timeout in (("attached", 30_000), ("managed", 1))
    ]
    cached = {"response_cache": {"mode": "exact", "scope": "global"}}
    decisions = [
        decision("late", "systemone:managed", "a"),
        decision("any", "systemone:attached", "a", plugins=cached, priority=-1),
    ]
    deployments = {"attached": {"endpoint": worker.url, "model": "tiny-d3"}, "managed": {"artifact": str(pack)}}
    return {
        "providers": {"models": [provider("a", backend, pricing={"prompt_per_1m": 1})], "defaults": {"model": "a"}},
        "recipes": [{"name": "r", "signals": {"systemone": rules}, "decisions": decisions}],
        "global": {"model_catalog": {"deployments": deployments}},
    }


@pytest.fixture(scope="module")
def prometheus(d3_pack, pack_of, tmp_path_factory):
    binary, folder, address = program("prometheus"), tmp_path_factory.mktemp("prometheus"), f"127.0.0.1:{free_port()}"
    with ExitStack() as stack:
        worker, backend = (
            stack.enter_context(serve(d3_pack, pack_of("qwen3-chat"))),
            stack.enter_context(chat_backend()),
        )
        front = stack.enter_context(front_end(config_of(worker, backend, d3_pack)))
        worker.http.post("/v1/systemone", json=REQUEST)
        worker.http.post("/v1/completions", json={"prompt": "a"})
        for backend.status, text in ((200, "a"), (200, "a"), (500, "b")):
            front.chat(text * 500)

        config = (FILES / "prometheus.yml").read_text().replace("15s", "200ms")
        for name, url in (("worker:8100", worker.url), ("router:9190", front.url_of("Metrics"))):
            config = config.replace(name, url.removeprefix("http://"))
        (folder / "prometheus.yml").write_text(config)
        shutil.copy(FILES / "alerts.yml", folder)
        log = stack.enter_context((folder / "log").open("w"))
        process = stack.enter_context(
            subprocess.Popen([binary, f"--web.listen-address={address}"], cwd=folder, stderr=log)
        )
        stack.callback(process.kill)
        server = Server(process, folder / "log", stack.enter_context(httpx.Client(base_url=f"http://{address}/api/v1")))
        server.wait_for(lambda: "ready to receive" in server.log)
        server.wait_for(lambda: len(query(server, "sum_over_time(up[1m]) > 2")) == 2)
        server.worker = worker
        yield server


def query(server, text):
    return server.http.get("/query", params={"query": text}).raise_for_status().json()["data"]["result"]


def test_every_panel_has_data(prometheus):
    assert [text for text in QUERIES if not query(prometheus, text)] == []


def test_every_metric_that_is_named_is_exported(prometheus):
    texts = " ".join([*QUERIES, *(rule["expr"] for rule in GROUP["rules"])])
    words = set(re.findall(r"\b[a-z]\w*_\w+\b(?!\()", re.sub(r"by \(.*?\)|\{.*?\}", "", texts)))
    assert len(words) > 20
    assert words - set(prometheus.http.get("/label/__name__/values").json()["data"]) == set()


def test_the_alerts_notice_a_worker_that_has_gone(prometheus):
    def rules():
        return prometheus.http.get("/rules").json()["data"]["groups"][0]["rules"]

    def raised():
        return {rule["name"] for rule in rules() if rule["state"] != "inactive"}

    prometheus.wait_for(lambda: [rule["health"] for rule in rules()] == ["ok"] * len(GROUP["rules"]))
    assert raised() == set()
    prometheus.worker.process.terminate()
    prometheus.wait_for(lambda: raised() == {"SrOnnxDown", "SrOnnxModelNotReady"}, 60)
