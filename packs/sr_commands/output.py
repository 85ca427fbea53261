"""Results go to the standard output, and problems to the standard error."""

import sys
from collections.abc import Iterable

from sr_commands import status


def print_lines(lines: Iterable[str]) -> int:
    for line in lines:
        encoding = sys.stdout.encoding  # A Windows code page may lack the letters of a path.
        printable = line.encode(encoding, "backslashreplace").decode(encoding)
        print(printable, flush=True)
    return status.OK


def print_problems(error: Exception, command: str = "sr-serve") -> int:
    """Each argument of our own errors is one problem."""
    problems = [error] if isinstance(error, OSError) else error.args
    for problem in problems:
        print(f"{command}: {problem}", file=sys.stderr)
    return status.FAILED


def megabytes(size: int) -> str:
    return f"{size / 1e6:,.0f} MB" if size >= 10e6 else f"{size / 1e6:.1f} MB"
