"""The management port's keys, and what is off without one."""

import asyncio
import os

import httpx
import pytest
import yaml

from sr_router.plan.front_end_plan import Flags, compile_front
from sr_router.server import command
from sr_router.server.front_end import FrontEnd
from sr_router.server.management import management_app
from sr_service.errors import StartError
from sr_service.http.body_budget import BodyBudget
from tests.fronting import front_end

ROUTES = {
    "ready.read": [("GET", "/startup-status")],
    "config.read": [("GET", "/api/v1/config/hash"), ("GET", "/api/v1/inventory/model-runtime")],
    "metrics.read": [("GET", "/api/v1/traffic")],
    "config.write": [("POST", "/api/v1/config/reload")],
    "classify.invoke": [("POST", "/api/v1/routing/preview"), ("POST", "/api/v1/playground/systemone")],
}


def config(**management):
    providers = {"defaults": {"model": "m"}, "models": [{"name": "m", "backend_refs": [{"endpoint": "127.0.0.1:9"}]}]}
    return {"providers": providers, "global": {"services": {"management_api": management}}}


def call(front, key, method="GET", path="/startup-status"):
    headers = {"authorization": f"Bearer {key}"} if key else {}
    return front.http.request(method, front.url_of("Management") + path, headers=headers, json={"text": "Hi"})


def reload(front, key):
    before = front.log.count("is serving") + front.log.count("reload failed")
    assert call(front, key, "POST", "/api/v1/config/reload").status_code == 202
    front.wait_for(lambda: front.log.count("is serving") + front.log.count("reload failed") > before)


@pytest.fixture(scope="module")
def keyed(tmp_path_factory):
    """Each permission has a role of its own, whose key is `key-for-` and that permission."""
    folder = tmp_path_factory.mktemp("keys")
    (folder / "flag").write_text("from-flag\n")
    variables = {f"KEY_{number}": f"key-for-{permission}" for number, permission in enumerate(ROUTES)}
    tokens = [{"env": variable, "role": permission} for variable, permission in zip(variables, ROUTES, strict=True)]
    auth = {"mode": "bearer", "tokens": tokens, "roles": {permission: [permission] for permission in ROUTES}}
    environment = os.environ | variables | {"SR_MANAGEMENT_KEY": "from-variable"}
    flags = ("--management-key-file", folder / "flag")
    with front_end(config(auth=auth), *flags, ready=False, environment=environment) as front:
        front.wait_for(lambda: "Ready" in front.log)
        yield front, folder / "flag"


def test_each_route_asks_for_its_permission(keyed):
    front, _ = keyed
    for permission, routes in ROUTES.items():
        for route in routes:
            for key in (None, "wrong"):
                refusal = call(front, key, *route)
                assert (refusal.status_code, refusal.headers["www-authenticate"]) == (401, "Bearer")
            allowed = [held for held in ROUTES if call(front, f"key-for-{held}", *route).status_code != 403]
            assert allowed == [permission]
            assert call(front, "from-variable", *route).status_code not in (401, 403)
    assert "key-for" not in front.log


def test_the_page_the_probes_and_the_metrics_need_no_key(keyed):
    front, _ = keyed
    for url in (front.url_of("Management"), "/health", "/ready", f"{front.url_of('Metrics')}/metrics"):
        assert front.http.get(url).status_code == 200


def test_a_reload_changes_a_key_and_one_that_fails_keeps_it(keyed):
    front, file = keyed
    file.write_text("rotated")
    reload(front, "from-flag")
    assert [call(front, key).status_code for key in ("from-flag", "rotated")] == [401, 200]
    file.write_text("")
    reload(front, "rotated")
    assert "holds no management key" in call(front, "rotated").json()["reload_error"]
    assert call(front, None).status_code == 401


def test_status_sends_a_key(keyed, monkeypatch, capsys):
    front, _ = keyed
    flags = ["--status", "--management-port", front.url_of("Management").rpartition(":")[2]]
    assert command.main(flags) != 0
    assert "asks for a key; set SR_MANAGEMENT_KEY" in capsys.readouterr().err
    monkeypatch.setenv("KEY_0", "key-for-ready.read")
    assert command.main([*flags, "--config", str(front.file)]) == 0
    for key, status in (("wrong", 1), ("from-variable", 0)):
        monkeypatch.setenv("SR_MANAGEMENT_KEY", key)
        assert command.main(flags) == status
    assert "refuses this key" in capsys.readouterr().err


@pytest.fixture
def plan_of(tmp_path):
    def plan(environment=(), **management):
        (tmp_path / "config.yaml").write_text(yaml.safe_dump(config(**management)))
        return compile_front(Flags(tmp_path / "config.yaml"), dict(environment))

    return plan


@pytest.mark.parametrize(
    ("auth", "message"),
    [
        ({"tokens": [{"env": "KEY"}]}, "write mode: bearer"),
        ({"mode": "bearer", "tokens": [{"env": "UNSET"}]}, "$UNSET holds no management key"),
        ({"mode": "bearer", "tokens": [{"env": "SPACED"}]}, "with no space"),
        ({"mode": "bearer", "tokens": [{"file": "missing"}]}, "missing (No such file"),
        ({"mode": "bearer", "tokens": [{"role": "admin"}]}, "either env or file"),
        ({"mode": "bearer", "tokens": [{"env": "KEY", "role": "admn"}]}, "did you mean admin?"),
        ({"mode": "bearer", "tokens": ["hush"]}, "give keys and values"),
    ],
)
def test_a_faulty_auth_is_refused_and_no_key_is_quoted(plan_of, auth, message):
    with pytest.raises(StartError) as refusal:
        plan_of({"KEY": "hush", "SPACED": "hush hush"}, auth=auth)
    assert message in str(refusal.value) and "hush" not in str(refusal.value)


def test_upstreams_viewer_cannot_reload_and_a_token_file_is_beside_the_config(plan_of, tmp_path):
    (tmp_path / "key").write_text("hush\n")
    (key,) = plan_of(auth={"mode": "bearer", "tokens": [{"file": "key", "role": "viewer"}]}).management_access.keys
    assert key.text == "hush"
    assert [permission for permission in ROUTES if not key.allows(permission)] == ["config.write"]


def test_off_loopback_with_no_key_the_plan_warns_and_no_route_reaches_a_model(plan_of, tmp_path):
    """The application is called in this process, so that no socket is opened to the network."""
    assert not plan_of(bind_address="localhost").problems.warnings
    assert not plan_of({"SR_MANAGEMENT_KEY": "hush"}, bind_address="0.0.0.0").problems.warnings
    plan = plan_of(bind_address="0.0.0.0")
    (warning,) = plan.problems.warnings
    assert "the playground and the routing preview are off; set SR_MANAGEMENT_KEY" in warning

    async def try_each():
        front = FrontEnd(plan, tmp_path)
        app = management_app(front, BodyBudget(2**20), lambda: None)
        posts = [route.path for route in app.routes if "POST" in route.methods and "reload" not in route.path]
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost") as client:
            errors = [(await client.post(path, json={"text": "Hi"})).json()["error"] for path in posts]
            status = (await client.get("/startup-status")).json()
        await front.close()
        return errors, status

    errors, status = asyncio.run(try_each())
    assert len(errors) >= 3 and status["playground_off"] in warning
    assert {(error["code"], error["message"]) for error in errors} == {("playground_off", status["playground_off"])}


@pytest.mark.parametrize(("caller", "status"), [("127.0.0.1", 202), ("192.0.2.1", 403)])
def test_only_this_machine_can_ask_for_a_reload(plan_of, tmp_path, caller, status):
    reloads = []

    async def ask():
        front = FrontEnd(plan_of(), tmp_path)
        app = management_app(front, BodyBudget(1), lambda: reloads.append(True))
        transport = httpx.ASGITransport(app, client=(caller, 1))
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as client:
            reply = await client.post("/api/v1/config/reload")
        await front.close()
        return reply

    assert asyncio.run(ask()).status_code == status
    assert bool(reloads) == (status == 202)
