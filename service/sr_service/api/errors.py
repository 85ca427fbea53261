"""How any failure in a worker becomes a status and a body. The contract's shape of body depends on the route."""

import logging
from typing import Any, Self

from sr_packs.errors import PackError, QuestionError, RequestError
from sr_service.http.errors import STATUS_BY_CODE, ApiError

log = logging.getLogger(__name__)

_SYSTEM_ONE = "/v1/systemone"
_SYSTEM_ONE_OVERLOADED = 529


class WorkerError(ApiError):
    """An error with the contract's further fields. `state` and `question` name the part of the request at fault."""

    def __init__(
        self,
        message: str,
        code: str = "invalid_request",
        reason: str | None = None,
        *,
        param: str | None = None,
        state: str | None = None,
        question: str | None = None,
        question_error: str | None = None,
    ) -> None:
        cause = question_error if question_error and code == "question_failed" else code
        super().__init__(STATUS_BY_CODE[cause], code, message, param)
        self.reason = reason
        self.state = state
        self.question = question
        self.question_error = question_error

    @classmethod
    def of(cls, error: Exception) -> "WorkerError":
        if isinstance(error, WorkerError):
            return error
        if isinstance(error, RequestError):
            return cls(str(error), error.code, error.reason, param=error.param)
        if isinstance(error, PackError):  # A graph that is opened on first use has failed to open.
            log.error("%s", error)
            return cls(str(error), "not_ready", "model_unavailable")
        if isinstance(error, MemoryError):
            log.error("A request ran out of memory")
            return cls("the worker ran out of memory on this request; send less at once", "request_too_large")
        log.error("A request failed", exc_info=error)
        return cls("the worker failed on this request; its log has the cause", "internal_error")

    @classmethod
    def for_question(cls, error: QuestionError, state: str | None, code: str) -> Self:
        return cls(str(error), code, error.reason, state=state, question=error.question, question_error=error.code)

    def status_for(self, path: str) -> int:
        if self.code == "overloaded" and path.startswith(_SYSTEM_ONE):
            return _SYSTEM_ONE_OVERLOADED
        return self.status

    def body_for(self, path: str) -> dict[str, Any]:
        if path.startswith(_SYSTEM_ONE):
            return {"detail": self._system_one_detail(), **self._fields()}
        body = self.contract_body
        if path.endswith(("/embeddings", "/completions")):  # OpenAI's clients call these routes.
            body["error"] |= self.body["error"]
        elif path == "/v1/decisions":
            body |= {"detail": self.message, **self._fields()}
        return body

    @property
    def contract_body(self) -> dict[str, Any]:
        """The contract's plain shape, which a bundle's task and a line of `sr-ask` have too."""
        error = {"message": self.message, **self._fields()}
        if self.question_error:
            error["question_error"] = self.question_error
        return {"error": error}

    def _fields(self) -> dict[str, str]:
        fields = {"code": self.code, "reason": self.reason, "question": self.question, "state": self.state}
        return {name: value for name, value in fields.items() if value}

    def _system_one_detail(self) -> str | list[dict[str, Any]]:
        """An invalid question is located in the request, in the shape of FastAPI's validation errors."""
        if self.status != 422 or not self.question:
            return self.message
        entry = ["requests", self.state] if self.state else []
        location = ["body", *entry, "questions", self.question]
        return [{"loc": location, "msg": self.message, "type": self.question_error}]
