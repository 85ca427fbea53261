"""A JSON schema as a piece of a grammar. Each keyword is enforced, known to constrain nothing, or refused."""

import json
from typing import Any
from urllib.parse import unquote

import msgspec

from sr_packs.errors import RequestError, brief

MAX_BYTES = 100_000
MAX_DEPTH = 32

Schema = dict[str, Any]

# One fixed layout leaves a model no whitespace to wander in, and makes all the text between two values forced.
_LAYOUT = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
_ANNOTATIONS = {
    *("$schema", "$comment", "title", "description", "default", "examples", "example", "deprecated"),
    *("readOnly", "writeOnly", "contentMediaType", "contentEncoding", "discriminator"),
}
_NO_OPS = {"uniqueItems": False, "propertyNames": {"type": "string"}}
_ONE_SCHEMA = {"items", "additionalProperties"}
_LIST_OF_SCHEMAS = {"anyOf", "oneOf", "allOf", "prefixItems"}
_NAMED_SCHEMAS = {"properties", "patternProperties", "$defs", "definitions"}
_COUNTS = {"minProperties", "maxProperties", "minItems", "maxItems", "minLength", "maxLength"}
_LOWER_BOUNDS = {"minimum", "exclusiveMinimum"}
_BOUNDS = {"maximum", "exclusiveMaximum", *_LOWER_BOUNDS}
_PLAIN = {"type", "const", "enum", "$ref", "required", "pattern", "format", "multipleOf", *_COUNTS, *_BOUNDS}
# A schema with one of these stands for other schemas, which its own keywords then narrow.
_DELEGATING = {"anyOf", "$ref", "const", "enum"}
_NARROWING = {"properties", "patternProperties", "required", "minProperties", "prefixItems", *_ONE_SCHEMA}
_LARGEST_EXACT = 2**53  # llguidance holds numbers as doubles.

# llguidance's formats allow the year 0, a 29 February in any year, and a 60th second, which parsers refuse.
_LEAP_YEAR = "[1-9].(0[48]|[2468][048]|[13579][26])|([2468][048]|[13579][26])00"
_DATE = f"([1-9]...-(0[13-9]-..|1.-..|02-([01].|2[0-8]))|({_LEAP_YEAR})-02-29)"
_TIME = "..:..:[0-5]"
_CALENDAR = {"date": f"^{_DATE}", "time": f"^{_TIME}", "date-time": f"^{_DATE}T{_TIME}"}
_FORMATS = (*_CALENDAR, "duration", "email", "hostname", "ipv4", "ipv6", "uri", "uuid")


def fragment(schema: object, param: str) -> str:
    """A Lark expression, `%json {...}`, for JSON texts that `schema` accepts. `param` is the field that holds it.

    A `$ref` is resolved within `schema`, wherever the expression is put.
    """
    try:
        encoded = msgspec.json.encode(schema)
    except (TypeError, ValueError, RecursionError) as error:
        raise RequestError(f"{param} is {brief(schema)}; give a schema that is plain JSON", param=param) from error
    if len(encoded) > MAX_BYTES:
        raise RequestError(f"{param} has {len(encoded)} bytes; give at most {MAX_BYTES}", param=param)
    if schema is False:
        raise RequestError(f"{param} is false, which no reply can satisfy; give an object", param=param)
    root = _Reader(param).enforceable({} if schema is True else msgspec.json.decode(encoded))
    return f"%json {json.dumps(root | {'x-guidance': _LAYOUT}, ensure_ascii=False)}"


class _Reader:
    """Rewrites one schema so that llguidance enforces all of it."""

    def __init__(self, param: str) -> None:
        self._param = param
        self._parts: dict[str, Schema | bool] = {}  # By their JSON pointers.

    def enforceable(self, schema: object) -> Schema:
        root: Schema = self._read(schema, "#", 1)
        parts = {place: part for place, part in self._parts.items() if isinstance(part, dict)}
        for place, part in parts.items():
            if "$ref" in part and self._target(part) is None:
                raise self._refusal(place, "$ref", part["$ref"], "a pointer to a part of this schema, from '#'")
            # llguidance takes a `oneOf` whose options it can tell apart, but does not look through a `$ref` for that.
            if "oneOf" in part and "anyOf" not in part and self._are_tagged(part["oneOf"]):
                part["anyOf"] = part.pop("oneOf")
        if not any(map(_combines, parts.values())):
            for part in parts.values():
                _close(part)
        for part in parts.values():
            if pattern := _CALENDAR.get(part.get("format", "")):
                part["allOf"] = [*part.get("allOf", ()), {"pattern": pattern}]
        return root

    def _read(self, schema: object, place: str, depth: int) -> Any:
        if not isinstance(schema, dict | bool):
            raise self._error(place, f"{brief(schema)} is no schema; give an object")
        if depth > MAX_DEPTH:
            raise self._error(place, f"it is nested too deeply; give at most {MAX_DEPTH} levels")
        if isinstance(schema, dict):
            schema = {
                keyword: self._value(keyword, value, place, depth)
                for keyword, value in schema.items()
                if not _constrains_nothing(keyword, value, place)
            }
            # A key that the schema does not name may be written twice, and would then count once.
            if schema.get("minProperties", 0) > (most := len(set(schema.get("required", ()))) + 1):
                raise self._refusal(place, "minProperties", schema["minProperties"], f"at most {most}, or require more")
        self._parts[place] = schema
        return schema

    def _value(self, keyword: str, value: Any, place: str, depth: int) -> Any:
        inner = f"{place}/{keyword}"
        if keyword in _ONE_SCHEMA:
            return self._read(value, inner, depth + 1)
        if keyword in _LIST_OF_SCHEMAS:
            if not isinstance(value, list):
                raise self._refusal(place, keyword, value, "a list of schemas")
            return [self._read(item, f"{inner}/{index}", depth + 1) for index, item in enumerate(value)]
        if keyword in _NAMED_SCHEMAS:
            if not isinstance(value, dict):
                raise self._refusal(place, keyword, value, "an object of schemas")
            return {name: self._read(item, f"{inner}/{_escaped(name)}", depth + 1) for name, item in value.items()}
        if keyword not in _PLAIN:
            raise self._error(place, f"{brief(keyword)} cannot be enforced; leave it out")
        if keyword in _BOUNDS and isinstance(value, int | float):
            # Generated schemas carry the limits of int64 or of a double. A tighter bound keeps a reply valid.
            value = max(value, -_LARGEST_EXACT) if keyword in _LOWER_BOUNDS else min(value, _LARGEST_EXACT)
        if wanted := _wanted(keyword, value):
            raise self._refusal(place, keyword, value, wanted)
        return value

    def _target(self, schema: Schema) -> Schema | bool | None:
        return self._parts.get(unquote(str(schema["$ref"])))

    def _are_tagged(self, options: list[Any]) -> bool:
        """Whether they are objects that all require one property, each with a constant string of its own."""
        tags = []
        for option in options:
            if isinstance(option, dict) and "$ref" in option:
                option = self._target(option)
            if not (isinstance(option, dict) and option.get("type") == "object"):
                return False
            tags.append(_tags(option))
        shared = set(tags[0]).intersection(*tags) if tags else ()
        return any(len({of_option[name] for of_option in tags}) == len(tags) for name in shared)

    def _refusal(self, place: str, keyword: str, value: object, wanted: str) -> RequestError:
        return self._error(place, f"{keyword!r} is {brief(value)}; give {wanted}")

    def _error(self, place: str, problem: str) -> RequestError:
        return RequestError(f"{self._param}, at {brief(place)}: {problem}", param=self._param)


def _constrains_nothing(keyword: str, value: object, place: str) -> bool:
    is_extension = keyword.startswith("x-") and keyword != "x-guidance"
    is_no_op = keyword in _NO_OPS and value == _NO_OPS[keyword]
    # Below the root, an `$id` would change what a `$ref` means.
    return keyword in _ANNOTATIONS or is_extension or is_no_op or (keyword, place) == ("$id", "#")


def _wanted(keyword: str, value: Any) -> str | None:
    """What to give instead, if the value cannot be enforced."""
    if keyword == "format" and value not in _FORMATS:
        return f"one of {', '.join(_FORMATS)}"
    if keyword == "required" and not (isinstance(value, list) and all(isinstance(name, str) for name in value)):
        return "a list of names"
    if keyword in _COUNTS:
        return None if type(value) is int and value >= 0 else "a whole number from 0"
    return None if _is_exact(value) else f"numbers within ±{_LARGEST_EXACT}"


def _is_exact(value: object) -> bool:
    values = [value]
    while values:
        value = values.pop()
        if isinstance(value, dict | list):
            values += value.values() if isinstance(value, dict) else value
        elif isinstance(value, int | float) and abs(value) > _LARGEST_EXACT:
            return False
    return True


def _tags(schema: Schema) -> dict[str, str]:
    """Its required properties that are constant strings."""
    properties = schema.get("properties", {})
    required = {name: properties.get(name) for name in schema.get("required", ())}
    constants = {name: part.get("const") for name, part in required.items() if isinstance(part, dict)}
    return {name: constant for name, constant in constants.items() if isinstance(constant, str)}


def _combines(schema: Schema) -> bool:
    """Whether an object must meet several schemas here. Closing each of them could change what they mean together."""
    delegations = len(schema.keys() & _DELEGATING)
    narrows = bool(schema.keys() & _NARROWING)
    return "allOf" in schema or "oneOf" in schema or delegations + narrows > 1


def _close(schema: Schema) -> None:
    """A small model invents keys without end, so an object that lists its properties gets no others unless it asks."""
    properties = schema.get("properties")
    asks_for_more = schema.keys() & {"additionalProperties", "patternProperties", "minProperties"}
    if properties and not asks_for_more and properties.keys() >= set(schema.get("required", ())):
        schema["additionalProperties"] = False


def _escaped(name: str) -> str:
    """As a step of a JSON pointer."""
    return name.replace("~", "~0").replace("/", "~1")
