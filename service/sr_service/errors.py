"""Why a server cannot start, and a hint for a mistyped name."""

import difflib
from collections.abc import Iterable


class StartError(Exception):
    """The worker cannot start. Each argument is one reason, with what to do."""

    def __str__(self) -> str:
        return "\n".join(self.args)


class UnknownSource(str):
    """A reason in a `StartError`: what was given as the model is no pack, checkpoint folder or hub id."""


def suggest(word: str, known: Iterable[str]) -> str:
    names = sorted(known)
    close = difflib.get_close_matches(word, names, 1)
    return f"did you mean {close[0]}?" if close else f"use one of {', '.join(names)}"
