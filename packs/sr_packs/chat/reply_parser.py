"""Takes a chat reply apart as it comes: its thoughts, its content and its calls. How it is cut makes no difference."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from sr_packs.chat.reply_form import AFTER_THOUGHTS, END_THINK, THINK, ReplyForm


@dataclass
class Parts:
    """What a stretch of a reply holds."""

    reasoning: str = ""
    content: str = ""
    calls: dict[int, dict[str, Any]] = field(default_factory=dict)  # By index. An id and a name come only once.


class ReplyParser:
    """A state machine. Each state reads from the start of the unread text, and says whether it can go on.

    A call is well formed, because the grammar held the model to it. It may be cut short anywhere.
    """

    def __init__(self, form: ReplyForm) -> None:
        self._form = form
        self._heads = {form.syntax.head(tool.name): tool.name for tool in form.tools.callable}
        self._tags = {token: tag for tag, token in form.tag_ids.items()}
        self._tag_offsets: set[tuple[str, int]] = set()
        self._unread = ""
        self._offset = 0  # Of the unread text in the reply.
        self._is_last = False
        self._parts = Parts()
        self._call_count = 0
        self._nesting = _Nesting()
        starts = {"none": self._before_answer, "possible": self._before_thoughts, "begun": self._in_thoughts}
        self._state: Callable[[], bool] = starts[form.thoughts]

    @property
    def made_calls(self) -> bool:
        """Whether the reply has calls, and the last one's arguments are whole."""
        return self._call_count > 0 and self._nesting.depth == 0

    def note_token(self, token: int, offset: int) -> None:
        """To be told before the token's text is fed."""
        if tag := self._tags.get(token):
            # Half a character before the tag becomes U+FFFD, which its offset does not count.
            self._tag_offsets |= {(tag, offset), (tag, offset + 1)}

    def feed(self, text: str, is_last: bool) -> Parts:
        self._unread += text
        self._is_last = is_last
        self._parts = Parts()
        while self._unread and self._state():
            pass
        return self._parts

    def _before_thoughts(self) -> bool:
        blanks = len(self._unread) - len(self._unread.lstrip("\n"))
        if self._has_tag(THINK, blanks):
            self._take(blanks + len(THINK))
            return self._enter(self._at_thoughts)
        return not self._may_become(THINK, blanks) and self._enter(self._before_answer)

    def _at_thoughts(self) -> bool:
        if self._unread.startswith("\n"):
            self._take(1)
        return self._enter(self._in_thoughts)

    def _in_thoughts(self) -> bool:
        text, found = self._take_until(END_THINK)
        if not self._form.hides_thoughts:
            self._parts.reasoning += text
        return found and self._enter(self._after_thoughts)

    def _after_thoughts(self) -> bool:
        if self._may_become(AFTER_THOUGHTS):
            return False
        start = self._unread[: len(AFTER_THOUGHTS)]
        self._take(len(start) - len(start.lstrip("\n")))
        return self._enter(self._before_answer)

    def _before_answer(self) -> bool:
        syntax = self._form.syntax
        if syntax.opening or not self._heads:
            return self._enter(self._in_content)
        if syntax.lead in self._form.tag_ids:
            if self._may_become(syntax.lead):
                return False
            if self._has_tag(syntax.lead, 0):
                self._take(len(syntax.lead))
        return self._enter(self._in_head)

    def _in_content(self) -> bool:
        opening = self._form.syntax.opening
        if not (self._heads and opening):
            self._parts.content += self._take(len(self._unread))
            return False
        text, found = self._take_until(opening)
        self._parts.content += text
        return found and self._enter(self._in_head)

    def _in_head(self) -> bool:
        for head, name in self._heads.items():
            if self._unread.startswith(head):
                self._take(len(head))
                call = {"id": f"call_{uuid.uuid4().hex[:24]}", "type": "function"}
                self._parts.calls[self._call_count] = call | {"function": {"name": name, "arguments": ""}}
                self._call_count += 1
                self._nesting = _Nesting()
                return self._enter(self._in_arguments)
        is_unfinished = any(head.startswith(self._unread) for head in self._heads)
        return not is_unfinished and self._enter(self._in_content)

    def _in_arguments(self) -> bool:
        arguments = self._take(self._nesting.read(self._unread))
        call = self._parts.calls.setdefault(self._call_count - 1, {"function": {"arguments": ""}})
        call["function"]["arguments"] += arguments
        return self._nesting.depth == 0 and self._enter(self._between_calls)

    def _between_calls(self) -> bool:
        opening = self._form.syntax.opening
        return bool(opening) and self._take_until(opening)[1] and self._enter(self._in_head)

    def _enter(self, state: Callable[[], bool]) -> bool:
        self._state = state
        return True

    def _take(self, length: int) -> str:
        taken, self._unread = self._unread[:length], self._unread[length:]
        self._offset += length
        return taken

    def _take_until(self, tag: str) -> tuple[str, bool]:
        """The text that is sure to lie before the tag, and whether the tag was met. A newline before it is markup."""
        for start in range(len(self._unread)):
            tag_start = start + self._unread.startswith("\n", start)
            if self._has_tag(tag, tag_start):
                return self._take(tag_start + len(tag))[:start], True
            if self._may_become(tag, tag_start):
                return self._take(start), False
        return self._take(len(self._unread)), False

    def _has_tag(self, tag: str, start: int) -> bool:
        if not self._unread.startswith(tag, start):
            return False
        return tag not in self._form.tag_ids or (tag, self._offset + start) in self._tag_offsets

    def _may_become(self, markup: str, start: int = 0) -> bool:
        is_short = len(self._unread) - start < len(markup)
        return is_short and not self._is_last and markup.startswith(self._unread[start:])


@dataclass
class _Nesting:
    """Finds where a JSON object ends."""

    depth: int | None = None  # `None` before its first brace.
    in_string: bool = False
    is_escaped: bool = False

    def read(self, text: str) -> int:
        """How much of the text belongs to the object."""
        for index, character in enumerate(text):
            if self.is_escaped:
                self.is_escaped = False
            elif character == "\\":
                self.is_escaped = True
            elif character == '"':
                self.in_string = not self.in_string
            elif character in "{}" and not self.in_string:
                self.depth = (self.depth or 0) + (1 if character == "{" else -1)
                if self.depth == 0:
                    return index + 1
        return len(text)
