"""A chat request's `tools`, `tool_choice` and `parallel_tool_calls`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from sr_packs.chat.params import refusal
from sr_packs.errors import RequestError, brief

MAX_TOOLS = 128  # As OpenAI's.

_NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")
_FUNCTION_KEYS = {"name": str, "description": str, "parameters": dict, "strict": bool}
_KINDS = {str: "a string", dict: "a JSON schema", bool: "true or false"}
# With one of these, `properties` may not be all that a schema means to allow.
_WIDENING = {"additionalProperties", "patternProperties", "allOf", "anyOf", "oneOf", "$ref"}


@dataclass(frozen=True)
class Tool:
    """A function that the model may call."""

    name: str
    wire: dict[str, Any]  # As it was sent, which is how a chat template takes it.
    place: str

    @property
    def arguments_schema(self) -> dict[str, Any]:
        """A function takes an object, and only the arguments that it lists, unless its schema allows more."""
        schema = {"type": "object"} | (self.wire["function"].get("parameters") or {"properties": {}})
        listed, required = schema.get("properties"), schema.get("required", [])
        if not (isinstance(listed, dict) and isinstance(required, list)) or schema.keys() & _WIDENING:
            return schema
        if all(isinstance(name, str) and name in listed for name in required):
            return schema | {"additionalProperties": False}
        return schema


@dataclass(frozen=True)
class ToolUse:
    """The tools that the model is shown, and the calls that its reply may have."""

    shown: list[Tool]
    callable: list[Tool]
    choice: Literal["auto", "none", "required"]  # A named function is required, and the only one that is callable.
    parallel: bool


def read(fields: Mapping[str, Any]) -> ToolUse:
    tools = _tools(fields.get("tools", []))
    parallel = fields.get("parallel_tool_calls", True)
    if not isinstance(parallel, bool):
        raise refusal("parallel_tool_calls", parallel, "true or false")
    match choice := fields.get("tool_choice", "auto"):
        case "auto" if tools:
            return ToolUse(tools, tools, "auto", parallel)
        case "auto" | "none":
            return ToolUse(tools, [], "none", parallel)
        case _ if not tools:
            raise refusal("tool_choice", choice, "tools with it")
        case "required":
            return ToolUse(tools, tools, "required", parallel)
        case {"type": "function", "function": {"name": name}}:
            if named := [tool for tool in tools if tool.name == name]:
                return ToolUse(tools, named, "required", parallel=False)
            raise RequestError(
                f"tool_choice names {brief(name)}; name one of the tools, {brief([tool.name for tool in tools])}",
                param="tool_choice",
            )
    raise refusal("tool_choice", choice, 'auto, none, required or {"type": "function", "function": {"name": ...}}')


def check_name(name: object, place: str) -> str:
    """A name stands unescaped in the model's markup."""
    if not (isinstance(name, str) and _NAME.fullmatch(name)):
        raise refusal(place, name, "1 to 64 letters, digits, underscores, dots or dashes")
    return name


def _tools(wire: object) -> list[Tool]:
    if not isinstance(wire, list | tuple) or len(wire) > MAX_TOOLS:
        raise refusal("tools", wire, f"a list of at most {MAX_TOOLS} tools")
    tools: dict[str, Tool] = {}
    for index, entry in enumerate(wire):
        tool = _tool(entry, f"tools[{index}]")
        if tools.setdefault(tool.name, tool) is not tool:
            raise refusal(f"{tool.place}.name", tool.name, "each tool a name of its own")
    return list(tools.values())


def _tool(wire: Any, place: str) -> Tool:
    match wire:
        case {"type": "function", "function": dict(function), **rest} if not any(rest.values()):
            place += ".function"
        case _:
            raise refusal(place, wire, '{"type": "function", "function": {...}}; this model has no other kind of tool')
    name = check_name(function.get("name"), f"{place}.name")
    for key, value in function.items():
        if value is None:
            continue
        if key not in _FUNCTION_KEYS:
            raise RequestError(f"{place} has the key {brief(key)}; give only {', '.join(_FUNCTION_KEYS)}", param=place)
        if not isinstance(value, _FUNCTION_KEYS[key]):
            raise refusal(f"{place}.{key}", value, _KINDS[_FUNCTION_KEYS[key]])
    kind = (function.get("parameters") or {}).get("type", "object")
    if kind != "object":
        raise refusal(f"{place}.parameters.type", kind, '"object", with a property for each argument')
    return Tool(name, dict(wire), place)
