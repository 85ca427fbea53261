"""A reply's head leaves with its body, and never waits for one that is late."""

import asyncio
from unittest.mock import Mock, call

from sr_service.http.joined_head import JoinedHead


def writes_of(reply):
    transport = Mock(is_closing=lambda: False)

    async def run():
        await reply(JoinedHead(transport, asyncio.get_running_loop()))
        await asyncio.sleep(0)

    asyncio.run(run())
    return transport.method_calls


def test_a_ready_body_leaves_with_its_head():
    async def reply(transport):
        for piece in (b"head", b"body", b"more"):
            transport.write(piece)

    assert writes_of(reply) == [call.writelines([b"head", b"body"]), call.write(b"more")]


def test_a_head_does_not_wait_for_a_late_body():
    async def reply(transport):
        transport.write(b"head")
        await asyncio.sleep(0)
        transport.write(b"body")

    assert writes_of(reply) == [call.writelines([b"head"]), call.write(b"body")]


def test_closing_sends_the_head_first():
    async def reply(transport):
        transport.write(b"head")
        transport.close()

    assert writes_of(reply) == [call.writelines([b"head"]), call.close()]
