"""`sr-ask`: one question, or a file of requests, with no server."""

import argparse
import asyncio
import json
import os
import sys
from collections.abc import Sequence
from typing import Any, BinaryIO

import msgspec
from tqdm import tqdm

from sr_commands import arguments, status
from sr_commands.interruption import interruptible
from sr_commands.output import print_problems
from sr_commands.progress import working_on
from sr_packs.errors import PackError, RequestError
from sr_packs.json_keys import reject_duplicate_keys
from sr_packs.text_files import decode_text
from sr_providers import ProviderError
from sr_service.api.errors import WorkerError
from sr_service.cli import in_process
from sr_service.cli.threads import without_waiting_for_threads
from sr_service.config import model_sources
from sr_service.config.plan import Plan, compile_plan
from sr_service.config.settings import SETTING_NAMES, flag
from sr_service.engine.worker import Worker
from sr_service.errors import StartError
from sr_service.http import bodies, logs

_SETTINGS = ("threads", "device", "max_model_len")


def parser() -> argparse.ArgumentParser:
    parser = arguments.new_parser(
        "sr-ask",
        "Ask a model one question, or a file of requests, with no server.",
        'sr-ask "Does the customer ask for a refund?" --state "I want my money back."',
        "sr-ask --requests requests.jsonl --model d3-edge > replies.jsonl",
    )
    add = parser.add_argument
    add_input = parser.add_mutually_exclusive_group(required=True).add_argument
    add_input("question", nargs="?", metavar="QUESTION", help="a yes/no question, unless it has options or levels")
    add_input("--requests", type=argparse.FileType("rb"), metavar="FILE", help="a request body a line; - is the input")
    add("--state", metavar="TEXT", help="what it is about; - is the standard input, the default without media")
    add_kind = parser.add_mutually_exclusive_group().add_argument
    add_kind("--option", action="append", metavar="NAME[=DESCRIPTION]", help="makes it a choice; repeat it")
    add_kind("--level", action="append", metavar="TEXT", help="makes it a score; repeat it, lowest first")
    add("--image", action="append", metavar="FILE", help="may be repeated")
    add("--video", action="append", metavar="FILE", help="may be repeated")
    add("--model", help="as sr-serve's MODEL (default: the store's decision model, else the starter)")
    for name in _SETTINGS:
        add(flag(name), help="as in sr-serve")
    arguments.add_download_flags(parser)
    return parser


@interruptible("sr-ask")
def main(argv: Sequence[str] | None) -> int:
    command = parser()
    flags = command.parse_args(argv)
    for name in ("state", "option", "level", "image", "video"):
        if flags.requests and getattr(flags, name) is not None:
            command.error(f"--{name} belongs to a QUESTION; with --requests, put it in the file's lines")
    settings = dict.fromkeys(SETTING_NAMES) | {name: getattr(flags, name) for name in _SETTINGS}
    arguments.apply_download_flags(flags.offline, flags.cache_dir)
    try:
        request = flags.requests or _question(flags)
        quiet = {"SR_LOG_LEVEL": "warning", "SR_LOG_FORMAT": "text"}
        model = flags.model or model_sources.usual_decision_model()
        no_warm_up = {"SR_WARM_UP_TOKENS": "0"}  # One question meets few of the length buckets.
        plan = compile_plan([model], settings, quiet | no_warm_up | dict(os.environ))
        logs.configure(plan.process.log_level, plan.process.log_format)
        plan.log()
        if not flags.model and plan.models[0].source.repo == model_sources.STARTER:
            print(f"sr-ask: {model_sources.STARTER_NOTE}", file=sys.stderr)
        return asyncio.run(without_waiting_for_threads(_ask(plan, request)))
    except (StartError, PackError, ProviderError) as error:
        return print_problems(error, "sr-ask")


def _question(flags: argparse.Namespace) -> dict[str, Any]:
    question: dict[str, Any] = {"type": "noul", "instructions": flags.question}
    if flags.option:
        question |= {"type": "choice", "choices": [_choice(option) for option in flags.option]}
    if flags.level:
        question |= {"type": "score", "criteria": flags.level}
    return {"state": _state(flags), "questions": {"question": question}, "images": flags.image, "videos": flags.video}


def _choice(option: str) -> dict[str, str | None]:
    key, _, description = option.partition("=")
    return {"key": key, "description": description or None}


def _state(flags: argparse.Namespace) -> str:
    state = flags.state or ""
    has_media = bool(flags.image or flags.video)
    is_piped = flags.state is None and not has_media and not sys.stdin.isatty()
    if state == "-" or is_piped:
        try:
            state = decode_text(sys.stdin.buffer.read()).rstrip("\r\n")
        except UnicodeDecodeError as error:
            raise StartError(f"the standard input is not UTF-8 ({error}); convert it, or use --image") from error
    if not (state.strip() or has_media):
        raise StartError("the question is about nothing; give --state TEXT, or pipe the text in")
    return state


async def _ask(plan: Plan, request: dict[str, Any] | BinaryIO) -> int:
    worker = Worker(plan)
    await worker.load_one(worker.models[0], show_progress=True)
    if not isinstance(request, dict):
        return await _answer_lines(worker, request)
    try:
        with working_on("Asking"):
            reply = await in_process.answer(worker, request)
    except WorkerError as error:
        raise StartError(error.message) from error
    _print(reply["answers"]["question"])
    return status.OK


async def _answer_lines(worker: Worker, file: BinaryIO) -> int:
    failed = False
    lines = tqdm(file, total=_count_lines(file), unit="line", disable=None)
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            request = bodies.parse(line, dict[str, Any])
            json.loads(line, object_pairs_hook=reject_duplicate_keys)  # msgspec keeps the last value.
            reply = await in_process.answer(worker, request)
            problems = in_process.failed_inputs(reply)
        except (WorkerError, RequestError) as error:
            refusal = WorkerError.of(error)
            reply = refusal.contract_body
            problems = [refusal.message]
        for problem in problems:
            failed = True
            tqdm.write(f"sr-ask: line {number}: {problem}", sys.stderr)
        _print({"line": number, **reply})
    return status.FAILED if failed else status.OK


def _count_lines(file: BinaryIO) -> int | None:
    """`None` for a pipe, which can be read only once."""
    if not file.seekable():
        return None
    start = file.tell()
    count = sum(1 for _ in file)
    file.seek(start)
    return count


def _print(fields: object) -> None:
    with tqdm.external_write_mode():
        sys.stdout.buffer.write(msgspec.json.encode(fields) + b"\n")
        sys.stdout.buffer.flush()
