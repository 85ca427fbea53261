"""The tokens of a cached reply, which say what the cache saved."""

import re

from sr_router.chat.events import Usage
from sr_router.chat.reply_codec import EncodedReply, ReplyCodec
from sr_router.chat.stream_decoder import StreamDecoder

_USAGE = re.compile(rb'"usage"\s*:\s*\{')


def read(reply: EncodedReply, codec: ReplyCodec) -> Usage | None:
    """`None` if the back end gave none."""
    if reply.is_stream:
        # Decoding every event of a long stream would take longer than the rest of a cache hit.
        lines = filter(_USAGE.search, reply.body.splitlines(keepends=True))
        events = StreamDecoder(codec).feed(b"".join(lines))
    else:
        events = codec.decode(reply.body)
    usages = [event for event in events if isinstance(event, Usage) and event.is_countable]
    return usages[-1] if usages else None
