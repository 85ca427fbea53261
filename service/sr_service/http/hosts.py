"""Keeping out web pages of other sites, which a browser lets call any port that it can reach.

Such a page either calls our address, and then `Origin` gives it away, or points its own name at our address
(DNS rebinding), and then `Host` does.
"""

import ipaddress
import re
import socket
from collections.abc import Iterable
from urllib.parse import urlsplit

from sr_packs.errors import brief

_ANY_HOST = "*"
_LOCAL_NAMES = ("localhost", "127.0.0.1", "host.docker.internal")
_NAME = re.compile(r"[\w.-]+|\*", re.ASCII)


def split_names(text: str | None) -> list[str]:
    """The names in the value of `--allowed-hosts`."""
    return (text or "").replace(",", " ").split()


def name_problems(names: Iterable[str]) -> list[str]:
    return [
        f"{brief(name)} is not a host name; write one such as models.example.com, with no scheme, port or pattern"
        for name in names
        if not (_NAME.fullmatch(name) or _is_address(name))
    ]


class HostPolicy:
    """Which values of `Host` and `Origin` one port accepts."""

    def __init__(self, address: str | None, allowed: Iterable[str], setting: str = "--allowed-hosts") -> None:
        """`address` is the one that the port is bound to, if that is known. `setting` is named in refusals."""
        self._allowed = {name.lower().removesuffix(".") for name in allowed}
        self._own_names = {*_LOCAL_NAMES, socket.gethostname().lower(), (address or "localhost").lower()}
        self._setting = setting

    def refusal(self, headers: Iterable[tuple[bytes, bytes]]) -> str | None:
        """Why a request with these headers is refused, if it is."""
        if _ANY_HOST in self._allowed:
            return None
        host = ""
        origins = []
        is_same_origin = False
        for name, value in headers:
            if name == b"host":
                host = value.decode("latin-1").lower()
                if host and not self._is_ours(_host_name(f"//{host}")):
                    return f"the Host {brief(host)} is not this server's; use an IP, or add it to {self._setting}"
            elif name == b"origin":
                origins.append(value.decode("latin-1").lower())
            elif name == b"sec-fetch-site":  # The browser's own word, which holds behind a proxy that rewrites Host.
                is_same_origin = value == b"same-origin"
        for origin in origins:
            is_our_page = is_same_origin or origin in (f"http://{host}", f"https://{host}")
            if not is_our_page and _host_name(origin) not in self._allowed:
                return f"a page at the Origin {brief(origin)} may not call this server; add its host to {self._setting}"
        return None

    def _is_ours(self, name: str) -> bool:
        if name in self._own_names or name in self._allowed:
            return True
        # No site on the internet can own a name with no dot, a name under localhost, or a bare address.
        has_no_dot = bool(name) and "." not in name
        return has_no_dot or name.endswith(".localhost") or _is_address(name)


def _host_name(url: str) -> str:
    try:
        return (urlsplit(url).hostname or "").removesuffix(".")
    except ValueError:
        return ""


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


def is_loopback(address: str) -> bool:
    """`address` may also be a name, which is resolved as binding a socket resolves it."""
    if not _is_address(address):
        address = socket.gethostbyname(address)
    return ipaddress.ip_address(address).is_loopback
