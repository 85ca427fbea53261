"""The front end's own errors, in OpenAI's shape."""

from typing import Self

from sr_packs.errors import RequestError
from sr_service.http.errors import STATUS_BY_CODE, ApiError, BodyError

_TYPE_BY_STATUS = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class RouterError(ApiError):
    """A request that the front end refuses, or finds no back end to answer."""

    @classmethod
    def of(cls, error: RequestError) -> Self:
        message = error.problem if isinstance(error, BodyError) else str(error)
        return cls(STATUS_BY_CODE[error.code], error.code, message, error.param)

    @property
    def error_type(self) -> str:
        return _TYPE_BY_STATUS.get(self.status) or super().error_type
