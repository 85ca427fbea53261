"""The base of the decision families."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal

import numpy as np

from sr_packs.decisions.job import DecisionJob
from sr_packs.decisions.questions import (
    ANSWERED_TYPES,
    MAX_LEVELS,
    MAX_QUESTIONS,
    MIN_LEVELS,
    MIN_OPTIONS,
    Content,
    Question,
    check_ids,
)
from sr_packs.errors import QuestionError, RequestError, brief
from sr_packs.media import NO_MEDIA, Media, MediaError, video
from sr_packs.media.sources import ImageSource, VideoSource, gather
from sr_packs.model import Model
from sr_providers import Array

Role = Literal["user", "context", "answer"]
# By a state's key; or `None` if all of it is the user's; or "by_key" if the keys' names say.
Roles = Mapping[str, Role] | Literal["by_key"] | None


class DecisionModel(Model):
    """A model that answers questions. Get one from `sr_packs.load`; `system_one` is its public method."""

    question_types: ClassVar[tuple[str, ...]] = ANSWERED_TYPES
    # The answer is uncertain on purpose: probabilities near 0 and 1 would hide numerical errors.
    known_request: ClassVar[dict[str, Any]] = {
        "state": "A coin was tossed.",
        "questions": {"side": {"type": "choice", "instructions": "Which?", "criteria": {"heads": None, "tails": None}}},
    }

    def system_one(
        self,
        *,
        state: Content = "",
        questions: Mapping[str, Mapping[str, Any]],
        images: Sequence[ImageSource] | None = None,
        videos: Sequence[VideoSource] | None = None,
        roles: Roles = "by_key",
    ) -> dict[str, Any]:
        """Answer questions about a state. Arguments and result are those of `POST /v1/systemone`.

        An image or video may also be bytes, a path, a URL, a PIL image or an array of pixels or frames. Without
        `roles`, vela3-fast finds the parts of an object state by its keys' names; with `None`, all is the user's.
        Raises `RequestError`, or its subclass `QuestionError` for the first question that fails.
        """
        if not (isinstance(roles, Mapping) or roles in ("by_key", None)):
            raise RequestError(f"roles is {brief(roles)}; give a role for each key of the state", param="roles")
        job = self.prepare(state, questions, gather(images, videos), roles)
        if not job.failures:
            job.settle(iter(self.run(job.rows)))
        if job.failures:
            raise job.failures[0]
        return job.reply(self.manifest.name)

    def describe(self) -> dict[str, Any]:
        # A server takes video only as files.
        media = {kind: limits for kind, limits in self.media_limits.items() if kind != "video" or video.can_decode()}
        most = self.manifest.limits.max_options
        limits = {"max_inputs": MAX_QUESTIONS, "min_options": MIN_OPTIONS, "max_options": most}
        if "score" in self.question_types:
            limits |= {"min_levels": MIN_LEVELS, "max_levels": min(MAX_LEVELS, most)}
        for kind, kind_limits in media.items():
            limits |= {f"{kind}_{name}": limit for name, limit in kind_limits.items()}
        return {"question_types": self.question_types, "presets": [], "modalities": ["text", *media], "limits": limits}

    def prepare(
        self,
        state: object,
        questions: Mapping[str, Any],
        media: Media = NO_MEDIA,
        roles: Roles = "by_key",
        scan: int | None = None,
    ) -> DecisionJob:
        """Check, decode and tokenize a request. `scan` is its `options.max_tokens`."""
        check_ids(questions)
        for kind, items in (("image", media.images), ("video", media.videos)):
            if items and kind not in self.media_limits:
                raise MediaError(
                    f"{self.manifest.name} reads no {kind}s; use a d3 model that was exported without --text-only",
                    reason=f"{kind}_unsupported",
                )
        return self.build_job(state, questions, media, roles, scan)

    @abstractmethod
    def build_job(
        self, state: object, questions: Mapping[str, Any], media: Media, roles: Roles, scan: int | None
    ) -> DecisionJob:
        """The family's part of `prepare`."""

    def probe(self, request: Mapping[str, Any]) -> list[float]:
        return [p for question in self.probabilities(request) for p in question.tolist()]

    def probabilities(self, request: Mapping[str, Any]) -> list[Array]:
        """Those of each question's options. The request holds `system_one`'s arguments."""
        by_question = []
        for answer in self.system_one(**request)["answers"].values():
            if "noul" in answer:
                by_question.append(np.array([1 - answer["noul"], answer["noul"]]))
            else:
                by_question.append(np.array(list(answer["probabilities"].values())))
        return by_question

    def too_long(self, question: Question) -> QuestionError:
        most = self.manifest.limits.max_input_tokens
        raise_it = f", or raise --max-model-len (up to {most})" if self.max_input_tokens < most else ""
        return QuestionError(
            f"the input is over {self.max_input_tokens} tokens; shorten it{raise_it}",
            code="max_length_exceeded",
            reason="require_full_input" if question.require_full_input else "question_tokens",
        )
