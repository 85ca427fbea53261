"""Cross-origin resource sharing: letting the pages of named origins call a listener from a browser."""

from collections.abc import Mapping

from sr_packs.errors import brief
from sr_router.config.listeners import Cors
from sr_router.errors import RouterError

_PREFIX = "access-control-"


def is_preflight(method: str, request: Mapping[str, str]) -> bool:
    return method == "OPTIONS" and "origin" in request and "access-control-request-method" in request


def preflight_headers(cors: Cors, request: Mapping[str, str]) -> dict[str, str]:
    if not cors.allows(request["origin"]):
        message = f"a page at {brief(request['origin'])} may not call this listener; add it to cors.allowed_origins"
        raise RouterError(403, "origin_not_allowed", message)
    return {
        "access-control-allow-methods": "GET, POST, DELETE",
        # Each vendor's client sends headers of its own, and a `*` would not cover `authorization`.
        "access-control-allow-headers": request.get("access-control-request-headers", ""),
        "access-control-max-age": str(int(cors.max_age)),
    }


def reply_headers(cors: Cors, request: Mapping[str, str], reply: Mapping[str, str]) -> dict[str, str]:
    """`reply`, with what lets an allowed page read it. A page may read every header that any other caller can."""
    headers = {**reply, "vary": f"{reply['vary']}, origin" if "vary" in reply else "origin"}
    origin = request.get("origin", "")
    if cors.allows(origin):
        headers["access-control-allow-origin"] = origin
        headers["access-control-expose-headers"] = ", ".join(name for name in reply if not name.startswith(_PREFIX))
    return headers
