"""Whether the tools of an encoded request, in any format, take parameters."""

from collections.abc import Iterator
from enum import IntEnum
from typing import Any

import msgspec

# The keywords by which a schema can reject an empty object.
_REQUIRING_KEYWORDS = ("required", "minProperties", "$ref", "allOf", "anyOf", "oneOf")


class ToolParameters(IntEnum):
    NONE = 0
    OPTIONAL = 1
    REQUIRED = 2


class _Request(msgspec.Struct):
    tools: Any = None
    functions: Any = None  # Chat's deprecated form.
    input: Any = None  # In Responses, an input item may declare more tools.


# A schema may contain numbers that overflow a float.
_REQUEST_DECODER = msgspec.json.Decoder(_Request, float_hook=str)


def classify_tools(request_body: bytes) -> dict[str, ToolParameters]:
    """Classify each tool by name. A name that several namespaces share gets its least strict definition."""
    request = _REQUEST_DECODER.decode(request_body)
    items = request.input if isinstance(request.input, list) else []
    definitions = [request.tools, request.functions, *(item.get("tools") for item in items if isinstance(item, dict))]
    return dict(sorted(_iterate_tools(definitions), reverse=True))


def _iterate_tools(definition: object) -> Iterator[tuple[str, ToolParameters]]:
    match definition:
        case [*members] | {"tools": [*members]}:
            for member in members:
                yield from _iterate_tools(member)
        case {"function": function}:
            yield from _iterate_tools(function)
        case {"name": str(name), "parameters": dict(schema)} | {"name": str(name), "input_schema": dict(schema)}:
            yield name, _classify_schema(schema)
        case {"name": str(name)}:
            yield name, ToolParameters.NONE


def _classify_schema(schema: dict[str, Any]) -> ToolParameters:
    if any(map(schema.get, _REQUIRING_KEYWORDS)):
        return ToolParameters.REQUIRED
    return ToolParameters.OPTIONAL if schema.get("properties") else ToolParameters.NONE
