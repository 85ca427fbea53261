"""An attached worker's 200 response without results is a 502 on every route that relays to a deployment."""

import pytest

from tests.fronting import front_end
from tests.scripted_backend import Script, run_scripted_backend

SURFACES = ("embeddings", "classify", "rerank")
QUESTION = {"state": "Hello", "questions": {"greeting": {"type": "noul", "instructions": "Is it a greeting?"}}}
ANSWERS = {"answers": {"greeting": {"type": "noul", "noul": 1.0}}}
RANKED = {"relevance_score": 0.5, "input": {"truncated": False}}
# By path: the request, and a complete response.
EXCHANGES = {
    "/v1/embeddings": ({"input": ["a", "b"]}, {"data": [{"index": index, "embedding": [1.0]} for index in (0, 1)]}),
    "/v1/classify": ({"input": ["a", "b"]}, {"results": [{"index": index, "label": "x"} for index in (0, 1)]}),
    "/v1/rerank": (
        {"query": "q", "documents": ["a", "b"]},
        {"results": [{"index": index, **RANKED} for index in (1, 0)], "usage": {"input_tokens": 3}},
    ),
    "/v1/systemone": (QUESTION, ANSWERS),
    "/v1/decisions": ({"states": {"first": QUESTION}}, {"states": {"first": ANSWERS}}),
}


@pytest.fixture(scope="module")
def worker():
    card = {"id": "mock", "repo": "example/mock", "surfaces": ["decisions", *SURFACES], "question_types": ["noul"]}
    with run_scripted_backend() as worker:
        worker.get_responses = {"/health": {"api_version": "5.0.0", "status": "ready"}, "/v1/models": {"data": [card]}}
        yield worker


@pytest.fixture(scope="module")
def router(worker):
    deployment = {"endpoint": f"http://{worker.address}", "model": "mock", "public_name": "public"}
    config = {
        "listeners": [
            {"name": "main", "port": 0, "apis": {api: {"models": ["public"]} for api in ("systemone", *SURFACES)}}
        ],
        "global": {"model_catalog": {"deployments": {"primary": deployment}}},
    }
    with front_end(config, "--engine") as router:
        yield router


def get_error_code(router, worker, path, script):
    worker.script = script
    response = router.http.post(path, json=EXCHANGES[path][0])
    return response.status_code, response.json().get("error", {}).get("code")


@pytest.mark.parametrize("path", EXCHANGES)
def test_response_without_results_returns_502(router, worker, path):
    complete = EXCHANGES[path][1]
    assert get_error_code(router, worker, path, Script.from_json(complete)) == (200, None)
    error = {"error": {"message": "out of memory"}}
    scripts = [Script.from_json(body) for body in ({}, [], error, complete | error, {"detail": "down"}, {"data": []})]
    for script in (*scripts, Script([b'{"data": [']), Script([]), Script.from_json({}, status=202)):
        assert get_error_code(router, worker, path, script) == (502, "bad_gateway"), script


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/embeddings", {"data": [{"index": 0, "embedding": [1.0]}]}),
        ("/v1/embeddings", {"data": [{"index": 0, "embedding": [1.0]}, {"index": 1, "embedding": None}]}),
        ("/v1/classify", {"results": [{"index": 0}, {"index": 0}]}),
        ("/v1/rerank", {"results": [{"index": 0}, {"index": 1}]}),
        ("/v1/rerank", {"results": [{"index": 0, **RANKED}, {"index": 7, **RANKED}], "usage": {"input_tokens": 3}}),
    ],
)
def test_partial_results_return_502(router, worker, path, body):
    assert get_error_code(router, worker, path, Script.from_json(body)) == (502, "bad_gateway")
