"""A reply survives each translation, however its stream is cut up. The stock clients are the judges."""

import json
import random
from dataclasses import replace
from itertools import pairwise, product

import pytest

from sr_router.chat.events import End, Failure, Finish, TextDelta, ToolCallDelta, Usage
from sr_router.chat.formats import BACKEND_FORMATS
from sr_router.chat.reply_writer import UntranslatableReplyError
from sr_router.chat.response_validator import ResponseValidator
from sr_router.chat.stream_decoder import StreamDecoder
from tests.model_replies import SPELLINGS, Call, Said
from tests.reading import Replaying, ask, heard

APIS = list(SPELLINGS)
WORDS = ["Hello", " ", "é", "日本", "🌧", "\n", "\n\n", "\r\n", "\u2028", '"', "\\", "{", "}", "data: [DONE]", "\0"]

every_pair = pytest.mark.parametrize(("client", "served"), list(product(APIS, APIS)))
every_client = pytest.mark.parametrize("client", APIS)
both_ways = pytest.mark.parametrize("streams", [False, True])


def text(rng):
    return "".join(rng.choices(WORDS, k=rng.randint(1, 8)))


def random_said(rng):
    def sometimes(value):
        return value if rng.random() < 0.6 else type(value)()

    values = [text(rng), 2**70, -1.5, None, True, [text(rng), {"nested": []}]]
    calls = [
        Call(f"tool_{rng.randrange(2)}", {text(rng): v for v in rng.sample(values, rng.randint(0, 3))}, f"call_{index}")
        for index in range(rng.randint(1, 3))
    ]
    endings = [{}, {"calls": calls}, {"calls": calls}, {"is_cut": True}, {"stop_sequence": text(rng)}]
    fields = {"text": sometimes(text(rng)), "reasoning": sometimes(text(rng))}
    fields |= rng.choice([*endings, {"text": "", "refusal": text(rng)}])
    counts = {"prompt_tokens": rng.randint(50, 99), "cached_tokens": sometimes(rng.randint(1, 50))}
    return Said(**fields, **counts, reply_tokens=rng.randint(1, 99), piece=rng.choice([1, 3, 1000]))


def expected(said, client, served):
    if "responses" in (client, served):
        said = replace(said, stop_sequence=None)
    if served == "messages" and client != "messages" and said.refusal:
        said = replace(said, text=said.refusal, refusal="")
    return said


def cut_up(data, rng):
    count = rng.choice([0, 5, len(data) // 7, len(data) - 1])
    cuts = [0, *sorted(rng.sample(range(1, len(data)), count)), len(data)]
    return [data[start:end] for start, end in pairwise(cuts)]


def writer_for(client, streams):
    said = {"input": "Hello"} if client == "responses" else {"messages": [{"role": "user", "content": "Hello"}]}
    usage = {"stream_options": {"include_usage": True}} if streams and client == "chat_completions" else {}
    body = {"model": "m", "stream": streams, **said, **usage}
    wire_format = BACKEND_FORMATS[client]
    return wire_format.replies.writer(wire_format.requests.decode(json.dumps(body).encode()), "m")


def written(client, streams, batches):
    writer = writer_for(client, streams)
    return b"".join(map(writer.add, batches)) + writer.end()


def read_by_client(client, streams, chunks):
    return ask(client, Replaying(chunks, "text/event-stream" if streams else "application/json"), "m", streams)


def through(client, streams, *events):
    return read_by_client(client, streams, [written(client, streams, [[event] for event in events])])


def streamed_events(served, chunks):
    decoder = StreamDecoder(BACKEND_FORMATS[served].replies)
    return [decoder.feed(chunk) for chunk in chunks]


def whole_events(served, fields):
    return BACKEND_FORMATS[served].replies.decode(json.dumps(fields).encode())


@pytest.mark.parametrize("api", APIS)
@both_ways
def test_the_clients_hear_what_the_test_back_ends_say(api, streams):
    rng, spelling = random.Random(api), SPELLINGS[api]
    for _ in range(15):
        said = random_said(rng)
        chunks = spelling.stream(said, "m") if streams else [json.dumps(spelling.whole(said, "m")).encode()]
        assert heard(api, read_by_client(api, streams, chunks)) == expected(said, api, api)


@every_pair
def test_a_whole_reply_survives(client, served):
    rng = random.Random(client + served)
    for _ in range(40):
        said = random_said(rng)
        events = whole_events(served, SPELLINGS[served].whole(said, "m"))
        assert heard(client, through(client, False, *events)) == expected(said, client, served)


@every_pair
def test_a_stream_adds_up_to_the_whole_reply_under_any_chunking(client, served):
    rng = random.Random(served + client)
    for _ in range(25):
        said = random_said(rng)
        sent = b"".join(SPELLINGS[served].stream(said, "m")).replace(b"\n", rng.choice([b"\n", b"\r\n"]))
        stream = written(client, True, streamed_events(served, cut_up(sent, rng)))
        reply = read_by_client(client, True, cut_up(stream, rng))
        assert heard(client, reply) == expected(said, client, served)


@pytest.mark.parametrize("other", ["responses", "messages"])
@both_ways
def test_a_reply_survives_the_way_there_and_back(other, streams):
    rng, home = random.Random(other), "chat_completions"
    for _ in range(25):
        said = random_said(rng)
        there = written(other, streams, [whole_events(home, SPELLINGS[home].whole(said, "m"))])
        events = streamed_events(other, cut_up(there, rng)) if streams else [whole_events(other, json.loads(there))]
        reply = read_by_client(home, False, [written(home, False, events)])
        assert heard(home, reply) == expected(said, home, other)


@every_client
def test_calls_whose_fragments_are_interleaved_come_out_one_by_one(client):
    rng = random.Random(client)
    calls = [Call(f"tool_{index}", {"text": "}" * index, "more": {}}, f"call_{index}") for index in range(3)]
    for _ in range(15):
        queues = [Said(piece=rng.randint(1, 9)).pieces(call.json) for call in calls]
        order = [index for index, queue in enumerate(queues) for _ in queue]
        rng.shuffle(order)
        events = [ToolCallDelta(0, index, call.id, call.name, "") for index, call in enumerate(calls)]
        events += [ToolCallDelta(0, index, None, None, queues[index].pop(0)) for index in order]
        assert heard(client, through(client, True, *events, Finish(0, "tool_calls"))).calls == calls


@every_client
@both_ways
def test_a_careless_servers_calls_can_still_be_run(client, streams):
    """These have a repeated index, a missing id, a repeated id, no arguments, and the reason "stop"."""
    deltas = [(0, "a", "first", '{"x": 1}'), (0, "b", "second", ""), (1, None, "third", " "), (2, "a", "fourth", "{}")]
    reply = through(client, streams, *(ToolCallDelta(0, *delta) for delta in deltas), Finish(0, "stop"))
    calls = heard(client, reply).calls
    assert [(c.name, c.arguments) for c in calls] == [
        ("first", {"x": 1}),
        ("second", {}),
        ("third", {}),
        ("fourth", {}),
    ]
    assert len({call.id for call in calls}) == 4


@both_ways
def test_a_call_that_the_length_limit_cut_is_not_offered_as_finished(streams):
    events = [ToolCallDelta(0, 0, "a", "write", '{"path": "a.t'), Finish(0, "length")]
    assert through("messages", streams, *events).stop_reason == "max_tokens"
    response = through("responses", streams, *events)
    assert (response.status, response.output[0].status) == ("incomplete", "incomplete")


@both_ways
def test_a_free_form_call_passes_between_chat_and_responses(streams):
    call = {"id": "a", "type": "custom", "custom": {"name": "apply_patch", "input": "*** Begin"}}
    chat = {"choices": [{"message": {"tool_calls": [call]}, "finish_reason": "tool_calls"}]}
    response = through("responses", streams, *whole_events("chat_completions", chat))
    [item] = response.output
    assert (item.type, item.call_id, item.name, item.input) == ("custom_tool_call", "a", "apply_patch", "*** Begin")
    back = written("chat_completions", False, [whole_events("responses", response.to_dict())])
    assert json.loads(back)["choices"][0]["message"]["tool_calls"] == [call]


@pytest.mark.parametrize(
    ("client", "events", "words"),
    [
        ("messages", [ToolCallDelta(0, 0, "a", "tool", "[1]")], "not a JSON object"),
        ("responses", [ToolCallDelta(0, 0, "a", None, "{}")], "without naming"),
    ],
)
def test_what_a_client_would_misread_is_an_error(client, events, words):
    with pytest.raises(UntranslatableReplyError, match=words):
        written(client, False, [events])


def test_cache_writes_are_given_only_if_the_back_end_counted_them():
    def details(usage):
        return json.loads(written("responses", False, [[usage]]))["usage"]["input_tokens_details"]

    assert details(Usage(10, 1, cached_tokens=4)) == {"cached_tokens": 4}
    counts = {"input_tokens": 1, "cache_read_input_tokens": 4, "cache_creation_input_tokens": 5, "output_tokens": 1}
    usage, _ = whole_events("messages", {"usage": counts})
    assert (usage.prompt_tokens, details(usage)) == (10, {"cached_tokens": 4, "cache_write_tokens": 5})


def test_a_responses_stream_ends_in_one_piece_under_an_id_of_its_own():
    ids = set()
    for _ in range(2):
        writer = writer_for("responses", True)
        assert b"response.completed" not in writer.add([TextDelta(0, "Hi"), Finish(0, "stop"), End()])
        last = json.loads(writer.end().rpartition(b"data: ")[2])
        assert (last["type"], last["response"]["id"][:5]) == ("response.completed", "resp_")
        ids.add(last["response"]["id"])
    assert len(ids) == 2


def damaged(value, rng):
    """With one value, at any depth, replaced by one of another kind."""
    if not (isinstance(value, dict | list) and value) or rng.random() < 0.1:
        return rng.choice([None, -1, 1.5, "", "x", True, [], [None], [[]], {}, {"type": 1}])
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    copy = value.copy()
    copy[key] = damaged(value[key], rng)
    return copy


@every_pair
def test_a_damaged_reply_is_a_failure_or_a_reply_and_never_a_crash(client, served):
    rng, spelling = random.Random(served), SPELLINGS[served]
    failures = 0
    for _ in range(150):
        said = replace(random_said(rng), piece=1000)
        sent = spelling.stream(said, "m")
        index = rng.randrange(len(sent) - 1)
        fields = json.loads(sent[index].partition(b"data: ")[2])
        sent[index] = f"data: {json.dumps(damaged(fields, rng))}\n\n".encode()
        whole = whole_events(served, damaged(spelling.whole(said, "m"), rng))
        for streams, batches in ((True, streamed_events(served, sent)), (False, [whole])):
            validator = ResponseValidator(get_parameters=lambda name: None)
            validator.add_events(event for batch in batches for event in batch)
            validator.find_failure()
            try:
                data = written(client, streams, batches)
            except UntranslatableReplyError:
                continue
            failures += isinstance(validator.summary.failure, Failure)
            assert data.endswith(b"\n\n") if streams else json.loads(data)["model"] == "m"
    assert failures > 10
