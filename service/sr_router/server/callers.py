"""Who is calling, by the headers of a proxy that a listener trusts."""

from litestar.datastructures import Headers

from sr_router.chat.caller import Caller
from sr_router.config.authz import GROUPS_HEADER, USER_HEADER, IdentityHeaders
from sr_router.config.listeners import Listener
from sr_router.server.exchange import Exchange


def with_usual_names(headers: Headers, names: IdentityHeaders) -> Headers:
    """The proxy's own identity headers, renamed to the two that everything here reads."""
    usual = {names.user_id_header.lower(): USER_HEADER, names.user_groups_header.lower(): GROUPS_HEADER}
    if all(theirs == ours for theirs, ours in usual.items()):
        return headers
    # The proxy vouches only for the names that it sets, so a usual one could be the caller's forgery.
    forgeable = {USER_HEADER, GROUPS_HEADER} - usual.keys()
    kept = [(usual.get(name, name), value) for name, value in headers.items() if name not in forgeable]
    return Headers([(name.encode("latin-1"), value.encode("latin-1")) for name, value in kept])


def identify(listener: Listener, exchange: Exchange) -> Caller:
    if not listener.identity.trusts(exchange.peer):
        return Caller(exchange.key)
    lists = exchange.headers.getall(GROUPS_HEADER, [])
    groups = {group.strip() for listed in lists for group in listed.split(",")}
    return Caller(exchange.key, exchange.headers.get(USER_HEADER, ""), groups)
