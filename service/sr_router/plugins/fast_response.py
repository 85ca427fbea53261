"""Answer with a fixed text, and call no back end."""

from sr_router.plugins.plugin import DirectResponse, Outgoing, Plugin
from sr_router.schema.section import Name


class FastResponse(Plugin, kw_only=True):
    message: Name
    redact_history: bool = True  # Whether the answered message is redacted when a later turn resends it.

    async def apply(self, outgoing: Outgoing) -> DirectResponse:
        return DirectResponse(self.message)
