"""A guard covers everything that a real front end would forward, in every client and backend format."""

import base64
import copy
import json
import random
import re

import pytest

from tests.fronting import decision, front_end, leaf, provider
from tests.router.chat.request_samples import CHAT, CLAUDE_CODE, CODEX, FORMATS, MESSAGES, RESPONSES, SCHEMA

CARD = "4111 1111 1111 1111"
EMAIL = "ada.secret@example.com"
PATHS = {CHAT: "/v1/chat/completions", RESPONSES: "/v1/responses", MESSAGES: "/v1/messages"}
COUNT_TOKENS = "/v1/messages/count_tokens"
IMAGE = base64.b64encode(random.Random(0).randbytes(30_000)).decode() + "/4111111111111111/AA"

CHAT_AGENT = {
    "messages": [
        {"role": "system", "content": "You write code."},
        {
            "role": "user",
            "name": "ada",
            "content": [
                {"type": "text", "text": "fix it"},
                {"type": "image_url", "image_url": {"url": "http://10.1.2.3/a.png", "detail": "low"}},
            ],
        },
        {
            "role": "assistant",
            "reasoning_content": "I will look",
            "tool_calls": [
                {"id": "call_4111111111111111", "type": "function", "function": {"name": "shell", "arguments": "{}"}}
            ],
        },
        {"role": "tool", "tool_call_id": "call_4111111111111111", "content": "a.py"},
    ],
    "tools": [
        {
            "type": "function",
            "function": {
                "name": "shell",
                "description": "Runs a command",
                "parameters": {
                    "type": "object",
                    "properties": {
                        "description": {"type": "string", "enum": ["fast", "very slow"], "default": "fast"},
                        "phone": {"type": "integer", "minimum": 1000000000, "maximum": 9007199254740991},
                    },
                    "required": ["description"],
                },
            },
        }
    ],
    "response_format": {"type": "json_schema", "json_schema": {"name": "answer", "schema": SCHEMA}},
    "stop": ["END"],
    "user": "user-1234567890",
    "metadata": {"trace": "0af7651916cd43dd8448eb211c80319c", "started": "1762161305123"},
}
AGENT_REQUESTS = {CHAT: CHAT_AGENT, MESSAGES: CLAUDE_CODE | {"stream": False}, RESPONSES: CODEX | {"stream": False}}


@pytest.fixture(scope="module")
def front(backend):
    """Each format's name is a routed model with a backend of that format. Cards are refused, and the rest is masked."""

    def make_recipe(name, model, **rule):
        refuse = decision("refuse", leaf("pii:p", label="CREDIT_CARD"), plugins={"fast_response": {"message": "No."}})
        mask = decision("mask", "pii:p", model, plugins={"masking": {"signal": "p"}}, priority=-1)
        decisions = [refuse, mask, decision("rest", None, model)]
        return {"name": name, "signals": {"pii": [{"name": "p", **rule}]}, "decisions": decisions}

    recipes = [make_recipe(name, f"{name}-model") for name in FORMATS]
    recipes += [
        make_recipe(f"no-{key}", f"{CHAT}-model", input={key: False})
        for key in ("request", "history", "tool_results", "system", "tools", "fields")
    ]
    keywords = [{"name": "k", "keywords": ["^hello"], "method": "regex"}, {"name": "code", "keywords": ["python"]}]
    for name, settings in (("redacting", {}), ("forwarding", {"redact_history": False})):
        recipe = make_recipe(name, f"{CHAT}-model")
        recipe["signals"]["keywords"] = keywords
        recipe["decisions"] += [
            decision("greet", "keyword:k", plugins={"fast_response": {"message": "Hi.", **settings}}, priority=50),
            decision("code", "keyword:code", f"{CHAT}-model", priority=60),
        ]
        recipes.append(recipe)
    config = {
        "listeners": [{"port": 0, "apis": {name: {} for name in FORMATS}}],
        "providers": {"models": [provider(f"{name}-model", backend, api_format=name) for name in FORMATS]},
        "entrypoints": [
            {"model_names": [recipe["name"]], "recipe": recipe["name"], "default": recipe is recipes[0]}
            for recipe in recipes
        ],
        "recipes": recipes,
        "global": {"model_catalog": {"bindings": {"pii": "patterns"}}},
    }
    with front_end(config) as running:
        yield running


@pytest.fixture
def mask_text(front, backend):
    def send(text):
        assert front.chat(text, CHAT).headers["x-vsr-response-path"] == "upstream"
        return backend.last.body["messages"][0]["content"]

    return send


def iter_slots(value):
    """The (holder, key) of every value, at any depth."""
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from iter_slots(value[key])


def plant_secret(body, holder, key, secret, rng):
    """Put `secret` into the value at `key`, or beside it under a new key, as a new key or as a new item."""
    nested = rng.choice([secret, [secret], {"note": {"deep": [secret]}}, {secret: True}])
    if isinstance(holder[key], str) and rng.random() < 0.7:
        holder[key] = rng.choice([secret, f"{holder[key]} {secret}"])
    elif isinstance(holder, dict):
        new_key = rng.choice(
            ["extra", "id", "name", "data", "url", "signature", "description", "cache_control", secret]
        )
        holder[new_key] = nested
    else:
        holder.append(nested)


@pytest.mark.parametrize("client_format", FORMATS)
def test_planted_secret_never_reaches_backend(front, backend, client_format):
    rng = random.Random(client_format)
    template = json.dumps(AGENT_REQUESTS[client_format] | {"chat_template_kwargs": {"persona": "terse"}})
    masked_count = 0
    slot_count = len(list(iter_slots(json.loads(template))))
    for slot_index in [*range(slot_count)] * 3:
        body = json.loads(template)
        secret = rng.choice([EMAIL, EMAIL, CARD, "536-90-4399", "+44 20 7946 0123"])
        plant_secret(body, *list(iter_slots(body))[slot_index], secret, rng)
        turns = body["input" if client_format == RESPONSES else "messages"]
        for _ in range(rng.randrange(3) if isinstance(turns, list) else 0):
            turns += [{"role": "assistant", "content": "Done"}, {"role": "user", "content": "thanks"}]
        body["model"] = rng.choice([client_format, client_format, *FORMATS])
        if body["model"] != client_format and rng.random() < 0.8:
            body.pop("chat_template_kwargs")
        path = rng.choice([PATHS[MESSAGES], COUNT_TOKENS]) if client_format == MESSAGES else PATHS[client_format]
        backend.received.clear()
        response = front.http.post(path, json=body)
        assert response.status_code < 500, (body, response.text)
        for received in backend.received:
            assert secret not in received.raw.decode(), body
            masked_count += bool(re.search(r"[A-Z]+_0", received.raw.decode()))
    assert masked_count > slot_count // 3


@pytest.mark.parametrize("client_format", FORMATS)
def test_harmless_agent_request_is_forwarded_unchanged(front, backend, client_format):
    body = copy.deepcopy(AGENT_REQUESTS[client_format])
    image = {
        CHAT: {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{IMAGE}"}},
        RESPONSES: {"type": "input_image", "image_url": f"data:image/png;base64,{IMAGE}"},
        MESSAGES: {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": IMAGE}},
    }[client_format]
    turns = body["input" if client_format == RESPONSES else "messages"]
    turns += [{"role": "user", "content": [image]}, {"role": "user", "content": json.dumps({"screenshot": IMAGE})}]
    response = front.http.post(PATHS[client_format], json=body | {"model": client_format})
    assert response.headers["x-vsr-selected-decision"] == "rest"
    guarded = backend.last.body
    front.http.post(PATHS[client_format], json=body | {"model": f"{client_format}-model"}).raise_for_status()
    assert guarded == backend.last.body


@pytest.mark.parametrize("backend_format", FORMATS)
def test_stored_turn_is_refused_or_masked_again(front, backend, backend_format):
    def continue_after(text):
        first = front.openai().responses.create(model=backend_format, input=text)
        backend.received.clear()
        return front.openai().responses.create(model=backend_format, input="thanks", previous_response_id=first.id)

    assert (continue_after(f"My card is {CARD}").output_text, backend.received) == ("No.", [])
    continue_after(f"Write to {EMAIL}")
    assert b"Write to [EMAIL_ADDRESS_0]" in backend.last.raw


@pytest.mark.parametrize("client_format", FORMATS)
@pytest.mark.parametrize(
    ("model", "text", "expected"),
    [
        ("redacting", "Hello there", "[REDACTED]"),
        ("redacting", f"Hello from {EMAIL}", "[REDACTED]"),
        ("redacting", "Hello, write Python", "Hello, write Python"),  # A higher decision forwarded it.
        ("redacting", "Say hello", "Say hello"),
        ("forwarding", "Hello there", "Hello there"),
    ],
)
def test_message_answered_by_fast_response_is_redacted_in_history(front, backend, client_format, model, text, expected):
    turns = [("user", text), ("assistant", "Hi."), ("user", "thanks")]
    messages = [{"role": role, "content": content} for role, content in turns]
    fields = {"input": messages} if client_format == RESPONSES else {"messages": messages, "max_tokens": 9}
    response = front.http.post(PATHS[client_format], json={"model": model, **fields})
    assert response.headers["x-vsr-response-path"] == "upstream"
    assert [message["content"] for message in backend.last.body["messages"]] == [expected, "Hi.", "thanks"]
    assert response.headers.get("x-vsr-warnings") == (None if expected == text else "history_redacted")


def test_message_before_image_only_message_is_redacted(front, backend):
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{IMAGE}"}}
    messages = [{"role": "user", "content": content} for content in ("Hello, look", [image])]
    front.chat(messages, "redacting").raise_for_status()
    assert backend.last.body["messages"][0]["content"] == "[REDACTED]"


def test_stored_message_answered_by_fast_response_is_redacted(front, backend):
    client = front.openai()
    greeting = client.responses.create(model="redacting", input="Hello again")
    client.responses.create(model="redacting", input="thanks", previous_response_id=greeting.id)
    assert [message["content"] for message in backend.last.body["messages"]] == ["[REDACTED]", "Hi.", "thanks"]
    assert client.responses.create(model="redacting", input="Hello again").output_text == "Hi."


def test_fields_outside_messages_are_masked(front, backend):
    def make_fields(email, phone):
        function = {"name": "send", "description": f"Writes to {email}", "parameters": {"default": {"to": email}}}
        return {
            "user": email,
            "safety_identifier": email,
            "metadata": {"owner": email, "phones": [phone]},
            "chat_template_kwargs": {"persona": f"Sign as {email}"},
            "tools": [{"type": "function", "function": function}],
            "stop": email,
            "unknown": [0.10, {"to": email}],
        }

    front.chat(
        "Hi", CHAT, headers={"x-user-email": EMAIL, "x-forwarded-for": "203.0.113.9"}, **make_fields(EMAIL, 2025550147)
    )
    expected = make_fields("[EMAIL_ADDRESS_0]", "[PHONE_NUMBER_0]")
    assert {name: backend.last.body[name] for name in expected} == expected
    headers = backend.last.headers
    assert (headers["x-user-email"], headers["x-forwarded-for"]) == ("[EMAIL_ADDRESS_0]", "203.0.113.9")


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"tools": [{"type": "function", "function": {"name": "f", "parameters": {"enum": [EMAIL]}}}]}, "tools"),
        ({"tools": [{"function": {"parameters": {"properties": {"description": {"const": EMAIL}}}}}]}, "tools"),
        ({"guided_choice": [EMAIL]}, "guided_choice"),
        ({"metadata": {EMAIL: "owner"}}, "metadata"),
        ({EMAIL: 1}, "request"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": f"http://a/?{EMAIL}"}]}]}, None),
    ],
)
def test_unmaskable_value_returns_400(front, fields, param):
    response = front.http.post(
        PATHS[CHAT], json={"model": CHAT, "messages": [{"role": "user", "content": "Hi"}]} | fields
    )
    error = response.json()["error"]
    assert (response.status_code, error["code"], error["param"]) == (400, "pii_not_maskable", param)
    assert EMAIL not in response.text + front.log


def test_repeated_key_in_field_does_not_hide_value(front, backend):
    messages = '"messages": [{"role": "user", "content": "Hi"}]'
    front.http.post(PATHS[CHAT], content=f'{{"model": "{CHAT}", {messages}, "x": {{"a": "{EMAIL}", "a": 1.10}}}}')
    assert b'"x":{"a":1.10}' in backend.last.raw


@pytest.mark.parametrize(
    ("key", "expected_unread"),
    [
        ("request", {"system", "user", "assistant", "tool", "tools", "fields"}),
        ("history", {"user", "assistant", "tool"}),
        ("tool_results", {"tool"}),
        ("system", {"system"}),
        ("tools", {"tools"}),
        ("fields", {"fields"}),
    ],
)
def test_input_setting_narrows_guard(front, key, expected_unread):
    def is_forwarded(location):
        texts = {name: CARD if name == location else "ok" for name in locations}
        messages = [{"role": role, "content": texts[role]} for role in ("system", "user", "tool", "assistant")]
        messages.append({"role": "user", "content": texts["latest"]})
        tools = [{"type": "function", "function": {"name": "f", "description": texts["tools"]}}]
        response = front.chat(messages, f"no-{key}", tools=tools, user=texts["fields"])
        return response.headers["x-vsr-response-path"] == "upstream"

    locations = ("system", "user", "assistant", "tool", "tools", "fields", "latest")
    assert set(filter(is_forwarded, locations)) == expected_unread


def join_rows(delimiter, rows, line_end="\n"):
    return line_end.join(delimiter.join(map(str, row)) for row in rows)


TABLE_LAYOUTS = {
    "csv": lambda rows: join_rows(",", rows),
    "csv after prose": lambda rows: "Hi, please check this: " + join_rows(",", rows, "\r\n"),
    "quoted csv": lambda rows: join_rows(",", [[f'"{name}, Jr"', f'"{cell}"', count] for name, cell, count in rows]),
    "tsv": lambda rows: join_rows("\t", rows),
    "semicolons": lambda rows: join_rows(";", rows),
    "aligned": lambda rows: "\n".join(f"{name:<16}{cell:<24}{count}" for name, cell, count in rows),
    "markdown": lambda rows: join_rows(" | ", [["", *row, ""] for row in (rows[0], ["---"] * 3, *rows[1:])]),
    "html": lambda rows: "".join(f"<tr><td>{join_rows('</td><td>', [row])}</td></tr>" for row in rows),
    "spaces": lambda rows: join_rows(" ", [(name, cell) for name, cell, _ in rows]),
    "one column": lambda rows: "\n".join(str(cell) for _, cell, _ in rows),
    "yaml": lambda rows: f"{rows[0][1]}:\n" + "".join(f"  - {cell}\n" for _, cell, _ in rows[1:]),
    "inline list": lambda rows: f"{rows[0][1]}: " + ", ".join(str(cell) for _, cell, _ in rows[1:]),
    "sql": lambda rows: f"INSERT INTO people ({', '.join(rows[0])}) VALUES {', '.join(map(str, rows[1:]))};",
    "csv in json": lambda rows: json.dumps({"ts": 1762161305, "csv": join_rows(",", rows)}),
    "json columns": lambda rows: json.dumps({column[0]: column[1:] for column in zip(*rows, strict=True)}),
    "json object": lambda rows: json.dumps({rows[0][1]: {name: cell for name, cell, _ in rows[1:]}}, indent=1),
    "json rows": lambda rows: json.dumps({"columns": rows[0], "data": rows[1:]}),
    "json rows before header": lambda rows: json.dumps({"data": rows[1:], "header": rows[0]}),
    "multiline csv": lambda rows: join_rows(",", [rows[0], *[('"a b c\nd e f"', *row[1:]) for row in rows[1:]]]),
    "transposed": lambda rows: join_rows(",", zip(*rows, strict=True)),
    "xml": lambda rows: "<{0}>{1}</{0}>".format(
        rows[0][1].replace(" ", "_"), "".join(f"<item>{cell}</item>" for _, cell, _ in rows[1:])
    ),
}


@pytest.mark.parametrize("layout", TABLE_LAYOUTS)
@pytest.mark.parametrize(
    ("header", "label"),
    [("ssn", "US_SSN"), ("Social Security No", "US_SSN"), ("phone", "PHONE_NUMBER"), ("homePhone2", "PHONE_NUMBER")],
)
def test_header_is_cue_for_every_value(mask_text, layout, header, label):
    rng = random.Random(0)
    rows = [(f"Ada {'I' * (index % 5)}{index}", rng.randrange(10**8, 10**9), 7_000_001 + index) for index in range(50)]
    text = TABLE_LAYOUTS[layout]([("name", header, "total"), *rows])
    masked = mask_text(text)
    assert masked.count(f"[{label}_") == len(rows)
    assert not any(str(number) in masked for _, number, _ in rows)
    assert all(str(total) in masked for _, _, total in rows if str(total) in text)


def test_column_of_floats_is_masked(mask_text):
    assert "0123" not in mask_text("name,phone\n" + "".join(f"Ada,41555{index}0123.0\n" for index in range(10)))


@pytest.mark.parametrize("header_key", [None, "columns", "header"])
def test_header_in_top_level_field_is_cue(front, backend, header_key):
    def make_table(numbers):
        header, rows = ["name", "ssn", "total"], [["ada", number, 123456789] for number in numbers]
        return {"data": rows, header_key: header} if header_key else [header, *rows]

    front.chat("Hi", CHAT, table=make_table([234567891, "234567892"])).raise_for_status()
    assert backend.last.body["table"] == make_table(["[US_SSN_0]", "[US_SSN_1]"])


@pytest.mark.parametrize("header", ["phone_id", "mobile users", "calls", "order"])
def test_column_of_other_numbers_is_not_masked(mask_text, header):
    text = join_rows(
        ",", [("region name of the branch office in full", header, "x" * 50), *[("north", 123456789, 1)] * 9]
    )
    assert mask_text(text) == text


def test_value_found_in_later_turn_is_masked_in_cached_history(front, backend):
    messages = [{"role": "user", "content": "Look up 536904399"}, {"role": "assistant", "content": "Which kind?"}]
    front.chat(messages, CHAT)
    assert backend.last.body["messages"] == messages
    front.chat([*messages, {"role": "user", "content": "It is 536-90-4399"}], CHAT)
    contents = [message["content"] for message in backend.last.body["messages"]]
    assert contents == ["Look up [US_SSN_0]", "Which kind?", "It is [US_SSN_0]"]
