"""Each file in deploy/ against its own checker, and its commands against ours."""

import json
import os
import re
import subprocess
import sys

import pytest
import yaml

from sr_router.cli import main
from tests.programs import program
from tests.samples import ROOT

DEPLOY = ROOT / "deploy"
SECRETS = {"ROUTER_KEY": "a", "CHAT_BACKEND": "127.0.0.1:1", "GRAFANA_PASSWORD": "b"}


def run(*command):
    ended = subprocess.run(command, env=os.environ | SECRETS, capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) == (0, "")
    return ended.stdout


@pytest.fixture
def plan_of(d3_pack, store, monkeypatch, capsys):
    """The dry run of a container's arguments."""

    def plan(arguments):
        paths = {"/etc/sr-onnx/config.yaml": str(DEPLOY / "router.yaml"), "/packs/primary": str(d3_pack)}
        assert main([*(paths.get(word, word) for word in arguments), "--dry-run", "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    for name, value in SECRETS.items():
        monkeypatch.setenv(name, value)
    return plan


def assert_attached(router, worker):
    ((attached,),) = (deployment["workers"] for deployment in router["deployments"])
    assert (router["warnings"], worker["settings"]["host"]["value"]) == ([], "0.0.0.0")
    assert attached["endpoint"] == f"http://worker:{worker['settings']['port']['value']}"
    assert attached["model"] == worker["models"][0]["name"]


def test_the_systemd_unit_is_valid_and_hardened(tmp_path):
    unit = tmp_path / "sr-onnx.service"
    unit.write_text((DEPLOY / unit.name).read_text().replace("/opt/sr-onnx/bin/sr-serve", sys.executable))
    assert run(program("systemd-analyze"), "verify", unit) == ""
    assert re.search(r"level for sr-onnx.service: 1\.\d OK", run("systemd-analyze", "security", "--offline=yes", unit))


def test_compose(plan_of):
    services = yaml.safe_load(run(program("docker-compose"), "-f", DEPLOY / "compose.yaml", "config"))["services"]
    assert_attached(plan_of(services["router"]["command"]), plan_of(services["worker"]["command"]))
    mounted = [volume for service in services.values() for volume in service["volumes"] if volume["type"] == "bind"]
    assert len(mounted) == 5
    assert all((DEPLOY / volume["source"]).exists() for volume in mounted)


@pytest.mark.parametrize(("key", "address"), [(None, "127.0.0.1:8080"), ("c", "0.0.0.0:8080")])
def test_compose_opens_the_console_only_with_a_key(plan_of, monkeypatch, key, address):
    if key:
        monkeypatch.setenv("SR_MANAGEMENT_KEY", key)
    services = yaml.safe_load(run(program("docker-compose"), "-f", DEPLOY / "compose.yaml", "config"))["services"]
    monkeypatch.delenv("SR_MANAGEMENT_KEY", raising=False)
    for name, value in services["router"]["environment"].items():
        if value is not None:
            monkeypatch.setenv(name, value)
    plan = plan_of(services["router"]["command"])
    assert (plan["management"], plan["management_keys"], plan["warnings"]) == (address, 1 if key else 0, [])


def test_kubernetes(plan_of):
    objects = yaml.safe_load_all(run(program("kubectl"), "kustomize", DEPLOY))
    pods = {o["metadata"]["name"]: o["spec"]["template"]["spec"] for o in objects if o["kind"] == "Deployment"}
    assert_attached(*(plan_of(pods[name]["containers"][0]["args"]) for name in ("router", "worker")))
