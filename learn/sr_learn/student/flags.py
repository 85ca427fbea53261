"""The flags of `sr-learn --teacher`. This module does not import scikit-learn."""

import argparse
from pathlib import Path

from sr_commands.arguments import share
from sr_learn.errors import LearnError

DEFAULT_BUDGET = 0.02

_CLASSIFIER_FLAGS = {
    "label_column": "--label-column",
    "truncate": "--truncate",
    "first_tier": "--no-first-tier",
    "unfamiliar_share": "--unfamiliar-share",
}


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("a student, which needs no labels").add_argument
    add("--teacher", metavar="MODEL|URL", help="a decision model, or a System One server, whose answers are learned")
    add("--questions", type=Path, metavar="FILE", help="a System One questions object, in JSON")
    add(
        "--budget",
        type=share(least=1e-6, below_one=True),
        metavar="SHARE",
        help=f"the fraction of requests on which it may differ from the teacher (default: {DEFAULT_BUDGET})",
    )
    add("--teacher-model", metavar="NAME", help="which of a server's models teaches (default: its first)")


def check_flags(flags: argparse.Namespace, parser: argparse.ArgumentParser) -> None:
    if flags.teacher is None:
        for name in ("questions", "budget", "teacher_model"):
            if getattr(flags, name) is not None:
                raise LearnError(f"--{name.replace('_', '-')} requires --teacher; add that, or remove the flag")
        return
    for name, flag in _CLASSIFIER_FLAGS.items():
        if getattr(flags, name) != parser.get_default(name):
            raise LearnError(f"{flag} cannot be combined with --teacher; remove one of them")
    if flags.questions is None:
        raise LearnError("--teacher needs --questions; give a JSON file of the questions to learn")
    if flags.teacher_model is not None and not is_url(flags.teacher):
        raise LearnError(f"--teacher-model requires a URL as --teacher, not {flags.teacher}; remove it")


def is_url(teacher: str) -> bool:
    return teacher.lower().startswith(("http://", "https://"))
