"""Overflow, offsets and bad input, through the Python API."""

import subprocess
import sys
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sr_packs import QuestionError, RequestError
from sr_packs.encoders import spans
from tests.samples import MARCO, MINILM, MOOD, NER, SENTIMENT, TEAM, assert_close, words
from tests.standins.encoders import TAGS

WINDOW = {"overflow": "window", "window": {"tokens": 64, "overlap": 24}}


def found(model, text, **options):
    (result,) = model.classify(text, **options)["results"]
    return [(span["text"], span["start"], span["end"]) for span in result["spans"]]


def test_offsets_count_code_points_and_keep_a_zero(model_of):
    assert found(model_of(NER), "🙂 e\u0301 👩‍🚀 We flew to Berlin.")[-1] == ("Berlin", 20, 26)
    assert found(model_of(NER), "Berlin is big.") == [("Berlin", 0, 6)]
    (result,) = model_of("pii").classify("東京 🙂 café: a@example.com", return_tokens=True)["results"]
    assert {11, 24} <= {edge for token in result["tokens"] for edge in (token["start"], token["end"])}


@given(
    st.text(min_size=1, max_size=60),
    st.sampled_from([{}, {"overflow": "window", "window": {"tokens": 9, "overlap": 3}}]),
)
def test_spans_are_ordered_disjoint_slices(model_of, text, options):
    listed = found(model_of("pii"), text, **options)
    assert all(piece == text[start:end] == piece.strip() != "" for piece, start, end in listed)
    assert all(first[2] <= second[1] for first, second in pairwise(listed))


def test_tags_become_runs():
    tags = ["I-GPE", "I-GPE", "B-GPE", "I-EMAIL_ADDRESS", "O", "I-EMAIL_ADDRESS"]
    probabilities = np.eye(5)[[TAGS.index(tag) for tag in tags]] * np.array([[0.6], [0.8], [1], [1], [1], [0.5]])
    assert list(spans.tagged_runs(probabilities, TAGS)) == [
        ("GPE", (0, 2), 0.7),
        ("GPE", (2, 3), 1),
        ("EMAIL_ADDRESS", (3, 4), 1),
        ("EMAIL_ADDRESS", (5, 6), 0.5),
    ]


def test_a_token_takes_the_window_whose_edge_is_farthest():
    windows = [(0, 6), (3, 9), (6, 10)]
    outputs = [np.full((end - start, 1), number) for number, (start, end) in enumerate(windows)]
    assert spans.stitch(windows, outputs).ravel().tolist() == [0, 0, 0, 0, 0, 1, 1, 1, 2, 2]


@given(st.integers(1, 150), st.integers(1, 40), st.integers(0, 39))
def test_windows_cover_the_text_and_none_is_needless(model_of, count, width, overlap):
    window = {"tokens": width + 2, "overlap": overlap % width}
    (result,) = model_of("domain").classify(words(count), overflow="window", window=window)["results"]
    edges = [(each["start"], each["end"]) for each in result["windows"]]
    assert (edges[0][0], edges[-1][1], result["input"]["windows"]) == (0, count, len(edges))
    assert all(a[1] - a[0] == width and a[1] - b[0] == overlap % width and b[1] > a[1] for a, b in pairwise(edges))


def test_a_scan_finds_what_lies_far_in_or_across_a_seam(model_of):
    far = "it was late . " * 750 + "We wrote to Angela Wilson."
    assert [
        piece for piece, _, _ in found(model_of(NER), far, overflow="window", window={"tokens": 256, "overlap": 16})
    ] == ["Angela Wilson"]
    across = "it was late . " * 15 + "with Angela Wilson on the phone"  # The first window ends after "Angela".
    assert found(model_of(NER), across, **WINDOW) == [("Angela Wilson", 215, 228)]
    (cut,) = model_of(NER).classify(far, overflow="truncate")["results"]
    assert (cut["spans"], cut["input"]["processed_tokens"], cut["input"]["truncated"]) == ([], 512, True)


def test_a_token_head_never_cuts_inside_a_character(model_of):
    (result,) = model_of("pii").classify("I 🙂🙂🙂", overflow="truncate", max_tokens=10, return_tokens=True)["results"]
    assert result["input"] == {"tokens": 16, "processed_tokens": 8, "truncated": True}
    assert result["tokens"][-1]["end"] == 3


@pytest.mark.parametrize(
    "text", ["late " * 10**6, "a" * 5 * 10**6, " " * 5 * 10**6 + "late"], ids=["prose", "word", "blanks"]
)
def test_a_huge_text_is_not_read_to_its_end(model_of, text):
    report = model_of(MINILM).embed(text, overflow="truncate")["data"][0]["input"]
    assert report["tokens_lower_bound"] and report["truncated"] and report["tokens"] < 1000


def test_control_tokens_stay_text_and_other_added_tokens_do_not(model_of):
    assert model_of(MINILM).embed("[SEP]")["usage"]["prompt_tokens"] == 5
    assert model_of("xlm-roberta").tokenizer.text("a </s> b").count(2) == 0
    assert len(model_of("pii").tokenizer.text("<table>")) == 1 < len(model_of("pii").tokenizer.text("<eos>"))


def test_rerank_orders_by_logit_where_scores_tie(model_of):
    model = model_of(MARCO)
    job = model.job(model.request_type("q", ["a", "b", "c", "d", " "], top_n=3))
    reply = job.assemble(job.results(list(np.float32([[38], [40], [39], [40]]))), job.tokens)
    assert [result["index"] for result in reply["results"]] == [1, 3, 2, 4]
    assert [result.get("relevance_score") for result in reply["results"]] == pytest.approx([1, 1, 1, None])


def test_rows_of_different_exits_share_a_pass(model_of):
    model = model_of("embedding")
    rows = [model.fitter(None, None, layer=layer).row([5, 6, 7 + layer]) for layer in (5, 2, 3, 2)]
    assert_close(model.forward(rows), [model.forward([row])[0] for row in rows], 1e-5)


def test_32k_tokens_take_little_memory(pack_of):
    code = (
        "import re, sys, sr_packs; model = sr_packs.load(sys.argv[1]);"
        "assert model.classify('I' + ' late' * 32765)['usage']['input_tokens'] == 32768;"
        "print(re.search(r'VmHWM:\\s*(\\d+)', open('/proc/self/status').read())[1])"
    )
    peak = subprocess.run([sys.executable, "-c", code, pack_of("safety")], check=True, capture_output=True).stdout
    assert int(peak) < 400 * 1024  # One head's whole score matrix would be 4 GiB.


@pytest.mark.parametrize(
    ("name", "method", "arguments", "options", "message"),
    [
        (SENTIMENT, "classify", [""], {}, "empty"),
        (SENTIMENT, "classify", [[]], {}, "length >= 1"),
        (SENTIMENT, "classify", ["\ud800"], {}, "surrogate"),
        (SENTIMENT, "classify", ["a"], {"max_tokens": 513}, "choose 3 to 512"),
        (SENTIMENT, "classify", ["a"], {"overflow": "window"}, "add a window"),
        (SENTIMENT, "classify", ["a"], {"window": {"tokens": 9}}, "set overflow to window"),
        (SENTIMENT, "classify", ["a"], WINDOW | {"max_tokens": 63}, "at most 63"),
        (SENTIMENT, "classify", ["a"], WINDOW | {"window": {"tokens": 513}}, "at most 512"),
        (SENTIMENT, "classify", ["a"], WINDOW | {"window": {"tokens": 2}}, "room for 0"),
        (SENTIMENT, "classify", ["a"], WINDOW | {"window": {"tokens": 9, "overlap": 7}}, "lower the overlap"),
        (
            SENTIMENT,
            "classify",
            [words(30000)],
            WINDOW | {"window": {"tokens": 500, "overlap": 497}},
            "overlap of its windows",
        ),
        (SENTIMENT, "classify", [words(99)], WINDOW | {"max_tokens": 100}, "a scan may have 100"),
        (SENTIMENT, "classify", ["a"], {"threshold": 0.5}, "finds no spans"),
        (NER, "classify", [{"text": "a", "text_pair": "b"}], {}, "send {text}"),
        ("hazard", "classify", [words(599)], {}, "a scan may have 600"),
        ("halu", "classify", ["a"], {}, "send {context, question, answer}"),
        ("halu", "classify", [{"context": "a", "question": "b"}], {}, "it has {context, question}; send"),
        ("halu", "classify", [{"text": "a", "answer": "b"}], {}, "it has {text, answer}; send"),
        ("halu", "classify", [{"context": "a", "answer": ""}], {}, "the answer is empty"),
        ("halu", "classify", [{"context": "a", "question": "", "answer": "b"}], WINDOW, "cannot read in windows"),
        (
            "halu",
            "classify",
            [{"context": "a", "question": "", "answer": words(200)}],
            {"overflow": "truncate"},
            "limit is 200",
        ),
        (MINILM, "embed", ["a"], {"dimensions": 128}, "choose one of 384"),
        (MINILM, "embed", ["a"], {"layer": 3}, "no exits"),
        (MINILM, "embed", ["a"], {"input_type": "query"}, "no prompt"),
        (MINILM, "embed", [[101, 30522]], {}, "30522 is outside"),
        (MINILM, "embed", [[[101, -1]]], {}, "-1 is outside"),
        (MINILM, "embed", [["a", 5]], {}, "stands among"),
        (MINILM, "embed", [["a"] * 2049], {}, "at most 2048"),
        (MARCO, "rerank", [" ", ["a"]], {}, "query"),
        (MARCO, "rerank", ["a", "b"], {}, "documents"),
        ("reranker", "rerank", ["a", ["b"]], {"layer": 4}, "choose one of 2, 3, 5"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_refused_with_its_remedy(model_of, name, method, arguments, options, message):
    with pytest.raises(RequestError, match=message):
        getattr(model_of(name), method)(*arguments, **options)


@pytest.mark.parametrize(
    ("question", "message"),
    [
        (TEAM, "needs a statement with one {label}"),
        (MOOD, "use choice or noul"),
        ({"type": "noul", "instructions": {"a": 1}}, "as a string"),
        ({"type": "noul", "criteria": {"false": "No."}}, "describe only true"),
    ],
)
def test_nli_refuses_what_it_cannot_weigh(model_of, question, message):
    with pytest.raises(QuestionError, match=message):
        model_of("nli").system_one(state="Late.", questions={"q": question})


def test_a_model_names_the_method_that_it_has(model_of):
    assert not hasattr(model_of(MINILM), "classify")
    with pytest.raises(AttributeError, match="has no embed; call classify or system_one"):
        model_of("nli").embed("a")
