"""The finish reasons of backends, mapped to OpenAI's four. Proxies mix the formats' names, so one table serves all."""

from sr_packs.errors import brief
from sr_router.chat.events import Failure, Finish

_ALIASES = {
    "stop": ("stop", "end_turn", "stop_sequence", "eos", "eos_token"),
    "tool_calls": ("tool_calls", "tool_call", "tool_use", "function_call"),
    "length": (
        *("length", "max_tokens", "model_length", "model_context_window_exceeded"),
        *("pause_turn", "compaction", "repetition"),  # The backend stopped before the model ended its turn.
    ),
    "content_filter": ("content_filter", "refusal", "safety", "recitation", "sensitive"),
}
_REASON_BY_ALIAS = {alias: reason for reason, aliases in _ALIASES.items() for alias in aliases}


def normalize_finish_reason(backend_reason: str) -> str | None:
    """Return `None` for an error or an unknown reason. A suffix is ignored, as in `content_filter: RECITATION`."""
    return _REASON_BY_ALIAS.get(backend_reason.partition(":")[0].lower())


def parse_finish_reason(choice: int, backend_reason: str, stop_sequence: str | None) -> Finish | Failure:
    if reason := normalize_finish_reason(backend_reason):
        return Finish(choice, reason, stop_sequence)
    return Failure(f"generation ended with the finish reason {brief(backend_reason)}; try again")
