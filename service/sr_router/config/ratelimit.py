"""`global.services.ratelimit`: how much each caller may ask in a window of time."""

from typing import Literal

from sr_router.schema.section import Faults, Name, Section, Size

ANY = ("", "*")
UNIT_SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400}


class Match(Section):
    user: str = ""
    group: str = ""
    model: str = ""
    api_key: Name | None = None  # One of a listener's keys, or `*` for each. The rule then counts by key.


class LimitRule(Section):
    name: Name
    unit: Literal["second", "minute", "hour", "day"] = "minute"
    match: Match = Match()
    # 0 is no limit.
    requests_per_unit: Size = 0
    tokens_per_unit: Size = 0


class Limiter(Section):
    type: Literal["local-limiter", "envoy-ratelimit"]
    rules: list[LimitRule] = []
    # Envoy's service, which is refused.
    address: str = ""
    domain: str = ""

    def faults(self) -> Faults:
        for key in ("address", "domain"):
            if self.type == "local-limiter" and self.gives(key):
                yield key, "this is for envoy-ratelimit; remove it"

    def unimplemented(self) -> Faults:
        if self.type != "local-limiter":
            yield "type", f"{self.type} is not implemented; use local-limiter"


class RateLimit(Section):
    fail_open: bool = False  # Whether a call is let through when there is no room to count it.
    providers: list[Limiter] = []

    @property
    def rules(self) -> list[LimitRule]:
        return [rule for provider in self.providers for rule in provider.rules]
