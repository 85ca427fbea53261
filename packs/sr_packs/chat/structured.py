"""Reading `response_format` and `structured_outputs`: the form that a reply's text must have."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import msgspec
from llguidance import regex_to_lark
from llguidance.gbnf_to_lark import any_to_lark

from sr_packs.chat import json_schema
from sr_packs.chat.params import refusal
from sr_packs.errors import RequestError

_ANY_OBJECT = {"type": "object"}
# Each of these could end a reply before its form is complete, or add text after it.
_CUTTING_FIELDS = ("stop", "stop_token_ids", "include_stop_str_in_output")
_SURROGATE = re.compile("[\ud800-\udfff]")
# A schema inside a grammar would escape the checks on schemas. The others ask for a sampler that takes tokens back,
# or that the grammar steers.
_UNSUPPORTED_LARK = re.compile(r"%json|\b(?:temperature|max_tokens|stop)\s*=")
_LITERALS_AND_COMMENTS = re.compile(r'(?:#|//).*|"(?:\\.|[^"\\\n])*+"?|/(?:\\.|[^/\\])*+/?')


@dataclass(frozen=True)
class Form:
    """`expression` is in llguidance's Lark syntax, and can stand anywhere in a rule. `param` asked for it."""

    expression: str
    param: str

    @property
    def lark(self) -> str:
        """The grammar of a reply that holds nothing else."""
        return f"start: {self.expression}"


class _JsonSchema(msgspec.Struct, forbid_unknown_fields=True):
    name: str | None = None
    description: str | None = None
    schema: dict[str, Any] | bool | None = None
    strict: bool | None = None


class _ResponseFormat(msgspec.Struct, forbid_unknown_fields=True):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: _JsonSchema | None = None


def form(fields: Mapping[str, Any]) -> Form | None:
    """`None` if the text is free."""
    forms = [read(fields[name]) for name, read in _READERS.items() if fields.get(name) is not None]
    asked = [one for one in forms if one]
    if not asked:
        return None
    if len(asked) > 1:
        raise RequestError("give response_format or structured_outputs, not both", param="structured_outputs")
    refuse_cuts(fields, asked[0].param)
    return asked[0]


def refuse_cuts(fields: Mapping[str, Any], param: str) -> None:
    for name in _CUTTING_FIELDS:
        if fields.get(name):
            raise RequestError(f"{name} could break the form that {param} asks for; leave it out", param=name)


def _response_format(value: object) -> Form | None:
    try:
        asked = msgspec.convert(value, _ResponseFormat)
    except msgspec.ValidationError as error:
        raise refusal("response_format", value, f"the type text, json_object or json_schema ({error})") from error
    if asked.type != "json_schema":
        if asked.json_schema:
            raise refusal("response_format.type", asked.type, "'json_schema' with a json_schema")
        return _json(_ANY_OBJECT, "response_format") if asked.type == "json_object" else None
    if asked.json_schema is None:
        raise refusal("response_format.json_schema", None, "an object with a name and a schema")
    schema = asked.json_schema.schema
    return _json(_ANY_OBJECT if schema is None else schema, "response_format.json_schema.schema")


def _structured_outputs(value: object) -> Form:
    wanted = f"an object with one of {', '.join(_KINDS)}"
    if not isinstance(value, dict):
        raise refusal("structured_outputs", value, wanted)
    asked = {kind: item for kind, item in value.items() if item is not None and item is not False}
    if asked.get("disable_any_whitespace") is True:  # JSON always has one layout here.
        del asked["disable_any_whitespace"]
    if unknown := asked.keys() - _KINDS.keys():
        name = str(min(unknown, key=str))[:80]
        raise RequestError(f"this model cannot honour {name!r}; give {wanted}", param=f"structured_outputs.{name}")
    if len(asked) != 1:
        raise refusal("structured_outputs", asked, wanted)
    ((kind, item),) = asked.items()
    return _KINDS[kind](item, f"structured_outputs.{kind}")


def _json(schema: object, param: str) -> Form:
    if isinstance(schema, str):
        text = _text(schema, param)
        try:
            schema = msgspec.json.decode(text)
        except (ValueError, RecursionError) as error:
            raise refusal(param, schema, "a schema, as an object or as JSON text") from error
    return Form(json_schema.fragment(schema, param), param)


def _json_object(value: object, param: str) -> Form:
    if value is not True:
        raise refusal(param, value, "true")
    return _json(_ANY_OBJECT, param)


def _regex(pattern: object, param: str) -> Form:
    # As in a schema's `pattern`, `\d` and `\w` are ASCII. A model would else answer with any script's digits.
    return Form(f"/{regex_to_lark(_text(pattern, param), 'dw')}/", param)


def _choice(choices: object, param: str) -> Form:
    if not (isinstance(choices, list | tuple) and choices and all(isinstance(choice, str) for choice in choices)):
        raise refusal(param, choices, "a list of one or more strings")
    alternatives = "|".join(json.dumps(choice, ensure_ascii=False) for choice in choices)
    # One terminal, because as many alternatives of a rule would pass the parser's limits.
    return Form(f"%lark {{\nstart: CHOICE\nCHOICE: {_text(alternatives, param)}\n}}", param)


def _grammar(grammar: object, param: str) -> Form:
    text = _text(grammar, param)
    try:
        lark = any_to_lark(text)
    except Exception as error:  # The converter has no error class of its own.
        raise refusal(param, grammar, f"a grammar in GBNF or Lark ({str(error)[:200]})") from error
    if found := _UNSUPPORTED_LARK.search(_LITERALS_AND_COMMENTS.sub("", lark)):
        raise RequestError(f"{param} uses {found[0]!r}, which cannot be honoured; leave it out", param=param)
    return Form(f"%lark {{\n{lark}\n}}", param)


def _text(value: object, param: str) -> str:
    most = json_schema.MAX_BYTES
    if not isinstance(value, str) or not 0 < len(value.encode(errors="replace")) <= most or _SURROGATE.search(value):
        raise refusal(param, value, f"1 to {most} bytes of Unicode text")
    return value


_KINDS = {"json": _json, "json_object": _json_object, "regex": _regex, "choice": _choice, "grammar": _grammar}
_READERS = {"response_format": _response_format, "structured_outputs": _structured_outputs}
