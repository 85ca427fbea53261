"""The entry points. Importing a command takes about a second, and Ctrl-C must work during that too."""

import os
import sys
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from typing import NoReturn

from sr_commands import status
from sr_commands.interruption import stop_signals_go_to


def start(module: str, argv: Sequence[str] | None = None) -> int:
    with stop_signals_go_to(lambda *_: os._exit(status.INTERRUPTED)):  # There is nothing to clean up.
        ended: int = import_module(module).main(argv)
        if ended == status.INTERRUPTED:
            exit_now(ended)
    return ended


def exit_now(ended: int) -> NoReturn:
    """A normal exit would wait for every thread, such as one that is loading a model or downloading it."""
    try:
        sys.stderr.flush()
        sys.stdout.flush()
    finally:
        os._exit(ended)


ask = partial(start, "sr_service.cli.ask")
evaluate = partial(start, "sr_eval.cli")
export = partial(start, "sr_export.cli")
learn = partial(start, "sr_learn.cli")
packs = partial(start, "sr_packs.cli")
serve = partial(start, "sr_router.cli")
