"""A loopback backend that sends exactly the scripted bytes, and can then close, reset or hang."""

import json
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Script:
    chunks: list
    content_type: str = "text/event-stream"
    status: int = 200
    # "close" terminates the body, "reset" drops the connection, and "hang" waits for the client to disconnect.
    ending: str = "close"
    chunk_interval: float = 0.003  # In seconds, so that the router reads the chunks separately.

    @classmethod
    def from_json(cls, body, **fields):
        return cls([json.dumps(body).encode()], "application/json", **fields)


@dataclass
class ScriptedBackend:
    address: str
    script: Script = None  # For every POST. With `None`, the backend hangs before its status line.
    get_responses: dict = field(default_factory=dict)  # JSON bodies by path.
    request_count: int = 0


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        self._send_script(Script.from_json(self.server.backend.get_responses.get(self.path, {})))

    def do_POST(self):
        backend = self.server.backend
        self.rfile.read(int(self.headers["content-length"]))
        backend.request_count += 1
        if backend.script:
            self._send_script(backend.script)
        else:
            self.rfile.read(1)

    def _send_script(self, script):
        headers = f"Content-Type: {script.content_type}\r\nTransfer-Encoding: chunked"
        self.wfile.write(f"HTTP/1.1 {script.status} X\r\n{headers}\r\n\r\n".encode())
        for index, chunk in enumerate(filter(None, script.chunks)):
            time.sleep(script.chunk_interval if index else 0)
            self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
        if script.ending == "close":
            self.wfile.write(b"0\r\n\r\n")
            return
        if script.ending == "hang":
            self.rfile.read(1)
        time.sleep(script.chunk_interval)
        self.close_connection = True


@contextmanager
def run_scripted_backend():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.backend = ScriptedBackend(f"127.0.0.1:{server.server_port}")
        server.handle_error = lambda *_: None  # The router disconnects from a failed response.
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server.backend
        finally:
            server.shutdown()
