"""The keys and certificates with which the front end calls others."""

import os
import ssl
from pathlib import Path

from sr_packs.text_files import read_text_file
from sr_router.schema.section import Faults, HeaderName, HeaderValue, Name, Section

CREDENTIAL_HEADERS = (
    "authorization",
    "proxy-authorization",
    "x-api-key",
    "api-key",
    "ocp-apim-subscription-key",
    "cookie",
)


class Auth(Section):
    header: HeaderName = "Authorization"
    prefix: HeaderValue = "Bearer"
    api_key_env: Name | None = None
    api_key_file: Name | None = None

    def faults(self) -> Faults:
        if self.api_key_env and self.api_key_file:
            yield "api_key_file", "api_key_env is given too; keep one"


class ClientTls(Section):
    ca_file: Name | None = None
    server_name: Name | None = None
    cert_file: Name | None = None
    key_file: Name | None = None
    insecure_skip_verify: bool = False


def auth_header(auth: Auth | None, inline_key: str | None = None) -> dict[str, str]:
    """A key's file is read on every call, so that it can be rotated. Raises `OSError` if there is no key."""
    if auth is None or not (inline_key or auth.api_key_env or auth.api_key_file):
        return {}
    if auth.api_key_file:
        source = auth.api_key_file
        stored_key = read_text_file(Path(auth.api_key_file))
    else:
        source = f"${auth.api_key_env}"
        stored_key = os.environ.get(auth.api_key_env or "", "")
    key = (inline_key or stored_key).strip()
    if not key or not key.isprintable():
        raise OSError(f"{source} holds no key on one line")
    return {auth.header: f"{auth.prefix} {key}".strip()}


def client_context(tls: ClientTls) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=tls.ca_file)
    if tls.cert_file:
        context.load_cert_chain(tls.cert_file, tls.key_file)
    if tls.insecure_skip_verify:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    return context
