"""What the `openai` and `anthropic` packages make of a reply, whole or streamed, in any of the three formats."""

import json

import anthropic
import httpx2
import openai

from tests.model_replies import Call, Said


class Replaying:
    """Clients whose request is answered with these chunks, and reaches no socket."""

    def __init__(self, chunks, content_type="text/event-stream"):
        reply = httpx2.Response(200, headers={"content-type": content_type}, content=iter(chunks))
        http = httpx2.Client(transport=httpx2.MockTransport(lambda _: reply), trust_env=False)
        self._options = {"base_url": "http://127.0.0.1", "api_key": "any", "max_retries": 0, "http_client": http}

    def openai(self):
        return openai.OpenAI(**self._options)

    def anthropic(self):
        return anthropic.Anthropic(**self._options)


def ask(api, clients, model, streams, text="Hello", **fields):
    """`clients` has the methods `openai` and `anthropic`, as a `Front` does. Returns the package's own object."""
    messages = [{"role": "user", "content": text}]
    if api == "messages":
        calls = clients.anthropic().messages
        fields |= {"model": model, "messages": messages, "max_tokens": 99}
        if not streams:
            return calls.create(**fields)
        with calls.stream(**fields) as stream:
            return stream.get_final_message()
    if api == "responses":
        return _ask_responses(clients.openai().responses, streams, model=model, input=text, **fields)
    calls = clients.openai().chat.completions
    if not streams:
        return calls.create(model=model, messages=messages, **fields)
    with calls.stream(model=model, messages=messages, stream_options={"include_usage": True}, **fields) as stream:
        choices = [choice for event in stream if event.type == "chunk" for choice in event.chunk.choices]
        completion = stream.current_completion_snapshot
    # The package adds up only OpenAI's own fields of a choice, and this one is vLLM's.
    completion.choices[0].stop_reason = getattr(choices[-1], "stop_reason", None)
    return completion


def _ask_responses(calls, streams, **fields):
    """The last event repeats the whole response, so this checks that the events before it add up to the same."""
    if not streams:
        return calls.create(**fields)
    with calls.stream(**fields) as stream:
        events = list(stream)
    response = events[-1].response
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert events[0].response.id == response.id
    if response.status == "failed":
        return response
    closed = [event.item.id for event in events if event.type == "response.output_item.done"]
    assert closed == [item.id for item in response.output]
    for index, item in enumerate(response.output):
        deltas = [event for event in events if event.type.endswith(".delta") and event.output_index == index]
        assert {event.item_id for event in deltas} <= {item.id}
        assert "".join(event.delta for event in deltas) == _text_of_item(item)
    return response


def _text_of_item(item):
    if item.type == "function_call":
        return item.arguments
    if item.type == "custom_tool_call":
        return item.input
    return "".join(part.refusal if part.type == "refusal" else part.text for part in item.content or item.summary)


def heard(api, reply):
    """The package's object as a `Said`."""
    return {"chat_completions": _of_chat, "responses": _of_response, "messages": _of_message}[api](reply)


def _of_chat(completion):
    [choice] = completion.choices
    message, usage = choice.message, completion.usage
    calls = [Call(c.function.name, json.loads(c.function.arguments), c.id) for c in message.tool_calls or ()]
    assert choice.finish_reason in ("length", "tool_calls" if calls else "stop", "content_filter")
    return Said(
        text=message.content or "",
        calls=calls,
        reasoning=getattr(message, "reasoning", None) or "",
        refusal=message.refusal or "",
        is_cut=choice.finish_reason == "length",
        stop_sequence=getattr(choice, "stop_reason", None),
        prompt_tokens=usage.prompt_tokens,
        cached_tokens=usage.prompt_tokens_details.cached_tokens if usage.prompt_tokens_details else 0,
        reply_tokens=usage.completion_tokens,
    )


def _of_response(response):
    def items(kind):
        return [item for item in response.output if item.type == kind]

    parts = [part for item in items("message") for part in item.content]
    return Said(
        text=response.output_text,
        calls=[Call(item.name, json.loads(item.arguments), item.call_id) for item in items("function_call")],
        reasoning="".join(map(_text_of_item, items("reasoning"))),
        refusal="".join(part.refusal for part in parts if part.type == "refusal"),
        is_cut=response.status == "incomplete" and response.incomplete_details.reason == "max_output_tokens",
        prompt_tokens=response.usage.input_tokens,
        cached_tokens=response.usage.input_tokens_details.cached_tokens,
        reply_tokens=response.usage.output_tokens,
    )


def _of_message(message):
    def blocks(kind):
        return [block for block in message.content if block.type == kind]

    usage = message.usage
    text = "".join(block.text for block in blocks("text"))
    assert message.stop_reason == "max_tokens" or (message.stop_reason == "tool_use") == bool(blocks("tool_use"))
    assert (message.stop_reason == "stop_sequence") == bool(message.stop_sequence)
    return Said(
        **{"refusal" if message.stop_reason == "refusal" else "text": text},
        calls=[Call(block.name, block.input, block.id) for block in blocks("tool_use")],
        reasoning="".join(block.thinking for block in blocks("thinking")),
        is_cut=message.stop_reason == "max_tokens",
        stop_sequence=message.stop_sequence,
        prompt_tokens=usage.input_tokens + usage.cache_read_input_tokens + usage.cache_creation_input_tokens,
        cached_tokens=usage.cache_read_input_tokens,
        reply_tokens=usage.output_tokens,
    )
