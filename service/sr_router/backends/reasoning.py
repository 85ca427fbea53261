"""Reasoning families: how a model is told to think, and how hard."""

from dataclasses import replace
from typing import Literal

import msgspec

from sr_router.chat.request import ChatRequest
from sr_router.schema.section import Faults, Name, Section
from sr_service.errors import suggest

Mode = Literal["enabled", "disabled", "adaptive"]
Switch = Literal["chat_template_kwargs", "reasoning_effort", "top_level_reasoning_effort", "reasoning_mode"]

_NO_EFFORT = msgspec.Raw(b'"none"')


class Reasoning(Section):
    unsupported = ("effort_flags",)

    family: Name | None = None
    type: Switch | None = None
    parameter: Name = "reasoning_effort"
    levels: list[Name] = []
    default: Name | None = None
    modes: list[Mode] = []
    default_mode: Mode = "enabled"
    disabled: Name | None = None  # The effort that means off.
    activation_parameter: Name | None = None
    silent_when_off: bool = False  # As in the flat layout, which sent nothing for "off".

    def faults(self) -> Faults:
        if bool(self.family) == bool(self.type):
            yield "", "give either a family, or a type and a parameter"
        elif self.type in ("chat_template_kwargs", "reasoning_mode") and not self.gives("parameter"):
            yield "parameter", "this key is missing; name the template's argument"

    def unimplemented(self) -> Faults:
        if self.family and self.family not in _FAMILIES:
            yield (
                "family",
                f"{self.family!r} is not built in; give a type and a parameter, or {suggest(self.family, _FAMILIES)}",
            )

    @property
    def rules(self) -> "Reasoning":
        return _FAMILIES.get(self.family or "", self)

    def incompatibility(self, on: bool, effort: str | None, mode: Mode | None) -> str | None:
        if not on and self.modes and "disabled" not in self.modes:
            return "always reasons; remove use_reasoning: false"
        if on and effort and self.levels and effort not in self.levels:
            return f"has no effort {effort!r}; set reasoning_effort to one of {', '.join(self.levels)}"
        if mode and mode not in (self.modes or ("enabled", "disabled", "adaptive")):
            return f"has no mode {mode!r}; use {', '.join(self.modes)}"
        return None

    def apply(self, request: ChatRequest, on: bool, effort: str | None, mode: Mode | None, hosted: bool) -> str | None:
        """Returns the effort that was set. `hosted` is a back end of OpenAI's own, which has no chat template."""
        if self.silent_when_off and not on:
            return None
        if self.activation_parameter:
            _put(request, self.activation_parameter, on, top_level=hosted)
        if self.type == "chat_template_kwargs":
            _put(request, self.parameter, on, top_level=False)
            if on and request.extras.fields.get("reasoning_effort") == _NO_EFFORT:
                request.drop("reasoning_effort")  # The caller's, with which llama.cpp would not think.
            return None
        if self.type == "reasoning_mode":
            wanted_mode = mode or self.default_mode
            _put(request, self.parameter, wanted_mode if on else "disabled", top_level=hosted)
            return None
        effort = self._effort(on, effort)
        if effort:
            request.drop("reasoning_effort")  # The caller's, which a back end might prefer.
            _put(request, self.parameter, effort, top_level=hosted or self.type == "top_level_reasoning_effort")
        return effort

    def outside_chat(self, request: ChatRequest) -> ChatRequest:
        """Other formats have a field of their own for an effort, so only a template's switch stays an argument."""
        if self.type != "reasoning_effort":
            return request
        arguments = {
            name: value for name, value in (request.template_arguments or {}).items() if name != self.parameter
        }
        return replace(request, template_arguments=arguments or None)

    @property
    def can_turn_off(self) -> bool:
        if self.type in ("chat_template_kwargs", "reasoning_mode") or self.activation_parameter:
            return True
        return self._effort(on=False, wanted=None) is not None

    def _effort(self, on: bool, wanted: str | None) -> str | None:
        if on:
            return wanted or self.default
        return self.disabled if self.type == "reasoning_effort" else None


def _put(request: ChatRequest, name: str, value: object, top_level: bool) -> None:
    if top_level:
        request.reasoning_fields = request.reasoning_fields | {name: value}
    else:
        request.template_arguments = (request.template_arguments or {}) | {name: value}


def _by_effort(levels: str, default: str, modes: list[Mode] | None = None, disabled: str | None = None) -> Reasoning:
    return Reasoning(
        type="reasoning_effort", levels=levels.split(), default=default, modes=modes or [], disabled=disabled
    )


_FAMILIES = {
    **dict.fromkeys(
        ("qwen3", "glm", "hunyuan", "gemma4"), Reasoning(type="chat_template_kwargs", parameter="enable_thinking")
    ),
    **dict.fromkeys(
        ("deepseek-v3.1", "deepseek-v3.2", "kimi-k2"), Reasoning(type="chat_template_kwargs", parameter="thinking")
    ),
    "gpt-oss": _by_effort("low medium high", "medium", modes=["enabled"]),
    "gpt": _by_effort("minimal low medium high xhigh max", "medium", disabled="none"),
    "deepseek": _by_effort("low high max", "high"),
}
