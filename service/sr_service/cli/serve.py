"""`sr-serve` as a worker: from flags to a plan, and from the plan to a report or a running server."""

import argparse
import json
import os
from collections.abc import Sequence
from typing import Literal, get_args, get_origin, get_type_hints

import msgspec

from sr_commands import status
from sr_commands.arguments import new_parser
from sr_commands.interruption import interruptible
from sr_commands.output import print_lines, print_problems
from sr_packs.errors import PackError
from sr_providers import ProviderError
from sr_service.cli import reports
from sr_service.cli.check import Check
from sr_service.cli.server import serve
from sr_service.config.plan import compile_plan
from sr_service.config.settings import NOT_OFFERED, ModelSettings, ProcessSettings, flag
from sr_service.errors import StartError
from sr_service.http import logs


def parser() -> argparse.ArgumentParser:
    parser = new_parser(
        "sr-serve",
        "Serve packs over HTTP. A setting may also be an environment variable, such as SR_THREADS for --threads. "
        "With --config or -e, sr-serve is the front end instead: see sr-serve -e --help.",
        "sr-serve",
        "sr-serve vllm-sr/d3-edge --threads 4 --port 8100",
    )
    add = parser.add_argument
    add(
        "arguments",
        nargs="*",
        metavar="MODEL",
        help="a pack folder, a name in the store, or a hub id[@revision] or checkpoint folder to export first "
        "(default: the store, or the starter if that is empty)",
    )
    add("--models", metavar="FILE", help="a YAML list of models, each with its own settings")
    add("--revision", metavar="R", help="the revision of a single MODEL")
    add("--served-model-name", metavar="NAME", help="the name of a single MODEL in requests")
    instead = parser.add_argument_group("instead of serving").add_mutually_exclusive_group()
    instead.add_argument("--dry-run", action="store_true", help="print the plan, with each value's origin")
    instead.add_argument(
        "--check", action="store_true", help="try the packs on their device, and print a report to share"
    )
    instead.add_argument("--list-devices", action="store_true", help="show the devices here, and how to install others")
    add("--json", action="store_true", help="print the plan of --dry-run as JSON")
    _add_settings(parser.add_argument_group("each model"), ModelSettings)
    _add_settings(parser.add_argument_group("the process"), ProcessSettings)
    add("--supervised", action="store_true", help=argparse.SUPPRESS)  # By a front end.
    for name in NOT_OFFERED:
        add(flag(name), help=argparse.SUPPRESS)
    return parser


def _add_settings(group: argparse._ArgumentGroup, schema: type[msgspec.Struct]) -> None:
    """Values stay as they were typed: the plan checks them, so that it can report every problem at once."""
    defaults = schema()
    for name, hint in get_type_hints(schema, include_extras=True).items():
        kind, *_, meta = get_args(hint)
        about = meta.description
        if default := getattr(defaults, name):
            about += f" (default: {default})"
        if kind in (bool, bool | None):
            group.add_argument(flag(name), action=argparse.BooleanOptionalAction, help=about)
        elif get_origin(kind) is dict:
            group.add_argument(flag(name), action="append", metavar="NAME=N", help=about)
        elif get_origin(kind) is Literal:
            group.add_argument(flag(name), metavar="|".join(get_args(kind)), help=about)
        elif kind in (str, str | None):
            group.add_argument(flag(name), metavar=name.upper(), help=about)
        else:
            group.add_argument(flag(name), metavar="N", help=about)


@interruptible("sr-serve")
def main(argv: Sequence[str] | None) -> int:
    flags = vars(parser().parse_intermixed_args(argv))
    # These choose what to do. The flags that remain are settings, and go to the plan.
    arguments = flags.pop("arguments")
    as_json = flags.pop("json")
    dry_run = flags.pop("dry_run")
    check = flags.pop("check")
    list_devices = flags.pop("list_devices")
    supervised = flags.pop("supervised")
    try:
        if as_json and not dry_run:
            raise StartError("--json is the form of the plan; add --dry-run, or use --log-format json")
        if list_devices:
            return print_lines(reports.device_lines())
        if check:
            checking = Check(arguments, flags, os.environ)
            print_lines(checking.lines())
            return print_problems(StartError(*checking.failures)) if checking.failures else status.OK
        plan = compile_plan(arguments, flags, os.environ)
        if dry_run:
            report = reports.of_plan(plan)
            return print_lines([json.dumps(report, indent=2)] if as_json else reports.plan_lines(report))
        logs.configure(plan.process.log_level, plan.process.log_format)
        return serve(plan, supervised)
    except (StartError, PackError, ProviderError) as error:
        return print_problems(error)
