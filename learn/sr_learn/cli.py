"""The `sr-learn` command. Imports without the `learn` extra, so that it can print the install command."""

import argparse
import logging
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from sr_commands import arguments, status
from sr_commands.interruption import interruptible
from sr_commands.output import print_problems
from sr_learn.embedding import DEFAULT_EMBEDDER
from sr_learn.errors import LearnError
from sr_learn.examples import ExamplesError, add_column_flags
from sr_learn.student import flags as student_flags
from sr_packs.errors import PackError
from sr_packs.extras import install_command


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return ("warning: " if record.levelno == logging.WARNING else "") + super().format(record)


def _build_parser() -> argparse.ArgumentParser:
    parser = arguments.new_parser(
        "sr-learn",
        "Turn labelled texts into a pack that sr-serve can serve. With --teacher, learn a student from plain texts.",
        "sr-learn tickets.csv",
        "sr-learn texts.csv --teacher d3-edge --questions questions.json",
    )
    add = parser.add_argument
    add("file", type=Path, metavar="FILE", help="CSV, TSV, JSON Lines or XLSX, with a text and a label on each row")
    add("--embedder", default=DEFAULT_EMBEDDER, metavar="MODEL", help="a pack, hub id or path (default: %(default)s)")
    add("--output", type=Path, metavar="DIR", help="the pack's directory (default: in the store, named after FILE)")
    add_column_flags(parser)
    add("--truncate", action="store_true", help="learn from the start of a text that is too long for the embedder")
    arguments.add_threads(parser)
    arguments.add_download_flags(parser)

    add = parser.add_argument_group("learning from labels").add_argument
    add("--no-first-tier", dest="first_tier", action="store_false", help="run the encoder on every text")
    add(
        "--unfamiliar-share",
        type=arguments.share(below_one=True),
        default=0.1,
        metavar="SHARE",
        help="the fraction of in-distribution texts that may be flagged unfamiliar (default: %(default)s)",
    )
    student_flags.add_flags(parser)
    return parser


@interruptible("sr-learn")
def main(argv: Sequence[str] | None) -> int:
    flags = _build_parser().parse_args(argv)
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter())
    logging.basicConfig(handlers=[handler])
    logging.getLogger("sr_learn").setLevel(logging.INFO)
    arguments.apply_download_flags(flags.offline, flags.cache_dir)
    try:
        _run_command(flags)
    except BrokenPipeError:
        raise
    except (LearnError, ExamplesError, PackError, OSError) as error:
        return print_problems(error, "sr-learn")
    return status.OK


def _run_command(flags: argparse.Namespace) -> None:
    if not find_spec("sklearn"):
        raise LearnError(f"learning needs scikit-learn; run: {install_command('learn')}")
    student_flags.check_flags(flags, _build_parser())
    if flags.teacher is None:
        from sr_learn.labels.command import run_command
    else:
        from sr_learn.student.command import run_command
    run_command(flags)
