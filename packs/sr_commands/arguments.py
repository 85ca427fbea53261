"""The parser that every command starts from, and the flags and kinds of value that several have."""

import argparse
import math
import os
import textwrap
from collections.abc import Callable
from typing import Any


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any) -> None:
        print(f"{parser.prog.split()[0]} {version('sr-onnx')}")
        parser.exit()


def version(package: str) -> str:
    from importlib import metadata  # It is slow to import, and a start does without it.

    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "(not installed)"


def new_parser(command: str, description: str, *examples: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=command,
        description=textwrap.fill(description, 78, break_on_hyphens=False),
        epilog="\n  ".join(["examples:", *examples]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action=_Version, nargs=0, default=argparse.SUPPRESS, help="print the version")
    return parser


def add_threads(parser: argparse.ArgumentParser) -> None:
    """For a command that runs models and serves none. A server's plan reads the same flag and variable."""
    default = os.environ.get("SR_THREADS") or None
    about = "how many cores to keep busy (default: SR_THREADS, else every core)"
    parser.add_argument("--threads", type=count, default=default, metavar="N", help=about)


def add_download_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--offline", action="store_true", help="export only from what is already downloaded")
    parser.add_argument("--cache-dir", metavar="DIR", help="where checkpoints are downloaded")


def apply_download_flags(offline: bool, cache_dir: str | None) -> None:
    """The Hub's client reads these variables on import, in this process or in an exporter that it starts."""
    if offline:
        os.environ["HF_HUB_OFFLINE"] = "1"
    if cache_dir:
        os.environ["HF_HUB_CACHE"] = cache_dir


def count(text: str) -> int:
    if not (text.isdecimal() and int(text) > 0):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 up")
    return int(text)


def share(*, least: float = 0, below_one: bool = False) -> Callable[[str], float]:
    def read(text: str) -> float:
        try:
            number = float(text)
        except ValueError:
            number = math.nan
        if not least <= number <= 1 or (below_one and number == 1):
            most = "under 1" if below_one else "1"
            percent = number if 1 < number < 100 else 2
            remedy = f"write {percent:g}% as {percent / 100:g}"
            raise argparse.ArgumentTypeError(f"{text!r} is not a share from {least:g} to {most}; {remedy}")
        return number

    return read
