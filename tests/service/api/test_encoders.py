"""Classify, embeddings and rerank over HTTP. Each reply is held to the server's OpenAPI document."""

from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
import transformers

from tests.samples import MARCO, MINILM, NER, REQUEST, TEXTS, assert_close, words
from tests.serving import checked, serve

STAND_INS = ["hazard", "halu", "embedding", "reranker", "nli"]


@pytest.fixture(scope="module")
def server(pack_of):
    packs = [pack_of(MINILM), pack_of(MARCO), pack_of(NER), *map(pack_of, STAND_INS)]
    with serve(*packs) as running:
        yield running


@pytest.fixture(scope="module")
def call(server):
    return checked(server)


@pytest.fixture
def client(server):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key="any", max_retries=0)


@pytest.mark.parametrize("encoding", [{}, {"encoding_format": "float"}])
def test_openais_four_input_forms(client, model_of, encoding):
    expected = [item["embedding"] for item in model_of(MINILM).embed(TEXTS)["data"]]
    ids = transformers.AutoTokenizer.from_pretrained(MINILM)(TEXTS).input_ids
    for given, count in ((TEXTS[0], 1), (TEXTS, 4), (ids[0], 1), (ids, 4)):
        reply = client.embeddings.create(model=MINILM, input=given, user="ada", **encoding)
        assert_close([item.embedding for item in reply.data], expected[:count], 1e-6)
        assert reply.usage.prompt_tokens == sum(map(len, ids[:count]))


def test_openai_sees_errors_and_models(client):
    for wrong in ({"dimensions": 7}, {"encoding_format": "hex"}, {"input": []}):
        with pytest.raises(openai.BadRequestError) as caught:
            client.embeddings.create(**{"model": MINILM, "input": "a"} | wrong)
        assert [caught.value.param] == list(wrong)
    assert "all-MiniLM-L6-v2" in [model.id for model in client.models.list()]


def test_cut_token_ids_equal_the_cut_text(call):
    ids = transformers.AutoTokenizer.from_pretrained(MINILM)(TEXTS[1]).input_ids
    body = {"input": [ids, {"type": "text", "text": TEXTS[1]}], "options": {"overflow": "truncate", "max_tokens": 9}}
    first, second = call("/v1/embeddings", body).json()["data"]
    assert first["input"] == second["input"]
    assert_close(first["embedding"], second["embedding"], 1e-6)


def test_an_input_fails_alone(call):
    reply = call("/v1/classify", {"input": ["Berlin", "", {"text": words(600)}, {"answer": "a"}]}).json()
    assert reply["results"][0]["spans"][0]["start"] == 0
    errors = ["invalid_input", "max_length_exceeded", "invalid_input"]
    assert reply["results"][1:] == [{"index": index, "error": error} for index, error in enumerate(errors, 1)]
    assert reply["usage"]["input_tokens"] == 3 + 602
    data = call("/v1/embeddings", {"input": [words(300), "a"]}).json()["data"]
    assert (data[0]["error"], len(data[1]["embedding"])) == ("max_length_exceeded", 384)
    late = call("/v1/embeddings", {"input": "a", "options": {"deadline_ms": 1e-6}}).json()
    assert late["data"][0]["error"] == "deadline_exceeded"


def test_a_name_is_one_span(call):
    (result,) = call("/v1/classify", {"input": "My name is Oluwaseun Adeyemi."}).json()["results"]
    assert [(span["label"], span["text"]) for span in result["spans"]] == [("PER", "Oluwaseun Adeyemi")]


def test_a_grounded_input_needs_only_an_answer(call):
    answer = {"answer": " I was late "}
    inputs = [answer, answer | {"context": "", "question": ""}, {"context": "a"}, {"answer": ""}]
    reply = call("/v1/classify", {"model": "halu", "input": inputs, "options": {"threshold": 0}}).json()
    alone, with_empty_fields, *refused = reply["results"]
    assert [(span["start"], span["text"]) for span in alone["spans"]] == [(0, " I was late ")]
    assert alone["spans"] == [pytest.approx(span, abs=1e-6) for span in with_empty_fields["spans"]]
    assert [result["error"] for result in refused] == ["invalid_input"] * 2


def test_rerank(call):
    documents = ["Our offices are closed.", " ", "Open Settings and choose Reset password.", "Cats purr."]
    body = {"query": "How do I reset my password?", "documents": documents, "top_n": 1, "return_documents": True}
    best, failed = call("/v1/rerank", body).json()["results"]
    assert (best["document"], best["index"], failed) == (documents[2], 2, {"index": 1, "error": "invalid_input"})


def test_a_bundle_of_every_surface(call):
    tasks = {
        "classify": {"model": "hazard", "input": words(50)},
        "embeddings": {
            "model": "embedding",
            "input": "a",
            "layer": 2,
            "dimensions": 8,
            "options": {"return_meta": True},
        },
        "rerank": {"query": "a", "documents": ["b"]},
        "decisions": {"state": "a", "questions": {"q": {"type": "noul", "instructions": "It is late."}}},
    }
    wrong = [{"id": "x", "rerank": tasks["rerank"] | {"model": "hazard"}}, {"id": "y", "classify": {}}]
    results = call("/v1/bundle", {"tasks": [*({"id": s, s: body} for s, body in tasks.items()), *wrong]}).json()[
        "results"
    ]
    assert [result["status"] for result in results] == [200, 200, 200, 200, 422, 400]
    assert results[0]["classify"] == call("/v1/classify", tasks["classify"]).json()
    assert results[1]["embeddings"]["meta"]["representation"].items() >= {"layer": 2, "dimension": 8}.items()
    assert results[3]["decisions"]["model"] == "nli"


def test_a_model_is_named_for_a_route_that_it_lacks(call):
    reply = call("/v1/systemone", REQUEST | {"model": MINILM})
    assert (reply.status_code, reply.json()["detail"]) == (
        422,
        "all-MiniLM-L6-v2 does not serve decisions; ask for nli",
    )
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,"}}
    assert call("/v1/embeddings", {"input": [image]}).json()["error"]["reason"] == "image_unsupported"


def test_cards_are_true(call):
    listing = call("/v1/models").json()
    cards = {card["id"]: card for card in listing["data"]}
    embedding = {"dimensions": [384], "layers": [], "modalities": ["text"], "normalized": True, "pooling": "mean"}
    assert cards["all-MiniLM-L6-v2"]["embedding"] == embedding | {"input_types": []}
    assert cards["all-MiniLM-L6-v2"]["limits"]["max_input_tokens"] == 256
    assert cards["reranker"]["rerank"]["default"] == {"layer": 5, "dimension": 32}
    assert len(cards["reranker"]["rerank"]["exits"]) == 9
    (hazard,), (halu,) = cards["hazard"]["heads"], cards["halu"]["heads"]
    assert (hazard["kind"], hazard["overflow"], hazard["window"]) == ("scores", "window", {"tokens": 32, "overlap": 15})
    assert (halu["kind"], halu["inputs"], halu["default_threshold"]) == ("token", ["grounded"], 0.5)
    assert [(model["name"], model["features"]) for model in listing["models"]] == [("nli", ["choice", "noul"])]


def test_a_short_request_passes_a_long_scan(server, call):
    scan = {"input": words(8000), "options": {"overflow": "window", "window": {"tokens": 512}}}
    with ThreadPoolExecutor() as pool:
        before = server.metric("batch_rows_count")
        scanning = pool.submit(call, "/v1/classify", scan)
        server.wait_for(lambda: server.metric("batch_rows_count") > before)
        assert call("/v1/classify", {"input": words(10)}).status_code == 200
        assert server.metric("batch_rows_count") - before < 8 and not scanning.done()
        assert scanning.result().json()["results"][0]["input"]["windows"] == 16


def test_int8_answers_do_not_move_under_concurrent_load(pack_of):
    with serve(pack_of(MINILM, "int8")) as server, ThreadPoolExecutor(8) as pool:

        def vector(text):
            return server.http.post("/v1/embeddings", json={"input": text}).json()["data"][0]["embedding"]

        texts = [words(count, count) for count in (1, 200, 7, 40, 3, 120) * 4]
        assert_close(list(pool.map(vector, texts)), list(map(vector, texts)), 1e-5)
        assert server.metric("batch_rows_count") < server.metric("batch_rows_sum")
