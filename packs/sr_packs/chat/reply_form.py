"""The parts that a chat reply may have: thoughts, and then an answer or calls."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from sr_packs.chat.call_syntax import CallSyntax
from sr_packs.chat.tools import ToolUse

THINK = "<think>"
END_THINK = "</think>"
AFTER_THOUGHTS = "\n\n"  # As thinking models are trained to write it.

# They are `begun` when the prompt ends with the opening tag.
Thoughts = Literal["none", "possible", "begun"]


@dataclass(frozen=True)
class ReplyForm:
    """The grammar holds a reply to this, and the parser takes the reply apart by it."""

    thoughts: Thoughts
    tools: ToolUse
    syntax: CallSyntax
    tag_ids: Mapping[str, int]  # Of the tags that are one token. The same letters in other tokens are only text.
    hides_thoughts: bool = False
    follows_result: bool = False  # The last message is a tool's.

    @property
    def invites_calls(self) -> bool:
        """Whether the prompt may lead the model to write a call, which the grammar must then shape or prevent."""
        return bool(self.tools.shown) or self.follows_result
