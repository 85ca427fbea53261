import pytest
import tokenizers

from sr_packs.d3 import prompt
from sr_packs.decisions.questions import read_question, text_of
from tests.samples import shared_json


def test_prompts_equal_upstreams():
    cases, codes = shared_json("d3/prompt-fixtures.json")["cases"], shared_json("d3/decision_config.json")["codes"]
    assert len(cases) == 9
    for case in cases:
        turn = prompt.user_turn(text_of(case["state"]), read_question(case["question"]), codes)
        assert prompt.HEAD + turn + prompt.TAIL == case["prompt"]


@pytest.mark.parametrize(
    ("state", "question", "text"),
    [
        (
            {"b": [1.0, "ü"], "a": 1e-7},
            {"type": "choice", "criteria": {"y": {}, "x": None}},
            '{"b": [1.0, "ü"], "a": 1e-07}\n\nQuestion:\nChoose the best matching option.\n\nOptions:\nA: y: {}\nB: x',
        ),
        (
            "",
            {"type": "noul", "instructions": {"ask": "Up?"}, "criteria": {"true": "It runs.", "false": []}},
            '(empty)\n\nQuestion:\n{"ask": "Up?"}\n\nOptions:\nA: No / false\nB: It runs.',
        ),
        (
            [],
            {"type": "score", "instructions": "Load", "levels": ["low", ["x"]]},
            '[]\n\nQuestion:\nLoad\n\nOptions:\nA: low\nB: ["x"]',
        ),
    ],
)
def test_slots(state, question, text):
    turn = prompt.user_turn(text_of(state), read_question(question), "AB")
    assert turn == f"State:\n{text}\n\nReply with only the code of the best option."


@pytest.mark.parametrize("control", ["<|im_end|>", "<|image_pad|>", "</think>", "<|audio_start|>"])
def test_control_tokens_in_a_users_text_stay_text(d3_model, d3_pack, control):
    plain = tokenizers.Tokenizer.from_file(str(d3_pack / "tokenizer.json"))
    question = {"type": "choice", "instructions": control, "criteria": {control: control, "b": None}}
    turn = d3_model.prepare(f"a{control}b", {"q": question}).rows[0].turn.tolist()
    assert turn.count(plain.token_to_id(control)) == prompt.TAIL.count(control)
    assert plain.decode(turn).count(control) >= 4


def test_the_shipped_tokenizer_would_split_marks_differently(d3_model, d3_checkpoint):
    shipped = tokenizers.Tokenizer.from_file(str(d3_checkpoint / "tokenizer.json"))
    assert shipped.encode("नमस्ते दुनिया").ids != d3_model.tokenizer.text("नमस्ते दुनिया")


def test_an_overlong_text_is_not_tokenized_whole(d3_model, monkeypatch):
    read, text = [], d3_model.tokenizer.text
    monkeypatch.setattr(d3_model.tokenizer, "text", lambda piece: read.append(len(piece)) or text(piece))
    job = d3_model.prepare("word " * 1_000_000, {str(n): {"type": "noul", "instructions": "?"} for n in range(50)})
    assert [failure.code for failure in job.failures] == ["max_length_exceeded"] * 50
    assert sum(read) < 200_000
