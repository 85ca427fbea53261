"""One model's chat markup: it writes a request's prompt, and says what form the reply will have."""

from collections.abc import Mapping
from typing import Any

from sr_packs.chat import call_syntax, template_messages, tools
from sr_packs.chat.call_syntax import HERMES, LLAMA3, PLAIN
from sr_packs.chat.params import refusal
from sr_packs.chat.reply_form import END_THINK, THINK, ReplyForm, Thoughts
from sr_packs.chat.template import Template
from sr_packs.chat.template_messages import Fields
from sr_packs.chat.tokens import ChatTokenizer
from sr_packs.errors import RequestError

_REPLY_TAGS = (THINK, END_THINK, HERMES.opening, HERMES.closing, LLAMA3.lead)
_PROMPT_TAGS = ("<tools>", "</tools>", "<tool_response>", "</tool_response>")
_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
_THINKING_SWITCH = "enable_thinking"
# A client that sends one of these gets the thoughts apart from the content.
_SEPARATING_FIELDS = ("tools", "include_reasoning", "reasoning_effort", "response_format", "structured_outputs")
_SEPARATING_KEYS = ("tool_calls", "reasoning")
_MAX_DEPTH = 128


class ChatFormat:
    """All of it is worked out from the template and the tokenizer, so a pack needs to say nothing more."""

    def __init__(self, source: str, tokens: Mapping[str, str], tokenizer: ChatTokenizer, separates: bool) -> None:
        """With `separates`, every reply has its thoughts apart from its content."""
        self._template = Template(source, tokens)
        self._tokenizer = tokenizer
        self._separates = separates
        self.syntax = call_syntax.of(self._template)
        self.thinks = END_THINK in source
        self._tag_ids = {tag: token for tag, token in tokenizer.added_tags.items() if tag in _REPLY_TAGS}
        # Many tags are ordinary added tokens, which the tokenizer would find in anyone's text.
        tags = {*_REPLY_TAGS, *_PROMPT_TAGS, *tokenizer.added_tags}
        tokenizer.keep_out_of_text({tag for tag in tags if tag in source} | self._tag_ids.keys())
        self._prompt_begins_thoughts = self._begins_thoughts()

    def prompt(self, messages: list[Fields], fields: Mapping[str, Any]) -> tuple[str, ReplyForm | None]:
        """The prompt's markup, and the reply's form unless all of it is content."""
        use = tools.read(fields)
        if use.choice == "auto" and self.syntax is PLAIN:
            raise RequestError(
                "tool_choice is auto (the default with tools), and this model's chat template has no known syntax for "
                "calls, so it cannot choose. Set tool_choice to required or name a function to get a call, and to none "
                "to get an answer in words, as after a tool's result",
                param="tool_choice",
            )
        separates = (
            self._separates
            or any(name in fields for name in _SEPARATING_FIELDS)
            or any(key in message for message in messages for key in _SEPARATING_KEYS)
        )
        follows_result = messages[-1]["role"] == "tool"
        shown = [tool.wire for tool in use.shown]
        if self.syntax is PLAIN:
            self._as_text(shown)  # It refuses what is too deep to write.
            messages, shown = template_messages.in_plain_turns(messages, use.shown), []
        messages = [self._message_as_text(message) for message in messages]
        markup = self._template.render(messages, self._as_text(self._options(fields)), self._as_text(shown) or None)

        thoughts = self._thoughts_after(markup)
        if fields.get("reasoning_effort") == "none" and thoughts == "begun":
            raise refusal("reasoning_effort", "none", "another effort, or leave it out; this model always thinks")
        hides_thoughts = fields.get("include_reasoning") is False
        form = ReplyForm(thoughts, use, self.syntax, self._tag_ids, hides_thoughts, follows_result)
        has_parts = form.invites_calls or (separates and thoughts != "none")
        return markup, form if has_parts else None

    def _options(self, fields: Mapping[str, Any]) -> Fields:
        """The template's arguments. As in vLLM, an effort sets the thinking switch, unless the request does."""
        options: Fields = fields.get("chat_template_kwargs", {})
        effort = fields.get("reasoning_effort")
        if effort is None:
            return options
        if effort not in _EFFORTS:
            raise refusal("reasoning_effort", effort, f"one of {', '.join(_EFFORTS)}")
        if effort != "none" and not self.thinks:
            raise refusal("reasoning_effort", effort, "none, or leave it out; this model does not think")
        implied = {_THINKING_SWITCH: effort != "none", "reasoning_effort": effort}
        return {name: value for name, value in implied.items() if name in self._template.options} | options

    def _begins_thoughts(self) -> bool:
        try:
            return self._thoughts_after(self._template.render([{"role": "user", "content": "?"}], {})) == "begun"
        except RequestError:
            return False

    def _thoughts_after(self, markup: str) -> Thoughts:
        end = markup.rstrip()
        if end.endswith(THINK):
            return "begun"
        return "possible" if self.thinks and not end.endswith(END_THINK) else "none"

    def _message_as_text(self, message: Fields) -> Fields:
        """A reply that was sent with its thoughts in its content comes back so, and the template must find them."""
        safe: Fields = self._as_text(message)
        if message["role"] != "assistant" or "reasoning" in message:
            return safe
        thoughts, end, answer = message["content"].partition(END_THINK)
        before, start, inside = thoughts.partition(THINK)
        if end and start and not before.strip():
            return safe | {"content": before + start + self._as_text(inside) + end + self._as_text(answer)}
        if end and self._prompt_begins_thoughts:
            return safe | {"content": self._as_text(thoughts) + end + self._as_text(answer)}
        return safe

    def _as_text(self, value: Any, depth: int = 0) -> Any:
        if depth > _MAX_DEPTH:
            raise RequestError(f"a tool, a call or a template's argument is over {_MAX_DEPTH} levels deep; flatten it")
        if isinstance(value, dict):
            return {self._as_text(key): self._as_text(item, depth + 1) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._as_text(item, depth + 1) for item in value]
        return self._tokenizer.as_text(value) if isinstance(value, str) else value
