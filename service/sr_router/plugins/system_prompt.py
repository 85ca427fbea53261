"""Put the operator's text ahead of the caller's system message, or in its place."""

from typing import Literal

from sr_packs.chat.conversation import Message, Text
from sr_router.plugins.plugin import Outgoing, Plugin
from sr_router.schema.section import Name


class SystemPrompt(Plugin, kw_only=True):
    system_prompt: Name
    mode: Literal["insert", "replace"] = "insert"

    async def apply(self, outgoing: Outgoing) -> None:
        request = outgoing.request
        outgoing.trace["system_prompt"] = request.has_roles  # A plain completion has no system message.
        if not request.has_roles:
            return
        if self.mode == "replace":
            request.messages = [message for message in request.messages if message.role not in ("system", "developer")]
        first = next((message for message in request.messages if message.role == "system"), None)
        if first:
            first.prepend_text(self.system_prompt, separator="\n\n")
        else:
            request.messages.insert(0, Message("system", [Text(self.system_prompt)]))
