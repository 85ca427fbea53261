"""Request bodies in each format, and the calls that decode and translate them."""

import json

import msgspec

from sr_router.backends.config import ProviderModel
from sr_router.backends.upstream import BackendRequest
from sr_router.chat.formats import BACKEND_FORMATS

CHAT, RESPONSES, MESSAGES = FORMATS = "chat_completions", "responses", "messages"
ALL_LOSSES = ("tool_result.is_error", "messages[].role")
HELLO = {"role": "user", "content": "hello"}
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
PDF = "JVBERi0xLjQK"

EPHEMERAL = {"cache_control": {"type": "ephemeral"}}
CLAUDE_CODE = {
    "model": "m",
    "messages": [
        {"role": "user", "content": [{"type": "text", "text": "a reminder"}, {"type": "text", "text": "list files"}]},
        {
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": "I will look", "signature": ""},
                {"type": "tool_use", "id": "toolu_1", "name": "Bash", "input": {"command": "ls"}},
                {"type": "text", "text": "and"},
                {"type": "tool_use", "id": "toolu_2", "name": "Read", "input": {"path": "a.png"}},
            ],
        },
        {
            "role": "user",
            "content": [
                {"tool_use_id": "toolu_1", "type": "tool_result", "content": "a.png", "is_error": False},
                {
                    "tool_use_id": "toolu_2",
                    "type": "tool_result",
                    "content": [{"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}}],
                },
                {"type": "text", "text": "go on", **EPHEMERAL},
            ],
        },
    ],
    "system": [
        {"type": "text", "text": "x-anthropic-billing-header: cc_version=2; cch=1a2b3;"},
        {"type": "text", "text": "You write code.", **EPHEMERAL},
    ],
    "tools": [{"name": "Bash", "description": "Runs", "input_schema": SCHEMA}],
    "metadata": {"user_id": "someone"},
    "max_tokens": 32000,
    "thinking": {"type": "adaptive", "display": "omitted"},
    "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
    "output_config": {"effort": "high"},
    "stream": True,
}
CODEX = {
    "model": "m",
    "instructions": "You write code.",
    "input": [
        {"type": "message", "role": "developer", "content": [{"type": "input_text", "text": "Stay in the sandbox."}]},
        {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "fix it"}]},
        {
            "type": "reasoning",
            "id": "rs_1",
            "summary": [{"type": "summary_text", "text": "In short"}],
            "content": [{"type": "reasoning_text", "text": "I will look"}],
            "encrypted_content": None,
        },
        {"type": "message", "id": "msg_1", "role": "assistant", "content": [{"type": "output_text", "text": "On it"}]},
        {
            "type": "function_call",
            "id": "fc_1",
            "name": "shell",
            "arguments": '{"cmd":"ls"}',
            "call_id": "c1",
            "internal_chat_message_metadata_passthrough": {"turn_id": "1"},
        },
        {"type": "custom_tool_call", "call_id": "c2", "name": "apply_patch", "input": "*** Begin Patch"},
        {"type": "function_call_output", "call_id": "c1", "output": "a.py"},
        {"type": "custom_tool_call_output", "call_id": "c2", "output": "Done"},
    ],
    "tools": [
        {"type": "function", "name": "shell", "description": "Runs", "strict": False, "parameters": SCHEMA},
        {"type": "custom", "name": "apply_patch", "format": {"type": "grammar", "syntax": "lark", "definition": "x"}},
        {"type": "web_search", "external_web_access": False},
    ],
    "tool_choice": "auto",
    "parallel_tool_calls": False,
    "reasoning": {"effort": "medium", "summary": "auto"},
    "store": False,
    "stream": True,
    "include": ["reasoning.encrypted_content"],
    "prompt_cache_key": "session",
    "text": {"verbosity": "low"},
    "client_metadata": {"installation": "1"},
}


def with_messages(api_format, *messages):
    return {"model": "m", "input" if api_format == RESPONSES else "messages": list(messages)}


def plain(api_format, **fields):
    return with_messages(api_format, HELLO) | fields


def said(role, *content):
    return {"messages": [{"role": role, "content": list(content)}]}


def text(word, part_type="text"):
    return {"type": part_type, "text": word}


def compact(value):
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def model_of(api_format, endpoint="127.0.0.1:1", **settings):
    fields = {"name": "m", "api_format": api_format, "backend_refs": [{"endpoint": endpoint}], **settings}
    return msgspec.convert(fields, ProviderModel)


def decoded(api_format, body):
    return BACKEND_FORMATS[api_format].requests.decode(json.dumps(body).encode())


def translated(source, target, body, allowed=()):
    """The back end's body, and the warnings."""
    sent = BackendRequest.of(BACKEND_FORMATS[source], decoded(source, body), model_of(target), allowed)
    return json.loads(sent.encode()), sent.warnings
