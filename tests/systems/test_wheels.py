"""Every dependency has a wheel on each system that the README names. They are resolved, and nothing is installed."""

import os
import subprocess
import sys

import pytest

from tests.samples import ROOT

SYSTEMS = ["x86_64-manylinux_2_31", "aarch64-manylinux_2_31", "aarch64-apple-darwin", "x86_64-pc-windows-msvc"]
EXTRAS = ["learn", "video", "redis"]


def resolve(system, python):
    command = [sys.executable, "-m", "uv", "pip", "compile", "--quiet", "--no-python-downloads", "--only-binary=:all:"]
    command += [f"--python-platform={system}", f"--python-version={python}", *(f"--extra={name}" for name in EXTRAS)]
    environment = os.environ | {"MACOSX_DEPLOYMENT_TARGET": "14.0"}
    return subprocess.run([*command, ROOT / "pyproject.toml"], env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("python", ["3.11", "3.14"])
@pytest.mark.parametrize("system", SYSTEMS)
def test_every_dependency_has_a_wheel(system, python):
    resolved = resolve(system, python)
    assert resolved.returncode == 0, resolved.stderr
    assert "\nonnxruntime==" in resolved.stdout
    assert ("\nuvloop==" in resolved.stdout) == ("windows" not in system)
