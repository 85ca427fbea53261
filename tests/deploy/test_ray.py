import os
import re
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import httpx
import pytest
import yaml

from sr_service.errors import StartError
from tests.fronting import front_end
from tests.samples import REQUEST, ROOT, assert_close, probabilities
from tests.serving import Server, free_port

ON_LOOPBACK_AND_SILENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_SERVE_ENABLE_HA_PROXY": "0",
}


@pytest.fixture(scope="module")
def cluster(d3_pack, pack_of):
    config = yaml.safe_load((ROOT / "deploy/ray-serve.yaml").read_text())
    config["http_options"]["port"] = port = free_port()
    config["applications"][0]["args"] = {"model": [str(d3_pack), str(pack_of("qwen3-chat"))], "threads": 1}
    # Not pytest's folder, whose path is too long for Ray's sockets.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home, Path(home, "log").open("w") as log:
        Path(home, "serve.yaml").write_text(yaml.safe_dump(config))
        # Without this file Ray asks the clouds' metadata services where it runs, even with its statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        process = subprocess.Popen(
            [sys.executable, "-m", "tests.deploy.cluster", f"{home}/serve.yaml"],
            cwd=ROOT,
            env=os.environ | ON_LOOPBACK_AND_SILENT | {"HOME": home, "RAY_TMPDIR": home, "PYTHONPATH": str(ROOT)},
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            bufsize=0,
        )
        server = Server(process, Path(log.name), url=f"http://127.0.0.1:{port}")
        try:
            with httpx.Client(base_url=server.url, timeout=60) as server.http:
                server.wait_for(lambda: len(replicas(server)) == 2, 120)
                yield server
        finally:
            process.send_signal(signal.SIGINT)
            try:
                process.wait(60)
            finally:
                process.kill()


def replicas(server):
    """Those that answer, by the time at which their process started."""
    texts = []
    with suppress(httpx.TransportError):
        texts = [server.http.get("/metrics").text for _ in range(20)]
    return set(re.findall(r"^process_start_time_seconds (\S+)", "".join(texts), re.MULTILINE))


def test_replicas_answer_as_one_worker_does(cluster, d3_model):
    wanted = probabilities(d3_model.system_one(**REQUEST))
    with ThreadPoolExecutor(8) as pool:
        for reply in pool.map(lambda _: cluster.http.post("/v1/systemone", json=REQUEST), range(16)):
            assert_close(probabilities(reply.json()), wanted)
    assert cluster.http.post("/v1/systemone", json={}).json()["code"] == "invalid_request"
    body = {"prompt": "a", "max_tokens": 3, "ignore_eos": True, "stream": True}
    assert cluster.http.post("/v1/completions", json=body).text.endswith("data: [DONE]\n\n")


def test_the_front_end_is_served_while_a_killed_replica_is_replaced(cluster, d3_model):
    attached = {"primary": {"endpoint": cluster.url, "model": "tiny-d3", "public_name": "judge"}}
    wanted, before = probabilities(d3_model.system_one(**REQUEST)), replicas(cluster)
    with front_end({"global": {"model_catalog": {"deployments": attached}}}, "-e") as front:

        def answers():
            assert_close(
                probabilities(front.http.post("/v1/systemone", json=REQUEST).raise_for_status().json()), wanted
            )
            return True

        answers()
        cluster.process.stdin.write(b"\n")
        cluster.wait_for(lambda: "Killed a replica" in cluster.log)
        cluster.wait_for(lambda: answers() and replicas(cluster) - before)


def test_bad_arguments_are_refused_together():
    from sr_service.ray_serve import application

    with pytest.raises(StartError) as refused:
        application({"port": 1, "thread": 2, "max_queue": "x"})
    causes = (
        "args.port is Ray's",
        "did you mean threads?",
        "args.model is",
        "args.threads is missing",
        "args.max_queue",
    )
    assert all(cause in problem for cause, problem in zip(causes, refused.value.args, strict=True))
