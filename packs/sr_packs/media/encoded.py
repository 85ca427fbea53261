"""Media sent as text."""

import binascii
import re

from sr_packs.errors import brief
from sr_packs.media import MediaError

_FROM_URL_SAFE = str.maketrans("-_", "+/", " \t\r\n")


def from_data_url(url: str, kind: str) -> bytes:
    """The label is not trusted: a file's own bytes say what it is."""
    header = re.match(r"\s*data:[^\n]{0,200}?;base64,", url, re.IGNORECASE)
    if header is None:
        raise MediaError(
            f"the {kind} {brief(url)} is not a base64 data URL; send the file itself, as data:{kind}/...;base64,...",
            f"{kind}_malformed",
        )
    return from_base64(url[header.end() :], kind)


def from_base64(text: str, kind: str) -> bytes:
    """Wrapped lines, the URL-safe alphabet and missing padding are all met in practice."""
    digits = text.translate(_FROM_URL_SAFE).rstrip("=")
    try:
        return binascii.a2b_base64(digits + "=" * (-len(digits) % 4), strict_mode=True)
    except ValueError as error:
        raise MediaError(f"the {kind} is not valid base64 ({error}); encode it again", f"{kind}_malformed") from error
