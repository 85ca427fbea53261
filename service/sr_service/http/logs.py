"""The log, as text or as one JSON object a line. A request's text never reaches it."""

import json
import logging
import os
import re
from collections.abc import Mapping
from contextvars import ContextVar
from datetime import UTC, datetime

request_id: ContextVar[str | None] = ContextVar("request_id", default=None)


_CALLERS_ID = re.compile(r"[\w.:-]{1,128}", re.ASCII)


def identify(headers: Mapping[str, str]) -> dict[str, str]:
    """Name the request in the log, and give the headers that tell the caller."""
    callers_id = headers.get("x-request-id", "")
    name = callers_id if _CALLERS_ID.fullmatch(callers_id) else os.urandom(16).hex()
    request_id.set(name)
    return {"x-request-id": name, "x-typesafe-request-id": name}  # The SDK raises without its own.


def log_request(log: logging.Logger, path: str, status: int, seconds: float) -> None:
    if not log.isEnabledFor(logging.INFO):
        return
    fields = {"route": path, "status": status, "duration_ms": round(seconds * 1000, 3)}
    message = f"POST {path} {status} in {seconds * 1000:.1f} ms"
    # `log.info` would also search the stack for a file and line, which are never shown.
    log.handle(log.makeRecord(log.name, logging.INFO, __file__, 0, message, (), None, extra={"fields": fields}))


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            "request_id": request_id.get(),
            "exception": self.formatException(record.exc_info) if record.exc_info else None,
            **getattr(record, "fields", {}),
        }
        return json.dumps({name: value for name, value in line.items() if value is not None})


class _TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        tag = f" [{request_id.get()}]" if request_id.get() else ""
        return f"{self.formatTime(record)} {record.levelname} {record.message}{tag}"


def configure(level: str, form: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter() if form == "json" else _TextFormatter())
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(True)
    for name in ("sr_providers", "sr_packs", "sr_service", "sr_router"):
        logging.getLogger(name).setLevel(level.upper())
