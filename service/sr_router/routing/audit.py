"""The audit log: one JSON line for each request that a guard read. Labels and offsets, never text."""

import json
import logging
import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from sr_router.signals.evaluator import SignalEvaluator
from sr_router.signals.rule import SignalResult, Span
from sr_service.http import logs

log = logging.getLogger(__name__)

_MOST_SPANS = 200


def describe(result: SignalResult) -> dict[str, Any]:
    """A signal's result as JSON fields. Details that are empty are left out."""
    details = {
        "labels": list(result.chosen),
        "spans": [_describe_span(span) for span in result.spans[:_MOST_SPANS]],
        "unread": result.unread,
        "error": result.error,
    }
    present = {name: value for name, value in details.items() if value}
    return {"matched": result.matched, "score": result.score, **present}


def _describe_span(span: Span) -> dict[str, Any]:
    location = {"field": span.passage.field} if span.passage.field else {"message": span.passage.turn}
    return {"label": span.label, **location, "start": span.start, "end": span.end, "probability": span.probability}


def record(path: Path | None, evaluator: SignalEvaluator, **outcome: Any) -> None:
    """Log what the guards found and what became of the request, to `path` or else to standard error."""
    guards = [
        {"type": kind, "name": name, **describe(result)}
        for (kind, name), result in evaluator.results.items()
        if evaluator.rules[kind, name].is_guard
    ]
    if not guards:
        return
    entry = {
        "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
        "audit": "security",
        "request_id": logs.request_id.get(),
        **outcome,
        "guards": guards,
    }
    _write(path, json.dumps(entry))


def _write(path: Path | None, line: str) -> None:
    if path:
        try:
            with path.open("a", encoding="utf-8") as file:  # Opened each time, so that it can be rotated.
                print(line, file=file)
            return
        except OSError as error:
            log.error("The audit log cannot be written (%s), so its lines come here", error)
    sys.stderr.write(line + "\n")
