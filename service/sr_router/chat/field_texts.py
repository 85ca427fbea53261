"""The text that a request forwards outside its passages: top-level fields, headers, identifiers and object keys."""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import msgspec
from multidict import CIMultiDict

from sr_packs.chat.conversation import Attachment, Message
from sr_router.chat.passages import BINARY_KEYS, NO_TURN, TextRef, get_guard_role, is_prose
from sr_service.http import bodies

_TOOL_FIELDS = ("tools", "functions", "tool_choice", "function_call", "mcp_servers")
# A backend executes these fields, so a placeholder would change what the request does.
_CONTROL_FIELDS = frozenset(
    {*_TOOL_FIELDS, "response_format", "text", "output_config", "output_format", "cache_salt", "container"}
    | {"structured_outputs", "json_schema", "grammar", "format", "guided_choice", "guided_grammar", "guided_json"}
    | {"guided_regex", "bad_words", "logit_bias", "previous_response_id"}
)
# Within a control field, these keys only describe. They may be masked.
_ANNOTATION_KEYS = frozenset(
    {"description", "title", "$comment", "default", "example", "examples", "input_examples", "server_description"}
    | {"user_location"}
)
_SCHEMA_NAME_MAPS = ("properties", "patternProperties", "$defs", "definitions")  # Their keys are names, not keywords.
_GRAMMAR_KEYS = ("pattern", "regex", "grammar", "definition", "guided_grammar", "guided_regex")
_HEADER_KEYS = ("columns", "column_names", "columnNames", "cols", "header", "headers", "fields", "schema")
# Proxies set these headers. They describe the connection, or an identity that the listener is configured to trust.
_PROXY_HEADER = re.compile(r"x-(?:authz|forwarded|original-forwarded|envoy)-.*|forwarded|via|user-agent|.*-ip")

_SHORT_BASE64 = re.compile(r"(?=.*[A-Za-z/])[A-Za-z0-9+/]*+=*")
_PAYLOAD = re.compile(r"(?:data:[\w/+.;=-]{0,100};base64,|[A-Za-z0-9+/_-]{256})[A-Za-z0-9+/_\r\n-]*+=*\s*")
# A short identifier without digits, or a digest. No guard could match either.
_INERT = re.compile(r"[$_]?[A-Za-z]{1,40}(?:[_./-]{1,2}[A-Za-z]{1,40}){0,2}|(?=[\d-]*+[a-f])[0-9a-f-]{32,64}")
_PLAIN_KEY = re.compile(r"[$A-Za-z_-]{0,64}\d{0,6}")
_GENERATED_ID = re.compile(r"[A-Za-z][A-Za-z_-]{0,30}[_-]\d+")  # One numeric id in ten passes a card's checksum.
_NAME = re.compile(r"[A-Z][A-Za-z_.'-]*")  # A single word that a model may take for a name.
_MIN_SENSITIVE_NUMBER = 10**6
_MAX_CUE_CHARACTERS = 80

_NUMBER_PRESERVING_DECODER = msgspec.json.Decoder(float_hook=msgspec.Raw)


class FieldTexts:
    """The strings, numbers and keys of the top-level fields, which are stored as raw JSON or as decoded values."""

    def __init__(self, fields: dict[str, Any], typed_fields: dict[str, Any]) -> None:
        """`typed_fields` holds the values that the codec has taken out of `fields`."""
        self._fields = fields
        self._decoded = {name: _decode(value) for name, value in fields.items()}
        self.typed_fields = typed_fields
        self.texts = [
            text for holder in (self._decoded, typed_fields) for name in holder for text in _walk_field(holder, name)
        ]
        # Of a repeated key, the raw JSON still holds the value that the decoder dropped and no guard has read.
        self.write_back()

    def write_back(self) -> None:
        for name, value in self._decoded.items():
            is_raw = isinstance(self._fields[name], msgspec.Raw)
            self._fields[name] = msgspec.Raw(msgspec.json.encode(value)) if is_raw else value


def iter_header_texts(headers: CIMultiDict[str]) -> Iterator[TextRef]:
    for name, value in headers.items():
        if not (_INERT.fullmatch(value) or _PROXY_HEADER.fullmatch(name)):
            yield TextRef(NO_TURN, "fields", value, headers, name, field="headers", cue=name, is_code=True)


def iter_identifiers(message: Message, turn: int, covered_texts: Sequence[TextRef]) -> Iterator[TextRef]:
    """Everything in `message` that is neither binary nor in `covered_texts`, such as ids, tool names and URLs."""
    role = get_guard_role(message)
    covered = {(id(text.holder), text.key) for text in covered_texts}
    holders: list[dict[str, Any]] = [message.extras.fields, {"tool_call_id": message.tool_call_id}]
    for part in message.content:
        holders += [part.extras.fields] if part.extras else []
        holders += [{"type": part.type}] if isinstance(part, Attachment) else []
    for call in message.tool_calls:
        holders += [{"id": call.id, "name": call.name}, call.extras.fields, call.inner_extras.fields]
    for holder in holders:
        yield from _walk(turn, role, None, holder, holder.keys(), is_maskable=False, covered=covered)


def _decode(value: Any) -> Any:
    if not isinstance(value, msgspec.Raw):
        return value
    try:
        return _NUMBER_PRESERVING_DECODER.decode(value)
    except ValueError:
        return bodies.parse(bytes(value), Any)  # Raises the `RequestError` that names the cause.


def _walk_field(holder: dict[str, Any], name: str) -> Iterator[TextRef]:
    role = "tools" if name in _TOOL_FIELDS else "fields"
    field = name if _PLAIN_KEY.fullmatch(name) else "request"  # Errors and the audit log show it.
    return _walk(NO_TURN, role, field, holder, [name], is_maskable=name not in _CONTROL_FIELDS)


def _walk(
    turn: int,
    role: str,
    field: str | None,
    root: dict[str, Any],
    root_keys: Collection[str],
    is_maskable: bool,
    covered: Collection[tuple[int, Any]] = (),
) -> Iterator[TextRef]:
    """The keys and scalars under `root_keys`, breadth first. `covered` holds the (id of holder, key) pairs to skip."""
    queue: list[tuple[Any, Collection[Any], str, str, bool, list[str]]] = [(root, root_keys, "", "", is_maskable, [])]
    for holder, keys, parent_name, parent_cue, parent_is_maskable, column_names in queue:
        for key in keys:
            value, name, cue, is_maskable = holder[key], parent_name, parent_cue, parent_is_maskable
            if isinstance(key, str):
                if not _PLAIN_KEY.fullmatch(key):
                    yield TextRef(turn, role, key, None, None, field=field, is_maskable=False)
                name, cue = key, f"{parent_cue} {key}"[-_MAX_CUE_CHARACTERS:]
                is_maskable |= key in _ANNOTATION_KEYS and parent_name not in _SCHEMA_NAME_MAPS
            elif key < len(column_names) and not isinstance(value, list):
                cue = f"{parent_cue} {column_names[key]}"[-_MAX_CUE_CHARACTERS:]
            if (id(holder), key) in covered:
                continue
            if isinstance(value, dict | list):
                child_keys = value.keys() if isinstance(value, dict) else range(len(value))
                child_columns = _find_column_names(holder, value) or column_names
                queue.append((value, child_keys, name, cue, is_maskable, child_columns))
            elif text := _get_guarded_text(name, value, is_maskable):
                is_inline = not isinstance(value, str)
                if is_inline and not is_maskable:  # A schema's `maximum` for a phone number is not one itself.
                    cue = name
                is_code = name in _GRAMMAR_KEYS or not (is_prose(text) or (is_maskable and _NAME.fullmatch(text)))
                yield TextRef(turn, role, text, holder, key, is_inline, None, field, cue, is_maskable, is_code)


def _find_column_names(holder: object, value: object) -> list[str]:
    """If `value` is a list of rows, its header: a sibling in `holder` such as `columns`, or else its first row."""
    if not (isinstance(value, list) and value and isinstance(value[0], list)):
        return []
    siblings = [holder.get(key) for key in _HEADER_KEYS] if isinstance(holder, dict) else []
    header = next(each for each in (*siblings, value[0]) if isinstance(each, list) and each is not value)
    names = [cell.get("name") if isinstance(cell, dict) else cell for cell in header[: len(value[0])]]
    return [name[-_MAX_CUE_CHARACTERS:] if isinstance(name, str) else "" for name in names]


def _get_guarded_text(key: str, value: object, is_maskable: bool) -> str | None:
    """A scalar as text. `None` if it is binary, or of a form that no guard could match."""
    if isinstance(value, msgspec.Raw):
        return bytes(value).decode()
    if isinstance(value, int | float):
        return str(value) if abs(value) >= _MIN_SENSITIVE_NUMBER else None
    if not isinstance(value, str) or _PAYLOAD.fullmatch(value):
        return None
    if not is_maskable and key in BINARY_KEYS and _SHORT_BASE64.fullmatch(value):
        return None
    if not is_maskable and (_INERT.fullmatch(value) or (key.endswith("id") and _GENERATED_ID.fullmatch(value))):
        return None
    return value
