"""Python environments for what cannot be installed beside the tests. They are kept, for the next run."""

import os
import subprocess
import sys
from pathlib import Path

from tests.samples import ROOT


def get_lock_file(name):
    """`tests/run --newest` and `--oldest` set SR_TEST_LOCKS to the lock files that they resolve."""
    return Path(os.environ.get("SR_TEST_LOCKS", ROOT / "tests/locks")) / f"{name}.txt"


def create_environment(name):
    """Install the checkout and the packages of the lock file `name`. Returns the environment's interpreter."""
    directory = ROOT / ".venvs" / name
    python = directory / "bin/python"
    lock_file = get_lock_file(name)

    def run_module(*arguments):
        subprocess.run([sys.executable, "-m", *arguments], check=True)

    run_module("venv", "--without-pip", directory)
    if "\ntorch==" in lock_file.read_text():  # Through pip, as in tests/run.
        run_module("pip", "--python", python, "install", "-q", "--no-compile", "--no-deps", "-c", lock_file, "torch")
    install = ["uv", "pip", "install", "-q", "--python", python, "--build-constraints", get_lock_file("test")]
    run_module(*install, "--requirements", lock_file)
    run_module(*install, "--no-deps", "--editable", ROOT)
    return python
