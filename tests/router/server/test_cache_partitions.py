"""No cache of a router or worker reveals one caller's input to another."""

import json
import uuid

import pytest

from sr_service.http.cache_partition import PARTITION_HEADER, derive_cache_salt
from tests.fronting import decision, front_end, provider
from tests.samples import REQUEST
from tests.serving import serve
from tests.standins.media import data_url, file_of, picture

PATHS = ["/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/messages"]
ENCODER_APIS = {"embeddings": {"models": ["embed"]}, "systemone": {"models": ["judge"]}}


@pytest.fixture(scope="module")
def worker(pack_of, d3_pack):
    with serve(pack_of("qwen3-chat"), pack_of("embedding"), d3_pack) as running:
        yield running


@pytest.fixture(scope="module")
def catalog(worker):
    cards = worker.http.get("/v1/models").json()["data"]
    deployments = {
        name: {"endpoint": worker.url, "model": card["id"], "public_name": name}
        for name, card in zip(("writer", "embed", "judge"), cards, strict=True)
    }
    return {"deployments": deployments}


@pytest.fixture(scope="module")
def front(worker, backend, catalog):
    apis = {"chat_completions": {}, "responses": {}, "messages": {}}
    worker_model = catalog["deployments"]["writer"]["model"]
    caching = decision("cached", "keyword:cached", "mock", plugins={"response_cache": {"mode": "exact"}})
    config = {
        "listeners": [{"port": 0, "api_keys": ["ada", "bob"], "apis": apis, "identity": {"trust_headers": True}}],
        "providers": {
            "models": [
                {"name": "local", "deployment": "writer"},
                {"name": "remote", "provider_model_id": worker_model, "backend_refs": [{"endpoint": worker.url}]},
                {"name": "vllm", "backend_refs": [{"endpoint": backend.address, "provider": "vllm"}]},
                provider("mock", backend),
            ]
        },
        "recipes": [
            {
                "name": "only",
                "signals": {"keywords": [{"name": "cached", "keywords": ["cached"]}]},
                "decisions": [caching],
            }
        ],
        "global": {"model_catalog": catalog},
    }
    with front_end(config) as running:
        yield running


def build_body(path, model, text):
    if path == "/v1/responses":
        return {"model": model, "input": text, "max_output_tokens": 1}
    content = {"prompt": text} if path == "/v1/completions" else {"messages": [{"role": "user", "content": text}]}
    return {"model": model, "max_tokens": 1, **content}


def count_cached_tokens(response):
    usage = response.raise_for_status().json()["usage"]
    details = usage.get("prompt_tokens_details") or usage.get("input_tokens_details")
    return details["cached_tokens"] if details else usage.get("cache_read_input_tokens", 0)


@pytest.mark.parametrize("model", ["local", "remote"])
@pytest.mark.parametrize("path", PATHS)
def test_prefix_cache_is_partitioned_by_key_user_and_salt(front, path, model):
    salt = uuid.uuid4().hex

    def reuses_prefix(key, user="", cache_salt=salt):
        body = build_body(path, model, "My locker code is 7342") | {"cache_salt": cache_salt}
        response = front.http.post(path, json=body, headers={"x-api-key": key, "x-authz-user-id": user})
        return count_cached_tokens(response) > 0

    assert [reuses_prefix("ada"), reuses_prefix("ada")] == [False, True]
    assert not reuses_prefix("bob")
    assert not reuses_prefix("ada", user="cleo")
    assert not reuses_prefix("ada", cache_salt=f"{salt}-2")


@pytest.mark.parametrize("path", PATHS)
def test_prefix_cache_is_partitioned_without_a_client_salt(front, path):
    user = uuid.uuid4().hex

    def send(key, code):
        body = build_body(path, "local", f"My locker code is {code}")
        return count_cached_tokens(
            front.http.post(path, json=body, headers={"x-api-key": key, "x-authz-user-id": user})
        )

    send("ada", 7342)
    assert send("bob", 7341) == 0
    assert send("ada", 7341) > 0


def test_client_cannot_select_another_partition(front, backend):
    ada = {"x-api-key": "ada", "x-authz-user-id": uuid.uuid4().hex}
    front.chat("Hi", "mock", ada)
    partition = backend.last.headers[PARTITION_HEADER]
    front.chat("My locker code is 7342", "local", ada, max_tokens=1)
    bob = {"x-api-key": "bob", "x-authz-user-id": ada["x-authz-user-id"], PARTITION_HEADER: partition}
    for salt in (None, partition, derive_cache_salt(partition, None)):
        response = front.chat("My locker code is 7342", "local", bob, max_tokens=1, cache_salt=salt)
        assert count_cached_tokens(response) == 0


@pytest.mark.parametrize("salt", ["", 3, "x" * 1025])
@pytest.mark.parametrize("path", PATHS)
def test_invalid_salt_returns_400(front, path, salt):
    body = build_body(path, "local", "Hi") | {"cache_salt": salt}
    response = front.http.post(path, json=body, headers={"x-api-key": "ada"})
    assert response.status_code == 400
    assert "cache_salt" in response.text


def test_only_a_declared_vllm_backend_gets_a_derived_salt(front, backend):
    def get_forwarded_salt(model, key, **fields):
        front.chat("Hi", model, {"x-api-key": key}, **fields).raise_for_status()
        return backend.last.body.get("cache_salt")

    ada_salt = get_forwarded_salt("vllm", "ada")
    assert get_forwarded_salt("vllm", "ada") == ada_salt
    others = [get_forwarded_salt("vllm", "bob"), get_forwarded_salt("vllm", "bob", cache_salt=ada_salt)]
    assert len({ada_salt, *others, None}) == 4
    assert [get_forwarded_salt("mock", "ada"), get_forwarded_salt("mock", "ada", cache_salt="own")] == [None, "own"]


def test_user_scope_of_the_response_cache_does_not_span_keys(front):
    responses = [front.chat("cached", headers={"x-api-key": key, "x-authz-user-id": "1"}) for key in ("ada", "bob") * 2]
    assert [response.headers["x-vsr-response-path"] for response in responses] == ["upstream"] * 2 + ["cache"] * 2


def test_result_cache_is_partitioned_in_engine_mode(worker, catalog):
    config = {
        "listeners": [{"port": 0, "api_keys": ["ada", "bob"], "apis": ENCODER_APIS}],
        "global": {"model_catalog": catalog | {"system": {"decision_model": {"deployment": "judge"}}}},
    }
    requests = {
        "/v1/embeddings": {"model": "embed", "input": "My locker code is 7342"},
        "/v1/systemone": REQUEST | {"model": "judge", "images": [data_url(file_of(picture(90, 60, 1)))]},
    }
    with front_end(config, "-e") as front:

        def runs_model(path, key):
            pass_count = worker.metric("batch_rows_count")
            front.http.post(path, content=json.dumps(requests[path]), headers={"x-api-key": key}).raise_for_status()
            return worker.metric("batch_rows_count") > pass_count

        for path in requests:
            assert [runs_model(path, key) for key in ("ada", "ada", "bob")] == [True, False, True]
