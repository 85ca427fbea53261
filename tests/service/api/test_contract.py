import gzip
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import typesafe_sdk
import yaml
from hypothesis import given
from hypothesis import strategies as st
from openapi_spec_validator import validate

from sr_service.http.bodies import zstd
from tests.samples import MOOD, QUESTIONS, REQUEST, TEAM, URGENT, assert_close, probabilities, words

BODY = json.dumps(REQUEST).encode()
ONE_LEVEL = MOOD | {"criteria": ["only"]}


@pytest.mark.parametrize("path", ["/v1/systemone", "/v1/decisions"])
def test_answers_are_those_of_the_python_api(call, d3_model, path):
    reply = call(path, REQUEST)
    assert reply.json() == d3_model.system_one(**REQUEST)
    assert list(reply.json()["answers"]) == list(QUESTIONS)
    phases = [phase.split(";dur=")[0] for phase in reply.headers["server-timing"].split(", ")]
    assert phases == ["parse", "tokenize", "queue", "forward", "post", "serialize", "total"]


def test_the_sdk_needs_only_a_base_url_and_any_key(server, d3_model):
    questions = {
        "team": typesafe_sdk.Choice(instructions="Which team?", criteria=TEAM["criteria"]),
        "urgent": typesafe_sdk.Noul(instructions="Is this urgent?"),
        "mood": typesafe_sdk.Score(instructions="How upset?", criteria=MOOD["criteria"]),
    }
    state = words(600)  # Long enough for the SDK to compress it.
    wanted = d3_model.system_one(state=state, questions=QUESTIONS)["answers"]
    with typesafe_sdk.TypeSafeClient(base_url=server.url, api_key="any") as client:
        reply = client.system_one(state=state, questions=questions)
        assert reply.choices["team"].probabilities == wanted["team"]["probabilities"]
        assert (reply.nouls["urgent"].noul, reply.scores["mood"].score) == (
            wanted["urgent"]["noul"],
            wanted["mood"]["score"],
        )
        assert reply.request_id
        assert [model.name for model in client.models.list().models] == ["tiny-d3", "flan-t5-small"]
        with pytest.raises(typesafe_sdk.TypeSafeUnprocessableEntityError, match="2 to 10 levels"):
            client.system_one(state="x", questions={"mood": ONE_LEVEL})


def test_what_the_router_reads_on_attaching(call, server):
    health = call("/health").json()
    assert (health["api_version"], health["models"]["tiny-d3"]["status"]) == ("5.0.0", "ready")
    assert call("/health/live").json() == {"api_version": "5.0.0", "status": "alive"}
    d3, t5 = call("/v1/models").json()["data"]
    assert (d3["id"], d3["family"], d3["surfaces"], d3["golden"]["status"]) == (
        "tiny-d3",
        "decision3",
        ["decisions"],
        "matched",
    )
    assert (t5["repo"], len(t5["revision"]), t5["parameters"]) == ("google/flan-t5-small", 40, 76_961_152)
    guard = call("/v1/decisions", {"state": "x", "questions": {"a:b.c": URGENT | {"require_full_input": True}}})
    assert guard.json()["answers"]["a:b.c"]["input_coverage"] == "complete"
    validate(yaml.safe_load(server.http.get("/openapi.yaml").text))


@pytest.mark.parametrize(
    ("asked", "served"),
    [("jev-latest", "tiny-d3"), ("flan-t5-small", "flan-t5-small"), ("google/flan-t5-small", "flan-t5-small")],
)
def test_model_names(call, asked, served):
    reply = call("/v1/systemone", REQUEST | {"model": asked, "options": {"return_meta": True}}).json()
    assert (reply["model"], reply["meta"]["engine"]) == (served, "onnxruntime")


def test_a_bad_question_fails_alone_on_one_route_and_the_call_on_the_other(call):
    request = {"state": "x", "questions": {"size": ONE_LEVEL, "team": TEAM}}
    size, team = call("/v1/decisions", request).json()["answers"].values()
    assert (size["type"], size["error"], size["reason"]) == ("score", "invalid_question", "question_malformed")
    assert team["choice"] in TEAM["criteria"]
    reply = call("/v1/systemone", request)
    assert (reply.status_code, reply.json()) == (
        422,
        {
            "detail": [{"loc": ["body", "questions", "size"], "msg": size["message"], "type": "invalid_question"}],
            "code": "question_failed",
            "question": "size",
            "reason": "question_malformed",
        },
    )
    reply = call("/v1/decisions", {"state": "x", "questions": {"size": ONE_LEVEL}})
    assert (reply.status_code, reply.json()["error"]["question"], reply.json()["code"]) == (
        400,
        "size",
        "invalid_request",
    )


def test_batches(call):
    single, bad = call("/v1/systemone", REQUEST).json(), {"state": "x", "questions": {"size": ONE_LEVEL}}
    reply = call("/v1/systemone/batch", {"model": "tiny-d3", "requests": {"b": REQUEST, "a": REQUEST}}).json()
    assert list(reply["responses"]) == ["b", "a"]
    assert reply["usage"]["input_tokens"] == 2 * single["usage"]["input_tokens"]
    assert_close(probabilities(reply["responses"]["a"]), probabilities(single), 1e-5)
    refused = call("/v1/systemone/batch", {"requests": {"a": REQUEST, "b": bad}}).json()
    assert refused["detail"][0]["loc"] == ["body", "requests", "b", "questions", "size"]
    assert call("/v1/systemone/batch", {"requests": {"a": REQUEST | {"model": "flan-t5-small"}}}).status_code == 400

    states = call("/v1/decisions", {"states": {"a": REQUEST, "b": bad}}).json()["states"]
    assert (states["a"]["usage"], states["b"]["answers"]["size"]["error"]) == (single["usage"], "invalid_question")
    assert call("/v1/decisions", REQUEST | {"states": {"a": REQUEST}}).status_code == 400


def test_a_bundle_gives_each_task_its_own_status(call):
    bodies = [("decisions", body) for body in (REQUEST, REQUEST | {"model": "x"}, {"x": 1})] + [
        ("classify", {"input": "a"})
    ]
    tasks = [{"id": str(n), surface: body} for n, (surface, body) in enumerate(bodies)]
    results = call("/v1/bundle", {"tasks": tasks}).json()["results"]
    assert [result["status"] for result in results] == [200, 404, 400, 422]
    assert results[0]["decisions"] == call("/v1/decisions", REQUEST).json()
    assert call("/v1/bundle", {"tasks": tasks[:1] * 2}).status_code == 400
    assert call("/v1/bundle", {"tasks": tasks * 17}).status_code == 413


@pytest.mark.parametrize(
    ("change", "status", "code", "named"),
    [
        ({"model": "gpt"}, 404, "model_not_found", "tiny-d3, flan-t5-small"),
        ({"extra": 1}, 400, "invalid_request", "extra"),
        ({"state": None}, 400, "invalid_request", "state is None"),
        ({"questions": {}}, 400, "invalid_request", "questions"),
        ({"questions": {" ": URGENT}}, 400, "invalid_request", "' '"),
        ({"questions": {"q": {"type": "poem"}}}, 400, "invalid_request", "'poem'"),
        ({"questions": {"q": URGENT | {"levels": []}}}, 400, "invalid_request", "'levels'"),
        ({"questions": {"q": {"type": "span"}}}, 422, "question_failed", "span"),
        ({"options": {"deadline_ms": 0}}, 400, "invalid_request", "deadline_ms"),
        ({"options": {"max_tokens": 5}}, 400, "invalid_request", "max_tokens"),
        ({"options": {"deadline_ms": 0.001}}, 504, "question_failed", "deadline"),
        ({"roles": {"nope": "user"}}, 400, "invalid_request", "'nope'"),
        ({"state": words(9000)}, 400, "question_failed", "--max-model-len"),
        ({"state": "x" * 4_000_000}, 413, "request_too_large", "--max-request-bytes"),
        (
            {"model": "flan-t5-small", "images": ["data:image/png;base64,AA=="]},
            400,
            "invalid_request",
            "image_unsupported",
        ),
    ],
)
def test_a_refusal_has_the_contracts_status_and_names_the_value(call, change, status, code, named):
    reply = call("/v1/systemone", REQUEST | change)
    assert (reply.status_code, reply.json()["code"]) == (status, code)
    assert named in reply.text


def test_a_missed_deadline_fails_each_question_inside_a_200(call):
    reply = call("/v1/decisions", REQUEST | {"options": {"deadline_ms": 0.001}}).json()
    assert [answer["error"] for answer in reply["answers"].values()] == ["deadline_exceeded"] * 3


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"[]",
        b"{",
        b"{}",
        b'{"state": "\xff"}',
        b'{"state": "\\ud800"}',
        b'{"state": NaN}',
        b'{"state": 1e999}',
        BODY.decode().encode("utf-16"),
        b'{"state":' + b"[" * 100_000,
    ],
    ids=range(10),
)
def test_a_malformed_body_is_a_400(call, body):
    assert call("/v1/decisions", content=body).status_code == 400


@pytest.mark.parametrize(
    ("coding", "body", "status"),
    [
        ("gzip", gzip.compress(BODY), 200),
        ("X-GZIP", gzip.compress(BODY), 200),
        ("zstd", zstd.compress(BODY[:9]) + zstd.compress(BODY[9:]), 200),
        ("identity", b"\xef\xbb\xbf" + BODY, 200),
        ("gzip", gzip.compress(BODY)[:-9], 400),
        ("zstd", BODY, 400),
        ("gzip", gzip.compress(b" " * 50_000_000), 413),
        ("zstd", zstd.compress(b" " * 50_000_000), 413),
        ("br", BODY, 415),
        ("gzip, gzip", gzip.compress(gzip.compress(BODY)), 415),
    ],
    ids=range(10),
)
def test_compressed_bodies(call, coding, body, status):
    assert call("/v1/systemone", content=body, headers={"content-encoding": coding}).status_code == status


@given(
    st.integers(0, len(BODY)), st.integers(0, 12), st.sampled_from([b"", b"null", b"[]", b"{}", b"7", b'"', b"\x00"])
)
def test_a_mangled_body_never_gets_a_5xx(call, start, length, patch):
    assert call("/v1/systemone", content=BODY[:start] + patch + BODY[start + length :]).status_code < 500


def test_unknown_routes(server):
    assert server.http.get("/v2/x").json()["error"]["code"] == "invalid_request"
    assert [server.http.get(path).status_code for path in ("/v2/x", "/v1/decisions")] == [404, 405]


def test_concurrent_requests_are_merged_and_keep_their_own_answers(server, t5_model):
    requests = [{"state": words(5 + n, seed=n), "questions": {"team": TEAM}} for n in range(24)]
    passes = server.metric("batch_rows_count")
    with ThreadPoolExecutor(24) as pool:
        replies = list(
            pool.map(lambda r: server.http.post("/v1/systemone", json=r | {"model": "flan-t5-small"}), requests)
        )
    assert server.metric("batch_rows_count") - passes < 24
    for request, reply in zip(requests, replies, strict=True):
        assert_close(probabilities(reply.json()), probabilities(t5_model.system_one(**request)), 1e-5)


def test_metrics_count_and_hold_no_request_text(call, server):
    answered = 'questions_total{outcome="answered",type="noul"}'
    before = server.metric(answered)
    call("/v1/decisions", {"state": "secret", "questions": {"secret": URGENT, "b": {"type": "secret"}}})
    assert server.metric(answered) == before + 1
    assert server.metric("ready") == 1
    assert "secret" not in server.http.get("/metrics").text + server.log
