"""The values that a caller puts in a request's `metadata`. Anyone can set them, so they grant nothing."""

import msgspec

from sr_router.schema.section import Faults, Name, Section
from sr_router.signals.rule import Rule, SignalContext, SignalResult


class ValueTest(Section):
    equals: str | None = None
    among: list[str] = msgspec.field(name="in", default_factory=list)
    exists: bool | None = None

    def faults(self) -> Faults:
        if sum(map(self.gives, ("equals", "in", "exists"))) != 1:
            yield "", "give exactly one of equals, in and exists"

    def __call__(self, value: object) -> bool:
        if self.exists is not None:
            return self.exists == (value is not None)
        return value is not None and value in (self.equals, *self.among)


class MetadataRule(Rule, kw_only=True):
    type = "metadata"

    key: Name
    predicate: ValueTest

    async def read(self, context: SignalContext) -> SignalResult:
        metadata = context.request.extras.fields.get("metadata")
        value = metadata.get(self.key) if isinstance(metadata, dict) else None
        return SignalResult(self.predicate(value))
