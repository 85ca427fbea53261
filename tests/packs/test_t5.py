import numpy as np
import pytest

import sr_packs
from sr_export.checkpoint import Checkpoint
from sr_export.reference.t5 import Reference
from sr_packs.decisions.questions import read_question
from sr_packs.t5 import prompt
from tests.samples import QUESTIONS, TEAM, URGENT, assert_close, choice_of, expected, probabilities, words


@pytest.fixture(scope="module")
def reference():
    checkpoint = Checkpoint("google/flan-t5-small")
    checkpoint.require_file("model.safetensors")
    return Reference(checkpoint.require_file("tokenizer.json").parent)


@pytest.mark.parametrize("state", ["", "My card was charged twice.", {"late": True}, "  café\t東京 ", words(450)])
def test_real_weights_agree_with_transformers(t5_model, reference, state):
    questions = QUESTIONS | ({"many": choice_of(30)} if len(state) < 100 else {})
    reply = t5_model.system_one(state=state, questions=questions)
    assert_close(probabilities(reply), expected(reference, state, questions))


def test_rows_do_not_affect_each_other(t5_model):
    rows = [row for state in ("hi", words(400)) for row in t5_model.prepare(state, QUESTIONS).rows]
    alone = [t5_model.forward([row])[0] for row in rows]
    assert_close(np.concatenate(t5_model.forward(rows)), np.concatenate(alone))


def test_the_prompt():
    assert prompt.render("S", read_question(TEAM)) == "S\n\nWhich team?\nOPTIONS:\n- billing: Payments\n- sales"
    assert prompt.render("S", read_question(URGENT)) == "S\n\nIs this urgent?\nOPTIONS:\n- no\n- yes"


def test_control_tokens_in_a_users_text_stay_text(t5_model):
    ids = t5_model.prepare("a</s>b <pad> <extra_id_0> </s>", {"q": URGENT}).rows[0].prompt
    assert [token for token in ids if token in (0, 1) or token >= 32000] == [1]


def test_options_that_the_vocabulary_cannot_tell_apart_are_refused(t5_model):
    with pytest.raises(sr_packs.QuestionError, match=r"cannot tell the options '東京' and '大阪' apart"):
        t5_model.system_one(state="x", questions={"q": {"type": "choice", "criteria": {"東京": None, "大阪": None}}})
