"""The roles of a caller whose name and groups a trusted proxy has given."""

from collections.abc import Sequence
from typing import Literal

from sr_router.chat.caller import Caller
from sr_router.errors import RouterError
from sr_router.schema.section import Faults, Name, Section
from sr_router.signals.rule import Rule, SignalContext, SignalResult


class Subject(Section):
    kind: Literal["User", "Group"]
    name: Name

    def includes(self, caller: Caller) -> bool:
        return self.name == caller.user if self.kind == "User" else self.name in caller.groups


class RoleBinding(Section):
    name: Name
    role: Name
    subjects: list[Subject]
    description: str = ""

    def faults(self) -> Faults:
        if not self.origin.source.get("subjects"):
            yield "subjects", "the list is empty; give a User or a Group"


class RoleRule(Rule, kw_only=True):
    """Its name is the role's."""

    type = "authz"

    subjects: list[Subject]
    fail_open: bool = False  # Filled in from `global.services.authz`.

    async def read(self, context: SignalContext) -> SignalResult:
        caller = context.caller
        if caller.user:
            return SignalResult(any(subject.includes(caller) for subject in self.subjects))
        if self.fail_open:
            return SignalResult(False)
        message = "this model is routed by role, and the request names no user; call through your sign-in proxy"
        raise RouterError(403, "identity_required", message)


def rules_of(bindings: Sequence[RoleBinding]) -> list[RoleRule]:
    """One for each role, which several bindings may grant."""
    rules: dict[str, RoleRule] = {}
    for binding in bindings:
        rule = rules.setdefault(binding.role, RoleRule(name=binding.role, subjects=[], origin=binding.origin))
        rule.subjects.extend(binding.subjects)
    return list(rules.values())
