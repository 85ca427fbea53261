"""What can go wrong with a pack or a request, in the runtime contract's terms."""

import reprlib


class PackError(Exception):
    """A pack cannot be found, read or run here."""


class RequestError(ValueError):
    """A request is refused. `code` and `reason` are the runtime contract's; `param` is the field at fault."""

    def __init__(
        self, message: str, *, code: str = "invalid_request", reason: str | None = None, param: str | None = None
    ) -> None:
        super().__init__(message)
        self.param = param
        self.code = code
        self.reason = reason


class QuestionError(RequestError):
    """One question failed. `question` is its id."""

    def __init__(
        self,
        message: str,
        *,
        code: str = "invalid_question",
        reason: str | None = "question_malformed",
        question: str | None = None,
    ) -> None:
        super().__init__(message, code=code, reason=reason)
        self.question = question


_BRIEF = reprlib.Repr()
_BRIEF.maxstring = 80
_BRIEF.maxlevel = 2


def brief(value: object) -> str:
    """A caller's value, short enough to quote in a message."""
    return _BRIEF.repr(value)
