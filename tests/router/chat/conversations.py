"""A conversation is drawn once, and each format's spelling of it is written here, apart from the translators."""

from hypothesis import strategies as st

from tests.router.chat.request_samples import CHAT, MESSAGES, RESPONSES, SCHEMA, compact

WORDS = st.text(min_size=1, max_size=6).filter(str.strip)
ARGUMENTS = st.dictionaries(WORDS, WORDS | st.integers(-9, 9), max_size=2)
SAID = st.lists(WORDS | st.just({"png": "AAAA"}), min_size=1, max_size=3)
STEPS = st.lists(
    st.tuples(st.none() | WORDS, st.lists(st.tuples(ARGUMENTS, WORDS), min_size=1, max_size=3)), max_size=2
)
CONVERSATIONS = st.fixed_dictionaries(
    {
        "system": st.none() | WORDS,
        "rounds": st.lists(st.tuples(SAID, STEPS, WORDS), max_size=2),
        "last": SAID,
        "choice": st.sampled_from(["auto", "required", "named"]),
        "serial": st.booleans(),
        "effort": st.sampled_from([None, "none", "low", "high"]),
        "json": st.booleans(),
        "stream": st.booleans(),
    }
)


def events_of(talk):
    for number, (said, steps, answer) in enumerate(talk["rounds"]):
        yield "user", said, []
        for step, (remark, calls) in enumerate(steps):
            named = [(f"call_{number}{step}{at}", *call) for at, call in enumerate(calls)]
            yield "assistant", remark, named
        yield "assistant", answer, []
    yield "user", talk["last"], []


def user_content(said, text_type, image):
    if len(said) == 1 and isinstance(said[0], str):
        return said[0]
    return [{"type": text_type, "text": part} if isinstance(part, str) else image for part in said]


def as_chat(talk):
    messages = [{"role": "system", "content": talk["system"]}] if talk["system"] else []
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    for role, said, calls in events_of(talk):
        messages.append({"role": role, "content": user_content(said, "text", image) if role == "user" else said or ""})
        if calls:
            messages[-1]["tool_calls"] = [
                {"type": "function", "id": call_id, "function": {"name": "look", "arguments": compact(arguments)}}
                for call_id, arguments, _ in calls
            ]
        messages += [{"role": "tool", "content": result, "tool_call_id": call_id} for call_id, _, result in calls]
    named = {"type": "function", "function": {"name": "look"}}
    schema = {"type": "json_schema", "json_schema": {"name": "response", "schema": SCHEMA, "strict": True}}
    return given_fields(
        messages=messages,
        max_tokens=50,
        tools=[{"type": "function", "function": {"name": "look", "description": "Looks", "parameters": SCHEMA}}],
        tool_choice=named if talk["choice"] == "named" else talk["choice"],
        parallel_tool_calls=False if talk["serial"] else None,
        reasoning_effort=talk["effort"],
        response_format=schema if talk["json"] else None,
        stream=talk["stream"] or None,
        stream_options={"include_usage": True} if talk["stream"] else None,
    )


def as_responses(talk):
    items = []
    image = {"type": "input_image", "image_url": "data:image/png;base64,AAAA", "detail": "auto"}
    for role, said, calls in events_of(talk):
        if said:
            content = user_content(said, "input_text", image) if role == "user" else said
            items.append({"type": "message", "role": role, "content": content})
        for call_id, arguments, _ in calls:
            items.append({"type": "function_call", "call_id": call_id, "name": "look", "arguments": compact(arguments)})
        items += [{"type": "function_call_output", "call_id": call_id, "output": text} for call_id, _, text in calls]
    schema = {"format": {"type": "json_schema", "name": "response", "schema": SCHEMA, "strict": True}}
    return given_fields(
        instructions=talk["system"],
        input=items,
        max_output_tokens=50,
        tools=[{"type": "function", "name": "look", "description": "Looks", "parameters": SCHEMA, "strict": False}],
        tool_choice={"type": "function", "name": "look"} if talk["choice"] == "named" else talk["choice"],
        parallel_tool_calls=False if talk["serial"] else None,
        reasoning=talk["effort"] and {"effort": talk["effort"]},
        text=schema if talk["json"] else None,
        stream=talk["stream"] or None,
        store=False,
    )


def as_messages(talk):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}

    def blocks(parts):
        return [{"type": "text", "text": part} if isinstance(part, str) else image for part in parts if part]

    messages = []
    for role, said, calls in events_of(talk):
        uses = [{"type": "tool_use", "id": call_id, "name": "look", "input": value} for call_id, value, _ in calls]
        messages.append({"role": role, "content": blocks(said if role == "user" else [said]) + uses})
        if calls:
            results = [{"type": "tool_result", "tool_use_id": at, "content": blocks([text])} for at, _, text in calls]
            messages.append({"role": "user", "content": results})
    choice = {"auto": {"type": "auto"}, "required": {"type": "any"}, "named": {"type": "tool", "name": "look"}}
    config = {"format": {"type": "json_schema", "schema": SCHEMA}} if talk["json"] else {}
    if talk["effort"] in ("low", "high"):
        config["effort"] = talk["effort"]
    return given_fields(
        system=blocks([talk["system"]]) or None,
        messages=messages,
        max_tokens=50,
        tools=[{"name": "look", "description": "Looks", "input_schema": SCHEMA}],
        tool_choice=choice[talk["choice"]] | ({"disable_parallel_tool_use": True} if talk["serial"] else {}),
        thinking=talk["effort"] and {"type": "disabled" if talk["effort"] == "none" else "adaptive"},
        output_config=config or None,
        stream=talk["stream"] or None,
    )


def given_fields(**fields):
    return {"model": "m"} | {key: value for key, value in fields.items() if value is not None}


SPELLINGS = {CHAT: as_chat, RESPONSES: as_responses, MESSAGES: as_messages}
