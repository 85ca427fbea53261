"""Sending a reply's head and body together. Uvicorn writes them apart: two system calls, and a client woken twice."""

import asyncio


class JoinedHead:
    """One reply's transport. Its first write waits for its second, but never past this turn of the event loop."""

    def __init__(self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> None:
        self._transport = transport
        self._loop = loop
        self._has_begun = False
        self._head = b""

    def write(self, data: bytes) -> None:
        if not self._has_begun:
            self._has_begun = True
            self._head = data
            self._loop.call_soon(self._send_head)
        elif self._head:
            head = self._head
            self._head = b""
            self._transport.writelines([head, data] if data else [head])
        else:
            self._transport.write(data)

    def close(self) -> None:
        self._send_head()
        self._transport.close()

    def is_closing(self) -> bool:
        return self._transport.is_closing()

    def _send_head(self) -> None:
        if self._head and not self.is_closing():
            self.write(b"")
