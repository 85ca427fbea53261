"""`sr-serve`: the one place that chooses between a worker and the front end."""

import sys
from collections.abc import Sequence
from itertools import pairwise

_FRONT_END_FLAGS = ("--config", "--config-schema", "-e", "--status")
_WORKERS_ENGINES = ("auto", "onnxruntime", "native")


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    # Imported late, so that a worker holds none of the front end.
    if _is_for_front_end(arguments):
        from sr_router.server.command import main as chosen
    else:
        from sr_service.cli.serve import main as chosen
    return chosen(arguments)


def _is_for_front_end(arguments: Sequence[str]) -> bool:
    for argument, following in pairwise([*arguments, ""]):
        if argument.partition("=")[0] in _FRONT_END_FLAGS:
            return True
        # Upstream's worker has --engine with a value, and its front end without.
        if argument == "--engine" and following not in _WORKERS_ENGINES:
            return True
    return False
