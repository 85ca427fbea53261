"""The `--questions` file: a System One questions object."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sr_learn.errors import LearnError
from sr_packs.decisions.questions import Question, check_ids, read_question
from sr_packs.errors import QuestionError, RequestError, brief
from sr_packs.json_keys import reject_duplicate_keys
from sr_packs.learned.student import wording
from sr_packs.text_files import read_text_file

Questions = Mapping[str, Any]

_EXAMPLE = '{"urgent": {"type": "noul", "instructions": "Is it urgent?"}}'


def read_questions(path: Path) -> Questions:
    """Read a questions object, or the `questions` field of a complete request."""
    try:
        questions = json.loads(read_text_file(path), object_pairs_hook=reject_duplicate_keys)
    except (OSError, ValueError, RecursionError) as error:
        hint = f"give a JSON object of questions by id, such as {_EXAMPLE}"
        raise LearnError(f"{path} cannot be read ({error}); {hint}") from error
    match questions:
        case {"questions": dict(inner)} if not isinstance(inner.get("type"), str):
            questions = inner
    try:
        check_ids(questions)
    except RequestError as error:
        raise LearnError(f"{path}: {error}, such as {_EXAMPLE}") from error
    return dict(questions)


def read_for_student(path: Path) -> Questions:
    questions = read_questions(path)
    names: dict[str, str] = {}
    for name, question in parse_questions(questions).items():
        if (first := names.setdefault(wording(question), name)) != name:
            raise LearnError(f"{brief(first)} and {brief(name)} in {path} are the same question; keep one")
    return questions


def parse_questions(questions: Questions) -> dict[str, Question]:
    parsed = {}
    for name, fields in questions.items():
        try:
            parsed[name] = read_question(fields)
        except QuestionError as error:
            raise LearnError(f"a student cannot learn the question {brief(name)}: {error}") from error
    return parsed
