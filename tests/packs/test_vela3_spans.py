"""vela3-fast's parts, routes and span decoding, which need no graph."""

import msgspec
import numpy as np
import pytest

from sr_packs.activations import sigmoid
from sr_packs.decisions.questions import Question
from sr_packs.vela3 import words as wording
from sr_packs.vela3.parts import Parts
from sr_packs.vela3.questions import route_span
from sr_packs.vela3.settings import Package
from tests.samples import shared_json
from tests.standins import vela3


def test_parts_and_roles():
    state = {"note": [1], "response": "r", "tools": "t", "prompt": "p"}
    assert Parts.of(state, "by_key").texts == {"user": "p", "context": "note:\n[1]\n\ntools:\nt", "answer": "r"}
    assert Parts.of(state, "by_key").find("tools") == ("context", (18, 19))
    assert list(Parts.of(state, {"note": "answer"}).texts) == ["context", "answer"]
    assert [Parts.of('{"answer": "a"}', roles).texts for roles in ("by_key", None)] == [
        {"answer": "a"},
        {"user": '{"answer": "a"}'},
    ]


def test_routing_words_and_spans_reproduce_the_real_models_recordings():
    cases = [case for case in shared_json("vela/golden.json")["vela3_fast_rows"]["cases"] if "spans" in case]
    assert len(cases) == 7
    for case in cases:
        asked, parts = case["question"], Parts.of(case["state"], "by_key")
        route = route_span(
            msgspec.convert(vela3.package(), Package), Question("span", asked.get("instructions"), asked["criteria"])
        )
        assert (route.file, route.threshold(50), route.temperature) == (
            vela3.file_of(case["network"]),
            case["threshold"],
            case["temperature"],
        )
        text = parts.texts[asked.get("over") or parts.default("answer")]
        places, _ = wording.split(text, [(place, place + 1) for place in range(len(text))])
        assert list(map(list, places)) == case["word_offsets"]
        by_word = sigmoid(np.array(case["logits"]) / route.temperature).astype(np.float32)
        found = wording.decode(text, places, by_word, list(asked["criteria"]), case["threshold"], None)
        assert found == [pytest.approx(span, abs=1e-6) for span in case["spans"]]


def decoded(text, by_word=None, stretch=None):
    places, _ = wording.split(text, [(place, place + 1) for place in range(len(text))])
    found = wording.decode(text, places, np.float32(by_word or [[1]] * len(places)), "AB", 0.5, stretch)
    return [(span["label"], span["start"], span["text"], round(span["probability"], 3)) for span in found]


def test_the_edges_of_spans():
    kept = {
        "(415) 555-0100": "(415) 555-0100",
        "a (b)": "a (b)",
        "[[a] b]": "[a] b",
        "(a": "a",
        ", a;": "a",
        "www.a.org/b. 你": "www.a.org/b",
    }
    assert {text: decoded(text)[0][2] for text in kept} == kept
    assert decoded("a.b", [[0.9, 0], [0.1, 0], [0.2, 0.6]]) == [("A", 0, "a.b", 0.4)]
    assert decoded("Jose\u0301 x", [[1], [0], [0]]) == [("A", 0, "Jose\u0301", 1)]
    assert decoded("k:\nab cd", stretch=(3, 8)) == [("A", 0, "ab cd", 1)]
