"""Replacing fields of the response objects in a Responses body or stream, and leaving all other bytes unchanged."""

import re
from collections.abc import Callable

import msgspec

from sr_router.chat.formats.responses.writer import build_error, storage_labels
from sr_router.chat.reply_codec import EncodedReply, ResponseRewriter
from sr_router.chat.reply_writer import Fields, fresh_id
from sr_router.chat.request import ChatRequest
from sr_router.errors import RouterError
from sr_service.http import sse

_RawFields = dict[str, msgspec.Raw]

_FIELDS_DECODER = msgspec.json.Decoder(_RawFields)
_DATA_LINES = re.compile(rb"^data:.*(?:\ndata:.*)*", re.MULTILINE)
_SEQUENCE_NUMBER = re.compile(rb'"sequence_number"\s*:\s*(\d{1,15})')


class ResponsesRewriter(ResponseRewriter):
    """The router stores responses itself, so it assigns their ids and restores the caller's storage fields."""

    def __init__(self, request: ChatRequest) -> None:
        self._id = fresh_id("resp")
        self._storage_fields = storage_labels(request)
        self._last_response: Fields = {"id": self._id, "object": "response", "output": []}
        self._last_events = b""

    def rewrite(self, response: EncodedReply) -> bytes:
        self._last_events = response.body
        return replace_response_fields(response, self._compute_replacements)

    def fail_stream(self, error: RouterError) -> bytes:
        sequence_numbers = _SEQUENCE_NUMBER.findall(self._last_events)
        sequence_number = int(sequence_numbers[-1]) + 1 if sequence_numbers else 0
        response = self._last_response | {"status": "failed", "error": build_error(error)}
        return sse.typed_event({"type": "response.failed", "sequence_number": sequence_number, "response": response})

    def _compute_replacements(self, response: _RawFields) -> Fields:
        echoed_fields = {name: value for name, value in self._storage_fields.items() if name in response}
        replacements = {"id": self._id, **echoed_fields}
        self._last_response = response | replacements
        return replacements


def replace_response_fields(encoded: EncodedReply, compute_replacements: Callable[[_RawFields], Fields]) -> bytes:
    """`compute_replacements` gets each response object in `encoded`, and returns the fields to set in it."""

    def rewrite_event(match: re.Match[bytes]) -> bytes:
        event = _decode_object(match[0].removeprefix(b"data:").replace(b"\ndata:", b" "))
        response = _decode_object(event["response"]) if "response" in event else None
        if not response:
            return match[0]
        return b"data: " + msgspec.json.encode(event | {"response": response | compute_replacements(response)})

    if encoded.is_stream:
        # Most chunks contain only deltas, and the substring search is much faster than the pattern.
        return _DATA_LINES.sub(rewrite_event, encoded.body) if b'"response"' in encoded.body else encoded.body
    response = _decode_object(encoded.body)
    return msgspec.json.encode(response | compute_replacements(response)) if response else encoded.body


def _decode_object(data: bytes | msgspec.Raw) -> _RawFields:
    """Return an empty mapping if `data` is not a JSON object."""
    try:
        return _FIELDS_DECODER.decode(data)
    except (ValueError, RecursionError):
        return {}
