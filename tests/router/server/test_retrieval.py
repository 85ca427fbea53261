"""Embeddings, rerank and classify on a keyed listener, with the vendors' own clients and real models."""

import re
import signal
from concurrent.futures import ThreadPoolExecutor

import cohere
import httpx
import numpy as np
import openai
import pytest
import sentence_transformers
import tiktoken
import torch
import transformers
from langchain_openai import OpenAIEmbeddings

from tests.fronting import chat_backend, front_end, provider
from tests.samples import MARCO, MINILM, NER, TEXTS, assert_close
from tests.serving import serve

KEY = "sesame"
PAGE = "https://app.example.com"
QUERY = "How do I reset my password?"
DOCUMENTS = ["We are closed on Sundays.", "Open Settings, and choose Reset password.", "Passwords have 12 letters."]
FILLER = "The river runs past the old mill and on to the sea. "  # 13 tokens.
CUT = {"extra_body": {"options": {"overflow": "truncate"}}}
MODELS = {"embed": MINILM, "nested": "embedding", "rank": MARCO, "names": NER}
APIS = {
    "embeddings": {"models": ["embed", "nested"]},
    "rerank": {"models": ["rank"]},
    "classify": {"models": ["names"]},
}


@pytest.fixture(scope="module")
def worker(pack_of):
    """One for all the models, to save time. The docs' test runs managed ones."""
    with serve(*map(pack_of, MODELS.values())) as worker:
        yield worker


@pytest.fixture(scope="module")
def catalog(worker):
    cards = worker.http.get("/v1/models").json()["data"]
    deployments = {
        f"{name}-pool": {"endpoint": worker.url, "model": card["id"], "public_name": name}
        for name, card in zip(MODELS, cards, strict=True)
    }
    return {"deployments": deployments}


@pytest.fixture(scope="module")
def front(catalog):
    cors = {"allowed_origins": [PAGE]}
    listeners = [
        {"name": "app", "port": 0, "api_keys": [KEY], "apis": APIS | {"chat_completions": {}}, "cors": cors},
        {"name": "keyless", "port": 0, "apis": {"embeddings": {}}, "cors": cors},
        {"name": "plain", "port": 0, "api_keys": [KEY], "apis": {"rerank": {}}},
    ]
    with chat_backend() as backend:
        providers = {"defaults": {"model": "chat"}, "models": [provider("chat", backend)]}
        with front_end({"listeners": listeners, "providers": providers, "global": {"model_catalog": catalog}}) as front:
            front.http.headers["authorization"] = f"Bearer {KEY}"
            yield front


@pytest.fixture(scope="module")
def embedder():
    return sentence_transformers.SentenceTransformer(MINILM)


@pytest.fixture(scope="module")
def score():
    """Transformers' score of a query and a document's tokens from `start` to `end`."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(MARCO)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(MARCO)

    def run(document, start=0, end=None, query=QUERY, query_end=None):
        first, second = tokenizer([query, document], add_special_tokens=False).input_ids
        first = [tokenizer.cls_token_id, *first[:query_end], tokenizer.sep_token_id]
        second = [*second[start:end], tokenizer.sep_token_id]
        types = torch.tensor([[0] * len(first) + [1] * len(second)])
        return model(torch.tensor([first + second]), token_type_ids=types).logits.sigmoid().item()

    return run


def cohere_client(front, kind=cohere.ClientV2, key=KEY):
    return kind(api_key=key, base_url=front.url)


def langchain(front, **options):
    return OpenAIEmbeddings(model="embed", base_url=f"{front.url}/v1", api_key=KEY, max_retries=0, **options)


@pytest.mark.parametrize("encoding", [{}, {"encoding_format": "float"}], ids=["base64", "float"])
def test_openais_vectors_are_sentence_transformers(front, embedder, encoding):
    reply = front.openai(KEY).embeddings.create(model="embed", input=TEXTS, **encoding)
    assert_close([item.embedding for item in reply.data], embedder.encode(TEXTS).tolist())
    assert reply.model == "embed"
    assert reply.usage.total_tokens == sum(map(len, embedder.tokenizer(TEXTS).input_ids))


def test_dimensions_keep_the_start_of_a_vector(front, model_of):
    create = front.openai(KEY).embeddings.create
    size = model_of("embedding").head.dimensions[-1]
    whole = np.array(create(model="nested", input="a b").data[0].embedding)
    assert size < len(whole)
    start = whole[:size] / np.linalg.norm(whole[:size])
    assert_close(create(model="nested", input="a b", dimensions=size).data[0].embedding, start.tolist())
    with pytest.raises(openai.BadRequestError, match="choose one of 384"):
        create(model="embed", input="a b", dimensions=100)


def test_the_largest_batches_of_stock_clients(front, embedder, score):
    texts = [str(number) for number in range(2048)]
    wanted = embedder.encode([texts[0], texts[999], texts[-1]]).tolist()
    data = front.openai(KEY).embeddings.create(model="embed", input=texts).data
    assert_close([data[index].embedding for index in (0, 999, 2047)], wanted)
    vectors = langchain(front, check_embedding_ctx_length=False).embed_documents(texts)
    assert_close([vectors[index] for index in (0, 999, 2047)], wanted)
    (best,) = cohere_client(front).rerank(model="rank", query="777", documents=texts[:1000], top_n=1).results
    assert (best.index, best.relevance_score) == (777, pytest.approx(score("777", query="777"), abs=1e-4))

    with pytest.raises(openai.BadRequestError, match="at most 2048"):
        front.openai(KEY).embeddings.create(model="embed", input=[*texts, "more"])
    with pytest.raises(cohere.BadRequestError, match="1024"):
        cohere_client(front).rerank(model="rank", query=QUERY, documents=texts[:1025])


def test_langchains_token_ids_are_refused(front, monkeypatch):
    # OpenAI's vocabulary is a download. Any other tokenizer makes the same mistake, and these ids are all in range.
    ranks = {bytes([byte]): byte for byte in range(256)}
    of_bytes = tiktoken.Encoding("bytes", pat_str=r"[\s\S]", mergeable_ranks=ranks, special_tokens={})
    monkeypatch.setattr(tiktoken, "encoding_for_model", lambda _: of_bytes)
    with pytest.raises(openai.BadRequestError, match="check_embedding_ctx_length=False"):
        langchain(front).embed_documents(DOCUMENTS)
    with pytest.raises(openai.BadRequestError, match="check_embedding_ctx_length=False"):
        front.openai(KEY).embeddings.create(model="embed", input=[101, 102])


@pytest.mark.parametrize(("text", "code"), [("", "invalid_input"), (FILLER * 50, "max_length_exceeded")], ids=[0, 1])
def test_one_bad_input_fails_the_call(front, text, code):
    with pytest.raises(openai.BadRequestError) as caught:
        front.openai(KEY).embeddings.create(model="embed", input=["fine", text])
    assert (caught.value.code, caught.value.param) == (code, "input[1]")
    reply = front.http.post("/v1/classify", json={"input": ["fine", text], "options": {"overflow": "reject"}})
    assert (reply.status_code, reply.json()["error"]["code"]) == (400, code)


def test_a_long_text_is_cut_when_the_caller_asks(front, embedder):
    cutting = langchain(front, check_embedding_ctx_length=False, model_kwargs=CUT)
    assert_close(cutting.embed_query(FILLER * 50), embedder.encode(FILLER * 50).tolist())


@pytest.mark.parametrize("kind", [cohere.Client, cohere.ClientV2])
def test_coheres_scores_are_transformers(front, score, kind):
    reply = cohere_client(front, kind).rerank(model="rank", query=QUERY, documents=DOCUMENTS, top_n=2)
    assert [result.index for result in reply.results] == [1, 2]
    assert_close([result.relevance_score for result in reply.results], [score(DOCUMENTS[1]), score(DOCUMENTS[2])])
    assert not reply.meta.warnings


def test_documents_as_objects(front, score):
    documents = [{"text": text, "title": "Help"} for text in DOCUMENTS]
    rerank = cohere_client(front, cohere.Client).rerank
    best = rerank(query=QUERY, documents=documents, return_documents=True, rank_fields=["title", "text"]).results[0]
    assert (best.document.text, best.document.title) == (DOCUMENTS[1], "Help")
    assert_close(best.relevance_score, score(f"Help {DOCUMENTS[1]}"))

    mixed = [DOCUMENTS[0], {"text": DOCUMENTS[1]}]
    jina = front.http.post("/v1/rerank", json={"query": QUERY, "documents": mixed}).json()
    assert [result["document"] for result in jina["results"]] == [{"text": DOCUMENTS[1]}, {"text": DOCUMENTS[0]}]
    assert (jina["model"], jina["usage"]) == ("rank", {"total_tokens": 34})
    for path, fields in (("/v1/rerank", {"return_documents": False}), ("/v2/rerank", {})):
        bare = front.http.post(path, json={"query": QUERY, "documents": mixed, **fields}).json()
        assert [set(result) for result in bare["results"]] == [{"index", "relevance_score"}] * 2


def test_a_long_document_scores_as_its_best_chunk(front, score):
    document = FILLER * 39 + DOCUMENTS[1]
    size = 512 - 3 - 7  # Less the special tokens and the query's.
    first, second = score(document, 0, size), score(document, size)
    assert first < 0.01 < 0.5 < second
    for kind, limits, wanted in (
        (cohere.ClientV2, {}, second),
        (cohere.Client, {}, second),
        (cohere.ClientV2, {"max_tokens_per_doc": 20}, score(document, 0, 20)),
        (cohere.Client, {"max_chunks_per_doc": 1}, first),
    ):
        reply = cohere_client(front, kind).rerank(model="rank", query=QUERY, documents=[document], **limits)
        assert reply.results[0].relevance_score == pytest.approx(wanted, rel=1e-3)
        assert bool(reply.meta.warnings) == bool(limits)


def test_version_2_reads_4096_tokens(front):
    documents = [FILLER * 320 + DOCUMENTS[1], FILLER * 320]
    reply = cohere_client(front).rerank(model="rank", query=QUERY, documents=documents)
    assert reply.results[0].relevance_score == pytest.approx(reply.results[1].relevance_score, rel=1e-3)
    assert "2 of 2" in reply.meta.warnings[0]


def test_a_long_query_leaves_room_for_the_document(front, score):
    reply = cohere_client(front).rerank(model="rank", query=FILLER * 50, documents=[FILLER])
    assert_close(reply.results[0].relevance_score, score(FILLER, query=FILLER * 50, query_end=512 - 3 - 13))
    assert reply.meta.warnings


@pytest.mark.parametrize(
    ("key", "fields", "error", "words"),
    [
        ("wrong", {}, cohere.UnauthorizedError, "key"),
        (KEY, {"model": "embed"}, cohere.ForbiddenError, "ask for rank"),
        (KEY, {"documents": ["fine", " "], "top_n": 1}, cohere.BadRequestError, "documents[1]: the document is blank"),
        (KEY, {"documents": [{"title": "a"}]}, cohere.BadRequestError, "documents[0] has no string under 'text'"),
        (KEY, {"top_n": 0}, cohere.BadRequestError, "top_n"),
    ],
)
def test_errors_have_coheres_and_jinas_shape(front, key, fields, error, words):
    with pytest.raises(error) as caught:
        cohere_client(front, key=key).rerank(**{"model": "rank", "query": QUERY, "documents": DOCUMENTS} | fields)
    assert words in caught.value.body["message"]
    assert words in caught.value.body["detail"]


def test_classify_finds_what_transformers_finds(front):
    text = "Wolfgang lives in Berlin."
    wanted = transformers.pipeline("ner", NER, aggregation_strategy="first")(text)
    reply = front.http.post("/v1/classify", json={"model": "names", "input": text}).json()
    spans = reply["results"][0]["spans"]
    assert [(span["label"], span["text"]) for span in spans] == [("PER", "Wolfgang"), ("LOC", "Berlin")]
    assert_close([span["probability"] for span in spans], [float(entity["score"]) for entity in wanted])
    assert reply["model"] == "names"


def test_each_listener_lists_and_serves_only_its_grants(front):
    assert {"auto", "embed", "nested", "rank", "names"} <= {model.id for model in front.openai(KEY).models.list()}
    with httpx.Client(base_url=front.url_of("The listener keyless")) as keyless:
        assert {model["id"] for model in keyless.get("/v1/models").json()["data"]} == {"embed", "nested"}
        assert keyless.post("/v1/embeddings", json={"model": "rank", "input": "a"}).status_code == 404
        assert keyless.post("/v2/rerank", json={"query": "a", "documents": ["b"]}).status_code == 404


def test_a_mistyped_model_gets_the_nearest_name_that_the_route_serves(front):
    assert "did you mean vllm-sr/auto?" in front.chat("Hi", "Autoo").json()["error"]["message"]
    with httpx.Client(base_url=front.url_of("The listener keyless")) as keyless:
        near, not_served = (keyless.post("/v1/embeddings", json={"model": m, "input": "a"}) for m in ("embd", "rankk"))
    assert "did you mean embed?" in near.json()["error"]["message"]
    assert not_served.status_code == 404
    assert "did you mean" not in not_served.text


@pytest.fixture(scope="module")
def engine(catalog):
    """Engine mode, with limits."""
    apis = {"embeddings": {"models": ["embed"]}, "rerank": {"models": ["rank"]}}
    rule = {"name": "trial", "match": {"api_key": "trial"}, "requests_per_unit": 1, "unit": "hour"}
    shared = {
        "services": {"ratelimit": {"providers": [{"type": "local-limiter", "rules": [rule]}]}},
        "model_catalog": catalog | {"admission": {"embed-pool": {"max_concurrency": 1}}},
    }
    listener = {"port": 0, "api_keys": [KEY, "trial"], "apis": apis}
    with front_end({"listeners": [listener], "global": shared}, "-e") as front:
        yield front


def test_engine_mode_serves_attached_encoders_with_no_decision_model(engine, embedder):
    assert [deployment["name"] for deployment in engine.status["model_deployments"]] == ["embed-pool", "rank-pool"]
    assert [model.id for model in engine.openai(KEY).models.list()] == ["embed", "rank"]
    vector = langchain(engine, check_embedding_ctx_length=False).embed_query(QUERY)
    assert_close(vector, embedder.encode(QUERY).tolist())


def test_a_batch_with_a_bad_input_is_refused_before_any_of_it_runs(engine, worker):
    def tokens_run():
        return re.search(r"^\w*input_tokens_total (\S+)", worker.http.get("/metrics").text, re.MULTILINE)[1]

    texts = ["fine", FILLER * 50]
    alone = worker.http.post("/v1/embeddings", json={"input": texts})
    assert (alone.status_code, alone.json()["data"][1]["error"]) == (200, "max_length_exceeded")
    before = tokens_run()
    with pytest.raises(openai.BadRequestError, match=r"input\[1\]: it has 652 tokens"):
        engine.openai(KEY).embeddings.create(model="embed", input=texts)
    assert tokens_run() == before


def test_rate_limits_apply(engine):
    embed = engine.openai("trial").embeddings.with_raw_response.create
    assert embed(model="embed", input="a").headers["x-ratelimit-remaining"] == "0"
    with pytest.raises(openai.RateLimitError, match="1 requests per hour"):
        embed(model="embed", input="a")

    request = {"model": "rank", "query": QUERY, "documents": DOCUMENTS, "request_options": {"max_retries": 0}}
    rerank = cohere_client(engine, key="trial").rerank
    assert rerank(**request).results[0].index == 1
    with pytest.raises(cohere.TooManyRequestsError) as caught:
        rerank(**request)
    assert 3500 < int(caught.value.headers["retry-after"]) <= 3600


def test_admission_applies(engine, worker):
    embed = engine.openai(KEY).embeddings.create
    worker.process.send_signal(signal.SIGSTOP)  # So that the first call keeps its slot.
    with ThreadPoolExecutor(1) as pool:
        try:
            first = pool.submit(embed, model="embed", input="a")
            engine.wait_for(lambda: engine.replicas("embed-pool")[0]["inflight"] == 1)
            with pytest.raises(openai.RateLimitError) as caught:
                embed(model="embed", input="b")
        finally:
            worker.process.send_signal(signal.SIGCONT)
    assert (caught.value.code, caught.value.response.headers["retry-after"]) == ("overloaded", "1")
    assert len(first.result().data[0].embedding) == 384


def test_a_dry_run_names_a_grant_that_its_model_cannot_serve(dry_run, pack_of):
    catalog = {"deployments": {"rank-pool": {"artifact": str(pack_of(MARCO)), "public_name": "rank"}}}
    apis = {"embeddings": {"models": ["rank"]}, "rerank": {"models": ["rnak"]}}
    errors = "\n".join(dry_run({"listeners": [{"apis": apis}], "global": {"model_catalog": catalog}}, "-e"))
    assert "rank-pool serves rerank, and not embeddings" in errors
    assert "no deployment is published as 'rnak'" in errors


def preflight(url, origin):
    asked = {"access-control-request-method": "POST", "access-control-request-headers": "authorization,x-stainless-os"}
    return httpx.options(f"{url}/v1/embeddings", headers={"origin": origin, **asked})


def test_a_preflight_needs_a_named_origin_and_no_key(front):
    reply = preflight(front.url, PAGE)
    assert (reply.status_code, reply.headers["access-control-allow-origin"]) == (204, PAGE)
    assert reply.headers["access-control-allow-headers"] == "authorization,x-stainless-os"
    for url, origin in ((front.url, f"{PAGE}:8443"), (front.url_of("The listener plain"), PAGE)):
        refusal = preflight(url, origin)
        assert refusal.status_code in (401, 403)
        assert "access-control-allow-origin" not in refusal.headers


def test_streams_and_errors_can_be_read_by_the_page(front):
    stream = front.chat("hi", headers={"origin": PAGE}, stream=True)
    refusal = front.chat("hi", headers={"origin": PAGE, "authorization": "Bearer wrong"})
    assert (stream.status_code, refusal.status_code) == (200, 401)
    for reply in (stream, refusal):
        assert (reply.headers["access-control-allow-origin"], reply.headers["vary"]) == (PAGE, "origin")
    ours = {name for name in stream.headers if name.startswith("x-")}
    assert {"x-vsr-selected-model"} < ours <= set(stream.headers["access-control-expose-headers"].split(", "))
    assert "access-control-allow-origin" not in front.chat("hi", headers={"origin": "https://other.example"}).headers


def test_a_back_end_cannot_let_another_page_in(front):
    stream = 'data: {"choices": [{"finish_reason": "stop"}]}\n\ndata: [DONE]\n\n'
    permissive = {"text": stream, "kind": "text/event-stream\r\nAccess-Control-Allow-Origin: *"}
    reply = front.chat("hi", headers={"origin": "https://other.example"}, stream=True, mock_raw=permissive)
    assert reply.status_code == 200
    assert "access-control-allow-origin" not in reply.headers


def test_a_keyless_listener_admits_only_the_named_origin(front):
    url = f"{front.url_of('The listener keyless')}/v1/models"
    assert httpx.get(url, headers={"origin": PAGE}).status_code == 200
    assert httpx.get(url, headers={"origin": "http://app.example.com"}).status_code == 403
    assert httpx.get(url, headers={"origin": PAGE, "host": "app.example.com"}).status_code == 403


@pytest.mark.parametrize("origin", ["*", "null", "app.example.com", f"{PAGE}/", f"{PAGE}:443", "https://*.example.com"])
def test_an_origin_that_no_browser_sends_is_refused(dry_run, origin):
    (error,) = dry_run({"listeners": [{"cors": {"allowed_origins": [origin]}}]})
    assert "is not an origin as a browser sends it" in error
