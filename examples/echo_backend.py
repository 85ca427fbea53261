"""A chat back end that replies with the last message it was sent, to show what leaves the router.

Run it as `python examples/echo_backend.py [PORT]`. It listens on loopback, and does not stream.
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer


class Echo(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        message = {"role": "assistant", "content": request["messages"][-1]["content"]}
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        reply = {"id": "echo", "object": "chat.completion", "created": 0, "model": "echo", "choices": [choice]}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())


if __name__ == "__main__":
    server = HTTPServer(("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 8001), Echo)
    print(f"Echoing on 127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
