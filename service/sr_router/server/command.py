"""`sr-serve` as the front end."""

import argparse
import json
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from sr_commands.arguments import new_parser
from sr_commands.interruption import interruptible
from sr_commands.output import print_lines, print_problems
from sr_commands.status import NOT_READY, OK
from sr_router.config import json_schema, loading
from sr_router.config.management import READ_STATUS
from sr_router.config.root import Config
from sr_router.plan import management_access
from sr_router.plan.front_end_plan import Flags, compile_front
from sr_router.schema.problems import Problems
from sr_router.server import reports
from sr_router.server.run import PortFlags, serve
from sr_service.config.settings import RECEIVE_SECONDS, Timeout, flag, variable
from sr_service.errors import StartError
from sr_service.http import hosts, logs

_FOR_MODEL = {
    "revision": str,
    "device": str,
    "min_device_share": float,
    "dtype": str,
    "max_model_len": int,
    "max_num_seqs": int,
    "max_num_batched_tokens": int,
    "batch_window_ms": float,
    "student": str,
    "student_check_share": float,
}
_FOR_WORKERS = ("log_level", "log_format", "offline", "cache_dir")
_SHARED_VARIABLES = ("threads", "log_level", "log_format", "allowed_hosts", "receive_timeout_seconds")


def _within(least: int, most: int) -> Callable[[str], int]:
    def read(text: str) -> int:
        if not (text.isdecimal() and least <= int(text) <= most):
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {least} to {most}")
        return int(text)

    return read


def _host_names(text: str) -> list[str]:
    names = hosts.split_names(text)
    if problems := hosts.name_problems(names):
        raise argparse.ArgumentTypeError(problems[0])
    return names


def _timeout(text: str) -> float:
    try:
        return float(msgspec.convert(text, Timeout, strict=False))
    except msgspec.ValidationError as error:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds from 0.1 up") from error


def _parser() -> argparse.ArgumentParser:
    description = (
        "The front end: it owns listeners, keys and workers, and routes chat. "
        "SIGHUP reloads the file, and so does a POST to /api/v1/config/reload on the management port."
    )
    parser = new_parser("sr-serve", description, "sr-serve --config config.yaml", "sr-serve -e vllm-sr/d3-edge -dp 2")
    add = parser.add_argument
    port = _within(0, 65535)
    add("model", nargs="?", metavar="MODEL", help="the decision model, in place of the file's")
    add("--config", type=Path, metavar="FILE", help="config.yaml, in the v0.5, v0.3 or flat layout")
    add("-e", "--engine", action="store_true", help="Engine mode: serve only the native question API")
    instead = parser.add_mutually_exclusive_group()
    instead.add_argument("--dry-run", action="store_true", help="check the file, and print which workers would start")
    instead.add_argument("--status", action="store_true", help="print a running front end's mode and deployments")
    instead.add_argument("--config-schema", action="store_true", help="print config.yaml's JSON Schema, for an editor")
    add("--json", action="store_true", help="print either as JSON")
    add("--threads", type=_within(1, 2**20), metavar="N", help="the CPU budget; each managed worker gets half")
    add("--host", help="where there is no listener in a file (default: 127.0.0.1)")
    add("--port", type=port, metavar="N", help="likewise (default: 8899)")
    add("--management-port", type=port, metavar="N", help="default: the file's, else 8080")
    add(
        "--management-key-file",
        type=Path,
        metavar="FILE",
        help=f"holds a key that the management port asks for; ${management_access.KEY_VARIABLE} may hold one too",
    )
    add("--metrics-port", type=port, metavar="N", help="default: the file's, else 9190")
    add("--allowed-hosts", type=_host_names, default=[], metavar="NAMES", help="a proxy's host names, for every port")
    add(
        "--receive-timeout-seconds",
        type=_timeout,
        default=RECEIVE_SECONDS,
        metavar="N",
        help="for headers to arrive, or a body to go on (default: %(default)s)",
    )
    add("--log-level", choices=("debug", "info", "warning", "error"), default="info")
    add("--log-format", choices=("auto", "text", "json"), default="auto")
    add("--offline", action="store_true", default=None, help="export only from what is already downloaded")
    add("--cache-dir", metavar="DIR", help="where checkpoints are downloaded")
    model = parser.add_argument_group("the decision model's deployment")
    model.add_argument(
        "-dp", "--data-parallel-size", dest="replicas", type=_within(1, 64), metavar="N", help="replicas"
    )
    for name, kind in _FOR_MODEL.items():
        model.add_argument(flag(name), type=kind, metavar="N" if kind is not str else None)
    return parser


@interruptible("sr-serve")
def main(argv: Sequence[str] | None) -> int:
    options = _parse([*_flags_from_variables(), *(argv or ())])
    if options.pop("config_schema"):
        return print_lines([json.dumps(json_schema.build(), indent=1)])
    dry_run = options.pop("dry_run")
    status = options.pop("status")
    as_json = options.pop("json")
    port_flags = PortFlags(options.pop("allowed_hosts"), options.pop("receive_timeout_seconds"))
    for_model = _take(options, _FOR_MODEL)
    for_workers = _take(options, _FOR_WORKERS)
    flags = Flags(**options, for_model=for_model, for_workers=for_workers)
    try:
        if as_json and not (dry_run or status):
            raise StartError("--json is the form of a report; add --dry-run or --status, or use --log-format json")
        if status:
            return _print_status(flags, as_json)
        compile_plan = partial(compile_front, flags, os.environ)
        plan = compile_plan()
        if dry_run:
            report = reports.of_plan(plan)
            return print_lines([json.dumps(report, indent=2)] if as_json else reports.plan_lines(report))
        log_format = for_workers["log_format"]
        if log_format == "auto":
            log_format = "text" if sys.stderr.isatty() else "json"
        logs.configure(for_workers["log_level"], log_format)
        return serve(plan, compile_plan, port_flags)
    except StartError as error:
        return print_problems(error)


def _parse(arguments: Sequence[str]) -> dict[str, Any]:
    parser = _parser()
    options, others = parser.parse_known_intermixed_args(arguments)
    if others:
        parser.error(
            f"the front end does not take {' '.join(others)}; see sr-serve -e --help. "
            "A worker's flags, such as --check, go with sr-serve MODEL; here, give its settings as SR_ variables"
        )
    return vars(options)


def _flags_from_variables() -> list[str]:
    """A worker's variables that apply to the front end too. They come first, so that a flag beats them."""
    values = {name: os.environ.get(variable(name)) for name in _SHARED_VARIABLES}
    return [f"{flag(name)}={value}" for name, value in values.items() if value]


def _take(options: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """Remove these options, and return those that are set."""
    taken = {name: options.pop(name) for name in names}
    return {name: value for name, value in taken.items() if value is not None}


def _print_status(flags: Flags, as_json: bool) -> int:
    # Only the port and one key are needed, so the other secrets that the file refers to need not be set.
    problems = Problems(str(flags.config))
    config = loading.load(flags.config, os.environ, problems) if flags.config else Config()
    if config is None:
        raise StartError(*problems.errors)
    management = config.shared.services.management_api
    unread = Problems(problems.file)
    keys = management_access.read_keys(management, flags.management_key_file, flags.folder, os.environ, unread)
    key = next((key.text for key in keys if key.allows(READ_STATUS)), None)
    if key is None and unread.errors:
        raise StartError(*unread.errors)
    status = reports.fetch_status(replace(management, port=flags.management_port or management.port), key)
    print_lines([json.dumps(status, indent=2)] if as_json else reports.status_lines(status))
    return OK if status["ready"] else NOT_READY
