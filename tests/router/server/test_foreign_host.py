"""Ports that are bound to 0.0.0.0 reject a foreign Host. Every request goes to loopback."""

import os
from urllib.parse import urlsplit

import pytest

from tests.fronting import chat_backend, front_end, provider

PATH_BY_PORT = {"The listener open": "/v1/models", "Management": "/startup-status", "Metrics": "/metrics"}


@pytest.fixture(scope="module")
def config():
    with chat_backend() as backend:
        services = {
            "management_api": {"bind_address": "0.0.0.0"},
            "observability": {"metrics": {"bind_address": "0.0.0.0"}},
        }
        yield {
            "listeners": [{"name": "open", "address": "0.0.0.0", "port": 0}],
            "providers": {"models": [provider("small", backend)]},
            "global": {"services": services},
        }


@pytest.fixture(scope="module")
def front(config):
    with front_end(config, ready=False) as running:
        yield running


def send_with_host(front, port_name, host, **headers):
    url = f"http://127.0.0.1:{urlsplit(front.url_of(port_name)).port}{PATH_BY_PORT[port_name]}"
    return front.http.get(url, headers={"host": host, **headers})


@pytest.mark.parametrize("port_name", PATH_BY_PORT)
def test_port_without_a_key_rejects_a_foreign_host(front, port_name):
    for host in ("elsewhere.test", "Elsewhere.test.:8899", "10.0.0.1.elsewhere.test"):
        response = send_with_host(front, port_name, host)
        assert (response.status_code, response.json()["error"]["code"]) == (403, "host_not_allowed")
    for host in ("192.0.2.7:8899", "[2001:db8::7]:8899", "router:8899", "localhost"):
        assert send_with_host(front, port_name, host).status_code == 200


def test_allowed_name_and_management_key_are_accepted(config):
    environment = os.environ | {"SR_MANAGEMENT_KEY": "sesame"}
    with front_end(config, "--allowed-hosts", "router.test", ready=False, environment=environment) as front:
        assert send_with_host(front, "The listener open", "router.test").status_code == 200
        assert send_with_host(front, "Metrics", "elsewhere.test").status_code == 403
        assert send_with_host(front, "Management", "elsewhere.test").status_code == 401
        assert send_with_host(front, "Management", "elsewhere.test", authorization="Bearer sesame").status_code == 200
