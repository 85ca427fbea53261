"""A real `sr-serve` process on a free port, for tests and benchmarks."""

import re
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
import jsonschema
import yaml


@dataclass
class Server:
    process: subprocess.Popen
    log_file: Path
    http: httpx.Client = None
    url: str = None

    @property
    def log(self):
        return self.log_file.read_text()

    def wait_for(self, condition, seconds=300):
        end = time.monotonic() + seconds
        while not (result := condition()):
            assert self.process.poll() is None, f"sr-serve ended:\n{self.log}"
            assert time.monotonic() < end, f"waited in vain:\n{self.log}"
            time.sleep(0.05)
        return result

    def metric(self, name):
        found = re.search(rf"^vllm_srun_{re.escape(name)} (\S+)$", self.http.get("/metrics").text, re.MULTILINE)
        return float(found[1]) if found else 0.0


def free_port():
    """For a program that cannot report the port that it chose."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def serve(*arguments, command=(sys.executable, "-m", "sr_service"), until="ready"):
    arguments = [str(argument) for argument in arguments]
    uds = arguments[arguments.index("--uds") + 1] if "--uds" in arguments else None
    command = [*command, *arguments, *([] if uds else ["--port", "0"])]
    with tempfile.NamedTemporaryFile() as log:
        process = subprocess.Popen(command, stdout=log, stderr=log)
        server = Server(process, Path(log.name))
        try:
            address = server.wait_for(lambda: re.search(r"Listening on ([^\s\"]+)[\"\n]", server.log))[1]
            server.url = "http://127.0.0.1" if uds else address
            transport = httpx.HTTPTransport(uds=uds)
            with httpx.Client(base_url=server.url, transport=transport, timeout=600) as server.http:
                server.wait_for(lambda: until is None or server.http.get("/health").json()["status"] == until)
                yield server
        finally:
            process.terminate()
            try:
                process.wait(30)
            finally:
                process.kill()


def checked(server):
    """What sends a request, and holds the reply to the server's own OpenAPI document."""
    document = yaml.safe_load(server.http.get("/openapi.yaml").text)

    def send(path, body=None, **options) -> httpx.Response:
        method = "get" if body is None and not options else "post"
        reply = server.http.request(method, path, json=body, **options)
        responses = document["paths"][path][method]["responses"]
        described = responses.get(str(reply.status_code)) or responses["default"]
        if "$ref" in described:
            described = document["components"]["responses"][described["$ref"].rpartition("/")[2]]
        schema = described["content"][reply.headers["content-type"]]["schema"]
        jsonschema.Draft202012Validator(schema | {"components": document["components"]}).validate(reply.json())
        return reply

    return send
