"""A real worker under load, and when things go wrong."""

import asyncio
import gzip
import json
import os
import re
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sr_packs import RequestError
from sr_service.engine.result_cache import ResultCache
from sr_service.http import bodies
from tests.samples import MINILM, REQUEST, URGENT, words
from tests.service import faulty
from tests.serving import serve
from tests.standins.media import data_url, file_of, picture

NO_CACHE = ("--result-cache-entries", 0)


@contextmanager
def serve_faulty(pack_of, *flags):
    with serve(pack_of("domain"), *NO_CACHE, *flags, command=(sys.executable, faulty.__file__)) as server:
        yield server


@pytest.fixture(scope="module")
def faulty_server(pack_of):
    with serve_faulty(pack_of, "--max-queue", 25) as server:
        yield server


@pytest.fixture(scope="module")
def plain_server(d3_pack, pack_of):
    with serve(d3_pack, *map(pack_of, ("embedding", "pii", "reranker"))) as server:
        yield server


@pytest.fixture
def pool():
    with ThreadPoolExecutor(8) as threads:
        yield threads


def classify(server, tokens, **options):
    return server.http.post("/v1/classify", json={"input": words(tokens - 2), "options": options})


def occupy(server, pool, tokens=faulty.TAKES_A_SECOND):
    """Returns once the pass has begun."""
    before = server.metric("batch_rows_count")
    reply = pool.submit(classify, server, tokens)
    server.wait_for(lambda: server.metric("batch_rows_count") > before)
    return reply


def cpu_seconds(server):
    fields = Path(f"/proc/{server.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def peak_mib(server):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1]) / 1024


def test_a_burst_gets_answers_or_retry_after_while_health_answers(faulty_server, pool):
    async def burst():
        async with httpx.AsyncClient(base_url=faulty_server.url, limits=httpx.Limits(), timeout=60) as client:
            return await asyncio.gather(
                *(client.post("/v1/classify", json={"input": words(n % 30 + 1)}) for n in range(250))
            )

    occupy(faulty_server, pool)
    replies = pool.submit(asyncio.run, burst())
    while not replies.done():
        assert [faulty_server.http.get(path, timeout=2).status_code for path in ("/health", "/health/live")] == [
            200,
            200,
        ]
    outcomes = {(reply.status_code, reply.headers.get("retry-after")) for reply in replies.result()}
    assert outcomes == {(200, None), (429, "1")}
    assert faulty_server.metric("queue_depth") == 0


def test_a_deadline_is_kept_behind_a_running_pass(faulty_server, pool):
    running = occupy(faulty_server, pool)
    assert classify(faulty_server, 5, deadline_ms=20).json()["results"] == [{"index": 0, "error": "deadline_exceeded"}]
    assert not running.done()


def test_work_for_clients_that_have_gone_is_dropped(faulty_server, pool):
    running, rows = occupy(faulty_server, pool), faulty_server.metric("batch_rows_sum")
    body = json.dumps({"input": words(faulty.HANGS - 2)}).encode()
    with ExitStack() as clients:
        for _ in range(20):
            client = clients.enter_context(socket.create_connection(("127.0.0.1", httpx.URL(faulty_server.url).port)))
            client.sendall(b"POST /v1/classify HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))
        faulty_server.wait_for(lambda: faulty_server.metric("queue_depth") == 21)
    assert running.result().status_code == classify(faulty_server, 5).status_code == 200
    assert faulty_server.metric("batch_rows_sum") == rows + 1
    assert faulty_server.metric('requests_total{endpoint="/v1/classify",status="499"}') == 20


def test_a_failed_pass_fails_only_the_request_at_fault(faulty_server, pool):
    occupy(faulty_server, pool)  # So that the next ones share a pass.
    replies = list(pool.map(lambda n: classify(faulty_server, n), [5, faulty.RAISES, 6, faulty.OUT_OF_MEMORY]))
    assert [reply.status_code for reply in replies] == [200, 500, 200, 413]
    assert faulty_server.http.get("/health").status_code == 200
    (failure,) = (line for line in map(json.loads, faulty_server.log.splitlines()) if "exception" in line)
    assert failure["request_id"] == replies[1].headers["x-request-id"]


def test_a_stalled_pass_shows_in_liveness_and_is_abandoned_on_sigterm(pack_of, pool):
    with serve_faulty(pack_of, "--forward-timeout-seconds", 0.3, "--shutdown-grace-seconds", 0.2) as server:
        occupy(server, pool).result()  # This one overruns too, but ends.
        assert server.http.get("/health/live").status_code == 200
        occupy(server, pool, faulty.HANGS)
        server.wait_for(lambda: server.metric('stalled_forwards_total{model="domain"}') == 2)
        live, health = server.http.get("/health/live"), server.http.get("/health")
        assert (live.status_code, live.json()["status"], health.json()["status"]) == (503, "stalled", "degraded")
        assert (server.metric("live"), classify(server, 5).status_code) == (0, 503)
        server.process.terminate()
        assert server.process.wait(30) == 4


def test_sigterm_drains_running_and_queued_requests(pack_of, pool):
    with serve_faulty(pack_of) as server:
        running, queued = occupy(server, pool), pool.submit(classify, server, 5)
        server.wait_for(lambda: server.metric("queue_depth") == 2)
        server.process.terminate()
        assert (running.result().status_code, queued.result().status_code, server.process.wait(30)) == (200, 200, 0)


PROSE = "late order " * 460_000
HUGE = {
    "state": ("/v1/systemone", lambda: {"state": PROSE, "questions": {"q": URGENT}}, 400),
    "one word": ("/v1/systemone", lambda: {"state": "a" * 5 * 2**20, "questions": {"q": URGENT}}, 400),
    "instructions": ("/v1/systemone", lambda: {"state": "", "questions": {"q": URGENT | {"instructions": PROSE}}}, 400),
    "questions": (
        "/v1/systemone",
        lambda: {"state": "", "questions": dict.fromkeys(map(str, range(10**5)), URGENT)},
        400,
    ),
    "repeats": (
        "/v1/decisions",
        lambda: {"state": words(8000), "questions": dict.fromkeys(map(str, range(1024)), URGENT)},
        400,
    ),
    "states": (
        "/v1/decisions",
        lambda: {"states": {str(n): REQUEST | {"state": PROSE[:40_000]} for n in range(128)}},
        400,
    ),
    "inputs": ("/v1/embeddings", lambda: {"input": [PROSE[:2500]] * 2048}, 400),
    "documents": ("/v1/rerank", lambda: {"query": "a", "documents": [PROSE[:5000]] * 1024}, 400),
    "values": ("/v1/systemone", lambda: b'{"state": [%b[]]}' % (b"[]," * 10**7), 413),
    "nesting": ("/v1/systemone", lambda: b'{"state": %b}' % (b"[" * 10**6), 400),
    "bomb": ("/v1/classify", lambda: gzip.compress(bytes(2**20)) * 2048, 413),
}


@pytest.mark.parametrize("name", HUGE)
def test_a_huge_request_is_refused_in_little_time_and_memory(plain_server, name):
    path, make, status = HUGE[name]
    body = body if isinstance(body := make(), bytes) else json.dumps(body).encode()
    cpu, memory = cpu_seconds(plain_server), peak_mib(plain_server)
    reply = plain_server.http.post(path, content=body, headers={"Content-Encoding": "gzip"} if name == "bomb" else {})
    assert (reply.status_code, len(reply.content) < 1000) == (status, True)
    assert cpu_seconds(plain_server) - cpu < 2
    assert peak_mib(plain_server) - memory < 200


def depth(value):
    inside = value.values() if isinstance(value, dict) else value if isinstance(value, list) else None
    return 0 if inside is None else 1 + max(map(depth, inside), default=0)


TRICKY = st.text('[]{},"\\a', max_size=8)


@given(
    st.recursive(TRICKY, lambda inner: st.lists(inner) | st.dictionaries(TRICKY, inner), max_leaves=8),
    st.integers(58, 66),
)
def test_only_real_brackets_count_as_nesting(value, levels):
    body = b"[" * levels + json.dumps(value).encode() + b"]" * levels
    if levels + depth(value) <= 64:
        assert bodies.parse(body, list) == json.loads(body)
    else:
        with pytest.raises(RequestError, match="nested too deeply"):
            bodies.parse(body, list)


@pytest.mark.parametrize("bound", ["flag", "taskset"])
def test_one_core_is_kept_to_with_tokenizing_and_none_is_used_when_idle(pack_of, pool, bound):
    pinned = ("taskset", "-c", str(min(os.sched_getaffinity(0)))) if bound == "taskset" else ()
    flags = () if pinned else ("--threads", 1)
    with serve(pack_of(MINILM), *NO_CACHE, *flags, command=(*pinned, sys.executable, "-m", "sr_service")) as server:
        assert "Using 1 threads" in server.log
        # Much to tokenize for each pass.
        body = json.dumps({"input": [words(600)] * 40 + [words(200)]})
        cpu, started = cpu_seconds(server), time.monotonic()
        assert all(pool.map(lambda _: server.http.post("/v1/embeddings", content=body).is_success, range(16)))
        assert cpu_seconds(server) - cpu < 1.1 * (time.monotonic() - started)
        cpu = cpu_seconds(server)
        time.sleep(4)
        assert cpu_seconds(server) - cpu < 0.04


def test_results_are_cached_by_content(plain_server):
    def passes_for(path, body):
        before = plain_server.metric("batch_rows_sum")
        reply = plain_server.http.post(path, json=body)
        return plain_server.metric("batch_rows_sum") - before, reply.raise_for_status().json()

    body = {"input": ["one late order", "I was charged"]}
    count, reply = passes_for("/v1/embeddings", body)
    assert (count, passes_for("/v1/embeddings", body)) == (2, (0, reply))
    assert [passes_for("/v1/embeddings", body | other)[0] for other in ({"dimensions": 8}, {"layer": 2})] == [0, 2]
    assert plain_server.metric('result_cache_total{model="embedding",outcome="hit"}') == 4
    seeing = [REQUEST | {"images": [data_url(file_of(picture(64, 64, seed)))]} for seed in (1, 2, 1)]
    assert [passes_for("/v1/systemone", request)[0] for request in seeing] == [3, 3, 0]


@given(st.lists(st.tuples(st.integers(0, 6), st.integers(0, 12)), max_size=30))
def test_the_cache_keeps_within_its_entries_and_bytes(puts):
    cache = ResultCache(max_entries=3, max_bytes=10)
    for key, size in puts:
        cache.put(bytes([key]), np.full(size, key, np.uint8))
        assert size > 10 or cache.get(bytes([key])) is not None
    kept = {key: found for key in range(7) if (found := cache.get(bytes([key]))) is not None}
    assert len(kept) <= 3 and sum(map(len, kept.values())) <= 10
    assert all((found == key).all() for key, found in kept.items())


def test_the_log_is_json_with_request_ids_and_no_text(plain_server):
    for name in ("mine-1", "bad id\t"):
        reply = plain_server.http.post(
            "/v1/classify", json={"input": "hushed", "head": "hushed"}, headers={"x-request-id": name.strip()}
        )
        assert (reply.headers["x-request-id"] == name) == (name == "mine-1")
    assert plain_server.metric('model_memory_bytes{model="pii"}') > 0
    (line,) = (line for line in map(json.loads, plain_server.log.splitlines()) if line.get("request_id") == "mine-1")
    assert (line["route"], line["status"], "hushed" in plain_server.log) == ("/v1/classify", 400, False)


def test_schemathesis_finds_no_server_error(plain_server, tmp_path):
    # The contract answers a missed deadline with 504.
    (tmp_path / "schemathesis.toml").write_text(
        '[checks.not_a_server_error]\nexpected-statuses = ["2xx", "4xx", "504"]'
    )
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{plain_server.url}/openapi.yaml", "--seed=0"]
    command += [
        "--checks=not_a_server_error,response_schema_conformance",
        "--max-examples=25",
        "--suppress-health-check=all",
    ]
    done = subprocess.run([*command, "--phases=coverage,fuzzing"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-6000:]
    assert "A request failed" not in plain_server.log
