"""What a chat pack's manifest says of its model."""

from typing import Any

import msgspec


class ChatSettings(msgspec.Struct, frozen=True, kw_only=True):
    vocabulary: int
    layers: int
    key_heads: int
    head_width: int
    end_ids: list[int]
    template: str | None
    template_tokens: dict[str, str]
    sampling_defaults: dict[str, Any] = {}  # The publisher's, for the fields that a request leaves out.
