"""Add, set and delete headers on the request to the back end."""

from sr_router.plugins.plugin import Outgoing, Plugin
from sr_router.schema.section import Faults, HeaderName, HeaderValue, Section


class _Header(Section):
    name: HeaderName
    value: HeaderValue

    def faults(self) -> Faults:
        if self.name.lower() in ("content-length", "content-encoding", "transfer-encoding", "connection"):
            yield "name", f"{self.name} describes the message itself; remove it"


class HeaderMutation(Plugin, kw_only=True):
    add: list[_Header] = []
    update: list[_Header] = []
    delete: list[HeaderName] = []

    @property
    def written(self) -> list[tuple[str, str]]:
        return [(header.name, header.value) for header in (*self.add, *self.update)]

    async def apply(self, outgoing: Outgoing) -> None:
        for name in self.delete:
            outgoing.headers.popall(name, None)
        outgoing.headers.extend([(header.name, header.value) for header in self.add])
        outgoing.headers.update({header.name: header.value for header in self.update})
