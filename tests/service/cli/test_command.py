import shutil
import socket

from sr_service.cli.serve import main
from tests.samples import REQUEST, assert_close, probabilities
from tests.serving import serve


def test_an_empty_store_exports_the_starter_behind_an_open_port(store):
    with serve(until=None) as server:
        early = server.http.post("/v1/systemone", json=REQUEST)
        assert (early.status_code, early.json()["code"], early.headers["retry-after"]) == (503, "not_ready", "5")
        assert "is empty" in server.log
        assert "sr-export vllm-sr/d3-edge" in server.log


def test_a_checkpoint_is_exported_once_and_served_on_a_socket(store, d3_checkpoint, d3_model, tmp_path):
    uds = tmp_path / "s"
    for exports in (1, 0):
        with serve(d3_checkpoint, "--uds", uds, "--served-model-name", "mine", "--threads", 1) as server:
            reply = server.http.post("/v1/systemone", json=REQUEST | {"model": "mine"}).json()
            assert server.http.get("/health").json()["model"] == "mine"
            assert server.log.count("Exporting") == exports
        assert_close(probabilities(reply), probabilities(d3_model.system_one(**REQUEST)), 1e-5)
        assert (server.process.returncode, uds.exists()) == (0, False)


def test_a_failed_model_is_reported_and_never_replaced(d3_pack, tmp_path):
    broken = shutil.copytree(d3_pack, tmp_path / "broken")
    (broken / "trunk.weights").write_bytes(b"")
    with serve(broken, d3_pack, until="degraded") as server:
        assert "trunk.weights is damaged" in server.http.get("/health").json()["models"]["broken"]["reason"]
        statuses = [server.http.post("/v1/systemone", json=REQUEST | {"model": m}).status_code for m in (None, "d3")]
        assert statuses == [503, 200]
    with serve(broken, until=None) as server:
        assert server.process.wait(60) == 1
        assert "trunk.weights is damaged" in server.log
        assert "Traceback" not in server.log


def test_a_port_in_use_is_named(d3_pack, capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main([str(d3_pack), "--port", str(taken.getsockname()[1])]) == 1
    assert "choose another --host or --port" in capsys.readouterr().err


def test_a_failed_export_gives_its_reason(store, d3_pack):
    with serve(d3_pack, "some/model", "--offline", until="degraded") as server:
        assert "HF_HUB_OFFLINE is set" in server.http.get("/health").json()["models"]["model"]["reason"]


def test_serving_leaves_nothing_in_home(d3_pack, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    with serve(d3_pack) as server:
        assert server.http.post("/v1/systemone", json=REQUEST).status_code == 200
    assert not list(tmp_path.iterdir())
