"""What OpenAI's replies have around their choices, for a chat or a plain completion."""

import time
import uuid
from typing import Any

Fields = dict[str, Any]


class Envelope:
    """One reply's id and time, which every chunk of its stream repeats."""

    def __init__(self, chat: bool) -> None:
        self._chat = chat
        self._id = f"{'chatcmpl' if chat else 'cmpl'}-{uuid.uuid4().hex}"
        self._created = int(time.time())

    def whole(self, model: str, choices: list[Fields]) -> Fields:
        return self._around("chat.completion", model, choices)

    def chunk(self, model: str, choices: list[Fields]) -> Fields:
        return self._around("chat.completion.chunk", model, choices)

    def _around(self, chat_kind: str, model: str, choices: list[Fields]) -> Fields:
        kind = chat_kind if self._chat else "text_completion"
        return {"id": self._id, "created": self._created, "object": kind, "model": model, "choices": choices}


def usage(prompt_tokens: int, completion_tokens: int) -> Fields:
    total = prompt_tokens + completion_tokens
    return {"prompt_tokens": prompt_tokens, "completion_tokens": completion_tokens, "total_tokens": total}
