import json
import subprocess
from pathlib import Path

import pytest
import yaml

from sr_router.cli import main
from tests.fronting import chat_backend
from tests.released.mocks import mock_server


@pytest.fixture(scope="session")
def packs(tmp_path_factory):
    """A folder of the tiny stored packs, which need no export."""
    folder = tmp_path_factory.mktemp("released")
    archive = Path(__file__).parents[1] / "stored/format-1.tar.xz"
    subprocess.run(["tar", "-xf", archive, "-C", folder], check=True)
    return folder


@pytest.fixture(scope="module")
def backend():
    with chat_backend() as running:
        yield running


@pytest.fixture(scope="module")
def judge():
    with mock_server() as running:
        yield running


@pytest.fixture
def write(tmp_path):
    """Writes a mapping as a YAML file, and gives its path."""

    def run(fields):
        path = tmp_path / "file.yaml"
        path.write_text(yaml.safe_dump(fields))
        return path

    return run


@pytest.fixture
def plan(capsys):
    """The plan that `sr-serve` prints for these arguments."""

    def run(*arguments):
        status = main([*map(str, arguments), "--dry-run", "--json"])
        printed = capsys.readouterr()
        assert status == 0, printed.err
        return json.loads(printed.out)

    return run


@pytest.fixture
def refusal(capsys):
    """What `sr-serve` says against these arguments."""

    def run(*arguments):
        assert main([*map(str, arguments), "--dry-run"]) == 1
        return capsys.readouterr().err

    return run
