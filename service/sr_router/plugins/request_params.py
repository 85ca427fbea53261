"""Defaults and caps for a request's sampling fields."""

from sr_router.plugins.plugin import Outgoing, Plugin
from sr_router.schema.section import Count, Faults, Name


class RequestParams(Plugin, kw_only=True):
    default_max_tokens: Count | None = None
    max_tokens_limit: Count | None = None
    max_n: Count | None = None
    blocked_params: list[Name] = []

    def faults(self) -> Faults:
        for name in sorted({"model", "messages", "prompt", "stream"} & set(self.blocked_params)):
            yield "blocked_params", f"a request cannot do without {name}; remove it"

    async def apply(self, outgoing: Outgoing) -> None:
        for name in self.blocked_params:
            outgoing.request.drop(name)
        outgoing.request.blocked_fields = tuple(self.blocked_params)
        sampling = outgoing.request.sampling
        # A cap must also bind a caller who names no length.
        if not sampling.length:
            sampling.max_tokens = self.default_max_tokens or self.max_tokens_limit
        sampling.max_tokens = _capped(sampling.max_tokens, self.max_tokens_limit)
        sampling.max_completion_tokens = _capped(sampling.max_completion_tokens, self.max_tokens_limit)
        if sampling.min_tokens:
            sampling.min_tokens = _capped(sampling.min_tokens, self.max_tokens_limit)
        sampling.n = _capped(sampling.n, self.max_n)
        sampling.best_of = _capped(sampling.best_of, self.max_n)
        outgoing.request.is_capped = bool(self.default_max_tokens or self.max_tokens_limit or self.max_n)


def _capped(value: int | None, cap: int | None) -> int | None:
    if value is None or cap is None:
        return value
    # To llama.cpp and Ollama, a length under 1 means no limit.
    return min(value, cap) if value > 0 else cap
