"""The published JSON Schema of config.yaml agrees with the loader."""

import json
import re
import subprocess
import sys

import pytest
import yaml
from jsonschema import Draft7Validator

from tests.fronting import decision
from tests.samples import ROOT

PUBLISHED = json.loads((ROOT / "examples/config.schema.json").read_text())
VALIDATOR = Draft7Validator(PUBLISHED)
MODELS = {"models": [{"name": "m", "backend_refs": [{"endpoint": "127.0.0.1:1"}]}]}


def shown_configs():
    for file in [*sorted(ROOT.glob("examples/*.yaml")), ROOT / "deploy/router.yaml"]:
        yield pytest.param(yaml.safe_load(file.read_text()), id=file.name)
    for page in sorted(ROOT.glob("docs/**/*.md")):
        for block in re.findall(r"^```yaml\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL):
            config = yaml.safe_load(block)
            if isinstance(config, dict) and config.keys() & PUBLISHED["properties"].keys():
                yield pytest.param(config, id=page.name)


def routed(*decisions, **signals):
    return {"providers": MODELS, "recipes": [{"name": "r", "signals": signals, "decisions": list(decisions)}]}


def test_the_published_file_is_what_the_command_prints():
    printed = subprocess.check_output([sys.executable, "-m", "sr_router", "--config-schema"])
    assert json.loads(printed) == PUBLISHED, "run: sr-serve --config-schema > examples/config.schema.json"
    Draft7Validator.check_schema(PUBLISHED)


@pytest.mark.parametrize("config", list(shown_configs()))
def test_every_config_that_we_show_is_valid(config):
    assert [f"{error.json_path}: {error.message}" for error in VALIDATOR.iter_errors(config)] == []


@pytest.mark.parametrize(
    ("config", "is_valid"),
    [
        ({"listeners": [{"port": "${PORT:-8899}", "timeout": "1m30s", "api_keys": [1234]}]}, True),
        ({"listeners": [{"timeout": 0, "apis": {"messages": None}}]}, True),
        (routed(decision("d", "context:long", "m"), context=[{"name": "long", "min_tokens": "8K"}]), True),
        ({"listener": []}, False),
        ({"listeners": [{"port": 70000}]}, False),
        ({"listeners": [{"timeout": 30}]}, False),
        ({"global": {"router": {"strategy": "priorty"}}}, False),
        ({"providers": {"models": [{"backend_refs": []}]}}, False),
        (routed(decision("d", {"conditions": [{"type": "keywrd", "name": "k"}]}, "m")), False),
        (routed(decision("d", {}, "m", algorithm={"type": "randm"})), False),
        (routed(decision("d", {}, "m", plugins={"maskng": {}})), False),
        (routed(decision("d", {}, "m", plugins={"request_params": {"max_tokens_limit": "many"}})), False),
    ],
)
def test_the_schema_and_the_loader_give_one_verdict(dry_run, config, is_valid):
    config = {"providers": MODELS} | config
    assert VALIDATOR.is_valid(config) == is_valid
    assert isinstance(dry_run(config), dict) == is_valid
