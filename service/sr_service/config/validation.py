"""What a worker's settings and the front end's config share: bounded types, and msgspec's errors in plain words."""

from typing import Annotated

from msgspec import Meta, ValidationError

Name = Annotated[str, Meta(pattern=r"\S")]
Count = Annotated[int, Meta(ge=1, le=2**40)]
Size = Annotated[int, Meta(ge=0, le=2**40)]
Port = Annotated[int, Meta(ge=0, le=65535)]


def expectation(error: ValidationError) -> str:
    """What msgspec wanted, such as "Expected int >= 1". Callers quote the value, so the type it got is left out."""
    wanted, _, _ = str(error).partition(", got")
    return wanted.replace("`", "")
