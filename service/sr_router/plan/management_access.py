"""The management port's keys, gathered from the file, the flag and the variable."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from sr_packs.text_files import decode_text
from sr_router.config.management import EVERYTHING, Management, Token
from sr_router.schema.problems import Problems
from sr_service.http import hosts

KEY_VARIABLE = "SR_MANAGEMENT_KEY"
_REMEDY = f"set {KEY_VARIABLE}, or give --management-key-file or global.services.management_api.auth"
_KEY = re.compile("[!-~]+")  # What a browser can put in a header.
_LONGEST_KEY = 4096


@dataclass(frozen=True)
class ManagementKey:
    text: str = field(repr=False)
    role: str
    permissions: Sequence[str]

    def allows(self, permission: str) -> bool:
        return permission in self.permissions or EVERYTHING in self.permissions


@dataclass(frozen=True)
class ManagementAccess:
    keys: Sequence[ManagementKey]  # With none, the port asks for none.
    playground_off: str | None  # Why no model may be reached through the port, if that is so.


def compile_access(
    management: Management, key_file: Path | None, folder: Path, environment: Mapping[str, str], problems: Problems
) -> ManagementAccess:
    keys = read_keys(management, key_file, folder, environment, problems)
    auth = management.auth
    if auth.mode == "bearer" and not (keys or auth.tokens):
        problems.error(auth.at("tokens"), f"bearer needs a key; add one such as {{env: MY_KEY}}, or set {KEY_VARIABLE}")
    if keys or auth.mode == "bearer" or _is_private(management.bind_address):
        return ManagementAccess(keys, None)
    message = (
        f"the management port is on {management.bind_address} with no key, so the playground and the routing preview "
        f"are off; {_REMEDY}"
    )
    problems.warn(management.at("bind_address"), message)
    return ManagementAccess(keys, message)


def read_keys(
    management: Management, key_file: Path | None, folder: Path, environment: Mapping[str, str], problems: Problems
) -> list[ManagementKey]:
    """Those that can be read. The others are reported. A token's file is found from `folder`."""
    beside_file = []
    if KEY_VARIABLE in environment:
        beside_file.append(Token(env=KEY_VARIABLE))
    if key_file:
        beside_file.append(Token(file=str(key_file.absolute())))
    keys = []
    for token in beside_file:
        try:
            keys.append(ManagementKey(_read(token, folder, environment), token.role, [EVERYTHING]))
        except ValueError as error:
            problems.errors.append(str(error))
    auth = management.auth
    for token in auth.tokens if auth.mode == "bearer" else []:
        try:
            permissions = auth.permissions.get(token.role, [])
            keys.append(ManagementKey(_read(token, folder, environment), token.role, permissions))
        except ValueError as error:
            problems.error(token.at(), str(error))
    return keys


def _read(token: Token, folder: Path, environment: Mapping[str, str]) -> str:
    """The error says where the key should be, and never what is there."""
    if token.file:
        source = str(folder / token.file)
        try:
            with Path(source).open("rb") as file:  # A bounded read, since `source` may be a device.
                text = decode_text(file.read(4 * _LONGEST_KEY))
        except UnicodeDecodeError:
            text = ""
        except OSError as error:
            raise ValueError(f"the management key cannot be read from {source} ({error.strerror})") from error
    else:
        source = f"${token.env}" if token.env else "this token"
        text = environment.get(token.env or "", "")
    key = text.strip()
    if not _KEY.fullmatch(key) or len(key) > _LONGEST_KEY:
        remedy = f"put one there, of up to {_LONGEST_KEY} ASCII characters with no space"
        raise ValueError(f"{source} holds no management key; {remedy}")
    return key


def _is_private(address: str) -> bool:
    try:
        return hosts.is_loopback(address)
    except (OSError, UnicodeError):  # A name that does not resolve is reported when the port is bound.
        return False
