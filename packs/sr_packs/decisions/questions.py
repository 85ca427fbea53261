"""Reading and checking a request's state and questions."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sr_packs.errors import QuestionError, RequestError, brief

# A text, or a JSON object or array.
Content = str | Mapping[str, Any] | list[Any]

ANSWERED_TYPES = ("choice", "noul", "score")
MIN_OPTIONS = 2
MAX_OPTIONS = 255
MIN_LEVELS = 2
MAX_LEVELS = 10
MAX_QUESTIONS = 1024

_COMMON_FIELDS = ("type", "instructions", "preset", "require_full_input")
_FIELDS = {
    "choice": (*_COMMON_FIELDS, "criteria", "choices"),
    "noul": (*_COMMON_FIELDS, "criteria", "choices"),
    "score": (*_COMMON_FIELDS, "criteria", "levels"),
}
# For a type that the contract has and the model lacks.
_REASON_BY_TYPE = {
    "score": "type_unsupported",
    "set": "type_unsupported",
    "span": "type_unsupported",
    "box": "box_unsupported",
    "track": "track_unsupported",
}


class QuestionShapeError(QuestionError):
    """A question has no known type, or a foreign field. System One refuses these as a malformed request."""


@dataclass(frozen=True)
class Question:
    type: str
    instructions: Content | None
    # Key to description, in the model's order: `false` then `true` for a noul, "0" upwards for a score.
    options: dict[str, Content | None]
    require_full_input: bool = False

    @property
    def characters(self) -> int:
        return len(text_of([self.instructions, self.options]))


def text_of(content: Content) -> str:
    """Content as the models saw it in training: the standard library's JSON, keys in the given order."""
    return content if isinstance(content, str) else json.dumps(content, ensure_ascii=False, allow_nan=False)


def canonical(content: object) -> str:
    """Text as it is, and anything else as JSON with sorted keys and no spaces."""
    if isinstance(content, str):
        return content
    return json.dumps(content, ensure_ascii=False, separators=(",", ":"), sort_keys=True)


def read_state(state: object) -> Content:
    if not isinstance(state, str | dict | list):
        raise RequestError(f"state is {brief(state)}; send a string, an object or an array")
    _checked_text(state, "state", RequestError)
    return state


def check_ids(questions: object) -> None:
    if not isinstance(questions, Mapping) or not questions:
        raise RequestError(f"questions is {brief(questions)}; send an object of one or more questions by id")
    if len(questions) > MAX_QUESTIONS:
        raise RequestError(f"there are {len(questions)} questions; send at most {MAX_QUESTIONS} at once")
    for question_id in questions:
        if not isinstance(question_id, str) or not question_id.strip():
            raise RequestError(f"the question id {brief(question_id)} is not a name; use a non-blank string")


def read_question(fields: object, max_options: int = MAX_OPTIONS, types: Sequence[str] = ANSWERED_TYPES) -> Question:
    if not isinstance(fields, Mapping):
        raise QuestionShapeError(f"{brief(fields)} is not a question; send an object with a type")
    kind = _read_type(fields, types)
    instructions = read_content(fields.get("instructions"), "instructions")
    require_full_input = fields.get("require_full_input", False)
    if not isinstance(require_full_input, bool):
        raise QuestionError(f"require_full_input is {brief(require_full_input)}; use true or false")

    listed = "levels" if kind == "score" else "choices"
    criteria = fields.get("criteria")
    if fields.get(listed) is not None:
        if criteria is not None:
            raise QuestionError(f"both criteria and {listed} are given; keep one")
        criteria = fields[listed] if kind == "score" else criteria_from_choices(fields[listed])

    if kind == "choice":
        options = _read_choice(criteria, max_options)
    elif kind == "score":
        options = _read_score(criteria, min(max_options, MAX_LEVELS))
    else:
        options = _read_noul(criteria)
        if not instructions and not any(options.values()):
            raise QuestionError("a noul asks nothing; give instructions, or describe an outcome in criteria")
    return Question(kind, instructions, options, require_full_input)


def _read_type(fields: Mapping[Any, Any], types: Sequence[str]) -> str:
    kind = fields.get("type")
    preset = fields.get("preset")
    remedy = f"use {', '.join(types[:-1])} or {types[-1]}"
    # The contract drops an unknown preset when the question also has its own type and text.
    has_text = any(fields.get(name) for name in ("instructions", "criteria", "choices", "levels"))
    if preset is not None and not (kind and has_text):
        raise QuestionError(
            f"this model has no preset {brief(preset)}; give a type and instructions", reason="preset_unknown"
        )
    if isinstance(kind, str) and kind in _REASON_BY_TYPE and kind not in types:
        raise QuestionError(f"this model answers no {kind} questions; {remedy}", reason=_REASON_BY_TYPE[kind])
    if not isinstance(kind, str) or kind not in _FIELDS:
        raise QuestionShapeError(f"type is {brief(kind)}; {remedy}")
    for name in fields:
        if name not in _FIELDS[kind]:
            raise QuestionShapeError(f"a {kind} has no field {brief(name)}; it takes {', '.join(_FIELDS[kind])}")
    return kind


def criteria_from_choices(choices: object) -> dict[str, object]:
    if not isinstance(choices, list):
        raise QuestionError(f"choices is {brief(choices)}; send a list of objects with a key each")
    criteria = {}
    for choice in choices:
        match choice:
            case {"key": str(key), **rest} if rest.keys() <= {"description"}:
                if key in criteria:
                    raise QuestionError(f"the key {brief(key)} is given twice; make the keys distinct")
                criteria[key] = rest.get("description")
            case _:
                raise QuestionError(f"{brief(choice)} is not a choice; give a key and at most a description")
    return criteria


def _read_choice(criteria: object, most: int) -> dict[str, Content | None]:
    if not isinstance(criteria, Mapping):
        raise QuestionError(f"criteria is {brief(criteria)}; send an object of option to description or null")
    if not MIN_OPTIONS <= len(criteria) <= most:
        raise QuestionError(f"a choice needs {MIN_OPTIONS} to {most} options, and has {len(criteria)}")
    for key in criteria:
        if not isinstance(key, str) or not _checked_text(key, "an option", QuestionError).strip():
            raise QuestionError(f"the option {brief(key)} is not a name; use a non-blank string")
    return {key: read_content(value, f"the description of {brief(key)}") for key, value in criteria.items()}


def _read_noul(criteria: object) -> dict[str, Content | None]:
    criteria = {} if criteria is None else criteria
    if not isinstance(criteria, Mapping) or not criteria.keys() <= {"false", "true"}:
        raise QuestionError(f"criteria is {brief(criteria)}; a noul takes only the keys 'true' and 'false'")
    return {side: read_content(criteria.get(side), f"the description of {side}") for side in ("false", "true")}


def _read_score(levels: object, most: int) -> dict[str, Content | None]:
    if not isinstance(levels, list):
        raise QuestionError(f"criteria is {brief(levels)}; send a list of levels, lowest first")
    if not MIN_LEVELS <= len(levels) <= most:
        raise QuestionError(f"a score needs {MIN_LEVELS} to {most} levels, and has {len(levels)}")
    options = {str(index): read_content(level, f"level {index}") for index, level in enumerate(levels)}
    if None in levels or len(set(map(text_of, levels))) < len(levels):
        raise QuestionError(f"the levels {brief(levels)} repeat or hold a null; give each its own description")
    return options


def read_content(value: object, name: str) -> Content | None:
    if value is None:
        return None
    if not isinstance(value, str | dict | list) or not _checked_text(value, name, QuestionError).strip():
        raise QuestionError(f"{name} is {brief(value)}; use non-blank text, an object or an array")
    return value


def _checked_text(content: Content, name: str, error_type: type[RequestError]) -> str:
    try:
        text = text_of(content)
        text.encode()  # A lone surrogate is a Python string but not text.
    except (TypeError, ValueError, RecursionError) as error:
        raise error_type(f"{name} cannot be written as JSON in UTF-8 ({error}); send plain data") from error
    return text
