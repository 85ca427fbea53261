"""A state as the parts that a row carries: the user's, the context and the answer."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from sr_packs.decisions.model import Roles
from sr_packs.decisions.questions import canonical
from sr_packs.errors import QuestionError, RequestError, brief
from sr_packs.packing import Span

_ORDER = ("user", "context", "answer")
_KNOWN = {
    **dict.fromkeys(("request", "user", "prompt"), "user"),
    **dict.fromkeys(("answer", "response"), "answer"),
    **dict.fromkeys(("source", "context", "document", "tools", "previous_answer"), "context"),
}


@dataclass(frozen=True)
class Parts:
    """A state's text by part, and where each key's value lies in its part."""

    texts: dict[str, str]  # In the order of a row.
    places: dict[str, tuple[str, Span]]  # Each key's part, and where its value lies in that.

    @classmethod
    def of(cls, state: object, roles: Roles) -> "Parts":
        if isinstance(state, str) and roles is not None:
            state = _parsed(state)
        if not isinstance(state, dict):
            state = {"request": "" if state is None else state}
            roles = None
        if isinstance(roles, Mapping) and not set(roles.values()) <= set(_ORDER):
            raise RequestError(f"roles is {brief(roles)}; give each key one of {', '.join(_ORDER)}")

        def part_of(key: str) -> str:
            if roles is None:
                return "user"
            return roles.get(key, "context") if isinstance(roles, Mapping) else _KNOWN.get(key.lower(), "context")

        texts: dict[str, str] = {}
        places: dict[str, tuple[str, Span]] = {}
        for part in _ORDER:
            keys = [key for key in state if part_of(str(key)) == part]
            if keys:
                texts[part], spans = _joined({key: state[key] for key in keys})
                places |= {key: (part, span) for key, span in spans.items()}
        return cls(texts, places)

    def find(self, over: str) -> tuple[str, Span | None]:
        """The part that a question's `over` names, and the stretch of it if that was a key."""
        if over in self.places:
            return self.places[over]
        for part in (over, _KNOWN.get(over.lower())):
            if part in self.texts:
                return part, None
        raise QuestionError(f"over is {brief(over)}; name one of {brief([*self.places, *self.texts])}")

    def named(self, over: object) -> tuple[str, ...]:
        """The parts that `over` means, however it spells them, in the order of a row."""
        if over is None:
            return ()
        names = [over] if isinstance(over, str) else over
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise QuestionError(f"over is {brief(over)}; name a field of the state, or list several")
        meant = {self.find(name)[0] for name in names}
        return tuple(part for part in self.texts if part in meant)

    def default(self, preferred: str | None) -> str:
        return preferred if preferred in self.texts else list(self.texts)[-1]


def _parsed(state: str) -> object:
    """The object that a string holds as JSON, or else the string itself."""
    with suppress(ValueError, RecursionError):
        parsed = json.loads(state)
        if isinstance(parsed, dict):
            canonical(parsed).encode()  # Fails if an escape stood for a lone surrogate.
            return parsed
    return state


def _joined(values: Mapping[object, object]) -> tuple[str, dict[str, Span]]:
    """One part's text, and where each key's value lies in it. A lone key that is well known needs no heading."""
    bare = len(values) == 1 and all(str(key).lower() in _KNOWN for key in values)
    pieces: list[str] = []
    spans = {}
    end = 0
    for key, value in values.items():
        separator = "\n\n" if pieces else ""
        heading = "" if bare else f"{separator}{key}:\n"
        text = canonical(value)
        start = end + len(heading)
        end = start + len(text)
        spans[str(key)] = (start, end)
        pieces += [heading, text]
    return "".join(pieces), spans
