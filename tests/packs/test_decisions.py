import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sr_packs import QuestionError, packing
from sr_packs.decisions.answers import answer
from sr_packs.decisions.questions import read_question
from tests.samples import MOOD, TEAM, URGENT, choice_of

LOGITS = np.array([2, 0.5, -1])
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["", " ", "a", "b", "\ud800"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["key", "description", "true", "false", "", "a"]), inner, max_size=3)
    ),
    max_leaves=8,
)


def test_answers_match_numbers_worked_by_hand():
    choice = answer(read_question(choice_of(3)), np.log([0.3, 0.6, 0.1]))
    assert (choice["choice"], choice["confidence"]) == ("option 1", pytest.approx(0.4))
    score = answer(read_question(MOOD), LOGITS)
    assert (score["score"], score["confidence"]) == pytest.approx((0.253516, 0.619727), abs=1e-6)
    assert score["legend"] == {"0": "calm", "1": "annoyed", "2": "angry"}
    noul = answer(read_question(URGENT), np.array([-0.3, 1.2]))
    assert noul == {"type": "noul", "noul": pytest.approx(0.817574, abs=1e-6)}


def test_a_tie_goes_to_the_first_and_a_legend_is_compact_json():
    assert answer(read_question(TEAM), np.zeros(2))["choice"] == "billing"
    question = read_question({"type": "score", "criteria": [{"b": 1, "a": "é"}, "x"]})
    assert answer(question, np.zeros(2))["legend"]["0"] == '{"a":"é","b":1}'


def test_a_number_that_is_not_finite_is_an_error():
    with pytest.raises(QuestionError) as caught:
        answer(read_question(TEAM), np.array([np.nan, 0]))
    assert caught.value.code == "invalid_model_output"


def test_lists_mean_the_same_as_criteria():
    choices = [{"key": "billing", "description": "Payments"}, {"key": "sales"}]
    assert read_question({"type": "choice", "instructions": "Which team?", "choices": choices}) == read_question(TEAM)
    assert read_question({"type": "score", "instructions": "How upset?", "levels": MOOD["criteria"]}) == read_question(
        MOOD
    )
    assert list(read_question({"type": "noul", "choices": [{"key": "true", "description": "x"}]}).options) == [
        "false",
        "true",
    ]
    assert read_question(URGENT | {"preset": "unknown"}) == read_question(URGENT)


@pytest.mark.parametrize(
    ("fields", "message", "reason"),
    [
        (choice_of(1), "2 to 255 options, and has 1", "question_malformed"),
        (choice_of(256), "has 256", "question_malformed"),
        (TEAM | {"choices": []}, "both criteria and choices", "question_malformed"),
        ({"type": "choice", "choices": [{"key": "a"}, {"key": "a"}]}, "'a' is given twice", "question_malformed"),
        ({"type": "choice", "criteria": {" ": None, "b": None}}, "option ' '", "question_malformed"),
        ({"type": "choice", "criteria": {"a": 1, "b": None}}, "description of 'a' is 1", "question_malformed"),
        ({"type": "noul"}, "asks nothing", "question_malformed"),
        (URGENT | {"criteria": {"yes": "x"}}, "only the keys", "question_malformed"),
        (URGENT | {"overflow": "truncate"}, "no field 'overflow'", "question_malformed"),
        (MOOD | {"criteria": list("abcdefghijk")}, "2 to 10 levels", "question_malformed"),
        (MOOD | {"criteria": ["a", "a"]}, "repeat", "question_malformed"),
        ({"type": "set", "criteria": {"a": None}}, "no set questions", "type_unsupported"),
        ({"type": "box"}, "no box questions", "box_unsupported"),
        ({"preset": "pii"}, "no preset 'pii'", "preset_unknown"),
    ],
)
def test_a_bad_question_is_refused_by_name(fields, message, reason):
    with pytest.raises(QuestionError, match=message) as caught:
        read_question(fields)
    assert caught.value.reason == reason


@given(
    st.fixed_dictionaries(
        {"type": st.sampled_from(["choice", "noul", "score"]) | JSON},
        optional=dict.fromkeys(["instructions", "criteria", "choices", "levels", "preset"], JSON),
    )
)
def test_any_question_is_refused_or_can_be_answered(d3_model, fields):
    job = d3_model.prepare("state", {"q": fields})
    job.settle(d3_model.run(list(job.rows)))
    found = job.reply("model")["answers"]["q"]
    assert found.get("error") == "invalid_question" or found["type"] == fields["type"]


@given(st.lists(st.integers(1, 40_000), min_size=1, max_size=5), st.integers(0, 3))
def test_attention_blocks_cover_every_place_once_and_stay_in_their_row(lengths, gap):
    rows = packing.spans(lengths, gap)
    blocks = packing.bounded_blocks(rows).tolist()
    assert [block[0] for block in blocks] == [0, *(block[1] for block in blocks[:-1])]
    assert blocks[-1][1] == sum(lengths) + gap * (len(lengths) - 1)
    for first, last, start, end in blocks:
        assert (start, end) in rows
        assert start - gap <= first < last <= end
        assert last - first <= 1448 + gap
