"""One stored response, and the conversation that led to it."""

from typing import Any

import msgspec
from msgspec import Raw


class Record(msgspec.Struct):
    """`input` includes every earlier turn."""

    input: list[Raw]
    response: dict[str, Any]

    @property
    def conversation(self) -> list[Raw]:
        """The items that a next turn starts with."""
        return self.input + [Raw(msgspec.json.encode(item)) for item in self.response.get("output") or []]

    def listed_input(self) -> list[dict[str, Any]]:
        """The input as the API lists it, where each item has an id and a type, and each message has parts."""
        items = [msgspec.json.decode(item) for item in self.input]
        for index, item in enumerate(items):
            item["id"] = item.get("id") or f"item_{index}"
            item["type"] = item.get("type") or "message"
            if item["type"] == "message" and isinstance(item.get("content"), str):
                item["content"] = [_text_part(item.get("role"), item["content"])]
        return items


def _text_part(role: str | None, text: str) -> dict[str, Any]:
    if role == "assistant":
        return {"type": "output_text", "text": text, "annotations": []}
    return {"type": "input_text", "text": text}
