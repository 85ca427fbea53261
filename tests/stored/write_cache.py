"""Stores what the response cache puts into Redis today. Run it once a format version, and keep the old files.

python -m tests.stored.write_cache tests/stored/cache-v1.json
"""

import base64
import json
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from redis import Redis

from tests.fronting import chat_backend, decision, front_end, provider
from tests.programs import program
from tests.serving import free_port

CHAT = "/v1/chat/completions"
COMPLETIONS = "/v1/completions"
CENTURY_SECONDS = 100 * 365 * 86400  # An entry holds its own expiry time, which must not pass.

CACHE = {"mode": "exact", "scope": "global", "ttl_seconds": CENTURY_SECONDS}
PLUGINS = {
    "inserted": {"system_prompt": {"system_prompt": "Be brief.", "mode": "insert"}},
    "replaced": {"system_prompt": {"system_prompt": "Be brief.", "mode": "replace"}},
    "capped": {"request_params": {"max_tokens_limit": 50, "max_n": 1, "blocked_params": ["logit_bias"]}},
    "marked": {"header_mutation": {"add": [{"name": "x-team", "value": "a"}]}},
    "masked": {"masking": {"signal": "personal"}},
    "private": {"response_cache": CACHE | {"scope": "user", "revision": "2"}},
}
SYSTEM = {"role": "system", "content": "Réponds en français."}
TOOL = {"type": "function", "function": {"parameters": {"properties": {"z": {}, "a": {}}}, "name": "weather"}}
CALL = {"id": "1", "type": "function", "function": {"name": "weather", "arguments": '{"z": 1}'}}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA", "detail": "low"}}


def user(content, **fields):
    return {"role": "user", "content": content, **fields}


def text(words):
    return {"type": "text", "text": words}


def chat(*messages, **fields):
    return CHAT, json.dumps({"model": "auto", "messages": messages, **fields})


def completion(prompt, **fields):
    return COMPLETIONS, json.dumps({"model": "auto", "prompt": prompt, **fields})


REQUESTS = {
    "chat": chat(user("Hello")),
    "history": chat(SYSTEM, user("Hi"), {"role": "assistant", "content": "Salut"}, user("Ça va ? 你好", name="ada")),
    "sampling": chat(user("Hello"), temperature=1.0, top_p=1, seed=7, stop=["a"], max_tokens=None, user="ada"),
    "streamed": chat(user("Hello"), stream=True, stream_options={"include_usage": True}),
    "completion": completion("Once", max_tokens=5),
    "streamed completion": completion("Once", stream=True),
    "list of prompts": completion(["Once", "Twice"]),
    "token ids": completion([1, 2, 3]),
    "one part": chat(user([text("Hello")])),
    "several parts": chat(user([text("What is this?"), IMAGE])),
    "tools": chat(user("Weather?"), tools=[TOOL], tool_choice="auto"),
    "tool result": chat(
        user("Weather?"),
        {"role": "assistant", "content": None, "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": "1", "content": "Rain"},
        tools=[TOOL],
    ),
    "unknown fields": chat(user([text("Hello") | {"own": 1}], extra=[None]), vendor={"b": 1.50, "a": 1e30}),
    "odd order": (CHAT, '{ "seed":1, "messages":[{"content":"\\u0048i","role":"user"}],\n"model":"auto", "a":1.0e0 }'),
    "inserted prompt": chat(user("inserted")),
    "prompt inserted before another": chat(SYSTEM, user("inserted")),
    "prompt inserted before parts": chat({"content": [text("Be kind.")], "role": "system"}, user("inserted")),
    "replaced prompt": chat(SYSTEM, user("replaced")),
    "default length": chat(user("capped")),
    "capped and blocked": chat(user("capped"), max_tokens=500, n=2, logit_bias={"1": 1}),
    "added header": chat(user("marked")),
    "masking": chat(user("masked ada@example.com")),
    "reasoning": chat(user("thinking"), chat_template_kwargs={"own": 1}),
    "user's scope": chat(user("private")),
}


def config():
    """Each decision is reached by its name as a keyword. `router` adds the addresses."""
    decisions = [decision(name, f"keyword:{name}", "small", plugins=plugins) for name, plugins in PLUGINS.items()]
    decisions.append(decision("thinking", "keyword:thinking", {"model": "small", "use_reasoning": True}))
    keywords = [{"name": each["name"], "keywords": [each["name"]]} for each in decisions]
    model = provider("small", provider_model_id="vendor/small", reasoning={"family": "qwen3"})
    return {
        "listeners": [{"port": 0, "identity": {"trust_headers": True}}],
        "providers": {"defaults": {"model": "small"}, "models": [model]},
        "recipes": [
            {"name": "only", "signals": {"keywords": keywords, "pii": [{"name": "personal"}]}, "decisions": decisions}
        ],
        "global": {
            "plugins": [{"type": "response_cache", "configuration": CACHE}],
            "model_catalog": {"bindings": {"pii": "patterns"}},
        },
    }


@contextmanager
def redis_server():
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        command = [program("redis-server"), "--bind", "127.0.0.1", "--port", str(port), "--save", "", "--dir", folder]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                assert any("Ready to accept" in line for line in server.stdout)
                yield port
            finally:
                server.kill()


@contextmanager
def router(config):
    """A front end with a back end and a Redis of its own, and a client of that Redis."""
    with redis_server() as port, chat_backend() as backend, Redis("127.0.0.1", port) as redis:
        config["providers"]["models"][0]["backend_refs"] = [{"endpoint": backend.address}]
        config["global"]["stores"] = {"response_cache": {"backend_type": "redis", "redis": {"port": port}}}
        with front_end(config) as front:
            front.http.headers.update({"content-type": "application/json", "x-authz-user-id": "ada"})
            yield front, redis


def record():
    entries = {}
    with router(config()) as (front, redis):
        for name, (path, body) in REQUESTS.items():
            redis.flushall()
            reply = front.http.post(path, content=body).raise_for_status()
            (key,) = redis.keys("*:entry:*")
            entries[name] = {
                "path": path,
                "request": body,
                "reply": reply.text,
                "content_type": reply.headers["content-type"],
                "key": key.decode(),
                "value_base64": base64.b64encode(redis.get(key)).decode(),
            }
    return {"config": config(), "entries": entries}


if __name__ == "__main__":
    with Path(sys.argv[1]).open("x") as file:
        print(json.dumps(record(), indent=1), file=file)
