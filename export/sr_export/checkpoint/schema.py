"""What the schemas of a checkpoint's config files share."""

from typing import Annotated

import msgspec

from sr_export.errors import ExportError

Size = Annotated[int, msgspec.Meta(gt=0)]


def require(name: str, value: object, *implemented: object) -> None:
    """Reject a setting that a builder does not implement: the pack would load and give wrong outputs."""
    if value not in implemented:
        choices = " or ".join(map(repr, implemented))
        raise ExportError(f"{name} is {value!r}, which is not implemented; export a model that has {choices}")
