"""Requests that an HTTP client would refuse to send, or would always finish."""

import http.client
import json
import socket
import sys
from urllib.parse import urlsplit


def connect(url, first_bytes=b""):
    connection = socket.create_connection(("127.0.0.1", urlsplit(url).port), timeout=30)
    connection.sendall(first_bytes)
    return connection


def post_head(path, length):
    return f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n".encode()


def read_reply(connection):
    """The status, and the error's message if there is one."""
    with http.client.HTTPResponse(connection) as reply:
        reply.begin()
        return reply.status, json.load(reply).get("error", {}).get("message")


def with_descriptors(count, module):
    """The command that runs a module under a limit on descriptors that it cannot raise."""
    return ("sh", "-c", f'ulimit -n {count} && exec "$@"', "sh", sys.executable, "-m", module)
