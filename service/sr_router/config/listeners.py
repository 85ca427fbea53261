"""`listeners`: sockets, keys and grants."""

import ipaddress
import re
from typing import Annotated, Literal

from msgspec import Meta

from sr_router.schema.addresses import LOOPBACK
from sr_router.schema.section import Count, Faults, Name, Port, Seconds, Section
from sr_service.http import hosts

# As a browser writes it: in lower case, with no path, and without the scheme's own port.
_ORIGIN = re.compile(r"(?!http://.*:80$|https://.*:443$)[a-z][a-z0-9+.-]*://([a-z0-9_.-]+|\[[0-9a-f:]+\])(:\d+)?")


class HostChecked(Section, kw_only=True):
    """A port that checks `Host` and `Origin`."""

    allowed_hosts: list[Name] = []

    def faults(self) -> Faults:
        for problem in hosts.name_problems(self.allowed_hosts):
            yield "allowed_hosts", problem


class Grant(Section):
    """The models that a listener serves on one API."""

    models: list[Name] | None = None  # `None` is all.

    def faults(self) -> Faults:
        return self.blank("models")

    def allows(self, name: str) -> bool:
        return self.models is None or name in self.models


class NativeGrant(Grant):
    schema: Literal["vllm-sr/5.0", "vllm-sr/4.0"] = "vllm-sr/5.0"
    max_deadline_ms: Count = 600_000

    def unimplemented(self) -> Faults:
        if self.schema != "vllm-sr/5.0":
            yield "schema", "4.0's error bodies are not implemented; remove this key, and its requests are still read"


class Apis(Section):
    unsupported = ("images",)

    chat_completions: Grant | None = None
    responses: Grant | None = None
    messages: Grant | None = None
    systemone: NativeGrant | None = None
    embeddings: Grant | None = None
    rerank: Grant | None = None
    classify: Grant | None = None

    @property
    def chat_grants(self) -> dict[str, Grant]:
        """Those of the APIs whose requests are routed, by name."""
        grants = {"chat_completions": self.chat_completions, "responses": self.responses, "messages": self.messages}
        return {api: grant for api, grant in grants.items() if grant}

    @property
    def encoder_grants(self) -> dict[str, Grant]:
        """Those of the APIs that an encoder's deployment answers, by the surface that its card must have."""
        grants = {"embeddings": self.embeddings, "rerank": self.rerank, "classify": self.classify}
        return {api: grant for api, grant in grants.items() if grant}

    @property
    def deployment_grants(self) -> dict[str, Grant]:
        """All that name deployments by their public names, likewise by surface."""
        return ({"decisions": self.systemone} if self.systemone else {}) | self.encoder_grants


class Cors(Section):
    """The web pages that a browser may let call a listener."""

    allowed_origins: list[Name]
    max_age: Seconds = Seconds(600)  # For which a browser may keep the answer to a preflight.

    def faults(self) -> Faults:
        for origin in self.allowed_origins:
            if not _ORIGIN.fullmatch(origin):
                remedy = "write one such as https://app.example.com, in lower case, with no path, pattern or usual port"
                yield "allowed_origins", f"{origin!r} is not an origin as a browser sends it; {remedy}"

    def allows(self, origin: str) -> bool:
        return origin in self.allowed_origins


class ServerTls(Section):
    cert_file: Name
    key_file: Name


class Identity(Section):
    """Whose word is taken for the headers that say who the caller is."""

    trust_headers: bool = False
    trusted_peers: list[Name] = []

    def faults(self) -> Faults:
        yield from self.blank("trusted_peers")
        for peer in self.trusted_peers:
            try:
                ipaddress.ip_network(peer, strict=False)
            except ValueError:
                yield "trusted_peers", f"{peer!r} is not a network; write one such as 10.0.0.0/8"

    def trusts(self, address: str) -> bool:
        if not self.trust_headers:
            return False
        if not self.trusted_peers:
            return True
        caller = ipaddress.ip_address(address)
        return any(caller in ipaddress.ip_network(peer, strict=False) for peer in self.trusted_peers)


class Listener(HostChecked):
    name: str = ""
    address: Name = LOOPBACK
    port: Port = 8899
    timeout: Seconds = Seconds(300)
    api_keys: list[Annotated[str, Meta(pattern=r"\A\S+\Z")]] = []
    apis: Apis = Apis(chat_completions=Grant())
    tls: ServerTls | None = None
    identity: Identity = Identity()
    cors: Cors | None = None

    def faults(self) -> Faults:
        yield from super().faults()
        yield from self.blank("api_keys")

    @property
    def scheme(self) -> str:
        return "https" if self.tls else "http"

    @property
    def fixed(self) -> object:
        """What a reload cannot change."""
        return self.name, self.address, self.port, self.timeout, self.tls
