"""What every command has in common."""

import json
import os
import pkgutil
import re
import select
import shlex
import signal
import subprocess
import sys
import time
import tomllib
from importlib import metadata

import pytest

import sr_packs
from sr_commands.interruption import interruptible
from sr_commands.progress import working_on
from tests.samples import MINILM, REQUEST, ROOT

SCRIPTS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]
DOWNLOADS = ["--offline", "--cache-dir"]
RUNS = [*DOWNLOADS, "--threads"]
# By command: its shared flags, a call that names a MODEL, and its status if there is no such model.
COMMANDS = {
    "sr-serve": ([*RUNS, "--json", "--device", "--max-model-len"], "MODEL --dry-run", 1),
    "sr-serve -e": ([*RUNS, "--json", "--device", "--max-model-len"], "MODEL --dry-run", 1),
    "sr-export": ([*DOWNLOADS, "--output"], "MODEL", 1),
    "sr-packs": (["--json"], "show MODEL", 1),
    "sr-ask": ([*RUNS, "--device", "--max-model-len"], "Late? --state late --model MODEL", 1),
    "sr-learn": ([*RUNS, "--output"], "texts.csv --embedder MODEL", 1),
    "sr-learn --teacher d3-edg": ([*RUNS, "--output"], "texts.csv --questions questions.json", 1),
    "sr-eval": ([*RUNS, "--json", "--device", "--max-model-len"], "texts.csv --model MODEL", 2),
}


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [f"refund order {n},billing\nparcel {n} is late,shipping\n" for n in range(400)]
    (tmp_path / "texts.csv").write_text("text,label\n" + "".join(rows))
    (tmp_path / "questions.json").write_text('{"late": {"type": "noul", "instructions": "Is it late?"}}')

    def run(line):
        script, *arguments = shlex.split(line)
        try:
            status = pkgutil.resolve_name(SCRIPTS[script])(arguments)
        except SystemExit as ended:
            status = ended.code
        return status, *capsys.readouterr()

    return run


def start(script, *arguments):
    entry = f"import pkgutil; raise SystemExit(pkgutil.resolve_name({SCRIPTS[script]!r})())"
    command = [sys.executable, "-c", entry, *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, start_new_session=True)


def test_no_command_is_left_out():
    assert {command.split()[0] for command in COMMANDS} == SCRIPTS.keys()


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_keeps_the_conventions(command, run, store):
    script = command.split()[0]
    flags, call, failed = COMMANDS[command]
    assert run(f"{command} --version") == (0, f"{script} {metadata.version('sr-onnx')}\n", "")

    status, usage, _ = run(f"{command} --help")
    assert status == 0
    for flag in flags:
        assert re.search(rf"^  {flag}\b", usage, re.MULTILINE), flag
    options, examples = usage.split("\nexamples:\n")
    assert examples.startswith(f"  {script}")
    assert set(re.findall(r" (--?[a-z-]+)", examples)) <= set(re.findall(r"--?[a-z-]+", options))

    named = f"{command} {call.replace('MODEL', 'd3-edg')}"
    status, out, err = run(f"{named} --no-such-flag")
    assert (status, out) == (2, "")
    assert "--no-such-flag" in err

    if script == "sr-packs":
        (store / "d3-edge").mkdir(parents=True)
    status, out, err = run(named)
    assert (status, out) == (failed, "")
    assert re.search(rf"^{script}: .*did you mean (vllm-sr/)?d3-edge\?", err, re.MULTILINE)


def test_a_stored_pack_is_suggested_before_a_download(run, store, d3_pack):
    store.mkdir()
    (store / "d3-edge").symlink_to(d3_pack)
    assert "did you mean d3-edge?" in run("sr-serve D3_edge")[2]
    with pytest.raises(sr_packs.PackError, match="did you mean d3-edge"):
        sr_packs.load("d3edge")
    assert "did you mean" not in run("sr-serve zzzzzz")[2]


def test_a_workers_404_names_the_nearest_model(run, d3_pack, tmp_path):
    (tmp_path / "lines").write_text(json.dumps(REQUEST | {"model": "tiny-3d"}))
    error = json.loads(run(f"sr-ask --requests lines --model {d3_pack}")[1])["error"]
    assert error["code"] == "model_not_found"
    assert "did you mean tiny-d3?" in error["message"]


def test_sr_eval_refuses_a_question_that_is_given_twice(run, tmp_path):
    question = '"late": {"type": "noul", "instructions": "Is it late?"}'
    (tmp_path / "questions.json").write_text(f"{{{question}, {question}}}")
    status, _, err = run("sr-eval texts.csv --model d3-edge --questions questions.json")
    assert status == 2
    assert "'late' is given twice" in err


def test_a_second_signal_does_not_cut_the_clean_up_short():
    steps = []

    @interruptible("sr-test")
    def main(argv):
        try:
            signal.raise_signal(signal.SIGINT)
        finally:
            signal.raise_signal(signal.SIGTERM)
            steps.append("cleaned up")

    assert (main([]), steps) == (130, ["cleaned up"])


def test_ctrl_c_during_an_export_that_another_command_started_leaves_nothing(store):
    process = start("sr-learn", ROOT / "examples/tickets.csv", "--embedder", MINILM)
    while not list(store.glob(".all-*.partial")):
        assert process.poll() is None, process.communicate()
        time.sleep(0.01)
    os.killpg(process.pid, signal.SIGINT)  # As a terminal does.
    _, err = process.communicate(timeout=30)
    assert process.returncode == 130
    assert "Traceback" not in err
    assert list(store.iterdir()) == []


def test_a_reader_that_has_gone_is_no_error(store):
    with start("sr-packs") as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == ("", 141)


def test_a_slow_step_shows_on_a_terminal(monkeypatch):
    screen, terminal = os.openpty()
    with os.fdopen(screen, "rb", 0) as shown, os.fdopen(terminal, "w") as stderr, monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", stderr)
        with working_on("Loading"):
            assert select.select([shown], [], [], 10)[0]
            assert re.match(rb"Loading: \d+ s", shown.read(100))
