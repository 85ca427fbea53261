"""A JSON Schema of config.yaml, made from the typed sections, with which editors complete and check a file."""

from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import msgspec

from sr_router.config.recipes import ALGORITHMS, Algorithm, Node, PluginEntry
from sr_router.config.root import Config
from sr_router.plugins import PLUGINS
from sr_router.plugins.plugin import Plugin
from sr_router.schema.section import Seconds, Section
from sr_router.signals.request_shape import Tokens
from sr_router.signals.rule import Rule

Schema = dict[str, Any]

_DRAFT = "http://json-schema.org/draft-07/schema#"  # The one that every YAML editor reads.
_VARIABLE = {"$ref": "#/definitions/variable"}
_WITH_UNITS: dict[Any, Schema] = {
    Seconds: {"anyOf": [{"type": "string", "pattern": f"^({Seconds.PATTERN})$"}, {"const": 0}, _VARIABLE]},
    Tokens: {
        "anyOf": [{"type": "integer", "minimum": 0}, {"type": "string", "pattern": r"^[\d._]+ ?[KkMm]?$"}, _VARIABLE]
    },
}


def build() -> Schema:
    definitions: Schema = {"variable": {"type": "string", "pattern": r"\$[{A-Za-z_]"}}
    root = _section(Config, definitions)
    return {"$schema": _DRAFT, "title": "sr-onnx's config.yaml", **root, "definitions": definitions}


def _section(kind: type[Section], definitions: Schema) -> Schema:
    fields = [field for field in msgspec.structs.fields(kind) if field.name != "origin"]
    properties = {field.encode_name: _value(field.type, definitions) | _notes(kind, field) for field in fields}
    # A key with nothing under it is YAML's null, which reads as an empty section.
    schema = {"type": ["object", "null"], "properties": properties, "additionalProperties": False}
    required = [field.encode_name for field in fields if field.required]
    # A plugin's required key may come from another layer.
    if required and not issubclass(kind, Plugin):
        schema["required"] = required
    if names := _type_names(kind):
        properties["type"] |= {"anyOf": [{"enum": names}, _VARIABLE]}
    if kind is PluginEntry:
        schema["allOf"] = [_plugin_settings(name, definitions) for name in PLUGINS]
    return schema


def _type_names(kind: type[Section]) -> list[str]:
    """The choices of a `type` that is checked against a table, and so is not a `Literal`."""
    by_section = {Node: sorted(_signal_types(Rule)), Algorithm: list(ALGORITHMS), PluginEntry: list(PLUGINS)}
    return by_section.get(kind, [])


def _signal_types(rule: Any) -> set[str]:
    own = {rule.type} if hasattr(rule, "type") else set()
    return own.union(*map(_signal_types, rule.__subclasses__()))


def _plugin_settings(name: str, definitions: Schema) -> Schema:
    return {
        "if": {"properties": {"type": {"const": name}}},
        "then": {"properties": {"configuration": _value(PLUGINS[name], definitions)}},
    }


def _notes(kind: type[Section], field: msgspec.structs.FieldInfo) -> Schema:
    if reason := kind.without_effect.get(field.encode_name):
        return {"description": f"This has no effect, because {reason}."}
    if isinstance(field.default, Seconds):
        return {"default": f"{field.default:g}s"}
    return {"default": field.default} if type(field.default) in (str, int, float, bool) else {}


def _value(kind: Any, definitions: Schema) -> Schema:
    if get_origin(kind) in (Union, UnionType):
        (kind,) = [option for option in get_args(kind) if option is not NoneType]
    if kind is Any:
        return {}
    if get_origin(kind) is list:
        return {"type": ["array", "null"], "items": _value(get_args(kind)[0], definitions)}
    if get_origin(kind) is dict:
        return {"type": ["object", "null"], "additionalProperties": _value(get_args(kind)[1], definitions)}
    if isinstance(kind, type) and issubclass(kind, Section):
        return _reference(kind, definitions)
    return _WITH_UNITS.get(kind) or _scalar(kind)


def _reference(kind: type[Section], definitions: Schema) -> Schema:
    name = f"{kind.__module__.removeprefix('sr_router.')}.{kind.__name__}"
    if name not in definitions:
        definitions[name] = {}  # A section may hold itself.
        definitions[name] = _section(kind, definitions)
    return {"$ref": f"#/definitions/{name}"}


def _scalar(kind: Any) -> Schema:
    schema = msgspec.json.schema(kind)
    if schema.get("type") == "string" and get_origin(kind) is not Literal:
        return {"type": ["string", "number", "boolean"]}  # The file is read as text, so 42 and no are names too.
    return {"anyOf": [schema, _VARIABLE]}
