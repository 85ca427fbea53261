"""The commands, installed outside the checkout with only the base dependencies."""

import subprocess
import sys

import pytest

from tests.environments import get_lock_file
from tests.samples import REQUEST, ROOT
from tests.serving import serve


def run(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


@pytest.fixture(scope="module")
def scripts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("venv")
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    return folder / "bin"


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_both_commands_work(source, scripts, d3_checkpoint, d3_model, store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pip = (sys.executable, "-m", "pip", "--python", scripts / "python")
    if source == "wheel":
        run(*pip, "wheel", "--no-deps", ROOT)
        (package,) = tmp_path.glob("*.whl")
    elif (ROOT / ".git").exists():
        package = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("this is not a git checkout")
    run(*pip, "uninstall", "--yes", "sr-onnx")
    run(*pip, "install", "--no-compile", "--constraint", get_lock_file("test"), package)
    assert "torch" not in run(*pip, "list")
    assert "Wrote" in run(scripts / "sr-export", d3_checkpoint)
    with serve(command=[scripts / "sr-serve"]) as server:
        assert (
            server.http.post("/v1/systemone", json=REQUEST).json()["usage"] == d3_model.system_one(**REQUEST)["usage"]
        )
        assert server.http.get("/openapi.yaml").text.startswith("openapi: 3.1")
