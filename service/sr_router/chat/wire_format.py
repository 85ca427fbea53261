"""A wire format. Nothing else in the router knows how a request or a reply is spelled."""

from dataclasses import dataclass

from sr_router.chat.reply_codec import ReplyCodec
from sr_router.chat.request_codec import RequestCodec


@dataclass(frozen=True)
class WireFormat:
    api: str  # Its name in a listener's `apis`, and in a model's `api_format`.
    path: str  # On a listener, and on a back end.
    input_field: str  # The field that an error about the request's text points to.
    requests: RequestCodec
    replies: ReplyCodec
