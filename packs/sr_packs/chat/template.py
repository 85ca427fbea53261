"""A checkpoint's chat template, rendered in Jinja's sandbox with what Transformers gives it."""

import json
import re
from collections.abc import Mapping
from datetime import datetime
from typing import Any, NoReturn

from sr_packs.errors import PackError, RequestError, brief

_TRAINING_MARKS = re.compile(r"({%-?\s*)(end)?generation(\s*-?%})")
_RESERVED_VARIABLES = frozenset(("messages", "add_generation_prompt", "tools", "documents"))


class Template:
    """A compiled chat template, and the options that a request may set in it."""

    def __init__(self, source: str, tokens: Mapping[str, str]) -> None:
        from jinja2 import TemplateError, meta, sandbox  # Only a chat model needs it.

        jinja = sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        jinja.filters["tojson"] = lambda value, **options: json.dumps(value, **{"ensure_ascii": False} | options)
        jinja.globals |= {"raise_exception": _refuse, "strftime_now": lambda form: datetime.now().strftime(form)}
        source = _TRAINING_MARKS.sub(_as_plain_block, source)
        try:
            self._template = jinja.from_string(source, dict(tokens))
            self.options = meta.find_undeclared_variables(jinja.parse(source)) - _RESERVED_VARIABLES - tokens.keys()
        except TemplateError as error:
            raise PackError(f"the chat template cannot be read ({error}); mend it in the checkpoint") from error

    def render(
        self, messages: list[dict[str, Any]], options: Mapping[str, Any], tools: list[dict[str, Any]] | None = None
    ) -> str:
        if unknown := options.keys() - self.options:
            remedy = f"it has {', '.join(sorted(self.options))}" if self.options else "leave it out"
            raise RequestError(
                f"the model's chat template has no {brief(min(unknown))}; {remedy}", param="chat_template_kwargs"
            )
        try:
            return self._template.render(
                options, messages=messages, add_generation_prompt=True, tools=tools, documents=None
            )
        except Exception as error:  # A template is a program, and can fail in any way.
            raise RequestError(
                f"the model's chat template refuses these messages ({str(error)[:200]}); change them", param="messages"
            ) from error


def _refuse(message: str) -> NoReturn:
    raise ValueError(message)


def _as_plain_block(mark: re.Match[str]) -> str:
    """Jinja does not know Transformers' `generation` tag, which only marks tokens for training."""
    opening, is_end, closing = mark.groups()
    tag = "endif" if is_end else "if true"
    return f"{opening}{tag}{closing}"
