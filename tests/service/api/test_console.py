"""The console's playground on a worker and on the front end, in a real browser."""

import base64
import json
import os
import signal
import socket
import subprocess
from contextlib import contextmanager

import numpy as np
import pytest
from playwright.sync_api import expect

from sr_router.cli import main as sr_serve
from tests import browsing
from tests.browsing import MARKUP, run
from tests.fronting import chat_backend, decision, front_end, provider
from tests.model_replies import Said
from tests.programs import program
from tests.samples import MARCO, MINILM, NER, assert_close
from tests.serving import serve
from tests.standins.media import file_of, picture

browser, page = browsing.browser, browsing.page

SOON = {"timeout": 15_000}  # "A few seconds", on a machine that is busy with other tests.


@pytest.fixture(scope="module")
def worker(d3_pack, t5_pack, pack_of):
    others = map(pack_of, [NER, "vela3", "domain", "halu", MINILM, MARCO, "always-thinking"])
    with serve(t5_pack, d3_pack, *others, "--threads", 1) as server:
        yield server


@pytest.fixture(scope="module")
def front(worker):
    """It has the worker's models as deployments, and two remote models with no health check."""
    names = ["all-MiniLM-L6-v2", "ms-marco-MiniLM-L6-v2", "always-thinking"]
    deployments = {name: {"endpoint": worker.url, "model": name, "public_name": name} for name in names}
    apis = {"chat_completions": {}, "embeddings": {"models": names[:1]}, "rerank": {"models": names[1:2]}}
    with chat_backend() as backend, chat_backend() as costly:
        models = [provider("small", backend), provider("costly", costly), {"name": "own", "deployment": names[2]}]
        config = {
            "listeners": [
                {"name": "open", "port": 0, "apis": apis | {"chat_completions": {"models": ["auto", "small", "own"]}}},
                {"name": "keyed", "port": 0, "api_keys": ["secret"], "apis": {"chat_completions": {}}},
            ],
            "providers": {"defaults": {"model": "small"}, "models": models},
            "recipes": [{"name": "desk", "decisions": [decision("everything", None, "small")]}],
            "global": {"model_catalog": {"deployments": deployments}},
        }
        with front_end(config) as server:
            server.backend, server.costly = backend, costly
            yield server


@pytest.fixture(params=["worker", "front"])
def either(request, page):
    """The page, opened on each kind of server."""
    server = request.getfixturevalue(request.param)
    page.goto(server.url if request.param == "worker" else server.url_of("Management"))
    return page


def marks(page):
    return page.locator("mark").evaluate_all("marks => marks.map(mark => [mark.dataset.label, mark.textContent])")


def test_the_example_runs_as_it_stands(page, worker):
    page.goto(worker.url)
    expect(page.locator("#mode")).to_have_text("Worker")
    row = page.locator("#models tr", has_text="flan-t5-small").locator("td")
    expect(row).to_contain_text(["google/flan-t5-small", "ready", "decisions", "cpu, fp32", "1"])
    expect(page.locator("#add-images")).to_be_hidden()
    reply, bars = run(page)
    choice, noul = reply["answers"].values()
    assert bars == pytest.approx(choice["probabilities"] | {"yes": noul["noul"], "no": 1 - noul["noul"]})


def test_markup_stays_text_and_the_curl_command_gives_the_same_reply(page, worker, d3_model):
    state, photo = (
        f'{{"2": "it\'s $HOME `x`\\nJSON", "1": 12345678901234567890, "a": "{MARKUP}"}}',
        file_of(picture(400, 300)),
    )
    page.goto(worker.url)
    page.select_option("#target", "tiny-d3/decisions")
    page.fill("#text", state)
    page.set_input_files("#images", {"name": "a.png", "mimeType": "image/png", "buffer": photo})
    expect(page.locator("#thumbnails img")).to_have_count(1)
    page.get_by_label("Options").first.fill(f"10\n2: {MARKUP}\n{MARKUP}")
    page.get_by_label("Remove this question").last.click()
    page.click("#add")
    page.get_by_label("Type").last.select_option("score")
    page.get_by_label("Question", exact=True).last.fill(MARKUP)
    page.get_by_label("Options").last.fill("calm\nangry")
    reply, bars = run(page)

    questions = {
        "a": {
            "type": "choice",
            "instructions": "Which team should handle this?",
            "criteria": {"10": None, "2": MARKUP, MARKUP: None},
        },
        "b": {"type": "score", "instructions": MARKUP, "criteria": ["calm", "angry"]},
    }
    answers = d3_model.system_one(state=json.loads(state), questions=questions, images=[photo])["answers"]
    assert_close(
        [bars[label] for label in ("10", "2", MARKUP, "calm", "angry")],
        [p for a in answers.values() for p in a["probabilities"].values()],
    )
    expect(page.locator("#answers h3").last).to_have_text(MARKUP)
    command = page.text_content("#curl").replace("curl", program("curl"), 1)
    assert json.loads(subprocess.run("sh", input=command, capture_output=True, text=True).stdout) == reply


def test_images_are_seen_and_removed_one_at_a_time(page, worker, d3_model):
    photos = {f"{name}.png": file_of(picture(64 + 32 * index, 64)) for index, name in enumerate(["a", MARKUP, "c"])}
    files = [{"name": name, "mimeType": "image/png", "buffer": photo} for name, photo in photos.items()]
    page.goto(worker.url)
    page.select_option("#target", "tiny-d3/decisions")
    page.set_input_files("#images", files[:2])
    expect(page.locator("#thumbnails img")).to_have_count(2)
    page.set_input_files("#images", [files[2], {"name": "bad.png", "mimeType": "image/png", "buffer": b"text"}])
    expect(page.locator("#image-problems")).to_contain_text("bad.png cannot be read")
    assert page.locator("#thumbnails img").evaluate_all("all => all.map(img => img.naturalWidth)") == [64, 96, 128]

    page.get_by_label(f"Remove {MARKUP}.png").press("Enter")
    expect(page.get_by_label("Remove c.png")).to_be_focused()
    with page.expect_request("**/systemone") as sent:
        _, bars = run(page)
    body, left = sent.value.post_data_json, [photos["a.png"], photos["c.png"]]
    assert [base64.b64decode(url.partition(",")[2]) for url in body["images"]] == left
    answers = d3_model.system_one(state=body["state"], questions=body["questions"], images=left)["answers"]
    assert_close(bars["yes"], answers["q2"]["noul"])


def test_names_are_marked_whole_also_after_emoji(page, worker):
    page.goto(worker.url)
    page.select_option("#target", "bert-base-NER/classify")
    for text, expected in {
        "🙂🙂 <b>Hello</b>, said Angela Merkel in Berlin.": ["Angela Merkel", "Berlin"],
        "Thanks 🎉Angela Merkel🎉 and 👋🏽Oluwaseun Adeyemi": ["Angela Merkel", "Oluwaseun Adeyemi"],
        "👨‍👩‍👧 Jean-Luc Picard, Mary-Kate O'Brien and J. R. R. Tolkien met Ludwig van Beethoven": [
            *("Jean-Luc Picard", "Mary-Kate O'Brien", "J. R. R. Tolkien", "Ludwig van Beethoven")
        ],
    }.items():
        page.fill("#text", text)
        run(page)
        assert [name for _, name in marks(page)] == expected
        assert page.text_content(".marked") == text


def test_an_answer_is_checked_against_its_context(page, worker, model_of):
    page.goto(worker.url)
    page.select_option("#target", "halu/classify")
    page.fill("#context", "It is late.")
    page.fill("#text", "I was charged twice")
    reply, _ = run(page)
    expected = model_of("halu").classify({"context": "It is late.", "answer": "I was charged twice"})
    assert reply["usage"] == expected["usage"]
    assert [span["text"] for span in reply["results"][0]["spans"]] == [
        span["text"] for span in expected["results"][0]["spans"]
    ]


def test_texts_are_compared_and_documents_ranked(either, model_of):
    page, texts = either, [f"A cat {MARKUP}", "Interest rates rose", "A kitten"]
    page.select_option("#target", "all-MiniLM-L6-v2/embeddings")
    page.fill("#text", "alone")
    page.click("#run")
    expect(page.locator("#answers")).to_contain_text("compares 2 to 32 inputs, and this is 1")
    page.fill("#text", "\n\n".join(texts))
    _, bars = run(page)
    vectors = np.array([item["embedding"] for item in model_of(MINILM).embed(texts)["data"]])
    alike = {f"{texts[a]}\n{texts[b]}": vectors[a] @ vectors[b] for a, b in [(0, 1), (0, 2), (1, 2)]}
    assert list(bars) == sorted(alike, key=alike.get, reverse=True)
    assert bars == pytest.approx({pair: max(value, 0) for pair, value in alike.items()}, abs=1e-4)

    documents = [MARKUP, "Bananas are yellow.", "Paris is the capital of France."]
    page.select_option("#target", "ms-marco-MiniLM-L6-v2/rerank")
    page.fill("#text", "What is the capital of France?")
    page.fill("#documents", "\n".join(documents))
    _, bars = run(page)
    ranked = model_of(MARCO).rerank("What is the capital of France?", documents)["results"]
    assert list(bars) == [documents[result["index"]] for result in ranked]
    assert next(iter(bars)) == documents[2]
    expect(page.locator("#timing")).to_contain_text("in the worker")


def test_thoughts_stream_apart_and_stopping_ends_the_generation(either, worker):
    page = either
    gone = 'requests_total{endpoint="/v1/chat/completions",status="499"}'
    before = worker.metric(gone)
    # Random weights may end at any token, and this reply has to outlast the key press.
    page.route(
        "**/chat/completions",
        lambda route: route.continue_(post_data=route.request.post_data_json | {"ignore_eos": True}),
    )
    page.select_option("#target", "always-thinking/generate")
    page.press("#text", "Control+Enter")
    expect(page.locator(".reasoning p")).not_to_be_empty()
    page.keyboard.press("Escape")
    expect(page.locator(".assistant")).to_contain_text("Stopped.")
    worker.wait_for(lambda: worker.metric(gone) > before, seconds=15)
    made = worker.metric("output_tokens_total")
    page.wait_for_timeout(200)
    assert worker.metric("output_tokens_total") <= made + 1  # The step that was under way.


def test_a_conversation_goes_through_the_router(page, front):
    front.backend.script[:] = [Said(f"<think>Hm.</think>{MARKUP} é🙂"), Said("Second")]
    page.goto(front.url_of("Management"))
    page.select_option("#target", "auto/routed")
    for text, answer in ((MARKUP, f"{MARKUP} é🙂"), ("And?", "Second")):
        page.fill("#text", text)
        page.click("#run")
        expect(page.locator(".said").last).to_have_text(answer)
        expect(page.locator("#stop")).to_be_hidden()
    expect(page.locator(".reasoning p").first).to_have_text("Hm.")
    expect(page.locator(".assistant small").last).to_contain_text("Model: small · Decision: everything")
    assert [message["content"] for message in front.backend.last.body["messages"]] == [MARKUP, f"{MARKUP} é🙂", "And?"]


def test_an_open_management_port_does_not_stand_in_for_a_listeners_key(front):
    body = {"model": "costly", "messages": [{"role": "user", "content": "Hi"}]}
    reply = front.http.post(f"{front.url_of('Management')}/api/v1/playground/routed/chat/completions", json=body)
    assert (reply.status_code, reply.json()["error"]["code"], front.costly.received) == (403, "model_not_allowed", [])


@contextmanager
def frozen(server):
    """Its port still accepts connections, which is the harder case to notice."""
    server.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        server.process.send_signal(signal.SIGCONT)


def test_the_page_says_what_is_down_and_recovers(page, front, capsys):
    notice = page.locator("#notice")
    page.goto(front.url_of("Management"))
    page.fill("#text", "My draft")
    front.costly.status = 503
    expect(notice).to_have_text("costly is down: it answers 503", **SOON)
    sr_serve(["--status", "--management-port", front.url_of("Management").rpartition(":")[2]])
    assert f"costly: down, remote\n  http://{front.costly.address}: down: it answers 503" in capsys.readouterr().out
    front.costly.status = 200
    with frozen(front):
        expect(notice).to_contain_text("The server does not answer", **SOON)
    expect(notice).to_be_empty(**SOON)
    expect(page.locator("#text")).to_have_value("My draft")
    assert front.costly.received == []


def test_span_questions_classes_and_errors(page, worker):
    page.goto(worker.url)
    page.select_option("#target", "domain/classify")
    reply, bars = run(page)
    assert bars == pytest.approx(dict(zip(reply["labels"], reply["results"][0]["probabilities"], strict=True)))

    page.select_option("#target", "vela3/decisions")
    page.get_by_label("Type").first.select_option("span")
    reply, _ = run(page)
    marked = [text for _, text in marks(page)]
    assert marked
    assert all(any(span["text"] in text for text in marked) for span in reply["spans"]["q1"])

    page.get_by_label("Type").first.select_option("choice")
    page.get_by_label("Options").first.fill("only one")
    reply, _ = run(page)
    expect(page.locator("#answers").get_by_role("alert")).to_have_text(reply["detail"][0]["msg"])


def test_a_router_explains_a_route_and_shows_a_replica_that_is_lost(page, pack_of, t5_pack):
    signals = {
        "keywords": [{"name": MARKUP, "keywords": ["refund"]}],
        "embeddings": [{"name": "code", "threshold": 0.3, "candidates": ["Find the bug in this Python function"]}],
        "pii": [{"name": "personal", "predicate": {"gte": 0.5}}],
        "systemone": [
            {
                "name": "hard",
                "question": {"type": "noul", "instructions": "Hard?"},
                "predicate": {"gte": 1},
                "timeout_ms": 30_000,
            }
        ],
    }
    decisions = [
        decision("refund", {"type": "keyword", "name": MARKUP}, "small", priority=4),
        decision("hard", "systemone:hard", "large", priority=3),
        decision("private", "pii:personal", "small", priority=2),
        decision("code", "embedding:code", "large", priority=1),
    ]
    deployments = {"primary": {"artifact": str(t5_pack)}, "embedder": {"artifact": str(pack_of(MINILM))}}
    catalog = {
        "bindings": {"pii": "patterns"},
        "embeddings": {"default": {"deployment": "embedder"}},
        "deployments": deployments,
    }
    with chat_backend() as backend:
        providers = {"defaults": {"model": "small"}, "models": [provider("small", backend), provider("large", backend)]}
        recipes = [{"name": "desk", "signals": signals, "decisions": decisions}]
        with front_end({"providers": providers, "recipes": recipes, "global": {"model_catalog": catalog}}) as front:
            page.goto(front.url_of("Management"))
            expect(page.locator("#mode")).to_have_text("Router mode, ready")
            page.select_option("#target", "primary/decisions")
            reply, bars = run(page)
            assert bars["yes"] == pytest.approx(reply["answers"]["q2"]["noul"])
            assert front.http.post(f"{page.url}api/v1/playground/systemone", content="{}").status_code == 415

            page.select_option("#target", "routing")
            page.fill("#text", "Why does my Python loop throw an IndexError? Write to ada@example.com.")
            run(page)
            for line in (
                "It goes to small",
                "Decision: private",
                f"keyword:{MARKUP}: not matched",
                "pii:personal: matched",
            ):
                expect(page.locator("#answers")).to_contain_text(line)
            assert (marks(page), backend.received) == ([["EMAIL_ADDRESS", "ada@example.com"]], [])

            os.kill(front.replicas("embedder")[0]["pid"], signal.SIGKILL)
            expect(page.locator("#models tr", has_text="embedder").locator(".ready")).to_be_hidden()

            front.process.terminate()
            expect(page.locator("#notice")).to_contain_text("The server does not answer", **SOON)


def test_a_keyed_management_port_chats_through_a_keyed_listener_and_sees_a_closed_port():
    with chat_backend() as backend, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        gone = {"name": "gone", "backend_refs": [{"endpoint": f"127.0.0.1:{closed.getsockname()[1]}"}]}
        config = {
            "listeners": [{"port": 0, "api_keys": ["of-listener"], "apis": {"chat_completions": {}}}],
            "providers": {"defaults": {"model": "small"}, "models": [provider("small", backend), gone]},
        }
        with front_end(config, ready=False, environment=os.environ | {"SR_MANAGEMENT_KEY": "of-operator"}) as front:
            front.wait_for(lambda: "Ready" in front.log)
            front.http.base_url = front.url_of("Management")
            path = "/api/v1/playground/routed/chat/completions"
            body = {"model": "small", "messages": [{"role": "user", "content": "Hi"}]}
            assert front.http.post(path, json=body).status_code == 401
            front.http.headers["authorization"] = "Bearer of-operator"
            assert front.http.post(path, json=body).headers["x-vsr-selected-model"] == "small"
            assert "authorization" not in backend.last.headers

            assert "remote_models" not in front.http.get("/startup-status").json()
            models = front.http.get("/startup-status?probe=true").json()["remote_models"]
            states = [(model["state"], model["reason"]) for model in models]
            assert states == [("ready", None), ("down", "it cannot be reached")]
