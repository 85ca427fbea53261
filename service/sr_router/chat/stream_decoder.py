"""Decoding a backend's server-sent events incrementally."""

from codecs import BOM_UTF8

from sr_router.chat.backend_errors import INVALID_JSON, find_error
from sr_router.chat.events import End, Event, Failure
from sr_router.chat.reply_codec import ReplyCodec


class StreamDecoder:
    """Converts the chunks of one stream into events, up to its terminal event.

    A `data` line is decoded as soon as it is complete, because some servers omit the blank line between events. Only
    a line that is not JSON by itself is joined with the following ones, as the SSE specification prescribes.
    """

    def __init__(self, codec: ReplyCodec) -> None:
        self.pending_bytes = 0  # The bytes fed after the last complete event.
        self._read_event = codec.event_reader()
        self._partial_line = bytearray()
        self._data_lines: list[bytes] = []
        self._event_name = b""
        self._has_fields = False

    @property
    def is_inside_event(self) -> bool:
        return self._has_fields or bool(self._partial_line.strip())

    def feed(self, chunk: bytes) -> list[Event]:
        self._partial_line += chunk
        self.pending_bytes += len(chunk)
        if b"\n" not in chunk:
            return []
        remaining_bytes = len(self._partial_line)
        *lines, self._partial_line = self._partial_line.split(b"\n")
        events: list[Event] = []
        for line in lines:
            remaining_bytes -= len(line) + 1
            events += self._decode_line(bytes(line))
            is_terminal = bool(events) and isinstance(events[-1], End)
            if is_terminal or not self._has_fields:
                self.pending_bytes = remaining_bytes
            if is_terminal:
                break
        return events

    def flush(self) -> list[Event]:
        """Decode the last line at the end of the body. Some servers send no line break after their terminal event."""
        self.pending_bytes = 0
        events = self._decode_line(bytes(self._partial_line)) if self._partial_line else []
        return events + self._decode_data_lines()

    def _decode_line(self, line: bytes) -> list[Event]:
        line = line.removeprefix(BOM_UTF8).strip()
        if not line:
            events = self._decode_data_lines()
            self._event_name = b""
            self._has_fields = False
            return events
        field, _, value = line.partition(b":")
        value = value.lstrip()
        self._has_fields |= bool(field)  # A comment has no field name.
        if field == b"data":
            return self._decode_data(value) if value and self._event_name != b"ping" else []
        if field == b"event":
            self._event_name = value
        elif field == b"error":  # Older versions of llama.cpp send this field, which SDKs ignore.
            return [_parse_error_event(value)]
        elif line.startswith((b"{", b"[")):  # A JSON error body in place of an event.
            return [find_error(line) or Failure("its stream contains JSON outside an event")]
        return []

    def _decode_data(self, data: bytes) -> list[Event]:
        if self._event_name == b"error":
            return [_parse_error_event(data)]
        if not self._data_lines and (events := self._read_event(data)) != [INVALID_JSON]:
            return events
        self._data_lines.append(data)
        return []

    def _decode_data_lines(self) -> list[Event]:
        if not self._data_lines:
            return []
        data = b"\n".join(self._data_lines)
        self._data_lines.clear()
        return self._read_event(data)


def _parse_error_event(data: bytes) -> Failure:
    """`data` is JSON or plain text."""
    failure = find_error(data)
    return failure if failure and failure is not INVALID_JSON else Failure(data.decode(errors="replace"))
