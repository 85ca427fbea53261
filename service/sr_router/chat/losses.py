"""What a request loses on its way to a back end: warnings for what is harmless, and refusals for the rest."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from sr_router.errors import RouterError

_MOST_WARNINGS = 32
_FIELD_NAME = re.compile(r"[a-z_]{1,48}")


class Losses:
    """The record of one request for one back end."""

    def __init__(self, api_format: str, allowed: Collection[str] = ()) -> None:
        self.warnings: list[str] = []
        self._back_end = f"this model's back end (api_format {api_format})"
        self._allowed = allowed

    def dropped(self, field: str) -> None:
        self._warn(f"dropped;{field}")

    def approximated(self, field: str) -> None:
        self._warn(f"approximated;{field}")

    def generated(self, field: str) -> None:
        self._warn(f"generated;{field}")

    def drop_rest(self, fields: Mapping[str, Any], place: str, *carried: str) -> None:
        """Warn of each field of a wire object that says something, and is not among those `carried`."""
        for key, value in fields.items():
            if value and key not in carried:
                # The key is the caller's text, and goes into a header.
                self.dropped(f"{place}.{key if _FIELD_NAME.fullmatch(key) else '*'}")

    def unsupported(self, what: str, param: str, remedy: str = "remove it") -> RouterError:
        message = f"{self._back_end} cannot take {what}; {remedy}, or ask for another model"
        return RouterError(400, "unsupported_capability", message, param)

    def lossy(self, what: str, param: str, remedy: str) -> RouterError:
        return RouterError(400, "lossy_translation", f"{self._back_end} would lose {what}; {remedy}", param)

    def allows(self, loss: str) -> bool:
        return loss in self._allowed

    def require_allowed(self, loss: str, what: str) -> None:
        """For a loss that changes a meaning, and that the operator may choose to accept."""
        if not self.allows(loss):
            raise self.lossy(what, loss, f"to accept that, add {loss} to global.router.allow_lossy_translation")

    def _warn(self, warning: str) -> None:
        if warning not in self.warnings and len(self.warnings) < _MOST_WARNINGS:
            self.warnings.append(warning)
