"""Each rule on numbers worked by hand, and the text's release as a property."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sr_packs import RequestError, SamplingParams
from sr_packs.chat import sampler
from sr_packs.chat.detokenizer import Detokenizer

LOGITS = np.array([2, -1, 0.5, 4], np.float32)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, [2, -1, 0.5, 4]),
        ({"logit_bias": {1: 10, 3: -0.5}}, [2, 9, 0.5, 3.5]),
        ({"repetition_penalty": 2}, [1, -2, 0.25, 4]),
        ({"presence_penalty": 0.5}, [2, -1.5, 0, 4]),
        ({"frequency_penalty": 0.5}, [2, -1.5, -0.5, 4]),
        ({"logit_bias": {1: 3}, "repetition_penalty": 2, "presence_penalty": -1}, [1, 2, 1.25, 4]),
        ({"min_tokens": 4}, [2, -1, 0.5, -np.inf]),
        ({"min_tokens": 3}, [2, -1, 0.5, 4]),
    ],
)
def test_bias_and_penalties(fields, expected):
    found = sampler.adjusted(LOGITS, SamplingParams(**fields), prompt=[0, 0], output=[1, 2, 2], ends={3})
    assert found.tolist() == expected


@pytest.mark.parametrize(
    ("fields", "weights"),
    [
        ({}, [1, 4, 2, 3]),
        ({"temperature": 0.5}, [1, 16, 4, 9]),
        ({"top_k": 2}, [0, 4, 0, 3]),
        ({"top_k": 9}, [1, 4, 2, 3]),
        ({"top_p": 0.69}, [0, 4, 0, 3]),
        ({"top_p": 0.71}, [0, 4, 2, 3]),
        ({"top_p": 1e-9}, [0, 1, 0, 0]),
        ({"min_p": 0.49}, [0, 4, 2, 3]),
        ({"min_p": 0.49, "temperature": 0.5}, [0, 16, 0, 9]),
        ({"top_k": 2, "top_p": 0.55}, [0, 1, 0, 0]),  # Of the two that are left, the first has 4/7.
    ],
)
def test_temperature_and_cuts(fields, weights):
    found = sampler.probabilities(np.log([0.1, 0.4, 0.2, 0.3]), SamplingParams(**fields))
    assert found == pytest.approx(np.divide(weights, sum(weights)))


def test_draws_follow_the_probabilities():
    rng, logits = np.random.default_rng(0), np.log([0.1, 0.4, 0.2, 0.3])
    draws = [sampler.draw(logits, SamplingParams(top_k=3), rng) for _ in range(4000)]
    assert np.bincount(draws) / 4000 == pytest.approx([0, 4 / 9, 2 / 9, 3 / 9], abs=0.025)
    assert sampler.draw(logits, SamplingParams(temperature=0), rng) == 1


def test_extreme_values_still_draw_a_token():
    params = SamplingParams(temperature=1e-4, repetition_penalty=1e-300, logit_bias={0: 1e300})
    assert sampler.draw(sampler.adjusted(LOGITS, params, [0], [], ()), params, np.random.default_rng(0)) == 0


@pytest.mark.parametrize("fields", [{"top_p": 0}, {"top_k": 0}, {"temperature": float("nan")}, {"n": 2, "best_of": 1}])
def test_a_value_out_of_range_is_refused_at_once(fields):
    with pytest.raises(RequestError) as caught:
        SamplingParams(**fields)
    assert caught.value.param == list(fields)[-1]


@given(
    st.text("ab€🙂", max_size=20),
    st.lists(st.text("ab€", min_size=1, max_size=4), max_size=3),
    st.booleans(),
    st.integers(1, 7),
)
def test_however_a_text_is_cut_the_same_is_released(text, stops, keeps_stop, size):
    ends = (end for end in range(len(text) + 1) if text[:end].endswith(tuple(stops)))
    expected = text if (end := next(ends, None)) is None else text[:end]
    if end is not None and not keeps_stop:
        expected = expected.removesuffix(max(filter(expected.endswith, stops), key=len))
    data, detokenizer, released = text.encode(), Detokenizer(stops, keeps_stop), ""
    for start in range(0, len(data), size):
        if not detokenizer.stopped_by:
            released += detokenizer.add(data[start : start + size], last=start + size >= len(data))
    assert released == expected
