"""`global.services.management_api`: where the management port is, and who may use it."""

from typing import Literal

from sr_router.config.listeners import HostChecked
from sr_router.schema.addresses import LOOPBACK
from sr_router.schema.section import Faults, Name, Port, Section
from sr_service.errors import suggest

# Upstream's permissions that a route here asks for. A role may list its others, which open nothing.
READ_STATUS = "ready.read"
READ_CONFIG = "config.read"
READ_TRAFFIC = "metrics.read"
ASK_MODELS = "classify.invoke"
RELOAD = "config.write"
EVERYTHING = "*"

_VIEWER = [READ_STATUS, READ_CONFIG, READ_TRAFFIC, ASK_MODELS]
_USUAL_ROLES = {"viewer": _VIEWER, "operator": [*_VIEWER, RELOAD], "admin": [EVERYTHING]}


class Token(Section):
    """Where one key is kept."""

    env: Name | None = None
    file: Name | None = None
    role: Name = "admin"

    def faults(self) -> Faults:
        if bool(self.env) == bool(self.file):
            yield "env", "say where the key is, with either env or file"


class ManagementAuth(Section):
    mode: Literal["disabled", "bearer"] = "disabled"
    tokens: list[Token] = []
    roles: dict[Name, list[Name]] = {}

    @property
    def permissions(self) -> dict[str, list[str]]:
        """By role. As upstream, a file's own roles take the place of all the usual ones."""
        return self.roles or _USUAL_ROLES

    def faults(self) -> Faults:
        if self.tokens and not self.gives("mode"):
            yield "mode", "without it the tokens would not be asked for; write mode: bearer, or mode: disabled"
        for token in self.tokens:
            if token.role not in self.permissions:
                yield "tokens", f"there is no role {token.role!r}; {suggest(token.role, self.permissions)}"


class Management(HostChecked):
    bind_address: Name = LOOPBACK
    port: Port = 8080
    auth: ManagementAuth = ManagementAuth()

    @property
    def fixed(self) -> object:
        """What a reload cannot change."""
        return self.bind_address, self.port, self.allowed_hosts
