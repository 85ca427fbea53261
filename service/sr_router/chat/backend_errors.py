"""Parsing the errors that backends put in a response body or a stream event."""

import msgspec

from sr_router.chat.events import Failure

INVALID_JSON = Failure("its response is cut off, or is not JSON; check its endpoint")


def parse_error(error: object) -> Failure:
    """Convert an error object, or the message that some servers send instead of one."""
    match error:
        case str():
            return Failure(error)
        case {"message": str(message), "code": str(code)} | {"message": str(message), "type": str(code)}:
            return Failure(message, code)
        case {"message": str(message)} | {"detail": str(message)}:
            return Failure(message)
    return Failure()


def find_error(payload: bytes) -> Failure | None:
    """Return the error in a payload that is not a regular response or event, or `INVALID_JSON`."""
    try:
        return _match_error(msgspec.json.decode(payload))
    except (ValueError, RecursionError):
        return INVALID_JSON


def describe_decode_error(payload: bytes, error: Exception) -> Failure:
    """Explain why `payload` did not decode as its format's type."""
    return find_error(payload) or Failure(f"its response does not match its api_format ({error})")


def _match_error(value: object) -> Failure | None:
    match value:
        case [first, *_]:  # Gemini wraps its errors in a list.
            return _match_error(first)
        case {"error": error} if error:
            return parse_error(error)
        case {"object": "error"} | {"type": "error" | "response.error"} | {"message": str()} | {"detail": _}:
            return parse_error(value)
    return None
