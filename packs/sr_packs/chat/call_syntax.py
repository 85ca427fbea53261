"""How a model writes a call. Its chat template shows that, when it is given a conversation that has one."""

import json
from dataclasses import dataclass

from sr_packs.chat.template import Template
from sr_packs.errors import RequestError


@dataclass(frozen=True)
class CallSyntax:
    """A call is a JSON object with a name and arguments. It stands between two tags, or else is the whole reply."""

    arguments_key: str
    opening: str = ""
    closing: str = ""
    lead: str = ""  # A token that may come before a call that has no tags.

    def head(self, function: str) -> str:
        """What lies between the opening tag and the arguments."""
        gap = "\n" if self.opening else ""
        return f'{gap}{{"name": "{function}", "{self.arguments_key}": '

    @property
    def tail(self) -> str:
        """What lies between the arguments and the closing tag."""
        return "}\n" if self.closing else "}"

    def write(self, function: str, arguments: object) -> str:
        return (
            f"{self.opening}{self.head(function)}{json.dumps(arguments, ensure_ascii=False)}{self.tail}{self.closing}"
        )


HERMES = CallSyntax("arguments", "<tool_call>", "</tool_call>")  # Qwen2.5 and Qwen3.
LLAMA3 = CallSyntax("parameters", lead="<|python_tag|>")
# For a model with no syntax of its own. The prompt explains it, and the grammar holds the model to it.
PLAIN = CallSyntax("arguments")

_FUNCTION = "probed_function"
_ARGUMENTS = {"probed_argument": 1}
_DESCRIPTION = "probed description"
_RESULT = "probed result"


def of(template: Template) -> CallSyntax:
    """A template has a syntax only if it also writes the tools and their results."""
    schema = {"type": "object", "properties": {"probed_argument": {"type": "integer", "description": "A number."}}}
    tools = [{"type": "function", "function": {"name": _FUNCTION, "description": _DESCRIPTION, "parameters": schema}}]
    call = {"id": "call_0", "type": "function", "function": {"name": _FUNCTION, "arguments": _ARGUMENTS}}
    question = {"role": "user", "content": "?"}
    calling = {"role": "assistant", "content": "", "tool_calls": [call]}
    result = {"role": "tool", "content": _RESULT, "tool_call_id": "call_0", "name": _FUNCTION}
    try:
        before = template.render([question], {}, tools)
        after = template.render([question, calling, result], {}, tools)
    except RequestError:
        return PLAIN
    if _DESCRIPTION not in before or _RESULT not in after:
        return PLAIN
    if HERMES.write(_FUNCTION, _ARGUMENTS) in after:
        return HERMES
    if after.startswith(before + LLAMA3.write(_FUNCTION, _ARGUMENTS)):
        return LLAMA3
    return PLAIN
