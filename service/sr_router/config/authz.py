"""`global.services.authz`: the headers that say who a caller is, and what becomes of a caller with none."""

from sr_router.credentials import CREDENTIAL_HEADERS
from sr_router.schema.section import Faults, HeaderName, Section

USER_HEADER = "x-authz-user-id"
GROUPS_HEADER = "x-authz-user-groups"


class IdentityHeaders(Section):
    user_id_header: HeaderName = USER_HEADER
    user_groups_header: HeaderName = GROUPS_HEADER

    def faults(self) -> Faults:
        if self.user_id_header.lower() == self.user_groups_header.lower():
            yield "user_groups_header", "this is the user's header too; give another"
        for key in ("user_id_header", "user_groups_header"):
            if getattr(self, key).lower() in CREDENTIAL_HEADERS:
                yield key, "this header holds a credential; give one that your proxy sets"


class Authz(Section):
    fail_open: bool = False  # Whether a caller with no name is routed, as one with no role.
    identity: IdentityHeaders = IdentityHeaders()
