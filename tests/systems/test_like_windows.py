"""The real commands, without what Windows lacks. `like_windows/sitecustomize.py` takes that away."""

import gc
import json
import os
import re
import signal
import ssl
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
import trustme
import yaml

import sr_packs
from sr_export.staging import staged
from tests.fronting import chat_backend, decision, front_end, leaf, provider
from tests.samples import MINILM, REQUEST, assert_close, probabilities

COMMANDS = {
    "sr-ask": "sr_service.cli.ask",
    "sr-eval": "sr_eval.cli",
    "sr-export": "sr_export.cli",
    "sr-learn": "sr_learn.cli",
    "sr-packs": "sr_packs.cli",
    "sr-serve": "sr_router.cli",
}


@pytest.fixture
def windows(store, monkeypatch):
    """Runs a command. Every other process that the test starts is changed in the same way."""
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).with_name("like_windows")), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")

    def run(command, *arguments, status=0):
        start = f"from {COMMANDS[command]} import main; raise SystemExit(main())"
        ended = subprocess.run([sys.executable, "-c", start, *map(str, arguments)], capture_output=True)
        assert ended.returncode == status, ended.stderr.decode("cp1252")
        return (ended.stderr if status else ended.stdout).decode("cp1252")

    return run


def engine(artifact, *listeners, **deployment):
    deployments = {"primary": {"artifact": str(artifact), "public_name": "judge", **deployment}}
    listeners = [{"name": "main", "port": 0, "apis": {"systemone": {}}} | fields for fields in listeners or [{}]]
    return {"listeners": listeners, "global": {"model_catalog": {"deployments": deployments}}}


def worker_urls(front):
    return re.findall(r'Listening on ([^\s"]+)', front.log)


def test_a_model_is_exported_asked_and_not_replaced_while_in_use(windows, d3_checkpoint, store, tmp_path):
    pack = store / "модель"
    (tmp_path / "panel.jsonl").write_text(json.dumps(REQUEST))
    quickly = ("--accept-drift", "--calibration", "none", "--panel", tmp_path / "panel.jsonl")
    assert "Wrote" in windows("sr-export", d3_checkpoint, "--output", pack, "--precision", "int8", *quickly)
    answer = json.loads(windows("sr-ask", "Is it late?", "--state", "It is late.", "--model", pack))
    model = sr_packs.load(pack)
    question = {"q": {"type": "noul", "instructions": "Is it late?"}}
    expected = model.system_one(state="It is late.", questions=question)["answers"]["q"]
    assert answer["noul"] == pytest.approx(expected["noul"], abs=1e-4)
    assert "stop the server that has it open" in windows("sr-export", d3_checkpoint, "--output", pack, status=1)
    assert sr_packs.load(pack).manifest.precision == "int8"
    assert "is in use" in windows("sr-packs", "remove", pack.name, status=1)
    del model
    gc.collect()
    assert "Removed" in windows("sr-packs", "remove", pack.name)


def test_a_classifier_is_learned_and_measured_in_a_config(windows, pack_of, store, tmp_path):
    rows = tmp_path / "desk.csv"
    texts = [f"refund order {n},счёт\nparcel {n} is late,other\n" for n in range(12)]
    rows.write_text("text,label\n" + "".join(texts), "utf-8")
    windows("sr-learn", rows, "--embedder", pack_of(MINILM))
    rule = {"name": "kind", "deployment": "primary", "labels": ["счёт", "other"], "predicate": {"gte": 0}}
    bills = decision("bills", leaf("classifier:kind", label="счёт"), "m")
    recipe = {"name": "desk", "signals": {"classifiers": [rule]}, "decisions": [bills]}
    with chat_backend() as backend:
        providers = {"defaults": {"model": "m"}, "models": [provider("m", backend)]}
        config = engine(store / "desk", {"apis": {"chat_completions": {}}})
        (tmp_path / "c.yaml").write_text(yaml.safe_dump(config | {"providers": providers, "recipes": [recipe]}))
        report = windows("sr-eval", rows, "--config", tmp_path / "c.yaml", "--signal", "classifier:kind", "--json")
    assert json.loads(report)["accuracy"] == 1


def test_unix_sockets_are_refused_by_name(windows, d3_pack, tmp_path):
    assert "--uds w.sock is a Unix socket" in windows("sr-serve", d3_pack, "--uds", "w.sock", status=1)
    config = tmp_path / "config.yaml"
    config.write_text(yaml.safe_dump(engine(d3_pack, endpoint=f"unix://{tmp_path}/w.sock")))
    assert "endpoint: this is a Unix socket" in windows("sr-serve", "--config", config, "-e", status=1)


def test_the_memory_budget_is_what_windows_reports(windows, d3_pack):
    assert re.search(r"memory.budget\W+7(\.0+)?\b", windows("sr-serve", d3_pack, "--dry-run"))


def test_the_front_end_serves_restarts_reloads_and_stops(windows, d3_pack, d3_model, tmp_path):
    authority = trustme.CA()
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "server.pem")
    trust = ssl.create_default_context(cadata=authority.cert_pem.bytes().decode())
    secure = {"name": "secure", "tls": dict.fromkeys(("cert_file", "key_file"), str(tmp_path / "server.pem"))}
    expected = probabilities(d3_model.system_one(**REQUEST))
    with front_end(engine(d3_pack, {}, secure), "-e") as front:
        reply = httpx.post(f"{front.url_of('The listener secure')}/v1/systemone", json=REQUEST, verify=trust)
        assert_close(probabilities(reply.json()), expected)
        (worker,) = worker_urls(front)
        assert worker.startswith("http://127.0.0.1:")
        for headers in ({}, {"x-sr-worker-secret": "0" * 64}):
            assert httpx.post(f"{worker}/v1/systemone", json=REQUEST, headers=headers).status_code == 403

        os.kill(front.replicas("primary")[0]["pid"], signal.SIGKILL)
        front.wait_for(lambda: len(worker_urls(front)) == 2 and front.status["ready"])
        assert_close(probabilities(front.http.post("/v1/systemone", json=REQUEST).json()), expected)

        front.file.write_text(yaml.safe_dump(engine(d3_pack, {"api_keys": ["new"]}, secure)))
        reload = f"{front.url_of('Management')}/api/v1/config/reload"
        assert httpx.post(reload, headers={"origin": "https://elsewhere.example"}).status_code == 403
        assert httpx.post(reload).status_code == 202
        front.wait_for(lambda: front.status["config_version"] == 2)
        assert front.http.post("/v1/systemone", json=REQUEST).status_code == 401

        pid = front.replicas("primary")[0]["pid"]
        front.process.send_signal(signal.SIGINT)
        assert front.process.wait(30) == 0
        assert not Path(f"/proc/{pid}").exists()


def test_a_folder_too_deep_for_a_socket_gives_workers_a_port(d3_pack, tmp_path):
    deep = tmp_path / ("deep" * 30)
    deep.mkdir()
    with front_end(engine(d3_pack), "-e", environment=os.environ | {"TMPDIR": str(deep)}) as front:
        assert worker_urls(front)[0].startswith("http://127.0.0.1:")
        assert front.http.post("/v1/systemone", json=REQUEST).status_code == 200


def test_what_a_file_manager_left_does_not_keep_a_folder_from_being_replaced(tmp_path):
    (tmp_path / "pack").mkdir()
    (tmp_path / "pack/.DS_Store").touch()
    with staged(tmp_path / "pack") as folder:
        (folder / "new").touch()
    assert [path.name for path in (tmp_path / "pack").iterdir()] == ["new"]
