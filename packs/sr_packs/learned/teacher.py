"""Who taught a student, and whether a model is that teacher."""

from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np

from sr_packs.decisions.model import DecisionModel
from sr_packs.errors import PackError, RequestError
from sr_packs.manifest import Manifest

_PROBE_TOLERANCE = 0.01  # Of a probability.
_REMEDY = "serve that teacher, or run sr-learn --teacher with this one"


class Teacher(msgspec.Struct, frozen=True):
    """A teacher is known by its digest and precision. A server that tells neither is known by some of its answers."""

    name: str
    model_sha256: str | None = None
    precision: str | None = None
    probes: dict[str, list[float]] = {}  # By a text of ours, the probabilities of all the questions' options.

    def require(self, model: Manifest, *, float16: bool) -> None:
        """What can be checked before the model loads."""
        precision = "float16" if float16 else model.precision
        if "decisions" not in model.surfaces:
            raise PackError(f"its teacher is {self.name}, and {model.name} answers no questions; serve that teacher")
        if self.model_sha256 and self.model_sha256 != model.model_sha256:
            raise PackError(
                f"its teacher is {self.name} ({self.model_sha256[:12]}), "
                f"not {model.name} ({model.model_sha256[:12]}); {_REMEDY}"
            )
        if self.precision and self.precision != precision:
            raise PackError(
                f"its teacher is {self.name} in {self.precision}, which answers differently in {precision}; {_REMEDY}"
            )

    def require_same_answers(self, model: DecisionModel, questions: Mapping[str, Any]) -> None:
        for text, recorded in self.probes.items():
            try:
                gap = np.abs(np.subtract(model.probe({"state": text, "questions": questions}), recorded)).max()
            except RequestError as error:
                raise PackError(f"{model.manifest.name} cannot answer its questions ({error}); {_REMEDY}") from error
            if not gap <= _PROBE_TOLERANCE:
                raise PackError(
                    f"its teacher is {self.name}, whose answers are {gap:.2g} from {model.manifest.name}'s; {_REMEDY}"
                )
