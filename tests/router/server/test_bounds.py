"""The front end's limits on connections and bodies, and its check of Host and Origin, on each kind of port."""

import resource
import select
import ssl
import sys
from contextlib import ExitStack

import httpx
import pytest
import trustme

from tests.fronting import front_end, provider
from tests.service.raw_http import connect, post_head, read_reply

CHAT = "/v1/chat/completions"
PREVIEW = "/api/v1/routing/preview"
HI = {"model": "small", "messages": [{"role": "user", "content": "hi"}]}
PATH_BY_PORT = {"The listener open": "/v1/models", "Management": "/startup-status", "Metrics": "/metrics"}


@pytest.fixture(scope="module")
def authority():
    return trustme.CA()


@pytest.fixture(scope="module")
def config(backend, authority, tmp_path_factory):
    pem = str(tmp_path_factory.mktemp("tls") / "server.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    return {
        "listeners": [
            {"name": "open", "port": 0, "allowed_hosts": ["chat.test"]},
            {"name": "keyed", "port": 0, "api_keys": ["secret"]},
            {"name": "secure", "port": 0, "tls": {"cert_file": pem, "key_file": pem}},
        ],
        "providers": {"models": [provider("small", backend)]},
        "global": {"services": {"management_api": {"allowed_hosts": ["console.test"]}}},
    }


@pytest.fixture(scope="module")
def front(config):
    with front_end(config, "--allowed-hosts", "proxy.test") as running:
        yield running


@pytest.fixture(scope="module")
def impatient(config):
    with front_end(config, "--receive-timeout-seconds", 0.5) as running:
        yield running


@pytest.mark.parametrize("port", PATH_BY_PORT)
def test_each_port_bounds_headers_and_keeps_out_other_sites(front, port):
    def status(**headers):
        return front.http.get(front.url_of(port) + PATH_BY_PORT[port], headers=headers).status_code

    assert status(large="a" * 70_000) == 431
    assert status(host="elsewhere.test") == status(origin="http://elsewhere.test") == 403
    assert status(host="proxy.test") == status(origin=front.url_of(port)) == 200
    assert (status(host="chat.test") == 200) == (port == "The listener open")
    assert (status(host="console.test") == 200) == (port == "Management")


def test_a_key_is_enough_from_any_host_and_origin(front):
    headers = {"host": "elsewhere.test", "origin": "http://app.test", "api-key": "secret"}
    assert front.http.post(front.url_of("The listener keyed") + CHAT, json=HI, headers=headers).status_code == 200


def test_an_allowed_host_must_be_a_bare_name(dry_run):
    (error,) = dry_run({"listeners": [{"allowed_hosts": ["https://chat.test"]}]})
    assert "'https://chat.test' is not a host name" in error


def test_silent_connections_are_closed_on_each_port_and_a_slow_reply_is_not(impatient, backend):
    with ExitStack() as stack:
        plain = [stack.enter_context(connect(impatient.url_of(port))) for port in PATH_BY_PORT]
        secure = impatient.url_of("The listener secure")
        handshakes = [stack.enter_context(connect(secure, sent)) for sent in (b"", b"\x16\x03\x01")]
        stack.callback(setattr, backend, "delay", 0)
        backend.delay = 1.1
        assert impatient.http.post(CHAT, json=HI).status_code == 200
        assert [read_reply(connection)[0] for connection in plain] == [408] * 3
        assert [connection.recv(1) for connection in handshakes] == [b""] * 2


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can lower the limits of a running process")
@pytest.mark.parametrize("flooded", ["The listener open", "The listener secure", "Metrics"])
def test_calls_succeed_while_silent_connections_outnumber_the_descriptors(front, backend, authority, flooded):
    context = ssl.create_default_context()
    authority.configure_trust(context)
    url = front.url_of(flooded)
    with ExitStack() as stack:
        before = resource.prlimit(front.process.pid, resource.RLIMIT_NOFILE)
        stack.callback(resource.prlimit, front.process.pid, resource.RLIMIT_NOFILE, before)
        resource.prlimit(front.process.pid, resource.RLIMIT_NOFILE, (128, before[1]))
        backend.go_on.clear()
        stream = stack.enter_context(front.http.stream("POST", CHAT, json=HI | {"stream": True, "mock": "pause"}))
        silent = [stack.enter_context(connect(url)) for _ in range(300)]
        silent[-33].recv(1)  # Its eviction shows that the whole flood has been accepted.
        assert httpx.post(front.url_of("The listener secure") + CHAT, json=HI, verify=context).status_code == 200
        backend.go_on.set()
        assert stream.read().endswith(b"data: [DONE]\n\n")


def test_listeners_and_management_share_a_budget_for_bodies(front):
    unfinished = b" " * 31_000_000
    with ExitStack() as stack:
        senders = []
        for url, path in [(front.url, CHAT), (front.url_of("Management"), PREVIEW)] * 4 + [(front.url, CHAT)]:
            senders.append(stack.enter_context(connect(url, post_head(path, len(unfinished) + 1))))
            senders[-1].sendall(unfinished)
        refused, _, _ = select.select(senders, [], [], 30)
        status, message = read_reply(refused[0])
        assert status == 429
        assert "268435456 bytes" in message
        assert front.http.post(CHAT, json=HI).status_code == 200
    front.wait_for(lambda: front.http.post(CHAT, content=unfinished).status_code == 400, seconds=30)


def test_only_the_paths_of_real_routes_are_logged(front):
    assert front.http.post(front.url_of("The listener keyed") + "/private-words").status_code == 401
    assert front.http.post("/private-words", headers={"host": "elsewhere.test"}).status_code == 403
    assert front.chat("hi", model="missing").status_code == 404
    front.wait_for(lambda: f"POST {CHAT} 404" in front.log, seconds=30)
    assert "private-words" not in front.log


def test_half_a_character_is_named(front):
    body = r'{"model": "small", "messages": [{"role": "user", "content": "\ud83d"}]}'
    for url in (front.url + CHAT, front.url_of("Management") + PREVIEW):
        reply = front.http.post(url, content=body)
        assert reply.status_code == 400
        assert "half a character" in reply.json()["error"]["message"]
