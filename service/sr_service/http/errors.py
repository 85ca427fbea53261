"""An error with a status and a body in OpenAI's shape. The worker's and the front end's errors derive from it."""

from typing import Any

from sr_packs.errors import RequestError

STATUS_BY_CODE = {
    "invalid_request": 400,
    "model_not_found": 404,
    "request_too_large": 413,
    "unsupported_media_type": 415,
    "unsupported_surface": 422,
    "overloaded": 429,
    "internal_error": 500,
    "not_ready": 503,
    # A question's own errors, where one fails the whole call.
    "invalid_question": 422,
    "max_length_exceeded": 400,
    "scan_budget_exceeded": 400,
    "invalid_input": 400,
    "invalid_model_output": 500,
    "deadline_exceeded": 504,
}
CLIENT_GONE = 499

_RETRY_SECONDS = {"overloaded": "1", "not_ready": "5"}


class ApiError(Exception):
    """What a client is told when its request fails. `param` is the field at fault."""

    def __init__(self, status: int, code: str, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.message = message
        self.param = param

    @property
    def error_type(self) -> str:
        return "invalid_request_error" if self.status < 500 else "server_error"

    @property
    def body(self) -> dict[str, Any]:
        return {"error": {"message": self.message, "type": self.error_type, "code": self.code, "param": self.param}}

    @property
    def headers(self) -> dict[str, str]:
        seconds = _RETRY_SECONDS.get(self.code)
        return {"retry-after": seconds} if seconds else {}


class BodyError(RequestError):
    """A refused body, whose message ends in a remedy that only a worker has. The front end tells just `problem`."""

    def __init__(
        self, problem: str, worker_remedy: str, *, code: str = "invalid_request", param: str | None = None
    ) -> None:
        super().__init__(problem + worker_remedy, code=code, param=param)
        self.problem = problem
