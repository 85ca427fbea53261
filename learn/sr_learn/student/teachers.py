"""The teacher client protocol, and its implementation for a local pack."""

from typing import Protocol

import sr_packs
from sr_learn.embedding import resolve_pack
from sr_learn.errors import LearnError
from sr_learn.student.questions_file import Questions
from sr_packs import store
from sr_packs.decisions.model import DecisionModel
from sr_packs.errors import RequestError
from sr_packs.learned.teacher import Teacher

# Fixed texts that validate the questions, and fingerprint a teacher that reports no digest.
PROBES = ("A coin was tossed.", "Where is my order? It is late, and I want a refund.", "Please explain how this works.")


class TextRejectedError(Exception):
    """The teacher rejected one text, for example for its length."""


class TeacherClient(Protocol):
    identity: Teacher

    def predict_probabilities(self, text: str) -> list[float]:
        """Return the option probabilities of all questions, concatenated."""


class PackTeacher:
    def __init__(self, name: str, questions: Questions, threads: int | None) -> None:
        pack_directory = resolve_pack(name, "--teacher")
        manifest = store.read_manifest(pack_directory)
        if "decisions" not in manifest.surfaces:
            raise LearnError(f"{name} is not a decision model; set --teacher to one, or to a server's URL")
        self.identity = Teacher(manifest.name, manifest.model_sha256, manifest.precision)
        self._model: DecisionModel = sr_packs.load(pack_directory, threads=threads)
        self._questions = questions
        try:
            self.predict_probabilities(PROBES[0])
        except TextRejectedError as error:
            raise LearnError(f"{manifest.name} rejects --questions: {error}") from error

    def predict_probabilities(self, text: str) -> list[float]:
        try:
            return self._model.probe({"state": text, "questions": self._questions})
        except RequestError as error:
            raise TextRejectedError(str(error)) from error
