"""Students of real models: trained from a pack or a server, and served together with their teachers."""

import base64
import io
import json
import shutil
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import sr_packs
from sr_learn.cli import main as run_sr_learn
from sr_router.cli import main as run_sr_serve
from tests import browsing
from tests.fronting import front_end
from tests.samples import MINILM, edit_json
from tests.serving import checked, free_port, serve
from tests.standins.media import picture
from tests.students import BUDGET, HAPPY, QUESTIONS, TEXTS, TOPIC, UNSEEN, arguments, learn

browser, page = browsing.browser, browsing.page


@pytest.fixture(scope="module")
def embedder(pack_of):
    return pack_of(MINILM)


@pytest.fixture(scope="module")
def teacher(t5_pack):
    with serve(t5_pack, "--threads", 1) as server:
        yield server


@pytest.fixture(scope="module")
def student_pack(teacher, embedder, tmp_path_factory):
    return learn(tmp_path_factory.mktemp("student"), teacher.url, embedder)


@pytest.fixture(scope="module")
def student_server(t5_pack, student_pack):
    with serve(t5_pack, "--student", student_pack, "--student-check-share", 0, "--threads", 1) as server:
        server.send = checked(server)
        yield server


@pytest.fixture(scope="module")
def confident_text(student_pack):
    """An unseen text whose topic the student answers confidently."""
    model = sr_packs.load(student_pack, threads=1)
    return next(text for text in UNSEEN if model.sure_answers(state=text, questions={"topic": TOPIC}))


def get_answers(server, state, questions=QUESTIONS, **fields):
    response = server.http.post("/v1/systemone", json={"state": state, "questions": questions, **fields})
    return response.raise_for_status().json()["answers"]


def get_prediction(answer):
    return answer.get("choice") or answer["noul"] > 0.5


def get_probabilities(answer):
    return answer.get("probabilities") or answer["noul"]


def differs(actual, expected):
    return any(get_prediction(actual[key]) != get_prediction(expected[key]) for key in actual)


@contextmanager
def serve_third_party(teacher, received_texts, fail_after=None):
    """Proxy the teacher as a third-party server: requires a key, rejects `options`, and reports no digest."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            status = 200
            if self.headers["authorization"] != "Bearer secret":
                status = 401
            elif "options" in body:
                status = 422
            elif len(received_texts) == fail_after:
                status = 500
            self.send_response(status)
            self.end_headers()
            if status == 200:
                received_texts.append(body["state"])
                self.wfile.write(teacher.http.post(self.path, json=body).content)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def test_student_stays_within_budget_and_defers_the_rest(student_server, teacher):
    student_answer_count = 0
    differing = 0
    for text in UNSEEN:
        actual = student_server.send("/v1/systemone", {"state": text, "questions": QUESTIONS}).json()["answers"]
        expected = get_answers(teacher, text)
        differing += differs(actual, expected)
        for key, answer in actual.items():
            if answer.pop("answered_by", None) == "pupil":
                student_answer_count += 1
            else:
                assert get_probabilities(answer) == pytest.approx(get_probabilities(expected[key]), abs=1e-4)
            assert answer.keys() == expected[key].keys()
    assert student_answer_count >= len(UNSEEN)
    assert differing <= BUDGET * len(UNSEEN)


def test_confident_answer_skips_teacher_for_any_id_or_syntax(student_server, confident_text):
    listed = {
        "type": "choice",
        "instructions": TOPIC["instructions"],
        "choices": [{"key": k} for k in TOPIC["criteria"]],
    }
    response = student_server.send(
        "/v1/decisions", {"states": {"one": {"state": confident_text, "questions": {"q0": listed}}}}
    ).json()
    assert response["states"]["one"]["answers"]["q0"]["answered_by"] == "pupil"
    assert response["usage"]["input_tokens"] == 0


@pytest.mark.parametrize(
    "change",
    [
        {"instructions": "What is the message not about?"},
        {"criteria": dict(reversed(TOPIC["criteria"].items()))},
        {"criteria": TOPIC["criteria"] | {"food": "and drink"}},
        {"criteria": TOPIC["criteria"] | {"music": None}},
    ],
)
def test_modified_question_is_deferred(change, student_server, teacher, confident_text):
    actual = get_answers(student_server, confident_text, {"topic": TOPIC | change, "learned": TOPIC})
    assert list(actual) == ["topic", "learned"]
    assert actual["learned"]["answered_by"] == "pupil"
    assert actual["topic"] == get_answers(teacher, confident_text, {"topic": TOPIC | change})["topic"]


def test_structured_long_or_out_of_distribution_state_is_deferred(student_server, confident_text):
    for state in (
        {"text": confident_text},
        [confident_text],
        "",
        f"{confident_text} " * 45,
        "Quarterly bond yields diverged from the forecast",
    ):
        assert "answered_by" not in get_answers(student_server, state, {"topic": TOPIC})["topic"], state


def test_invalid_request_error_matches_teacher(student_server, teacher, confident_text):
    body = {"state": confident_text, "questions": {"topic": TOPIC, "bad": {"type": "choice"}}}
    actual, expected = (server.http.post("/v1/systemone", json=body) for server in (student_server, teacher))
    assert (actual.status_code, actual.json()) == (expected.status_code, expected.json())


def test_model_card_reports_guarantee(student_server):
    card = student_server.send("/v1/models").json()["data"][0]["student"]
    assert card["questions"] == QUESTIONS
    assert card["bound"] <= card["budget"] == BUDGET


def test_metrics_report_idle_check_results(t5_pack, student_pack, teacher, tmp_path):
    def corrupt_student(fields):
        """Swap the first and last topics, and set the confidence thresholds to 0."""
        head = fields["settings"]["lessons"]["topic"]
        head.update(question=swapped["topic"], least_margin=0)
        fields["settings"]["least_likeness"] = 0

    swapped = {"topic": TOPIC | {"criteria": dict(reversed(TOPIC["criteria"].items()))}}
    corrupted = shutil.copytree(student_pack, tmp_path / "wrong")
    edit_json(corrupted / "pack.json", corrupt_student)
    texts = UNSEEN[:10]
    with serve(t5_pack, "--student", corrupted, "--student-check-share", 1, "--threads", 1) as server:

        def get_metric(name, outcome=None):
            labels = f',outcome="{outcome}"' if outcome else ""
            return server.metric(f'student_{name}{{model="flan-t5-small"{labels}}}')

        actual = [get_answers(server, text, swapped) for text in texts]
        get_answers(server, "pizza " * 300, swapped)
        server.wait_for(lambda: get_metric("checks_total", "agreed") + get_metric("checks_total", "differed") == 10, 60)
        differing = sum(
            differs(one, get_answers(teacher, text, swapped)) for one, text in zip(actual, texts, strict=True)
        )
        assert get_metric("checks_total", "differed") == differing > 0
        assert get_metric("answered_ratio") == pytest.approx(10 / 11)
        assert get_metric("disagreement_ratio") == pytest.approx(differing / 11)

        batch_count = server.metric("batch_rows_count")
        get_answers(server, "pizza " * 240, swapped)
        server.wait_for(lambda: server.metric("batch_rows_count") > batch_count, 60)
    assert server.process.returncode == 0  # Although the signal arrived during a check.


def test_deployment_accepts_student(t5_pack, student_pack, confident_text):
    deployment = {"artifact": str(t5_pack), "student": str(student_pack), "public_name": "judge"}
    config = {
        "listeners": [{"port": 0, "apis": {"systemone": {}}}],
        "global": {"model_catalog": {"deployments": {"primary": deployment}}},
    }
    with front_end(config, "-e") as router:
        assert get_answers(router, confident_text, {"topic": TOPIC})["topic"]["answered_by"] == "pupil"


def test_student_of_local_pack_defers_images(d3_pack, embedder, tmp_path):
    level = {"level": {"type": "score", "instructions": "How much?", "criteria": ["low", "middling", "high"]}}
    student_pack = learn(tmp_path, d3_pack, embedder, "--budget=0.9", texts=TEXTS[:60], questions=level)
    file = io.BytesIO()
    picture(64, 64).save(file, "PNG")
    image = f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
    with serve(d3_pack, "--student", student_pack, "--threads", 1) as server:
        text = next(text for text in TEXTS if "answered_by" in get_answers(server, text, level)["level"])
        assert "answered_by" not in get_answers(server, text, level, images=[image])["level"]


def test_plan_rejects_incompatible_student(student_pack, t5_pack, d3_pack, embedder, tmp_path, capsys):
    int8_pack = tmp_path / "rounded"
    int8_pack.mkdir()
    shutil.copy(t5_pack / "pack.json", int8_pack)
    edit_json(int8_pack / "pack.json", lambda fields: fields.update(precision="int8"))
    for flags, expected_text in [
        ([d3_pack, "--student", student_pack], "its teacher is flan-t5-small"),
        ([d3_pack, "-e", "--student", student_pack], "its teacher is flan-t5-small"),
        ([int8_pack, "--student", student_pack], "answers differently in int8"),
        ([t5_pack, "--student", embedder], "is not a student"),
        ([t5_pack, "--student", tmp_path / "none"], "is no pack"),
        ([t5_pack, "--student-check-share", 1], "is for a student"),
        ([student_pack], "cannot be served alone"),
    ]:
        assert run_sr_serve([*map(str, flags), "--dry-run"]) == 1
        assert expected_text in capsys.readouterr().err


def test_stored_student_is_served_only_when_named(student_pack, t5_pack, store, capsys):
    store.mkdir()
    for pack in (student_pack, t5_pack):
        (store / pack.name).symlink_to(pack)
    assert run_sr_serve(["--dry-run", "--json"]) == 0
    assert [model["name"] for model in json.loads(capsys.readouterr().out)["models"]] == ["flan-t5-small"]
    assert run_sr_serve(["t5", "--student", "pupil", "--dry-run"]) == 0


def test_run_resumes_and_stores_no_text(teacher, embedder, t5_model, d3_model, tmp_path, monkeypatch, capsys):
    def has_leaked_text():
        files = [path for path in tmp_path.rglob("*") if path.is_file() and path.name != "texts.txt"]
        contents = b"".join(path.read_bytes() for path in files if path.stat().st_size < 2**21)
        return any(text.encode() in contents for text in TEXTS)

    received_texts = []
    with serve_third_party(teacher, received_texts, fail_after=60) as url:
        assert run_sr_learn(arguments(tmp_path, url, embedder)) == 1
        assert "SR_TEACHER_API_KEY" in capsys.readouterr().err
        monkeypatch.setenv("SR_TEACHER_API_KEY", "secret")
        assert run_sr_learn(arguments(tmp_path, url, embedder)) == 1
    assert not has_leaked_text()
    (journal,) = tmp_path.glob(".pupil.answers-*")
    with journal.open("a") as file:
        file.write('\n["partial line')
    with serve_third_party(teacher, received_texts) as url:
        student_pack = learn(tmp_path, url, embedder)
    assert sorted(text for text in received_texts if text in TEXTS) == sorted(TEXTS)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["pupil", "questions.json", "texts.txt"]
    assert not has_leaked_text()

    # That server reported no digest, so the teacher is identified by its probe outputs.
    model = sr_packs.load(student_pack, threads=1)
    model.require_teacher(t5_model)
    with pytest.raises(sr_packs.PackError, match="whose answers are"):
        model.require_teacher(d3_model)


@pytest.mark.parametrize(
    ("flags", "inputs", "expected_text"),
    [
        (["--budget=0.02"], {}, "298"),
        ([], {"texts": TEXTS[:10] * 50}, "10 distinct"),
        ([], {"questions": {"a": {"type": "span"}}}, "question 'a'"),
        ([], {"questions": {"a": HAPPY, "b": HAPPY}}, "'a' and 'b'"),
        ([], {"questions": []}, "questions.json"),
        (["--truncate"], {}, "--truncate"),
        ([], {}, "http://127.0.0.1:"),
    ],
)
def test_invalid_input_is_rejected_before_model_load(flags, inputs, expected_text, tmp_path, capsys):
    url = f"http://127.0.0.1:{free_port()}"
    assert run_sr_learn(arguments(tmp_path, url, tmp_path / "no-embedder", *flags, **inputs)) == 1
    assert expected_text in capsys.readouterr().err


def test_console_lists_student_questions_and_shows_answered_by(page, student_server, confident_text):
    page.goto(student_server.url)
    page.fill("#text", confident_text)
    page.get_by_label("Question", exact=True).last.fill("Is the writer sad?")
    browsing.run(page)
    authors = ["Answered by the student, pupil", "Answered by the teacher, flan-t5-small"]
    assert page.locator(".author").all_text_contents() == authors
    assert "in the worker" in page.text_content("#timing")
