import os

import numpy as np
import pytest

import sr_packs
from sr_export.pipeline import ExportOptions, export
from sr_export.reference.d3 import Reference
from sr_packs.d3 import prompt
from sr_packs.decisions.questions import read_question, text_of
from sr_providers import Graph
from tests.samples import QUESTIONS, TEAM, assert_close, choice_of, expected, probabilities, shared_json, words
from tests.standins import d3
from tests.standins.d3 import F, L
from tests.standins.media import picture

STATES = ["", {"b": [1, 2], "a": 1e-7, "ü": None}, [], "नमस्ते दुनिया", "สวัสดีครับ", "Cafe\u0301.\n", " lead and trail  "]


@pytest.fixture(scope="module", params=["d3_pack", "d3_portable"])
def d3_model(request):
    """Both targets are held to these tests."""
    return sr_packs.load(request.getfixturevalue(request.param))


@pytest.fixture(scope="module")
def reference(d3_checkpoint):
    return Reference(d3_checkpoint)


def check(model, reference, state, questions):
    reply = model.system_one(state=state, questions=questions)
    assert_close(probabilities(reply), expected(reference, state, questions))
    return reply


@pytest.mark.parametrize("tokens", [1, 2, 65, 129, 1000, 1500])
def test_states_of_any_length(d3_model, reference, tokens):
    assert len(d3_model.tokenizer.text(words(tokens))) == tokens
    check(d3_model, reference, words(tokens), {"team": TEAM})
    check(d3_model, reference, words(tokens), QUESTIONS)


@pytest.mark.parametrize("options", [2, 3, 26, 27, 255])
def test_any_number_of_options(d3_model, reference, options):
    check(d3_model, reference, "Pick one.", {"pick": choice_of(options)})


@pytest.mark.parametrize("state", STATES)
def test_json_and_other_scripts(d3_model, reference, state):
    reply = check(d3_model, reference, state, {"team": TEAM})
    text = prompt.HEAD + prompt.user_turn(text_of(state), read_question(TEAM), d3.CODES) + prompt.TAIL
    assert reply["usage"] == {"input_tokens": len(reference.tokenizer(text).input_ids), "output_tokens": 0}


def test_rows_of_different_requests_do_not_affect_each_other(d3_model):
    states = ["hi", words(400), words(3), words(1500), "hi"]
    rows = [row for state in states for row in d3_model.prepare(state, QUESTIONS).rows]
    alone = [d3_model.forward([d3_model.prepare(s, {"q": q}).rows[0]])[0] for s in states for q in QUESTIONS.values()]
    assert_close(np.concatenate(d3_model.forward(rows)), np.concatenate(alone), 2e-5)
    assert_close(np.concatenate(d3_model.forward(rows[::-1])[::-1]), np.concatenate(alone), 2e-5)


def test_questions_share_the_stem_over_their_state(d3_model, monkeypatch):
    computed, run = [], Graph.run_on_device
    monkeypatch.setattr(Graph, "run_on_device", lambda self, x: computed.append(len(x["embeddings"])) or run(self, x))
    reply = d3_model.system_one(state=words(1000), questions=QUESTIONS)
    assert reply["usage"]["input_tokens"] > 3000
    assert 1000 < sum(computed) < 1300


@pytest.mark.parametrize(
    ("sizes", "layout"),
    [
        ({"linear_num_value_heads": 6, "linear_value_head_dim": 8}, {"shards": 3}),
        ({"layer_types": [L, L, L, F, L], "linear_conv_kernel_dim": 2}, {"shards": 0, "temperature": 0.7}),
        ({"layer_types": [F, L, F], "num_key_value_heads": 4, "hidden_size": 48}, {"prefix": "model."}),
        ({"layer_types": [L, L]}, {"corpus": ["other words give every token another id"]}),
    ],
)
def test_other_sizes_and_layouts(tmp_path, sizes, layout):
    checkpoint = d3.write_checkpoint(tmp_path / "tuned", d3.TINY | sizes, **layout)
    model = sr_packs.load(export(str(checkpoint), ExportOptions(tmp_path / "pack")))
    check(model, Reference(checkpoint), words(40), QUESTIONS)


@pytest.mark.parametrize("name", d3.PUBLISHED)
def test_each_published_config_with_its_own_layers_and_heads(tmp_path, name):
    checkpoint = d3.write_checkpoint(tmp_path / name, d3.NARROW, model=name)
    model = sr_packs.load(export(str(checkpoint), ExportOptions(tmp_path / "pack")))
    reference = Reference(checkpoint)
    check(model, reference, words(70), QUESTIONS)
    request = {"state": "Look.", "questions": {"team": TEAM}, "images": [picture(320, 224)]}
    assert_close(probabilities(model.system_one(**request)), expected(reference, **request))


@pytest.mark.skipif("SR_TEST_D3_EDGE" not in os.environ, reason="set SR_TEST_D3_EDGE to a pack of the real d3-edge")
def test_the_real_model_gives_upstreams_recorded_answers():
    model = sr_packs.load(os.environ["SR_TEST_D3_EDGE"])
    for recorded in shared_json("d3/golden.json")["sets"]:
        for case in recorded["cases"]:
            reply = model.system_one(**case["request"])
            assert_close(probabilities(reply), probabilities(case), recorded["fp32_pack_tolerance"])
