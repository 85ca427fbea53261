"""The `sr-eval` command: accuracy of a model or a config on a labelled file."""

import argparse
import asyncio
import json
import os
import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from sr_commands import arguments, status
from sr_commands.interruption import interruptible
from sr_commands.output import print_lines, print_problems
from sr_eval import config_run, html_report, model_run, terminal_report
from sr_eval.outcomes import NONE, EvalError, Run, replace_with_none
from sr_eval.summary import Summary, build_summary
from sr_learn.examples import Example, ExamplesError, add_column_flags, read_examples
from sr_packs.errors import PackError
from sr_providers import ProviderError
from sr_router.plan.front_end_plan import Flags, compile_front
from sr_service.cli.threads import without_waiting_for_threads
from sr_service.config.plan import compile_plan
from sr_service.config.settings import SETTING_NAMES, flag
from sr_service.errors import StartError
from sr_service.http import event_loop, logs

_EVALUATION_ERROR_STATUS = status.USAGE  # Distinct from `status.FAILED`, which means an accuracy below --min-accuracy.
_MODEL_SETTINGS = ("device", "max_model_len")
# Maps a flag to the flag that it requires.
_REQUIRED_FLAGS = {
    "questions": "model",
    "question": "questions",
    "device": "model",
    "max_model_len": "model",
    "recipe": "config",
    "signal": "config",
}


def _build_parser() -> argparse.ArgumentParser:
    description = "Measure a model, or a config's routing, on labelled texts. No backend is called."
    parser = arguments.new_parser(
        "sr-eval",
        description,
        "sr-eval tickets-test.csv --model tickets --min-accuracy 0.9",
        "sr-eval tickets-test.csv --config config.yaml --report report.html",
    )
    add = parser.add_argument
    add("file", type=Path, metavar="FILE", help="texts and their labels, as CSV, TSV, JSON Lines or XLSX")
    add_subject = parser.add_mutually_exclusive_group(required=True).add_argument
    add_subject("--model", help="a classifier, or a decision model with --questions; as sr-serve's MODEL")
    add_subject("--config", type=Path, metavar="FILE", help="config.yaml; the labels name its decisions or signals")
    add("--questions", type=Path, metavar="FILE", help="a System One questions object, as JSON")
    add("--question", metavar="ID", help="the one that the labels answer, if there are several")
    add("--recipe", metavar="NAME", help="the config's recipe, if it has several")
    add("--signal", metavar="NAME", help="measure a rule, as NAME or TYPE:NAME, or all the rules of a TYPE")
    add_column_flags(parser)
    add("--none-label", action="append", metavar="LABEL", help=f"like {NONE}, nothing should match it; may be repeated")
    add("--json", action="store_true", help="print one JSON object")
    add("--report", type=Path, metavar="FILE.html", help="also write one self-contained page, with plots")
    add("--min-accuracy", type=arguments.share(), metavar="SHARE", help="exit with 1 below this accuracy, such as 0.9")
    for name in _MODEL_SETTINGS:
        add(flag(name), help="as in sr-serve")
    arguments.add_threads(parser)
    arguments.add_download_flags(parser)
    return parser


@interruptible("sr-eval")
def main(argv: Sequence[str] | None) -> int:
    parser = _build_parser()
    flags = parser.parse_args(argv)
    for name, required in _REQUIRED_FLAGS.items():
        if getattr(flags, name) is not None and getattr(flags, required) is None:
            parser.error(f"{flag(name)} requires {flag(required)}; add it, or remove {flag(name)}")
    arguments.apply_download_flags(flags.offline, flags.cache_dir)
    try:
        summary = _run_evaluation(flags)
        if flags.report:
            _write_report(flags.report, summary)
        print_lines([json.dumps(asdict(summary), indent=2)] if flags.json else terminal_report.render_lines(summary))
    except (EvalError, ExamplesError, StartError, PackError, ProviderError) as error:
        print_problems(error, "sr-eval")
        return _EVALUATION_ERROR_STATUS
    except asyncio.CancelledError as error:
        raise KeyboardInterrupt from error
    if flags.min_accuracy is not None and summary.accuracy < flags.min_accuracy:
        message = f"the accuracy, {summary.accuracy:.4f}, is below --min-accuracy {flags.min_accuracy:g}"
        print(f"sr-eval: {message}", file=sys.stderr)
        return status.FAILED
    return status.OK


def _run_evaluation(flags: argparse.Namespace) -> Summary:
    if flags.report:
        _check_report_path(flags.report)
    warnings = []

    def warn(message: str) -> None:
        warnings.append(message)
        print(f"sr-eval: warning: {message}", file=sys.stderr)

    rows = read_examples(flags.file, text_column=flags.text_column, label_column=flags.label_column, warn=warn)
    for label in flags.none_label or ():
        rows = replace_with_none(label, rows)
    evaluation = _run_config(flags, rows) if flags.config else _run_model(flags, rows)
    run = asyncio.run(without_waiting_for_threads(evaluation))
    return build_summary(run, str(flags.file), warnings)


async def _run_model(flags: argparse.Namespace, rows: Sequence[Example]) -> Run:
    question_task = model_run.QuestionTask(flags.questions, flags.question) if flags.questions else None
    settings = dict.fromkeys(SETTING_NAMES) | {name: getattr(flags, name) for name in _MODEL_SETTINGS}
    settings["threads"] = flags.threads and str(flags.threads)
    log_variables = {"SR_LOG_LEVEL": "warning", "SR_LOG_FORMAT": "text"}
    plan = compile_plan([flags.model], settings, log_variables | dict(os.environ))
    logs.configure(plan.process.log_level, plan.process.log_format)
    plan.log()
    return await model_run.evaluate_model(plan, flags.model, rows, question_task)


async def _run_config(flags: argparse.Namespace, rows: Sequence[Example]) -> Run:
    log_flags = {"log_level": "warning", "log_format": "text"}
    plan_flags = Flags(config=flags.config, threads=flags.threads, for_workers=log_flags, requires_thresholds=False)
    plan = compile_front(plan_flags, os.environ)
    logs.configure(log_flags["log_level"], log_flags["log_format"])
    task = asyncio.current_task()
    assert task is not None
    for signal_number in event_loop.STOP_SIGNALS:
        event_loop.on_signal(signal_number, task.cancel)  # Cancellation stops the worker processes.
    return await config_run.evaluate_config(plan, rows, flags.recipe, flags.signal)


def _check_report_path(path: Path) -> None:
    """Runs before the evaluation. Requiring .html prevents overwriting the labelled file by accident."""
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise EvalError(f"--report {path} is not an HTML file name; expected the suffix .html")
    if not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise EvalError(f"--report {path} cannot be written; create the directory {path.parent}, or choose another")


def _write_report(path: Path, summary: Summary) -> None:
    temporary_path = path.with_name(f".{path.name}.partial")
    try:
        temporary_path.write_text(html_report.render_page(summary), "utf-8", "replace")
        temporary_path.replace(path)
    except OSError as error:
        raise EvalError(f"--report {path} cannot be written ({error.strerror}); choose another file") from error
    finally:
        temporary_path.unlink(missing_ok=True)
