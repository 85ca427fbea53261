"""Server-sent events, as the streams of the chat APIs use them."""

from collections.abc import Mapping
from typing import Any

import msgspec

EVENT_STREAM = "text/event-stream"
KEEP_ALIVE = b": keep-alive\n\n"
DONE = b"data: [DONE]\n\n"


def event(fields: object) -> bytes:
    return b"data: %b\n\n" % msgspec.json.encode(fields)


def typed_event(fields: Mapping[str, Any]) -> bytes:
    """One that is named after its `type` field, as in the Responses and Messages APIs."""
    return b"event: %b\ndata: %b\n\n" % (fields["type"].encode(), msgspec.json.encode(fields))
