"""A real front end on free ports, and a chat back end on loopback, for tests and benchmarks."""

import json
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import openai
import yaml

from tests.model_replies import Chat, Said, spelling_at
from tests.serving import Server

FREE_PORTS = ("--management-port", "0", "--metrics-port", "0")


@dataclass
class Front(Server):
    file: Path = None

    def url_of(self, name):
        return self.wait_for(lambda: re.search(rf'{name} is on ([^\s"]+)["\n]', self.log))[1]

    @property
    def status(self):
        return self.http.get(f"{self.url_of('Management')}/startup-status").json()

    def replicas(self, name):
        return next(deployment for deployment in self.status["model_deployments"] if deployment["name"] == name)[
            "replicas"
        ]

    def metric(self, name):
        found = re.search(
            rf"^{re.escape(name)} (\S+)$", self.http.get(f"{self.url_of('Metrics')}/metrics").text, re.MULTILINE
        )
        return float(found[1]) if found else 0.0

    def preview(self, text):
        return self.http.post(f"{self.url_of('Management')}/api/v1/routing/preview", json={"text": text}).json()

    def openai(self, key="any", **options):
        return openai.OpenAI(base_url=f"{self.url}/v1", api_key=key, max_retries=0, **options)

    def anthropic(self, key="any", **options):
        import anthropic  # It is slow to import, and few tests need it.

        return anthropic.Anthropic(base_url=self.url, api_key=key, max_retries=0, **options)

    def chat(self, text, model="auto", headers=None, **fields):
        messages = [{"role": "user", "content": text}] if isinstance(text, str) else text
        return self.http.post(
            "/v1/chat/completions", json={"model": model, "messages": messages, **fields}, headers=headers
        )

    def reload(self, config):
        """Returns the error, if there was one."""
        settled = re.compile("is serving|reload failed")
        before = len(settled.findall(self.log))
        self.file.write_text(config if isinstance(config, str) else yaml.safe_dump(config))
        self.process.send_signal(signal.SIGHUP)
        self.wait_for(lambda: len(settled.findall(self.log)) > before)
        return self.status["reload_error"]


@contextmanager
def front_end(config, *flags, ready=True, environment=None):
    """`config` is a mapping, a file or `None`. The client talks to the first listener."""
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w") as log:
        file = config if isinstance(config, Path) else Path(folder, "config.yaml")
        if isinstance(config, dict):
            file.write_text(yaml.safe_dump(config))
        port = () if isinstance(config, Path) or "listeners" in (config or {}) else ("--port", "0")
        command = [
            sys.executable,
            "-m",
            "sr_router",
            *(["--config", file] if config else []),
            *FREE_PORTS,
            *port,
            *flags,
        ]
        process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, env=environment)
        front = Front(process, Path(log.name), file=file)
        try:
            front.url = front.url_of(r"The listener \S+")
            with httpx.Client(base_url=front.url, timeout=120) as front.http:
                front.wait_for(lambda: not ready or front.status["ready"])
                yield front
        finally:
            process.terminate()
            try:
                process.wait(60)
            finally:
                process.kill()


USAGE = {"prompt_tokens": 1000, "completion_tokens": 500, "total_tokens": 1500}


@dataclass
class Received:
    path: str
    headers: object
    raw: bytes
    port: int = 0  # The caller's, which tells its connections apart.

    @property
    def body(self):
        return json.loads(self.raw)


@dataclass
class Backend:
    """It speaks Chat, Responses or Messages, by the request's path.

    Each request takes the first of `script`: a `Said`, or a function from the request's body to one. With none left,
    the replies are numbered. A Chat request's `mock` field says how to misbehave, and `mock_raw` what to send.
    """

    address: str = ""
    received: list = field(default_factory=list)
    script: list = field(default_factory=list)
    status: int = 200
    delay: float = 0
    pace: float = 0  # The seconds before each event of a `Said`.
    pauses: bool = False  # Such a stream waits for `go_on` before its last two events.
    go_on: threading.Event = field(default_factory=threading.Event)
    hung_up: threading.Event = field(default_factory=threading.Event)

    @property
    def last(self):
        return self.received[-1]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        self._send(self.server.backend.status, {})

    def do_HEAD(self):
        self.wfile.write(b"HTTP/1.1 %d X\r\nContent-Length: 0\r\n\r\n" % self.server.backend.status)

    def do_POST(self):
        backend = self.server.backend
        raw = self.rfile.read(int(self.headers["content-length"]))
        backend.received.append(Received(self.path, self.headers, raw, self.client_address[1]))
        body, text = json.loads(raw), f"Réponse {len(backend.received)}"
        time.sleep(backend.delay)
        reason = "length" if body.get("mock") == "length" else "stop"
        head = {"id": "1", "created": 0, "model": body["model"]}
        spelling = spelling_at(self.path)
        if "mock_raw" in body:
            self._send_raw(**body["mock_raw"])
        elif backend.status != 200:
            self._send(backend.status, spelling.error("it failed"))
        elif "/count_tokens" in self.path:
            self._send(200, {"input_tokens": USAGE["prompt_tokens"]})
        elif backend.script or not isinstance(spelling, Chat):
            said = backend.script.pop(0) if backend.script else Said(text)
            self._say(said(body) if callable(said) else said, spelling, body)
        elif body.get("stream"):
            chunks = [{"delta": {"content": text}, "finish_reason": None}, {"delta": {}, "finish_reason": reason}]
            events = [*({"choices": [{"index": 0, **chunk}]} for chunk in chunks), {"choices": [], "usage": USAGE}]
            lines = [
                json.dumps(head | {"object": "chat.completion.chunk"} | event, ensure_ascii=False) for event in events
            ]
            self._stream("".join(f"data: {line}\n\n" for line in (*lines, "[DONE]")).encode(), body.get("mock"))
        else:
            said = {"message": {"role": "assistant", "content": text}} if "messages" in body else {"text": text}
            choices = [{"index": 0, "finish_reason": reason, **said}]
            self._send(200, head | {"object": "chat.completion", "choices": choices, "usage": USAGE})

    def _say(self, said, spelling, body):
        if not body.get("stream"):
            self._send(200, spelling.whole(said, body["model"]))
            return
        self.wfile.write(b"HTTP/1.1 200 X\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n")
        backend, events = self.server.backend, spelling.stream(said, body["model"])
        for number, event in enumerate((*events, b"")):
            if backend.pauses and number == len(events) - 2:
                backend.go_on.wait(60)
            if backend.pace:
                time.sleep(backend.pace)
            self.wfile.write(b"%x\r\n%b\r\n" % (len(event), event))

    def _send(self, status, fields):
        data = json.dumps(fields).encode()
        head = f"HTTP/1.1 {status} X\r\nContent-Type: application/json\r\nContent-Length: {len(data)}\r\n\r\n"
        self.wfile.write(head.encode() + data)

    def _send_raw(self, text, kind="text/event-stream", times=1):
        """Just these bytes, and then a clean end."""
        self.wfile.write(f"HTTP/1.1 200 X\r\nContent-Type: {kind}\r\nConnection: close\r\n\r\n".encode())
        for _ in range(times):
            self.wfile.write(text.encode())
        self.close_connection = True

    def _stream(self, data, mock):
        def write(chunk):
            self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))

        backend, inside_a_character = self.server.backend, data.index("é".encode()) + 1
        self.wfile.write(b"HTTP/1.1 200 X\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n")
        write(data[:inside_a_character])
        second_event = data.index(b"\n\n") + 2
        if mock != "snap":
            write(data[inside_a_character:second_event])
        if mock == "pause":
            backend.go_on.wait(30)
        if mock == "hang" and not self.rfile.read(1):
            backend.hung_up.set()
        if mock in ("hang", "break", "snap"):
            self.close_connection = True
        else:
            write(data[second_event:])
            write(b"")


@contextmanager
def chat_backend():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.backend = Backend(f"127.0.0.1:{server.server_port}")
        server.handle_error = lambda *_: None  # A client that hangs up is no news.
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server.backend
        finally:
            server.shutdown()


def provider(name, *backends, **fields):
    return {"name": name, "backend_refs": [{"endpoint": backend.address} for backend in backends], **fields}


def decision(name, rules=None, *models, plugins=None, **fields):
    """`rules` may be "type:name". `plugins` is by type."""
    rules = leaf(rules) if isinstance(rules, str) else rules
    listed = [{"type": kind, "configuration": settings} for kind, settings in (plugins or {}).items()]
    refs = [{"model": model} if isinstance(model, str) else model for model in models]
    return {"name": name, "rules": rules, "modelRefs": refs, "plugins": listed, **fields}


def leaf(text, **fields):
    return dict(zip(("type", "name"), text.split(":"), strict=True)) | fields
