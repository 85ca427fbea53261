"""Reading a request's body: its size, its compression, its form parts, then its JSON."""

import asyncio
import codecs
import gzip
import io
import re
import sys
import zlib
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import msgspec
import multipart
import numpy as np
from litestar import Request
from litestar.datastructures import Headers

from sr_packs.errors import RequestError, brief
from sr_service.http.errors import BodyError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

T = TypeVar("T")
AnyRequest = Request[Any, Any, Any]
Receive = Callable[[], Awaitable[Any]]

_FIELD_AT_FAULT = re.compile(r"`\$\.(?P<nested>\w+)|field `(?P<named>\w{1,80})`$")  # In msgspec's messages.
_LONE_SURROGATE = re.compile(
    rb"""\\ud (?: [89ab][0-9a-f]{2} (?!\\ud[c-f])                # A first half with no second after it.
              | (?<!\\ud[89ab]..\\ud) [c-f][0-9a-f]{2} )  # A second half with no first before it.
    """,
    re.VERBOSE | re.IGNORECASE,
)
_DECOMPRESSING = ThreadPoolExecutor(1, "decompressing")  # One at a time bounds the memory of a burst.
_ZSTD_WINDOW_LOG = 23  # 8 MiB.
_MAX_PARTS = 1024
_MAX_DEPTH = 64
_MAX_MARKS = 2**21  # Brackets, braces and commas. Parsed, each pair of brackets takes twenty times its bytes.
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{},'))


async def read(headers: Headers, receive: Receive, limit: int, hold: Callable[[int], None]) -> bytes:
    """`hold` is told of each further stretch of bytes that the body takes, and may refuse it."""
    coding = ",".join(headers.getall("content-encoding", [])).strip().lower()
    if coding not in ("", "identity", "gzip", "x-gzip", "zstd"):
        raise RequestError(
            f"Content-Encoding {brief(coding)} is not supported; use gzip, zstd or none",
            code="unsupported_media_type",
            reason="encoding_unsupported",
        )
    _check_size(int(headers.get("content-length", 0)), limit)
    body = bytearray()
    more = True
    while more:
        message = await receive()
        if message["type"] != "http.request":
            raise ConnectionError
        chunk = message.get("body", b"")
        more = message.get("more_body", False)
        body += chunk
        _check_size(len(body), limit)
        hold(len(chunk))
    if coding in ("", "identity"):
        return bytes(body)
    plain = await asyncio.get_running_loop().run_in_executor(_DECOMPRESSING, _decompress, bytes(body), coding, limit)
    hold(len(plain))
    return plain


async def while_connected(receive: Receive, work: Awaitable[T]) -> T:
    """A server lets a handler run on after its client has left. This cancels it, and raises `ConnectionError`."""
    cancel_scope = asyncio.timeout(None)

    async def watch() -> None:
        await receive()  # With the body read, the only message still to come is the disconnect.
        cancel_scope.reschedule(0)

    watcher = asyncio.create_task(watch())
    try:
        async with cancel_scope:
            return await work
    except TimeoutError as error:
        if cancel_scope.expired():
            raise ConnectionError from error
        raise
    finally:
        watcher.cancel()


def split(body: bytes, content_type: str) -> tuple[bytes, dict[str, bytes]]:
    """The JSON, and the other parts by name if the body is a multipart form."""
    kind, options = multipart.parse_options_header(content_type)
    if kind != "multipart/form-data":
        return body, {}
    parts: dict[str, bytearray] = {}
    try:
        with multipart.PushMultipartParser(options.get("boundary", ""), max_segment_count=_MAX_PARTS) as parser:
            for event in parser.parse(body):
                if isinstance(event, multipart.MultipartSegment):
                    if event.name in parts:
                        raise ValueError(f"two parts are named {brief(event.name)}")
                    contents = bytearray()
                    parts[event.name] = contents
                elif event:
                    contents += event
        if next(iter(parts), None) != "request":
            raise ValueError("the first part is not named request")
    except ValueError as error:
        raise RequestError(
            f"the form cannot be read ({error}); send the JSON as a first part named request, then a part a file",
            reason="multipart_malformed",
        ) from error
    return bytes(parts.pop("request")), {name: bytes(contents) for name, contents in parts.items()}


def parse(body: bytes | dict[str, Any], schema: type[T], max_marks: int = _MAX_MARKS) -> T:
    if isinstance(body, bytes):
        _check_structure(body, max_marks)
    try:
        if isinstance(body, dict):
            return msgspec.convert(body, schema)
        return msgspec.json.decode(body.removeprefix(codecs.BOM_UTF8), type=schema)
    except msgspec.ValidationError as error:
        problem = str(error)
        raise BodyError(problem[:300], "; /openapi.yaml describes the request", param=_field_in(problem)) from error
    except ValueError as error:
        if isinstance(body, bytes):
            _check_surrogates(body)
        raise RequestError(f"the body cannot be read ({error}); send a JSON object in UTF-8") from error


def _field_in(problem: str) -> str | None:
    found = _FIELD_AT_FAULT.search(problem)
    if found is None:
        return None
    return found["nested"] or found["named"]


def _check_surrogates(body: bytes) -> None:
    """The parser calls these truncated data, which sends the caller looking in the wrong place."""
    without_escaped_backslashes = body.replace(b"\\\\", b"__")
    if found := _LONE_SURROGATE.search(without_escaped_backslashes):
        raise RequestError(
            f"the body has {found[0].decode()} at byte {found.start()}, which is half a character "
            "(a lone UTF-16 surrogate); cut text between characters, or remove that half"
        )


def _check_structure(body: bytes, max_marks: int) -> None:
    """Bound the depth and the number of values before the parser builds them."""
    if len(body) <= max_marks and body.count(b"[") + body.count(b"{") <= _MAX_DEPTH:
        return
    unescaped = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = np.frombuffer(unescaped.translate(None, _NOT_STRUCTURE), np.uint8)
    quotes = marks == ord('"')
    in_string = np.bitwise_xor.accumulate(quotes) | quotes  # Each quote opens or closes a string.
    marks = marks[~in_string]
    if len(marks) > max_marks:
        raise RequestError(f"the body has over {max_marks} brackets and commas; send less", code="request_too_large")
    opens = np.isin(marks, list(b"[{")).astype(np.int8)
    closes = np.isin(marks, list(b"]}")).view(np.int8)
    depths = (opens - closes).cumsum(dtype=np.int32)
    if depths.max(initial=0) > _MAX_DEPTH:
        raise RequestError(f"the body is nested too deeply; flatten it to {_MAX_DEPTH} levels")


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise BodyError(
            f"the body is over {limit} bytes; send less", ", or raise --max-request-bytes", code="request_too_large"
        )


def _decompress(body: bytes, coding: str, limit: int) -> bytes:
    source = io.BytesIO(body)
    window = {int(zstd.DecompressionParameter.window_log_max): _ZSTD_WINDOW_LOG}
    try:
        with zstd.ZstdFile(source, options=window) if coding == "zstd" else gzip.GzipFile(fileobj=source) as file:
            plain = file.read(limit + 1)
    except (OSError, EOFError, zlib.error, zstd.ZstdError) as error:
        raise RequestError(
            f"the body is not valid {coding} ({error}); check Content-Encoding", reason="encoding_malformed"
        ) from error
    _check_size(len(plain), limit)
    return plain
