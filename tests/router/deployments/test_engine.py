"""Engine mode with real processes: keys, grants, replicas and reloads."""

import json
import os
import signal
import ssl
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import pytest
import trustme
from typesafe_sdk import Noul, TypeSafeClient

from sr_router.cli import main
from sr_router.deployments.config import OutlierDetection
from sr_router.deployments.replica_stats import ReplicaStats
from tests.fronting import FREE_PORTS, decision, front_end
from tests.samples import REQUEST, assert_close, probabilities
from tests.serving import serve
from tests.standins.media import file_of, picture

KEY = {"Authorization": "Bearer first"}


def catalog(**deployments):
    return {"global": {"model_catalog": {"deployments": deployments}}}


def listener(name="main", keys=("first",), models=("judge",), **fields):
    return {"name": name, "port": 0, "api_keys": list(keys), "apis": {"systemone": {"models": list(models)}}, **fields}


def ask(front, headers=KEY, path="/v1/systemone", **fields):
    return front.http.post(path, json=REQUEST | fields, headers=headers)


def is_running(pid):
    stat = Path(f"/proc/{pid}/stat")
    return stat.exists() and ") Z " not in stat.read_text()


@contextmanager
def steady_load(front):
    """Every status that four clients get meanwhile."""
    statuses, stop = [], threading.Event()

    def client():
        while not stop.is_set():
            statuses.append(ask(front, state=f"Ticket {len(statuses)}").status_code)

    with ThreadPoolExecutor(4) as pool:
        clients = [pool.submit(client) for _ in range(4)]
        try:
            front.wait_for(lambda: len(statuses) > 8)
            yield statuses
        finally:
            stop.set()
    assert [each.result() for each in clients] == [None] * 4


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("tls"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert("127.0.0.1", "worker.test").private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
    return folder


@pytest.fixture(scope="module")
def config(d3_pack, certificates):
    tls = dict.fromkeys(("cert_file", "key_file"), str(certificates / "server.pem"))
    judge = {"artifact": str(d3_pack), "public_name": "judge", "replicas": [{"device": "cpu"}] * 2}
    listeners = [listener(), listener("secure", ["second"], tls=tls), listener("closed", [], [])]
    return {"listeners": listeners, **catalog(primary=judge, idle={"artifact": "never/started"})}


@pytest.fixture(scope="module")
def front(config):
    with front_end(config, "-e") as running:
        yield running


def test_it_answers_as_a_worker_does_under_its_public_name(front, d3_model):
    reply = ask(front).json()
    assert_close(probabilities(reply), probabilities(d3_model.system_one(**REQUEST)))
    batch = front.http.post("/v1/decisions", json={"model": "judge", "states": {"a": REQUEST}}, headers=KEY).json()
    assert reply["model"] == batch["model"] == batch["states"]["a"]["model"] == "judge"
    assert ask(front, questions={"q": {"type": "noul"}}).json()["code"] == "question_failed"
    assert ask(front, options={"deadline_ms": 600_001}).status_code == 400
    assert front.metric('vsr_model_runtime_requests_total{deployment="primary",outcome="ok"}') >= 2


def test_the_sdk_and_a_form_with_an_image(front, d3_model):
    with TypeSafeClient(base_url=front.url, api_key="first") as client:
        assert (
            0 < client.system_one(state="Late. " * 400, questions={"q": Noul(instructions="Late?")}).nouls["q"].noul < 1
        )
        assert [model.name for model in client.models.list().models] == ["judge"]
    image = file_of(picture(64, 64))
    request = REQUEST | {"state": ["<p>", REQUEST["state"]], "assets": {"<p>": {"part": "a"}}}
    reply = front.http.post("/v1/systemone", files={"request": json.dumps(request), "a": image}, headers=KEY).json()
    assert_close(probabilities(reply), probabilities(d3_model.system_one(**REQUEST, images=[image])))


def test_a_wrong_key_or_grant_gets_nothing(front, certificates):
    for headers in ({}, {"Authorization": "Bearer second"}, {"Authorization": "first"}, {"api-key": "firs"}):
        assert ask(front, headers).json()["error"]["code"] == "invalid_api_key"
        assert front.http.get("/v1/systemone/models", headers=headers).status_code == 401
    assert [ask(front, model=name).status_code for name in ("judge", "Judge", "primary", "never/started")] == [
        200,
        403,
        403,
        403,
    ]
    assert [ask(front, path=path).status_code for path in ("/v1/bundle", "/v1/chat/completions")] == [404, 404]
    assert [front.http.get(path).status_code for path in ("/health", "/ready")] == [200, 200]
    closed = front.url_of("The listener closed")
    assert front.http.post(f"{closed}/v1/systemone", json=REQUEST).status_code == 403
    assert front.http.get(f"{closed}/v1/systemone/models").json()["data"] == []
    trust = ssl.create_default_context(cafile=certificates / "ca.pem")
    secure = httpx.post(
        f"{front.url_of('The listener secure')}/v1/systemone", json=REQUEST, headers={"api-key": "second"}, verify=trust
    )
    assert secure.status_code == 200


def test_the_status_command(front, capsys):
    assert main(["--status", "--management-port", front.url_of("Management").rpartition(":")[2]]) == 0
    printed = capsys.readouterr().out
    assert printed.startswith("Engine mode, ready") and "primary: ready, published as judge" in printed
    assert "idle" not in printed


def test_no_call_is_lost_when_a_replica_is_killed_and_it_returns(front):
    victim = front.replicas("primary")[0]["pid"]
    with steady_load(front) as statuses:
        os.kill(victim, signal.SIGKILL)
        front.wait_for(lambda: (replica := front.replicas("primary")[0])["restarts"] and replica["state"] == "ready")
        answered = 'vsr_model_runtime_replica_requests_total{deployment="primary",outcome="ok",replica="primary/0"}'
        before = front.metric(answered)
        front.wait_for(lambda: front.metric(answered) > before)
    assert set(statuses) == {200}


def test_a_reload_drops_no_call_and_a_bad_file_changes_nothing(front, config, d3_pack):
    pids = [replica["pid"] for replica in front.replicas("primary")]
    rekeyed = config | {"listeners": [listener(keys=["first", "third"]), *config["listeners"][1:]]}
    with steady_load(front) as statuses:
        assert front.reload(rekeyed) is None
        assert [replica["pid"] for replica in front.replicas("primary")] == pids
        assert "not valid YAML" in front.reload("listeners: [")
        assert "restart_required" in front.reload(config | {"listeners": [listener()]})
        assert ask(front, {"api-key": "third"}).status_code == 200
        assert front.reload(config | catalog(primary={"artifact": str(d3_pack), "public_name": "judge"})) is None
        front.wait_for(lambda: not any(map(is_running, pids)))
    assert set(statuses) == {200}
    assert (ask(front, {"api-key": "third"}).status_code, front.status["config_version"]) == (401, 3)


def test_a_model_with_no_file_is_exported_and_its_worker_ends_with_a_killed_front_end(store, d3_checkpoint):
    with front_end(None, d3_checkpoint, "-e", ready=False) as front:
        (card,) = front.http.get("/v1/systemone/models").json()["data"]
        assert (card["id"], card["ready"], front.http.get("/ready").status_code, ask(front).status_code) == (
            "tiny-d3",
            False,
            503,
            503,
        )
        front.wait_for(lambda: ask(front).status_code == 200)
        worker = front.replicas("primary")[0]["pid"]
        front.process.kill()
        subprocess.run(["tail", f"--pid={worker}", "-s0.1", "-f", os.devnull], timeout=30, check=True)
        assert not is_running(worker)


def test_attached_workers_may_start_late_and_one_that_hangs_is_ejected_and_readmitted(d3_pack, tmp_path):
    sockets = [tmp_path / "a", tmp_path / "b"]
    judge = {
        "artifact": str(d3_pack),
        "public_name": "judge",
        "replicas": [{"endpoint": f"unix://{path}", "model": "tiny-d3"} for path in sockets],
        "timeout_ms": 500,
        "outlier_detection": {"consecutive_timeouts": 2, "base_ejection_ms": 2000},
    }
    with front_end(catalog(primary=judge), "-e", ready=False) as front:
        front.wait_for(lambda: front.replicas("primary")[0]["state"] == "unreachable")
        assert ask(front).status_code == 503
        assert front.reload(catalog(primary=judge)) is None  # It waits for no worker that was already down.
        with (
            serve(d3_pack, "--uds", sockets[0], "--threads", 1) as hanging,
            serve(d3_pack, "--uds", sockets[1], "--threads", 1),
        ):
            front.wait_for(lambda: {replica["state"] for replica in front.replicas("primary")} == {"ready"})
            with steady_load(front) as statuses:
                hanging.process.send_signal(signal.SIGSTOP)
                try:
                    front.wait_for(lambda: front.replicas("primary")[0]["state"] == "ejected", 20)
                finally:
                    hanging.process.send_signal(signal.SIGCONT)
                front.wait_for(lambda: front.replicas("primary")[0]["state"] == "ready")
            assert set(statuses) == {200}
        labels = 'deployment="primary",reason="cooldown",replica="primary/0"'
        assert front.metric(f"vsr_model_runtime_replica_readmissions_total{{{labels}}}") == 1


def test_the_rules_of_ejection():
    rules, (one, other, third) = (
        OutlierDetection(consecutive_timeouts=2, base_ejection_ms=1000),
        (ReplicaStats() for _ in range(3)),
    )

    def times_out(standing, now):
        others = [each for each in (one, other, third) if each is not standing]
        return standing.timed_out(now - 1, now, others, [third], rules)

    assert [times_out(one, 1), times_out(one, 2)] == [False, False]  # Nobody else has answered.
    third.succeeded(2)
    assert (times_out(one, 3), one.ejected_until) == (True, 4)
    assert [times_out(other, 2.5), times_out(other, 3)] == [False, False]  # Two of three would be over half.
    one.ejected_until = None
    assert (times_out(one, 5), one.ejected_until) == (True, 7)
    one.succeeded(6)
    assert (one.ejected_until, times_out(one, 8)) == (None, False)


def test_an_https_worker_gets_its_key_and_headers_and_another_contract_is_incompatible(certificates, tmp_path):
    seen = []

    class Older(BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append((self.headers["X-Key"], self.headers["X-Team"]))
            self.wfile.write(b'HTTP/1.0 200 OK\r\n\r\n{"api_version": "2.4.0", "status": "ready"}')

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificates / "server.pem")
    (tmp_path / "key").write_text("old\n")
    with ThreadingHTTPServer(("127.0.0.1", 0), Older) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        attached = {
            "endpoint": f"https://127.0.0.1:{server.server_port}",
            "auth": {"header": "X-Key", "prefix": "", "api_key_file": str(tmp_path / "key")},
            "headers": {"X-Team": "desk"},
            "tls": {"ca_file": str(certificates / "ca.pem"), "server_name": "worker.test"},
        }
        with front_end(catalog(primary=attached), "-e", ready=False) as front:
            front.wait_for(lambda: front.replicas("primary")[0]["state"] == "incompatible")
            assert "2.4.0, and this is 5.0.0" in front.replicas("primary")[0]["reason"]
            (tmp_path / "key").write_text("new")
            front.wait_for(lambda: seen[-1] == ("new", "desk"))
        server.shutdown()
    assert seen[0] == ("old", "desk")


def failed_start(tmp_path, config, *flags):
    (tmp_path / "c.yaml").write_text(json.dumps(config, indent=1))
    command = [sys.executable, "-m", "sr_router", "--config", tmp_path / "c.yaml", *FREE_PORTS, "--port", "0", *flags]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 1 and "Traceback" not in done.stderr, done.stderr
    return [line for line in done.stderr.splitlines() if line.startswith("sr-serve")]


def test_bindings_are_checked_against_the_card(tmp_path, pack_of):
    config = catalog(primary={"artifact": str(pack_of("domain")), "input": {"max_tokens": 99999}})
    signals = {
        "pii": [{"name": "p"}],
        "domains": [{"name": "math"}],
        "embeddings": [{"name": "e", "candidates": ["a"], "threshold": 1, "deployment": "primary"}],
        "systemone": [{"name": "s", "question": {"type": "noul", "instructions": "A?"}}],
    }
    refuse = {"fast_response": {"message": "No."}}
    names = ("pii:p", "domain:math", "embedding:e", "systemone:s")
    config["recipes"] = [
        {"name": "r", "signals": signals, "decisions": [decision(n, n, plugins=refuse) for n in names]}
    ]
    errors = "\n".join(failed_start(tmp_path, config))
    for part in (
        "span_required",
        "has the labels benign, jailbreak",
        "makes no embeddings",
        "answers no noul",
        "at most 32768",
    ):
        assert part in errors


def test_a_model_that_keeps_failing_aborts_the_start(tmp_path, store):
    (error,) = failed_start(tmp_path, catalog(primary={"artifact": "no/model"}), "-e", "--offline")
    assert "failed three times" in error and "HF_HUB_OFFLINE" in error


def test_replicas_of_a_relative_path_that_looks_like_a_hub_id(d3_pack, tmp_path):
    (tmp_path / "packs").mkdir()
    (tmp_path / "packs/judge").symlink_to(d3_pack)
    config = catalog(primary={"artifact": "packs/judge", "replicas": [{"device": "cpu"}]}) | {
        "listeners": [listener(models=["packs/judge"])]
    }
    (tmp_path / "c.yaml").write_text(json.dumps(config))
    with front_end(tmp_path / "c.yaml", "-e", environment=os.environ | {"VLLM_SRUN_READY_TIMEOUT": "60s"}) as front:
        assert ask(front).status_code == 200
