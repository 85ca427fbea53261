"""`sr-eval` on real graphs."""

import csv
import json
import logging
import socket
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pytest

from sr_eval.cli import main
from sr_learn.examples import read_examples
from tests.samples import MINILM, QUESTIONS, ROOT

TICKETS = read_examples(ROOT / "examples/tickets-test.csv")[:32]
TEXTS = [example.text for example in TICKETS]
CONFIG = """
version: v0.5
listeners:
  - {{name: chat, port: 0, apis: {{chat_completions: {{}}}}}}
providers:
  defaults: {{model: m}}
  models:
    - {{name: m, backend_refs: [{{endpoint: "127.0.0.1:{port}"}}]}}
recipes:
  - name: desk
    signals: {signals}
    decisions: {decisions}
global:
  model_catalog:
    embeddings: {{default: {{deployment: only}}}}
    deployments: {{only: {{artifact: {pack}}}}}
"""


@pytest.fixture
def evaluate(tmp_path, capsys, monkeypatch):
    """Runs `sr-eval` on `rows`; returns the exit status, stdout (parsed with --json) and stderr."""
    monkeypatch.setattr(logging.root, "handlers", [])
    monkeypatch.setattr(logging.root, "level", logging.root.level)

    def run_sr_eval(rows, *flags):
        with (tmp_path / "rows.csv").open("w", newline="") as file:
            csv.writer(file).writerows([("text", "label"), *rows])
        try:
            status = main([str(tmp_path / "rows.csv"), *map(str, flags)])
        except SystemExit as exit_error:
            status = exit_error.code
        out, err = capsys.readouterr()
        return status, json.loads(out) if "--json" in flags and out else out, err

    return run_sr_eval


@pytest.fixture
def config(tmp_path):
    """Writes a config, and asserts at teardown that its backend was never called."""
    with socket.create_server(("127.0.0.1", 0)) as backend:

        def write_config(signals, decisions, pack="absent"):
            routed = [
                {"name": name, "priority": -index, "rules": rules, "modelRefs": [{"model": "m"}]}
                for index, (name, rules) in enumerate(decisions.items())
            ]
            fields = {"signals": json.dumps(signals), "decisions": json.dumps(routed), "pack": pack}
            (tmp_path / "config.yaml").write_text(CONFIG.format(port=backend.getsockname()[1], **fields))
            return tmp_path / "config.yaml"

        yield write_config
        backend.setblocking(False)
        with pytest.raises(BlockingIOError):
            backend.accept()


def get_point(curve, threshold):
    return next(point for point in curve["curve"] if point["threshold"] == threshold)


def test_classifier_summary_counts_rejected_row_as_incorrect(evaluate, pack_of, model_of, tmp_path):
    results = model_of("domain").classify(TEXTS)["results"]
    rows = [(text, result["label"].upper()) for text, result in zip(TEXTS, results, strict=True)]
    hostile = "<script>alert(1)</script>\x1b[2J"
    hostile_result = model_of("domain").classify(hostile)["results"][0]
    rows += [(hostile, "BENIGN" if hostile_result["label"] != "benign" else "OTHER"), ("many words " * 9000, "OTHER")]
    flags = ("--model", pack_of("domain"), "--threads", 1)

    status, summary, errors = evaluate(rows, *flags, "--json", "--min-accuracy", 0.95, "--report", tmp_path / "r.html")
    assert (status, summary["accuracy"], summary["refused"]) == (1, 32 / 34, 1)
    assert "--min-accuracy 0.95" in errors
    assert [mistake["line"] for mistake in summary["mistakes"]] == [34, 35]
    assert summary["mistakes"][0]["confidence"] == pytest.approx(max(hostile_result["probabilities"]), abs=1e-4)
    assert [problem["line"] for problem in summary["problems"]] == [35]

    tags = {}
    page = HTMLParser()
    page.handle_starttag = lambda tag, attributes: tags.setdefault(tag, set()).update(dict(attributes))
    page.feed((tmp_path / "r.html").read_text())
    assert "svg" in tags
    assert "script" not in tags
    assert not {"src", "href"} & set().union(*tags.values())

    status, stdout, _ = evaluate(rows, *flags, "--min-accuracy", 32 / 34)
    assert status == 0
    assert "Accuracy 94.1%: 32 of 34 rows" in stdout
    assert "On line 35" in stdout
    assert "\x1b" not in stdout


def test_learned_pack_predicts_none_only_if_a_row_expects_none(evaluate, pack_of, tmp_path):
    flags = (ROOT / "examples/tickets.csv", "--embedder", pack_of(MINILM), "--output", tmp_path / "pack")
    subprocess.run([sys.executable, "-m", "sr_learn", *flags], check=True, capture_output=True)
    rows = [(each.text, each.label) for each in TICKETS]
    _, baseline, _ = evaluate(rows, "--model", tmp_path / "pack", "--json")
    assert baseline["accuracy"] > 0.7
    assert "none" not in baseline["labels"]
    _, abstaining, _ = evaluate([*rows, ("Who painted the Mona Lisa?", "none")], "--model", tmp_path / "pack", "--json")
    assert abstaining["labels"]["none"]["recall"] == 1


@pytest.mark.parametrize("question", QUESTIONS)
def test_decision_model_accuracy_for_each_question_type(evaluate, d3_pack, d3_model, tmp_path, question):
    names = {"team": ["billing", "sales"], "urgent": ["No", "yes"], "mood": ["calm", "1", "angry"]}[question]
    questions = {question: QUESTIONS[question]}
    best = [d3_model.probabilities({"state": text, "questions": questions})[0].argmax() for text in TEXTS[:4]]
    labels = [names[index] for index in (*best[:3], best[3] - 1)]
    (tmp_path / "q.json").write_text(json.dumps(QUESTIONS))
    flags = ("--model", d3_pack, "--questions", tmp_path / "q.json", "--question", question, "--json")
    _, summary, _ = evaluate(zip(TEXTS, labels, strict=False), *flags)
    assert (summary["accuracy"], summary["mistakes"][0]["line"]) == (0.75, 5)


def test_curve_matches_rerun_with_that_threshold(evaluate, config, pack_of):
    def run_config(money, parcel):
        embeddings = [
            {"name": "money", "threshold": money, "candidates": ["refund my payment", "invoice and price"]},
            {"name": "parcel", "threshold": 0.1, "candidates": ["my delivery is late"]},
        ]
        decisions = {
            "account": {"type": "keyword", "name": "login"},
            "shipping": {"type": "embedding", "name": "parcel", "predicate": {"gte": parcel}},
            "billing": {"type": "embedding", "name": "money"},
            "technical": {},
        }
        signals = {"embeddings": embeddings, "keywords": [{"name": "login", "keywords": ["account", "email"]}]}
        path = config(signals, decisions, pack_of(MINILM))
        return evaluate([(each.text, each.label) for each in TICKETS], "--config", path, "--json")[1]

    first = run_config(0.8, 0.3)
    money, parcel = first["thresholds"]
    assert (money["setting"], parcel["rule"]) == ("threshold", "embedding:parcel in the decision shipping")
    assert get_point(money, 0.8)["accuracy"] == get_point(parcel, 0.3)["accuracy"] == first["accuracy"]
    assert money["suggestion"]["improves"]

    better = money["suggestion"]["value"]
    for curve, value, rerun in ((money, better, run_config(better, 0.3)), (parcel, 0.15, run_config(0.8, 0.15))):
        score = rerun["labels"][curve["labels"][0]]
        predicted = get_point(curve, value)
        assert rerun["accuracy"] != first["accuracy"]
        assert (predicted["accuracy"], predicted["recall"]) == (rerun["accuracy"], score["recall"])


def test_guard_with_zero_recall_gets_better_threshold(evaluate, config, pack_of, model_of):
    scores = np.array([result["probabilities"][1] for result in model_of("domain").classify(TEXTS)["results"]])
    threshold = round(float(np.median(scores)), 2)
    rows = [(text, "jailbreak" if score >= threshold else "benign") for text, score in zip(TEXTS, scores, strict=True)]
    signals = {"jailbreak": [{"name": "attack", "deployment": "only", "predicate": {"gt": 1}}]}
    path = config(signals, {"refuse": {"type": "jailbreak", "name": "attack"}}, pack_of("domain"))
    _, summary, _ = evaluate(rows, "--config", path, "--json")
    assert (summary["subject"], summary["labels"]["attack"]["recall"]) == ("the signal jailbreak:attack", 0)
    [curve] = summary["thresholds"]
    assert get_point(curve, threshold)["accuracy"] == 1
    assert curve["suggestion"]["improves"]


def test_question_and_prompt_guard_have_curves(evaluate, config, d3_pack):
    mood = {"type": "score", "instructions": "How upset?", "levels": ["calm", "annoyed", "angry"]}
    rule = {"name": "upset", "deployment": "only", "question": mood, "predicate": {"gte": 0}, "timeout_ms": 30_000}
    path = config({"systemone": [rule]}, {"soothe": {"type": "systemone", "name": "upset"}}, d3_pack)
    guard = {"name": "attack", "deployment": "only", "predicate": {"gt": 1}}
    path.write_text(f"{path.read_text()}  router: {json.dumps({'prompt_guard': guard})}\n")
    _, summary, _ = evaluate(zip(TEXTS, ["soothe", "soothe", "blocked"], strict=False), "--config", path, "--json")
    upset, attack = summary["thresholds"]
    assert summary["accuracy"] == 2 / 3
    assert (upset["curve"][-1]["threshold"], upset["curve"][-1]["accuracy"]) == (1.998, 0)
    assert (attack["labels"], attack["curve"][0]["recall"], attack["curve"][0]["accuracy"]) == (["blocked"], 1, 1 / 3)


def test_classifier_rule_is_evaluated_on_its_labels(evaluate, config, pack_of, model_of):
    results = model_of("domain").classify(TEXTS[:8])["results"]
    labels = ["benign", "jailbreak", "other"]
    signals = {"classifiers": [{"name": "kind", "deployment": "only", "labels": labels, "predicate": {"gte": 0}}]}
    path = config(signals, {"a": {"type": "classifier", "name": "kind", "label": "other"}}, pack_of("domain"))
    rows = [(text, result["label"]) for text, result in zip(TEXTS, results, strict=False)]
    _, summary, _ = evaluate(rows, "--config", path, "--signal", "kind", "--json")
    assert (summary["accuracy"], summary["calibration"]["rows"]) == (1, 8)


@pytest.mark.parametrize(
    ("label", "other", "flags"),
    [
        ("pay", "none", ()),
        ("keyword:money", "none", ()),
        ("yes", "no", ("--signal", "money")),
        ("pay", "other", ("--none-label", "Other")),
    ],
)
def test_labels_name_decisions_or_signals(evaluate, config, label, other, flags):
    signals = {"keywords": [{"name": "money", "keywords": ["refund"]}]}
    path = config(signals, {"pay": {"type": "keyword", "name": "money"}})
    rows = [("a refund", label), ("hello", other), ("my cash", label), ("bye", other)]
    _, summary, _ = evaluate(rows, "--config", path, "--json", *flags)
    assert (summary["accuracy"], summary["mistakes"][0]["line"]) == (0.75, 4)


@pytest.mark.parametrize(
    ("flags", "expected_text"),
    [
        (("--config", "CONFIG"), "'pai' on line 2"),
        (("--config", "CONFIG", "--signal", "cash"), "'cash'"),
        (("--config", "CONFIG", "--recipe", "dusk"), "desk"),
        (("--config", "CONFIG", "--questions", "q.json"), "--questions requires --model"),
        (("--config", "CONFIG", "--min-accuracy", "90"), "90%"),
        (("--config", "CONFIG", "--report", "rows.csv"), "--report rows.csv"),
        (("--config", "CONFIG", "--label-column", "team"), "'team'"),
        (("--model", "DECISION_MODEL"), "--questions"),
        (("--model", "DECISION_MODEL", "--questions", "QUESTIONS"), "team, urgent, mood"),
        (("--model", "DECISION_MODEL", "--questions", "CONFIG"), "config.yaml"),
    ],
)
def test_invalid_arguments_exit_2_and_name_the_value(evaluate, config, d3_pack, tmp_path, flags, expected_text):
    signals = {"keywords": [{"name": "money", "keywords": ["refund"]}]}
    (tmp_path / "q.json").write_text(json.dumps(QUESTIONS))
    paths = {"DECISION_MODEL": d3_pack, "QUESTIONS": tmp_path / "q.json"}
    paths["CONFIG"] = config(signals, {"pay": {"type": "keyword", "name": "money"}})
    status, stdout, errors = evaluate([("hi", "pai")], *(paths.get(flag, flag) for flag in flags))
    assert (status, stdout) == (2, "")
    assert expected_text in errors
