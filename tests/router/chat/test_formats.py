"""What a wire format decodes, it encodes again as it was; and a reply's events do not depend on how it is cut."""

import json
from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from sr_router.chat.events import End, Finish, ReasoningDelta, ReplySummary, TextDelta, ToolCallDelta, Usage
from sr_router.chat.formats import CHAT_COMPLETIONS, COMPLETIONS
from sr_router.chat.stream_decoder import StreamDecoder

TEXT = st.text(max_size=5)
ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers() | TEXT,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXT, inner, max_size=2),
    max_leaves=3,
)


def objects(required, **optional):
    """With a field that we do not know, and with the keys in any order."""
    drawn = st.fixed_dictionaries(required, optional=optional | {"x-mine": ANYTHING})
    return drawn.flatmap(lambda fields: st.permutations(list(fields.items()))).map(dict)


PARTS = (
    TEXT
    | objects({"type": st.just("text"), "text": TEXT})
    | objects({"type": st.sampled_from(["refusal", "thinking", "image_url"])}, refusal=ANYTHING, thinking=ANYTHING)
)
FUNCTIONS = objects({}, name=ANYTHING, arguments=ANYTHING, input=ANYTHING)
CALLS = objects({}, id=ANYTHING, type=TEXT, function=FUNCTIONS | ANYTHING, custom=FUNCTIONS)
MESSAGES = objects(
    {"role": st.sampled_from(["system", "developer", "user", "assistant", "tool", "function"])},
    content=st.none() | TEXT | st.lists(PARTS, max_size=3),
    tool_calls=st.lists(CALLS, max_size=2) | ANYTHING,
    **dict.fromkeys(("name", "reasoning", "reasoning_content", "refusal", "tool_call_id"), ANYTHING),
)
OPTIONS = {
    "model": TEXT,
    "temperature": st.sampled_from([None, 0, 1, 1.0, 0.5]),
    "stop": st.none() | TEXT | st.lists(TEXT, max_size=2),
    "stream": st.booleans(),
    "chat_template_kwargs": st.dictionaries(TEXT, ANYTHING, max_size=2),
}


def compact(fields):
    return json.dumps(fields, separators=(",", ":"), ensure_ascii=False).encode()


@given(
    objects(
        {"messages": st.lists(MESSAGES, min_size=1, max_size=3)},
        prediction=objects({"content": TEXT | st.lists(PARTS, max_size=2)}),
        **OPTIONS,
    )
)
def test_a_chat_request_survives_byte_for_byte(fields):
    chat = CHAT_COMPLETIONS
    assert chat.requests.encode(chat.requests.decode(compact(fields))) == compact(fields)


@given(
    objects(
        {"prompt": TEXT | st.lists(TEXT, min_size=1, max_size=2) | st.lists(st.integers(0, 9), min_size=1)},
        suffix=ANYTHING,
        **OPTIONS,
    )
)
def test_a_completion_request_survives_byte_for_byte(fields):
    plain = COMPLETIONS
    assert plain.requests.encode(plain.requests.decode(compact(fields))) == compact(fields)


@given(st.lists(st.integers(0, 700), max_size=6))
def test_a_stream_gives_the_same_events_wherever_it_is_cut(cuts):
    call = {"index": 0, "id": "c", "function": {"name": "f", "arguments": "{}"}}
    deltas = [{"reasoning_content": "hm"}, {"content": "é"}, {"tool_calls": [call]}]
    chunks = [{"choices": [{"index": 1, "delta": delta}]} for delta in deltas]
    chunks.append({"choices": [{"index": 1, "delta": {}, "finish_reason": "tool_calls"}]})
    chunks.append({"choices": [], "usage": {"prompt_tokens": 3, "completion_tokens": 2}})
    stream = b": hello\r\n\r\n" + b"".join(b"data: %b\r\n\r\n" % data for data in [*map(compact, chunks), b"[DONE]"])
    decoder = StreamDecoder(CHAT_COMPLETIONS.replies)
    edges = [0, *sorted(cuts), len(stream)]
    events = [event for start, end in pairwise(edges) for event in decoder.feed(stream[start:end])]
    expected = [ReasoningDelta(1, "hm"), TextDelta(1, "é"), ToolCallDelta(1, 0, "c", "f", "{}")]
    assert events == [*expected, Finish(1, "tool_calls"), Usage(3, 2), End()]
    summary = ReplySummary()
    for event in events:
        summary.add_event(event)
    assert summary.is_cacheable
