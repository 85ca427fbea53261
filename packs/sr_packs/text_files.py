"""Decoding of the text files that users supply."""

import json
from pathlib import Path


def decode_text(data: bytes) -> str:
    """Decode UTF-8, UTF-16 or UTF-32, with or without a BOM. Raises `UnicodeDecodeError` for any other encoding."""
    return data.decode(json.detect_encoding(data))


def read_text_file(path: Path) -> str:
    """Read `path` with `decode_text`. Line endings are preserved."""
    return decode_text(path.read_bytes())
