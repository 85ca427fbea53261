"""A scripted server on loopback, which stands in for a worker or for a chat back end."""

import base64
import json
import struct
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.fronting import USAGE, Received

CARD = {
    "id": "mock",
    "repo": "example/mock",
    "surfaces": ["decisions", "embeddings"],
    "question_types": ["noul", "choice"],
}


@dataclass
class Mock:
    """As a worker, it says yes to a text that has the word "yes", and embeds "3 4" as the vector (3, 4).

    A text with the word "fail" gets no answer, and a choice is the text's first word.
    """

    address: str = ""
    received: list = field(default_factory=list)
    usage: dict = field(default_factory=lambda: USAGE)
    holds: str = ""  # A request for a path that starts with this waits for `released`.
    released: threading.Event = field(default_factory=threading.Event)

    @property
    def deployment(self):
        return {"endpoint": f"http://{self.address}", "model": "mock"}

    def answer(self, path, body):
        if path == "/health":
            return {"api_version": "5.0.0", "status": "ready"}
        if path == "/v1/models":
            return {"data": [CARD]}
        if path == "/v1/bundle":
            return {"results": [_result(task) for task in body["tasks"]]}
        if path == "/v1/chat/completions":
            choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "Hello"}}
            return {"model": body["model"], "choices": [choice], "usage": self.usage}
        return {"model": "mock", "answers": {}}


def _result(task):
    if "embeddings" in task:
        data = [{"embedding": _embedding(text)} for text in task["embeddings"]["input"]]
        return {"status": 200, "embeddings": {"data": data}}
    words = task["decisions"]["state"].split()
    if "fail" in words:
        return {"status": 500, "error": {"code": "internal_error"}}
    subjects = {"math": 0, "law": 0, "history": 0, words[0]: 1}
    answer = {"noul": float("yes" in words), "choice": words[0], "probabilities": subjects}
    return {"status": 200, "decisions": {"answers": dict.fromkeys(task["decisions"]["questions"], answer)}}


def _embedding(text):
    return base64.b64encode(struct.pack("<2f", *map(float, text.split()))).decode()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        self._reply(None)

    def do_POST(self):
        request = Received(self.path, self.headers, self.rfile.read(int(self.headers["content-length"])))
        self.server.mock.received.append(request)
        self._reply(request.body)

    def _reply(self, body):
        mock = self.server.mock
        if mock.holds and self.path.startswith(mock.holds):
            mock.released.wait()
        data = json.dumps(mock.answer(self.path, body)).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(data)))
        self.send_header("server-timing", "total;dur=1")
        self.end_headers()
        self.wfile.write(data)


@contextmanager
def mock_server(tls=None, **fields):
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.mock = Mock(f"127.0.0.1:{server.server_port}", **fields)
        server.handle_error = lambda *_: None  # The front end hangs up on a request that is held too long.
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server.mock
        finally:
            server.mock.released.set()
            server.shutdown()
