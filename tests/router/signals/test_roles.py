"""Routing by a caller's role, on a real front end."""

import pytest

from tests.fronting import chat_backend, decision, front_end, provider

BINDINGS = [
    {"name": "operators", "role": "admin", "subjects": [{"kind": "Group", "name": "ops"}]},
    {"name": "founder", "role": "admin", "subjects": [{"kind": "user", "name": "ada"}]},
]
RENAMED = {"user_id_header": "X-Jwt-Sub", "user_groups_header": "x-jwt-groups"}


def config(backend, trusted=True, bindings=BINDINGS, **authz):
    return {
        "listeners": [{"port": 0, "identity": {"trust_headers": trusted}}],
        "providers": {"defaults": {"model": "small"}, "models": [provider(name, backend) for name in ("small", "big")]},
        "routing": {"signals": {"role_bindings": bindings}, "decisions": [decision("d", "authz:admin", "big")]},
        "global": {"services": {"authz": authz}},
    }


def caller(user, groups=""):
    return {"x-authz-user-id": user, "x-authz-user-groups": groups}


@pytest.fixture(scope="module")
def backend():
    with chat_backend() as backend:
        yield backend


@pytest.fixture(scope="module")
def front(backend):
    with front_end(config(backend)) as front:
        yield front


def model_for(front, headers):
    reply = front.chat("Hello", headers=headers)
    return reply.headers["x-vsr-selected-model"] if reply.is_success else reply.status_code


def test_a_role_comes_from_any_of_its_bindings_and_a_nameless_caller_is_refused(front, backend):
    assert not front.reload(config(backend))
    callers = [caller("ada"), caller("bo", "staff, ops"), caller("ops", "ada"), caller("", "ops"), {}]
    assert [model_for(front, headers) for headers in callers] == ["big", "big", "small", 403, 403]


def test_a_preview_may_name_its_caller(front, backend):
    assert not front.reload(config(backend))
    url = f"{front.url_of('Management')}/api/v1/routing/preview"
    named, misspelt = (front.http.post(url, json={"text": "Hi", "caller": {key: "ada"}}) for key in ("user", "usr"))
    assert named.json()["selected_model"] == "big"
    assert (misspelt.status_code, "usr" in misspelt.text) == (400, True)


def test_an_untrusted_caller_cannot_claim_a_role(front, backend):
    assert not front.reload(config(backend, trusted=False, fail_open=True, identity=RENAMED))
    assert model_for(front, caller("ada") | {"x-jwt-sub": "ada"}) == "small"
    assert not {"x-jwt-sub", "x-authz-user-id"} & set(map(str.lower, backend.last.headers))


def test_with_other_header_names_the_usual_ones_count_for_nothing(front, backend):
    assert not front.reload(config(backend, fail_open=True, identity=RENAMED))
    callers = [{"x-jwt-sub": "bo", "x-jwt-groups": "ops"}, caller("ada"), caller("ada", "ops") | {"x-jwt-sub": "bo"}]
    assert [model_for(front, headers) for headers in callers] == ["big", "small", "small"]
    assert backend.last.headers.get_all("x-authz-user-id") == ["bo"]


def test_a_count_of_tokens_is_routed_by_role_too(front, backend):
    settings = config(backend)
    settings["listeners"][0]["apis"] = {"messages": {}}
    settings["providers"]["models"][1]["api_format"] = "messages"
    assert not front.reload(settings)
    body = {"model": "auto", "messages": [{"role": "user", "content": "Hello"}]}
    assert front.http.post("/v1/messages/count_tokens", json=body, headers=caller("ada")).is_success
    assert (backend.last.path, backend.last.body["model"]) == ("/v1/messages/count_tokens", "big")


def test_roles_with_no_trusted_listener_are_reported(dry_run, backend):
    (error,) = dry_run(config(backend, trusted=False))
    assert "every routed request would be refused; set identity.trust_headers" in error
    (warning,) = dry_run(config(backend, trusted=False, fail_open=True))["warnings"]
    assert "nobody has the role admin" in warning


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"bindings": [BINDINGS[0] | {"subjects": []}]}, "the list is empty"),
        ({"bindings": [BINDINGS[0] | {"subjects": [{"kind": "Grup", "name": "a"}]}]}, "did you mean Group?"),
        ({"identity": {"user_id_header": "Authorization"}}, "holds a credential"),
    ],
)
def test_slips(dry_run, backend, fields, message):
    (error,) = dry_run(config(backend, **fields))
    assert message in error
