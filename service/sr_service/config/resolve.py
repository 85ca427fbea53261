"""Settings as the operator wrote them, checked against their types, and with each value's origin."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Generic, Literal, NamedTuple, Self, TypeVar, get_args, get_origin, get_type_hints

import msgspec

from sr_packs.errors import brief
from sr_service.config.settings import flag, variable
from sr_service.config.validation import expectation

S = TypeVar("S", bound=msgspec.Struct)


class RawValue(NamedTuple):
    """A value that has not been checked, and the flag, variable or key that held it."""

    value: Any
    where: str


RawSettings = Mapping[str, RawValue]


@dataclass(frozen=True)
class Origin:
    """Why a setting has its value. `detail` is where it was given, or how it was derived."""

    kind: Literal["default", "given", "derived"]
    detail: str = ""

    def __str__(self) -> str:
        return self.kind if self.kind == "default" else f"{self.kind}: {self.detail}"


@dataclass(frozen=True)
class Resolved(Generic[S]):
    """A struct of checked settings, with the origin of each."""

    values: S
    origins: Mapping[str, Origin]

    @classmethod
    def of(cls, schema: type[S], raw: RawSettings, problems: list[str]) -> "Resolved[S]":
        """A value that is refused adds to `problems` and leaves the default, so that checking can go on."""
        values = {}
        origins = {}
        for name, kind in get_type_hints(schema, include_extras=True).items():
            value = convert(kind, raw[name], problems) if name in raw else None
            if value is None:
                origins[name] = Origin("default")
            else:
                values[name] = value
                origins[name] = Origin("given", raw[name].where)
        return cls(schema(**values), origins)

    def is_given(self, name: str) -> bool:
        return self.origins[name].kind == "given"

    def source(self, name: str) -> str:
        """Where the setting was written, for a message."""
        return self.origins[name].detail if self.is_given(name) else flag(name)

    def derive(self, name: str, value: object, why: str) -> Self:
        values = msgspec.structs.replace(self.values, **{name: value})
        return replace(self, values=values, origins={**self.origins, name: Origin("derived", why)})


def from_flags(flags: Mapping[str, Any], environment: Mapping[str, str]) -> RawSettings:
    """A flag beats its variable, and an empty variable counts as unset."""
    raw = {}
    for name, value in flags.items():
        if value is not None:
            raw[name] = RawValue(value, flag(name))
        elif text := environment.get(variable(name)):
            raw[name] = RawValue(text, variable(name))
    return raw


def convert(kind: Any, raw: RawValue, problems: list[str]) -> Any:
    """The value as a `kind`. If it is not one, this adds to `problems` and returns `None`."""
    bare_kind = get_args(kind)[0] if get_args(kind) else kind  # Without its `Annotated`.
    is_mapping = get_origin(bare_kind) is dict
    value = raw.value
    if is_mapping and isinstance(value, str | list):
        value = _parse_pairs(value)
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        if is_mapping:
            remedy = "write NAME=N"
        elif get_origin(bare_kind) is Literal:
            remedy = f"use {' or '.join(get_args(bare_kind))}"
        else:
            remedy = expectation(error).replace(" | null", "").lower()
        problems.append(f"{raw.where} is {brief(raw.value)}; {remedy}")
        return None


def _parse_pairs(value: str | list[Any]) -> dict[str, str]:
    """Read NAME=N pairs, which come from a repeated flag or between commas."""
    text = value if isinstance(value, str) else ",".join(map(str, value))
    pairs = {}
    for pair in text.split(","):
        name, _, number = pair.partition("=")
        pairs[name.strip()] = number.strip()
    return pairs
