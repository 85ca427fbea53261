"""What a worker refuses before any model sees it: endless or slow requests, and the pages of other sites."""

import json
import select
import time
from contextlib import ExitStack

import pytest

from sr_packs.errors import RequestError
from sr_service.http import bodies
from sr_service.http.hosts import HostPolicy
from tests.service.raw_http import connect, post_head, read_reply, with_descriptors
from tests.serving import checked, serve

ENTRY = {"state": "a", "questions": {"q": {"type": "noul", "instructions": "Is it?"}}}
HEALTH = b"GET /health HTTP/1.1\r\nHost: localhost\r\n"
CHUNKED = b"POST /v1/decisions HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"


@pytest.fixture(scope="module")
def worker(d3_pack):
    with serve(d3_pack, "--receive-timeout-seconds", 0.5, "--max-queue", 4, "--allowed-hosts", "proxy.test") as server:
        yield server


@pytest.mark.parametrize(
    ("sent", "limit"),
    [
        (HEALTH + b"X: " + b"a" * 5_000_000, "65536 bytes"),
        (HEALTH + b"X: " + b"a" * 66_000 + b"\r\n\r\n", "65536 bytes"),
        (b"GET /" + b"a" * 70_000, "65536 bytes"),
        (CHUNKED + b"0\r\nX: " + b"a" * 1_000_000, "65536 bytes"),
        (HEALTH + b"X: a\r\n" * 256 + b"\r\n", "256 headers"),
    ],
    ids=["endless", "whole", "url", "trailer", "many"],
)
def test_headers_past_a_limit_get_431(worker, sent, limit):
    with connect(worker.url, sent) as connection:
        status, message = read_reply(connection)
    assert status == 431
    assert limit in message


@pytest.mark.parametrize(
    "request_bytes",
    [
        HEALTH + b"Host: localhost\r\n\r\n",
        HEALTH + b"no colon\r\n\r\n",
        CHUNKED + b"not hexadecimal\r\n" + b"a" * 1_000_000,
    ],
    ids=["two-hosts", "header", "chunk-size"],
)
def test_malformed_http_returns_400_with_json_body(worker, request_bytes):
    with connect(worker.url, request_bytes) as connection:
        status, message = read_reply(connection)
    assert status == 400
    assert "not valid HTTP" in message


@pytest.mark.parametrize("version", [b"1.0", b"1.1"])
def test_request_needs_no_host_header(worker, version):
    with connect(worker.url, b"GET /health HTTP/%b\r\n\r\n" % version) as connection:
        assert read_reply(connection) == (200, None)


def test_the_limit_on_headers_is_for_each_request(worker):
    with connect(worker.url) as connection:
        for _ in range(3):
            connection.sendall(HEALTH + b"X: " + b"a" * 60_000 + b"\r\n\r\n")
            assert read_reply(connection) == (200, None)


def test_silent_and_half_sent_requests_get_408_and_an_idle_connection_stays(worker):
    with connect(worker.url, HEALTH + b"\r\n") as idle:
        assert read_reply(idle) == (200, None)
        halves = [connect(worker.url, sent) for sent in (b"", HEALTH, post_head("/v1/decisions", 9) + b"{", CHUNKED)]
        for connection in halves:
            with connection:
                status, message = read_reply(connection)
                assert (status, connection.recv(1)) == (408, b"")
                assert "0.5 s (--receive-timeout-seconds)" in message
        idle.sendall(HEALTH + b"\r\n" + HEALTH)
        assert read_reply(idle) == (200, None)
        assert read_reply(idle)[0] == 408


@pytest.mark.parametrize("start", [HEALTH + b"X: ", post_head("/v1/decisions", 9999)], ids=["headers", "body"])
def test_a_trickle_does_not_hold_a_connection(worker, start):
    with connect(worker.url, start) as connection:
        for _ in range(200):
            connection.sendall(b" ")
            if select.select([connection], [], [], 0.05)[0]:
                break
        else:
            pytest.fail("the trickle was never refused")
        assert read_reply(connection)[0] == 408


def test_a_steady_body_may_take_longer_than_the_timeout(worker):
    def pieces():
        for _ in range(20):
            yield b" " * 2000
            time.sleep(0.04)
        yield json.dumps(ENTRY).encode()

    assert worker.http.post("/v1/decisions", content=pieces()).status_code == 200


def test_calls_succeed_while_silent_connections_outnumber_the_descriptors(d3_pack):
    with serve(d3_pack, command=with_descriptors(128, "sr_service")) as worker, ExitStack() as stack:
        kept = stack.enter_context(connect(worker.url, HEALTH + b"\r\n"))
        assert read_reply(kept) == (200, None)
        silent = [stack.enter_context(connect(worker.url)) for _ in range(400)]
        assert read_reply(stack.enter_context(connect(worker.url, HEALTH + b"\r\n"))) == (200, None)
        kept.sendall(HEALTH + b"\r\n")
        assert read_reply(kept) == (200, None)
        assert read_reply(silent[0]) == (429, "the server is at its limit of 64 connections; try again shortly")


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"host": "localhost:9", "origin": "http://localhost:9"}, 200),
        ({"host": "[::1]:9"}, 200),
        ({"host": "worker"}, 200),
        ({"host": "Proxy.test"}, 200),
        ({"origin": "https://proxy.test"}, 200),
        ({"host": "elsewhere.test", "origin": "http://elsewhere.test", "sec-fetch-site": "same-origin"}, 403),
        ({"host": "localhost.elsewhere.test"}, 403),
        ({"host": "127.0.0.1.elsewhere.test"}, 403),
        ({"host": "[broken"}, 403),
        ({"origin": "https://elsewhere.test", "content-type": "text/plain"}, 403),
        ({"origin": "http://127.0.0.1:9"}, 403),
        ({"origin": "null"}, 403),
    ],
)
def test_a_page_elsewhere_gets_nothing(worker, headers, status):
    reply = checked(worker)("/v1/systemone", content=json.dumps(ENTRY), headers=headers)
    assert reply.status_code == status
    assert ("--allowed-hosts" in reply.text) == (status == 403)
    assert worker.http.get("/v1/models", headers=headers).status_code == status


@pytest.mark.parametrize(
    ("address", "allowed", "host_passes", "origin_passes"),
    [
        ("localhost", [], False, False),
        ("::1", [], False, False),
        ("0.0.0.0", [], False, False),
        (None, [], False, False),
        ("0.0.0.0", ["proxy.test"], False, False),
        ("127.0.0.1", ["*"], True, True),
    ],
)
def test_host_is_checked_on_every_bind_address(address, allowed, host_passes, origin_passes):
    policy = HostPolicy(address, allowed)
    assert (policy.refusal([(b"host", b"worker.sr-onnx.svc:8100")]) is None) == host_passes
    assert (policy.refusal([(b"host", b"10.0.0.1"), (b"origin", b"http://elsewhere.test")]) is None) == origin_passes


def test_more_states_than_the_queue_holds_get_413(worker):
    reply = worker.http.post("/v1/decisions", json={"states": dict.fromkeys("abcde", ENTRY)})
    assert reply.status_code == 413
    assert "5 states, and the queue holds 4 (--max-queue)" in reply.text
    assert worker.http.post("/v1/systemone/batch", json={"requests": dict.fromkeys("abcde", ENTRY)}).status_code == 413
    assert worker.http.post("/v1/decisions", json={"states": dict.fromkeys("abcd", ENTRY)}).status_code == 200


def test_a_bundle_with_more_tasks_than_the_queue_holds_is_answered(worker):
    reply = worker.http.post("/v1/bundle", json={"tasks": [{"id": name, "decisions": ENTRY} for name in "abcdefg"]})
    assert [(task["id"], task["status"]) for task in reply.json()["results"]] == [(name, 200) for name in "abcdefg"]


@pytest.mark.parametrize("half", [r"\ud83d", r"\ude00", r"\uD83D and on", r"\ud83d\ud83d\ude00", r"\ud83d\n"])
def test_half_a_character_is_named(worker, half):
    reply = worker.http.post("/v1/decisions", content=rf'{{"state": "\ud83d\ude00{half}"}}')
    assert reply.status_code == 400
    assert f"{half[:6]} at byte 23, which is half a character" in reply.json()["detail"]


def test_a_whole_pair_or_an_escaped_backslash_is_not_blamed():
    with pytest.raises(RequestError, match="truncated"):
        bodies.parse(rb'{"state": "\ud83d\ude00 \\ud83d', dict)


def test_an_inference_route_still_judges_an_odd_method_path_or_host(worker):
    usual = worker.http.post("/v1/systemone", json=ENTRY)
    slashed = worker.http.post("/v1/systemone/", json=ENTRY)
    assert usual.status_code == slashed.status_code == 200
    assert usual.json()["answers"] == slashed.json()["answers"]
    assert usual.headers.keys() == slashed.headers.keys()
    assert worker.http.put("/v1/systemone", json=ENTRY).status_code == 405
    assert worker.http.post("/v1/systemone", json=ENTRY, headers={"host": "localhost/a"}).status_code == 400
