"""Network addresses, as a config gives them."""

import re
from urllib.parse import urlsplit

LOOPBACK = "127.0.0.1"


def is_http_url(text: str) -> bool:
    """True for a base URL, which has no credentials, query or fragment."""
    try:
        url = urlsplit(text)
        port = url.port
    except ValueError:
        return False
    if url.scheme not in ("http", "https") or not url.hostname or port == 0:
        return False
    return not re.search(r"[@#?\s]", text)
