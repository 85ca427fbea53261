"""vela3-fast's answers against a plain forward pass, in process and when served."""

import shutil
from pathlib import Path

import pytest
import torch

import sr_packs
from sr_export.pipeline import ExportOptions, export
from sr_packs.vela3 import rows
from tests.fronting import decision, front_end, leaf
from tests.samples import MOOD, assert_close, edit_json, probabilities, words
from tests.serving import checked, serve
from tests.standins import vela3
from tests.standins.vela3 import ATTACK, DOMAIN, FEEDBACK, HARM, HAZARDS

STATE = {"answer": "The parcel is late", "Request": "I was charged", "source": "one order"}
PARTS = ("[SEG_user]", "I was charged", "[SEG_context]", "one order", "[SEG_answer]", "The parcel is late")


@pytest.fixture(scope="module")
def reference(source_of):
    return vela3.Reference(Path(source_of("vela3")))


@pytest.fixture(params=["cpu", "portable"])
def model(model_of, request):
    return model_of("vela3", "float32", request.param)


def pool(reference, ids, part, next_part=None):
    return reference.where(ids, part)[0], reference.where(ids, next_part)[0] if next_part else len(ids) - 1


def test_plain_questions_need_no_adapter(pack_of, reference):
    model = sr_packs.load(pack_of("vela3"))
    choice = {"type": "choice", "instructions": {"a": 1}, "criteria": {"x [O]": "one order", "y": None}}
    state = {"b": words(200), "a": "é"}
    reply = model.system_one(state=state, questions={"c": choice, "n": {"type": "noul", "instructions": "Late?"}})
    text = f'{{"b":"{words(200)}","a":"é"}}'
    asked = [
        reference.row("[Q]", q, "[O]", a, "[O]", b, "[SEP_SCHEMA]", "[SEG_user]", text)
        for q, a, b in (('{"a":1}', "x [O]: one order", "y"), ("Late?", "no", "yes"))
    ]
    first, second = (reference.option_logits(None, ids, pool(reference, ids, "[SEG_user]")).softmax(0) for ids in asked)
    assert_close([*reply["answers"]["c"]["probabilities"].values(), reply["answers"]["n"]["noul"]], [*first, second[1]])
    assert reply["usage"]["input_tokens"] == sum(map(len, asked))
    assert not any(name.startswith("adapter") for name in model.placement)


def test_trained_questions_share_a_row_or_run_on_their_own_adapters(model, reference):
    questions = {
        "a": {"type": "choice", "instructions": ATTACK},
        "d": {
            "type": "choice",
            "instructions": f" {DOMAIN}",
            "criteria": {"new": None, "math": None},
            "over": ["source", "answer"],
        },
        "h": {"type": "set", "instructions": HAZARDS, "threshold": 0, "require_full_input": True},
        "f": {"type": "choice", "instructions": FEEDBACK},
    }
    reply = model.system_one(state=STATE, questions=questions)
    answers = reply["answers"]
    ids = reference.row(
        "[Q]",
        ATTACK,
        "[O]",
        "benign",
        "[O]",
        "jailbreak: late",
        "[ABS]",
        "[Q]",
        HAZARDS,
        "[O]",
        "S1: late",
        "[O]",
        "S2",
        "[SEP_SCHEMA]",
        *PARTS,
    )
    shared = reference.option_logits("router", ids, pool(reference, ids, "[SEG_user]", "[SEG_context]"))
    assert_close(
        [*answers["a"]["probabilities"].values(), answers["a"]["abstain_probability"]],
        [*shared[:2].softmax(0), shared[:3].softmax(0)[2]],
    )
    assert_close([answers["h.S1"]["noul"], answers["h.S2"]["noul"]], shared[3:].sigmoid())
    assert (reply["sets"]["h"]["selected"], reply["sets"]["h"]["input_coverage"], "h" in answers) == (
        ["S1", "S2"],
        "complete",
        False,
    )
    ids = reference.row("[Q]", f" {DOMAIN}", "[O]", "new", "[O]", "math: one order", "[ABS]", "[SEP_SCHEMA]", *PARTS)
    assert_close(
        [*answers["d"]["probabilities"].values()],
        reference.option_logits("domain", ids, pool(reference, ids, "[SEG_context]"))[:2].softmax(0),
    )
    ids = reference.row("[Q]", FEEDBACK, "[O]", "SAT", "[O]", "SAD", "[ABS]", "[SEP_SCHEMA]", *PARTS)
    both = sum(
        reference.option_logits(name, ids, pool(reference, ids, "[SEG_user]", "[SEG_context]"))
        for name in ("feedback_df", "factcheck")
    )
    assert_close([*answers["f"]["probabilities"].values()], (both[:2] / 2).softmax(0))


@pytest.mark.parametrize(
    ("question", "adapter", "labels", "temperature"),
    [
        ({"preset": "halu"}, "span_sets", ["unsupported: a claim not supported by the context"], vela3.TEMPERATURE),
        ({"criteria": ["Threat"]}, "span", ["Threat: a threat"], vela3.TEMPERATURE),
        ({"criteria": {"a": None}, "instructions": "What does it CITE?"}, "evidence", ["a"], 1),
        ({"criteria": {"a": None}, "instructions": "Which span is the boss of Ada?"}, "relation", ["a"], 1),
        ({"labels": [{"key": "person"}, {"key": "b"}]}, "ner", ["person", "b"], 1),
        ({"criteria": {"a": "late"}}, "span", ["a: late"], 1),
    ],
)
def test_spans_on_each_route(model, reference, question, adapter, labels, temperature):
    reply = model.system_one(state=STATE, questions={"q": {"type": "span", "threshold": 0} | question})
    ids = reference.row(*(piece for label in labels for piece in ("[E]", label)), "[SEP_SCHEMA]", *PARTS)
    expected = (reference.word_logits(adapter, ids, list(range(len(ids) - 5, len(ids) - 1))) / temperature).sigmoid()
    assert_close(reply["answers"]["q"]["noul"], expected.max())
    assert " ".join(span["text"] for span in reply["spans"]["q"]) == STATE["answer"]
    first = reply["spans"]["q"][0]
    assert_close(first["probability"], expected[: len(first["text"].split()), expected[0].argmax()].mean())


def test_a_long_part_is_read_in_windows_and_coverage_is_honest(model, reference):
    schema = ("[Q]", ATTACK, "[O]", "benign", "[O]", "jailbreak: late", "[ABS]", "[SEP_SCHEMA]", "[SEG_user]")
    width, tokens = 96 - len(reference.row(*schema)), reference.tokenizer.encode(words(150)).ids
    step, attack = width - width // 4, {"type": "choice", "instructions": ATTACK, "require_full_input": True}
    asked = [
        reference.row(*schema, tokens[start : start + width]) for start in range(0, len(tokens) - width + step, step)
    ]
    logits = torch.stack([reference.option_logits("router", ids, pool(reference, ids, "[SEG_user]")) for ids in asked])
    reply = model.system_one(state=words(150), questions={"a": attack})
    assert_close([*reply["answers"]["a"]["probabilities"].values()], logits.mean(0)[:2].softmax(0))
    assert (reply["usage"]["input_tokens"], len(asked) > 2) == (sum(map(len, asked)), True)
    everything = model.system_one(
        state=words(150), questions={"s": {"type": "span", "criteria": ["a"], "threshold": 0}}
    )
    assert [span["text"] for span in everything["spans"]["s"]] == [words(150)]
    for state, code in (
        ({"user": "Hi", "source": words(150)}, "max_length_exceeded"),
        (words(400), "scan_budget_exceeded"),
    ):
        with pytest.raises(sr_packs.QuestionError) as caught:
            model.system_one(state=state, questions={"a": attack})
        assert caught.value.code == code
    cut = model.system_one(
        state=words(400), questions={"a": {"type": "choice", "instructions": ATTACK, "overflow": "truncate"}}
    )
    assert cut["usage"]["input_tokens"] == 96
    assert rows.windows(10_000, 8100, 512) == [(0, 8100), (7588, 10_000)]


@pytest.mark.parametrize("over", [None, "request", "user", "prompt", ["request"], ["user", "request"]])
def test_trained_questions_share_a_row_however_over_is_spelled(model_of, reference, over):
    questions = {
        "a": {"type": "choice", "instructions": ATTACK, "over": "request"},
        "h": {"type": "choice", "instructions": HARM, "over": over},
    }
    reply = model_of("vela3").system_one(state={"request": "I was charged"}, questions=questions)
    attack = ("[Q]", ATTACK, "[O]", "benign", "[O]", "jailbreak: late", "[ABS]")
    harm = ("[Q]", HARM, "[O]", "safe", "[O]", "unsafe", "[ABS]")
    ids = reference.row(*attack, *harm, "[SEP_SCHEMA]", "[SEG_user]", "I was charged")
    logits = reference.option_logits("router", ids, pool(reference, ids, "[SEG_user]"))
    assert_close(probabilities(reply), [*logits[:2].softmax(0), *logits[3:5].softmax(0)])
    assert reply["usage"]["input_tokens"] == len(ids)


@pytest.mark.parametrize("other", [{"over": "answer"}, {"overflow": "truncate"}, {"instructions": DOMAIN}])
def test_another_part_overflow_or_adapter_takes_a_row_of_its_own(model_of, other):
    def ask(**questions):
        return probabilities(model_of("vela3").system_one(state=STATE, questions=questions))

    attack = {"type": "choice", "instructions": ATTACK}
    harm = {"type": "choice", "instructions": HARM} | other
    assert_close(ask(a=attack, h=harm), [*ask(a=attack), *ask(h=harm)], 1e-5)


def test_a_plain_choice_without_instructions_has_no_wording(model, reference):
    reply = model.system_one(
        state="I was charged", questions={"q": {"type": "choice", "criteria": {"a": None, "b": None}}}
    )
    ids = reference.row("[Q]", "[O]", "a", "[O]", "b", "[SEP_SCHEMA]", "[SEG_user]", "I was charged")
    assert_close(
        probabilities(reply), reference.option_logits(None, ids, pool(reference, ids, "[SEG_user]")).softmax(0)
    )
    assert reply["usage"]["input_tokens"] == len(ids)


def test_trained_questions_are_read_as_leniently_as_upstream_reads_them(source_of, reference, tmp_path):
    common = {"id": 7, "type": "choice", "over": "user", "abstain": False}
    entries = {
        "Absent?": common,
        "Null?": common | {"options": None, "id": None},
        "Empty?": common | {"options": [], "over": "nowhere"},
        "Odd?": common | {"options": {"a": 3, "b": ["x"], "c": 0}, "over": ["user", "context"], "abstain": 1},
    }
    folder = shutil.copytree(source_of("vela3"), tmp_path / "source")
    edit_json(folder / "router_questions.json", lambda fields: fields["questions"].update(entries))
    edit_json(folder / "vela3_config.json", lambda c: c["router"]["task_adapters"]["domain"]["ids"].append("7"))
    model = sr_packs.load(export(str(folder), ExportOptions(tmp_path / "pack")))

    given = {"criteria": {"a": None, "b": None}}
    bare = ("[O]", "a", "[O]", "b")
    first_part = ("[SEG_user]", "[SEG_context]")
    last_part = ("[SEG_answer]",)
    for text, fields, options, adapter, read in (
        ("Absent?", given, bare, "domain", first_part),
        ("Null?", given, bare, "router", first_part),
        ("Empty?", given, bare, "domain", last_part),
        ("Odd?", {}, ("[O]", "a: 3", "[O]", "b: ['x']", "[O]", "c", "[ABS]"), "domain", last_part),
    ):
        reply = model.system_one(state=STATE, questions={"q": {"type": "choice", "instructions": text} | fields})
        ids = reference.row("[Q]", text, *options, "[SEP_SCHEMA]", *PARTS)
        logits = reference.option_logits(adapter, ids, pool(reference, ids, *read))
        assert_close(probabilities(reply), logits[: options.count("[O]")].softmax(0))
    with pytest.raises(sr_packs.QuestionError, match="no options of its own; give criteria"):
        model.system_one(state=STATE, questions={"q": {"type": "choice", "instructions": "Null?"}})


@pytest.mark.parametrize(
    ("over", "expected"),
    [
        ("tools", "late"),
        (["tools"], "source:\none order\n\ntools:\nlate"),
        (["tools", "source", "context"], "source:\none order\n\ntools:\nlate"),
    ],
)
def test_a_span_over_a_list_reads_the_whole_part(model_of, over, expected):
    state = {"request": "I was charged", "source": "one order", "tools": "late"}
    question = {"type": "span", "criteria": ["a"], "threshold": 0, "over": over}
    (span,) = model_of("vela3").system_one(state=state, questions={"q": question})["spans"]["q"]
    assert (span["start"], span["end"], span["text"]) == (0, len(expected), expected)


def test_a_truncating_evidence_question_keeps_one_window_of_each_unread_part(model, reference):
    state = {"request": words(150), "source": words(400, 1), "answer": "The parcel is late"}
    question = {"type": "span", "criteria": ["evidence"], "overflow": "truncate"}
    reply = model.system_one(state=state, questions={"q": question})
    user, context = (reference.tokenizer.encode(state[key]).ids[:96] for key in ("request", "source"))
    parts = ("[SEG_user]", user, "[SEG_context]", context, "[SEG_answer]", state["answer"])
    ids = reference.row("[E]", "evidence", "[SEP_SCHEMA]", *parts)
    logits = reference.word_logits("evidence", ids, list(range(len(ids) - 5, len(ids) - 1)))
    assert reply["usage"]["input_tokens"] == len(ids)
    assert_close(reply["answers"]["q"]["noul"], logits.sigmoid().max())


def test_a_scan_budget_under_one_window_is_raised_to_it(pack_of):
    with serve(pack_of("vela3")) as server:
        call = checked(server)

        def ask(tokens, **options):
            questions = {"q": {"type": "choice", "instructions": ATTACK}}
            reply = call("/v1/decisions", {"state": words(tokens), "questions": questions, "options": options})
            return reply.json()["answers"]["q"]

        assert ask(96, max_tokens=5)["probabilities"] == pytest.approx(ask(96)["probabilities"], abs=1e-6)
        assert ask(97, max_tokens=5)["error"] == "scan_budget_exceeded"
        assert "probabilities" in ask(97, max_tokens=97)


def test_over_http_a_bad_question_fails_alone(pack_of):
    bad = {
        "score": MOOD,
        "set": {"type": "set", "instructions": "Which?", "criteria": {"a": None}},
        "other type": {"type": "set", "instructions": ATTACK},
        "over": {"type": "noul", "instructions": "A?", "over": "source"},
        "described": {"type": "noul", "criteria": {"true": "A."}},
        "unknown over": {"preset": "pii", "over": "nothing"},
        "two parts": {"preset": "pii", "over": ["source", "answer"]},
        "broad": {"preset": "pii", "head": "broad"},
        "preset": {"preset": "toxic"},
        "h": {"type": "set", "instructions": HAZARDS},
    }
    good = {"h.S1": {"preset": "pii", "over": "Request"}, "g": {"type": "set", "instructions": HAZARDS}}
    with serve(pack_of("vela3")) as server:
        call = checked(server)
        reply = call("/v1/decisions", {"state": STATE, "questions": bad | good}).json()
        assert [key for key, answer in reply["answers"].items() if answer.get("error") == "invalid_question"] == list(
            bad
        )
        assert reply["thresholds"] == {"h.S1": 0.35, "g": 0.5}
        public = [
            call("/v1/systemone", {"state": STATE, "questions": good | {"h.S1": {"preset": "halu"}}, **roles}).json()[
                "sets"
            ]
            for roles in ({}, {"roles": None}, {"roles": {"Request": "user"}})
        ]
        assert public[0] == public[1] != public[2]
        (card,) = call("/v1/models").json()["data"]
        assert (card["family"], card["presets"], card["limits"]["max_scan_tokens"]) == ("vela3", ["pii", "halu"], 384)


def test_the_front_ends_signals_use_its_wordings_and_thresholds(pack_of, model_of):
    signals = {"jailbreak": [{"name": "j"}], "pii": [{"name": "p"}], "safety": [{"name": "s", "labels": ["S1"]}]}
    rules = {"conditions": list(map(leaf, ("jailbreak:j", "pii:p", "safety:s")))}
    config = {
        "recipes": [
            {
                "name": "r",
                "signals": signals,
                "decisions": [decision("d", rules, plugins={"fast_response": {"message": "No."}})],
            }
        ],
        "global": {"model_catalog": {"deployments": {"primary": {"artifact": str(pack_of("vela3"))}}}},
    }
    questions = {
        "j": {"type": "choice", "instructions": ATTACK},
        "p": {"preset": "pii"},
        "s": {"type": "set", "instructions": HAZARDS, "criteria": ["S1"]},
    }
    expected = model_of("vela3").system_one(state=words(9), questions=questions)
    with front_end(config) as front:
        found = front.preview(words(9))["signals"]
    scores = [
        expected["answers"]["j"]["probabilities"]["jailbreak"],
        max(span["probability"] for span in expected["spans"]["p"]),
        expected["answers"]["s.S1"]["noul"],
    ]
    for name, score, threshold in zip(("jailbreak:j", "pii:p", "safety:s"), scores, (0.88, 0.18, 0.52), strict=True):
        assert (found[name]["score"], found[name]["matched"]) == (pytest.approx(score, abs=1e-5), score >= threshold)
