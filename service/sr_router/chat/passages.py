"""Where a message holds text, and how to put changed text back."""

import base64
import hashlib
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

import msgspec
from multidict import CIMultiDict

from sr_packs.chat.conversation import Attachment, Block, Message, Text

TOKEN_IDS = "token_ids"  # The type of the attachment that stands for a prompt of ids.
NO_TURN = -1  # The `turn` of a text outside the messages.

_SAME_ROLES = {"developer": "system", "function": "tool"}
_ARGUMENT_KEYS = ("arguments", "input")
# A back end may put these into its prompt, wherever in a message they stand.
_PROMPT_KEYS = ("text", "refusal", "thinking", "reasoning", "reasoning_content", *_ARGUMENT_KEYS)
# A back end compares these with what it sent, so they must reach it unchanged.
_SIGNATURE_KEYS = ("signature", "thought_signature", "encrypted_content", "encrypted_index")
_OPAQUE_KEYS = ("tool_call_id", "tool_use_id", "call_id", "file_id", *_SIGNATURE_KEYS)
BINARY_KEYS = (*_SIGNATURE_KEYS, "data", "file_data")  # Their values are base64, however short.
_STRUCTURE_KEYS = ("type", "id", "cache_control")
_MEDIA_KEYS = ("url", "data", "file_data", "source", "image", "audio", "video", "image_url", "file_url")
_NOT_TEXT_KEYS = (*_STRUCTURE_KEYS, *_OPAQUE_KEYS, "media_type", "image_url")
_BASE64 = r"data:[\w/+.;=-]{0,100};base64,|[A-Za-z0-9+/_-]{256}"
_PAYLOAD = re.compile(_BASE64)
_WHOLE_PAYLOAD = re.compile(r"(?:data:[\w/+.;=-]{0,100};base64,|[A-Za-z0-9+/]{256})[A-Za-z0-9+/]*+={0,2}")
_HOLDS_OPAQUE = re.compile(rf'"(?:{_BASE64}|(?:{"|".join(_OPAQUE_KEYS)})":)')
_TEXT_TYPE = r"text/[\w.+-]+|application/(?:[\w.-]+\+)?(?:json|xml|(?:x-)?yaml)"
_TEXT_MEDIA_TYPE = re.compile(rf"(?:{_TEXT_TYPE})(?:;[\w =.;-]{{0,100}})?", re.IGNORECASE)
_DATA_URL = re.compile(r"data:(?P<media_type>[^,]{0,200});base64,", re.IGNORECASE)
_NOT_BASE64 = re.compile("[^A-Za-z0-9+/_-]+")
_CONTAINER_TYPES = (dict, list, CIMultiDict)
_DEEPEST = 6
_WORD_GAP = re.compile(r"\S\s+\S")


@dataclass(eq=False, slots=True)  # Not frozen, which would triple the cost of creating one.
class TextRef:
    """A stretch of text in a request, and where to put a changed one."""

    turn: int
    role: str  # system, user, assistant or tool. Outside the messages: tools or fields.
    text: str
    holder: Any  # A typed object, or a dict or list among some extras.
    key: Any
    is_inline: bool = False  # The holder has an object, a list or a number there, and `text` is its JSON.
    base64_after: str | None = None  # The holder has this prefix there, and then `text` in base64.
    field: str | None = None  # The top-level field, for a text outside the messages.
    cue: str = ""  # The keys that lead to the value, such as "phone".
    is_maskable: bool = True  # False where a placeholder would change what the request does.
    is_code: bool = False  # An identifier, URL or grammar, in which a model would see names that are not there.
    _digest: bytes = b""

    @property
    def digest(self) -> bytes:
        """Identifies the text, and all else that determines what a guard finds in it and how it is masked."""
        if not self._digest:
            if isinstance(self.holder, Text):  # Most passages are these, whose flags and cue are the defaults.
                self._digest = hash_text(self.text)
            else:  # It is longer, so it equals no digest of the other kind.
                flags = self.is_name + 2 * self.is_inline + 4 * self.is_maskable + 8 * self.is_code
                self._digest = bytes([flags]) + hash_text(f"{len(self.cue)} {self.cue}{self.text}")
        return self._digest

    def rewrite(self, text: str) -> None:
        """`self.text` stays what the caller sent, so that offsets into it still hold."""
        value = msgspec.json.decode(text) if self.is_inline else text
        if self.base64_after is not None:
            value = self.base64_after + base64.b64encode(text.encode()).decode()
        if isinstance(self.holder, _CONTAINER_TYPES):
            self.holder[self.key] = value
        else:
            setattr(self.holder, self.key, value)

    @property
    def is_name(self) -> bool:
        """Whether it is the name of a message's author."""
        return self.key == "name" and isinstance(self.holder, Message)

    @property
    def is_json(self) -> bool:
        """As a tool's arguments and results are."""
        if self.is_inline:
            return True
        if not self.text.lstrip().startswith(("{", "[")):
            return False
        try:
            msgspec.json.decode(self.text, type=msgspec.Raw)
        except (ValueError, RecursionError):
            return False
        return True


def hash_text(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="surrogatepass")).digest()


def is_prose(text: str) -> bool:
    """Whether `text` has several words, or is in a script that may not separate its words."""
    return not text.isascii() or bool(_WORD_GAP.search(text))


def get_guard_role(message: Message) -> str:
    return _SAME_ROLES.get(message.role, message.role)


def get_plain_text(message: Message, turn: int) -> TextRef | None:
    """The text of a message that has a role, one string and nothing else, as most messages of a long history have."""
    if message.content_is_list or len(message.content) != 1 or message.extras.fields or message.tool_calls:
        return None
    part = message.content[0]
    has_attributes = message.name or message.reasoning or message.refusal or message.tool_call_id
    if has_attributes or not isinstance(part, Text):
        return None
    return TextRef(turn, get_guard_role(message), part.text, part, "text")


def prompt_texts(message: Message, turn: int) -> Iterator[TextRef]:
    """What a back end puts into its prompt."""
    role = get_guard_role(message)

    def among(fields: object) -> Iterator[TextRef]:
        if isinstance(fields, dict):
            yield from (_ref(turn, role, fields, key) for key, value in fields.items() if _is_prompt(key, value))

    for part in message.content:
        if isinstance(part, Text):
            yield TextRef(turn, role, part.text, part, "text")
        if isinstance(part, Block):
            yield from _strings(turn, role, part.extras.fields)
        elif part.extras:
            yield from among(part.extras.fields)
            for file in (part.extras.fields, part.extras.fields.get("file")):
                yield from _text_file(turn, role, file)
    for key in ("reasoning", "refusal"):
        if (text := getattr(message, key)) is not None:
            yield TextRef(turn, role, text, message, key)
    yield from among(message.extras.fields)
    yield from among(message.extras.fields.get("function_call"))
    for call in message.tool_calls:
        if call.arguments is not None:
            yield TextRef(turn, role, call.arguments, call, "arguments")
        yield from among(call.inner_extras.fields)
        yield from among(call.extras.fields.get("function"))


def other_texts(message: Message, turn: int) -> Iterator[TextRef]:
    """Every other field, except media and what ties a tool call to its tool and to its result."""
    role = get_guard_role(message)

    def among(fields: object, *skipped: str) -> Iterator[TextRef]:
        if isinstance(fields, dict):
            prompt_keys = [key for key, value in fields.items() if _is_prompt(key, value)]
            yield from _values(turn, role, fields, (*_STRUCTURE_KEYS, *prompt_keys, *skipped))

    def with_function(fields: dict[str, Any], key: str, *skipped: str) -> Iterator[TextRef]:
        if isinstance(fields.get(key), dict):
            yield from among(fields, key)
            yield from among(fields[key], "name")
        else:
            yield from among(fields, *skipped)

    if message.name is not None:
        yield TextRef(turn, role, message.name, message, "name")
    for part in message.content:
        if isinstance(part, Block):
            continue  # All of it is in the prompt.
        if isinstance(part, Attachment) and part.modalities:
            yield from among(part.extras.fields, part.type, *_MEDIA_KEYS)
            if isinstance(media := part.extras.fields.get(part.type), dict):
                yield from _values(turn, role, media, (*_MEDIA_KEYS, "detail", "format"))
        elif part.extras and not (isinstance(part, Attachment) and part.type == TOKEN_IDS):
            yield from among(part.extras.fields)
    yield from with_function(message.extras.fields, "function_call")
    for call in message.tool_calls:
        yield from among(call.inner_extras.fields)
        yield from with_function(call.extras.fields, "function", "namespace")


def _is_prompt(key: str | int, value: object) -> bool:
    if isinstance(value, str):
        return key in _PROMPT_KEYS
    return key in _ARGUMENT_KEYS and isinstance(value, dict | list)


def _ref(turn: int, role: str, holder: Any, key: str | int) -> TextRef:
    value = holder[key]
    cue = key if isinstance(key, str) else ""
    if isinstance(value, str):
        return TextRef(turn, role, value, holder, key, cue=cue)
    return TextRef(turn, role, msgspec.json.encode(value).decode(), holder, key, is_inline=True, cue=cue)


def _text_file(turn: int, role: str, holder: Any) -> Iterator[TextRef]:
    """A file in base64 whose media type says that it is text."""
    match holder:
        case {"type": "base64", "media_type": str(media_type), "data": str(data)}:
            key, prefix = "data", ""
        case {"file_data": str(url)} if found := _DATA_URL.match(url):
            key, prefix, media_type, data = "file_data", found[0], found["media_type"], url[found.end() :]
        case _:
            return
    if _TEXT_MEDIA_TYPE.fullmatch(media_type):
        yield TextRef(turn, role, _decoded(data), holder, key, base64_after=prefix)


def _decoded(data: str) -> str:
    """As much as the most lenient back end could read."""
    digits = _NOT_BASE64.sub("", data)
    if len(digits) % 4 == 1:  # One digit is less than a byte.
        digits = digits[:-1]
    return base64.urlsafe_b64decode(digits + "==").decode(errors="replace")


def _strings(turn: int, role: str, holder: Any) -> Iterator[TextRef]:
    """Each string of a block, however deep, apart from its structure and its media."""
    yield from _text_file(turn, role, holder)
    is_media = isinstance(holder, dict) and holder.get("type") in ("base64", "url")
    for key, value in holder.items() if isinstance(holder, dict) else enumerate(holder):
        if key in _NOT_TEXT_KEYS or (is_media and key in ("data", "url")):
            continue
        if key == "file_data" and isinstance(value, str) and _DATA_URL.match(value):
            continue
        if _is_prompt(key, value) or (isinstance(value, str) and not _WHOLE_PAYLOAD.fullmatch(value)):
            yield _ref(turn, role, holder, key)
        elif isinstance(value, dict | list):
            yield from _strings(turn, role, value)


def _values(turn: int, role: str, holder: Any, skipped: Collection[str] = (), depth: int = 0) -> Iterator[TextRef]:
    """An object is read as one JSON text, keys and all, unless it holds something that must be stepped around."""
    for key, value in holder.items() if isinstance(holder, dict) else enumerate(holder):
        if key in skipped or key in _OPAQUE_KEYS or value is None or isinstance(value, bool):
            continue
        if isinstance(value, str) and _PAYLOAD.match(value) and " " not in value:
            continue
        ref = _ref(turn, role, holder, key)
        if isinstance(value, dict | list) and depth < _DEEPEST and _HOLDS_OPAQUE.search(ref.text):
            yield from _values(turn, role, value, depth=depth + 1)
        else:
            yield ref
