import json

import pytest
import yaml

from sr_router.cli import main
from sr_router.plan.front_end_plan import Flags, compile_front
from tests.fronting import chat_backend


@pytest.fixture(scope="module")
def backend():
    with chat_backend() as running:
        yield running


@pytest.fixture
def dry_run(tmp_path, capsys):
    """The plan of a config, or its errors."""

    def run(config, *flags):
        text = yaml.safe_dump(config, sort_keys=False) if isinstance(config, dict) else config
        (tmp_path / "c.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        status = main(["--config", str(tmp_path / "c.yaml"), "--dry-run", "--json", *flags])
        out, err = capsys.readouterr()
        return [line.partition("c.yaml")[2] for line in err.splitlines()] if status else json.loads(out)

    return run


@pytest.fixture
def compiled(tmp_path):
    def run(config):
        (tmp_path / "c.yaml").write_text(config if isinstance(config, str) else yaml.safe_dump(config))
        return compile_front(Flags(tmp_path / "c.yaml"), {})

    return run
