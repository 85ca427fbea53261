"""The base of the config's types, and the conversion that reports every fault instead of the first."""

import re
from collections.abc import Collection, Iterator, Mapping
from types import NoneType, UnionType
from typing import Annotated, Any, ClassVar, Literal, TypeVar, Union, dataclass_transform, get_args, get_origin

import msgspec

from sr_packs.errors import brief
from sr_router.schema.document import Map, missing_space, truth
from sr_router.schema.problems import Place, Problems
from sr_service.config.validation import Count as Count
from sr_service.config.validation import Name as Name
from sr_service.config.validation import Port as Port
from sr_service.config.validation import Size as Size
from sr_service.config.validation import expectation
from sr_service.errors import suggest

Amount = Annotated[float, msgspec.Meta(ge=0, le=1e12)]
Number = Annotated[float, msgspec.Meta(ge=-1e12, le=1e12)]
Share = Annotated[float, msgspec.Meta(ge=0, le=1)]
Percent = Annotated[int, msgspec.Meta(ge=0, le=100)]
HeaderName = Annotated[str, msgspec.Meta(pattern=r"\A[!#$%&'*+.^_`|~0-9A-Za-z-]+\Z")]
HeaderValue = Annotated[str, msgspec.Meta(pattern=r"\A[^\x00-\x1f\x7f]*\Z")]

# A key and what is wrong with it.
Faults = Iterator[tuple[str, str]]

_WORDS: dict[Any, str] = {
    Map: "keys and values",
    list: "a list, such as [a, b]",
    str: "one value",
    Name: "some text",
    HeaderName: "a header's name",
    HeaderValue: "text on one line",
}
_INVALID: Any = object()
_SECRET_PATH = re.compile("api_key|auth|password|token$|headers|redis$|milvus$")


class Seconds(float):
    """A duration such as 300s or 1m30s."""

    PATTERN: ClassVar = r"0|(\d+(\.\d+)?(ms|s|m|h))+"
    _UNITS: ClassVar = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}

    @classmethod
    def parse(cls, text: str) -> "Seconds":
        if not re.fullmatch(cls.PATTERN, text):
            raise ValueError("give a duration with its unit, such as 300s or 10m")
        return cls(sum(float(number) * cls._UNITS[unit] for number, unit in re.findall(r"([\d.]+)([a-z]+)", text)))


class _Origin:
    """Where a section was written. Sections are equal wherever that was."""

    def __init__(self, source: Map | None = None) -> None:
        self.source = source if source is not None else Map(Place())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Origin)


@dataclass_transform(frozen_default=True, field_specifiers=(msgspec.field,))  # Subclasses are frozen too.
class Section(msgspec.Struct, frozen=True, kw_only=True, dict=True):
    """One mapping of the config file, with a typed field for each of its keys."""

    unsupported: ClassVar[tuple[str, ...]] = ()  # Upstream's keys for features that are not implemented.
    harmless: ClassVar[tuple[str, ...]] = ()  # Likewise, but no request is answered otherwise for want of them.
    without_effect: ClassVar[Mapping[str, str]] = {}  # Keys that are checked and then not used, each with the reason.

    origin: _Origin = msgspec.field(default_factory=_Origin)

    def at(self, key: str = "") -> Place:
        source = self.origin.source
        return source.at(key) if key else source.place

    def gives(self, key: str) -> bool:
        return self.origin.source.get(key) is not None

    def blank(self, key: str) -> Faults:
        """Refuse a blank allow-list: it reads as absent, so commenting its entries out would allow everything."""
        if key in self.origin.source and not self.gives(key):
            yield key, "this is blank, which would let anyone in; give a list, or remove it"

    def faults(self) -> Faults:
        """The faults that no key shows alone, such as two that contradict each other."""
        return iter(())

    def unimplemented(self) -> Faults:
        """Values that are valid upstream and not implemented here."""
        return iter(())


S = TypeVar("S", bound=Section)


def convert(kind: type[S], source: Map, problems: Problems) -> S | None:
    """A faulty key keeps its default, so that checking can go on. `None` if it has no default."""
    fields = {field.encode_name: field for field in msgspec.structs.fields(kind) if field.name != "origin"}
    _report_other_keys(kind, source, fields, problems)
    for key, reason in kind.without_effect.items():
        if is_on(source.get(key)):
            problems.warn(source.at(key), f"{key} has no effect, because {reason}; remove it")
    values = {}
    complete = True
    for key, field in fields.items():
        if source.get(key) is None:
            if field.required:
                problems.error(source.at(key), "this key is missing; add it")
                complete = False
            continue
        value = _value(field.type, source[key], source.at(key), problems)
        if value is not _INVALID:
            values[field.name] = value
        elif field.required:
            complete = False
    if not complete:
        return None

    section = kind(**values, origin=_Origin(source))
    for key, message in section.faults():
        problems.error(section.at(key), message)
    for key, message in section.unimplemented():
        problems.unsupported(section.at(key), message)
    return section


def _report_other_keys(kind: type[Section], source: Map, known: Collection[str], problems: Problems) -> None:
    for key, value in source.items():
        if key in known:
            continue
        if key in kind.unsupported:
            if is_on(value):
                problems.unsupported(source.at(key), f"{key} is not implemented; remove it")
        elif key in kind.harmless:
            if is_on(value):
                problems.warn(source.at(key), f"{key} is not implemented; it is ignored")
        else:
            problems.error(source.at(key), f"this key is not known; {missing_space(key) or suggest(key, known)}")


def is_on(value: object) -> bool:
    """False for what is empty or switched off: leaving that out loses nothing."""
    switch = value.get("enabled", True) if isinstance(value, Map) else value
    return bool(value) and truth(switch) is not False


def _value(kind: Any, value: Any, place: Place, problems: Problems) -> Any:
    """The value as a `kind`. If it is not one, this reports why and returns `_INVALID`."""
    if get_origin(kind) in (Union, UnionType):
        (kind,) = [option for option in get_args(kind) if option is not NoneType]
    if kind is Any:
        return value
    try:
        if isinstance(kind, type) and issubclass(kind, Section):
            _require(Map, value)
            return convert(kind, value, problems) or _INVALID
        if get_origin(kind) is dict:
            _require(Map, value)
            return _dict(kind, value, problems)
        if get_origin(kind) is list:
            _require(list, value)
            return _list(kind, value, place, problems)
        _require(str, value)
        return _scalar(kind, value)
    except ValueError as error:
        # An error may reach a log, so a value that may be a secret is not quoted.
        may_be_secret = _SECRET_PATH.search(place.path) or missing_space(value)
        shown = brief(value) if isinstance(value, str) and not may_be_secret else "this"
        problems.error(place, f"{shown} is not valid; {error}")
        return _INVALID


def _require(shape: type, value: object) -> None:
    if not isinstance(value, shape):
        raise ValueError(missing_space(value) or f"give {_WORDS[shape]}")


def _list(kind: Any, items: list[Any], place: Place, problems: Problems) -> list[Any]:
    (item_kind,) = get_args(kind)
    converted = [_value(item_kind, item, place.child(index), problems) for index, item in enumerate(items)]
    return [item for item in converted if item is not _INVALID]


def _dict(kind: Any, source: Map, problems: Problems) -> dict[Any, Any]:
    key_kind, item_kind = get_args(kind)
    converted = {}
    for raw_key, raw_item in source.items():
        place = source.at(raw_key)
        key = _value(key_kind, raw_key, place, problems)
        item = _value(item_kind, raw_item, place, problems)
        if key is not _INVALID and item is not _INVALID:
            converted[key] = item
    return converted


def _scalar(kind: Any, text: str) -> Any:
    if kind is bool:
        if truth(text) is None:
            raise ValueError("write true or false")
        return truth(text)
    if get_origin(kind) is Literal:
        by_lower_case = {option.lower(): option for option in get_args(kind)}
        if text.lower() not in by_lower_case:
            raise ValueError(suggest(text, get_args(kind)))
        return by_lower_case[text.lower()]
    if hasattr(kind, "parse"):
        return kind.parse(text)
    bare_kind = get_args(kind)[0] if get_args(kind) else kind  # Without its `Annotated`.
    if bare_kind in (int, float):
        # YAML allows .5 and 1_000, which msgspec does not.
        text = re.sub(r"^\.", "0.", text.strip()).replace("_", "")
    try:
        return msgspec.convert(text, kind, strict=False)
    except msgspec.ValidationError as error:
        expected = expectation(error).removeprefix("Expected ")
        expected = expected.replace("int", "a whole number").replace("float", "a number")
        raise ValueError(f"give {_WORDS.get(kind) or expected}") from error
