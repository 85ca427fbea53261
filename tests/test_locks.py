"""The version bounds in pyproject.toml agree with the lock files, and the tests run on the locked versions."""

import re
import tomllib
from importlib import metadata

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from tests.environments import get_lock_file
from tests.samples import ROOT

PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
BASE = PYPROJECT["project"]["dependencies"]
EXTRAS = PYPROJECT["project"]["optional-dependencies"]
BUILD = PYPROJECT["build-system"]["requires"]
REQUIREMENTS_BY_LOCK = {
    "test": [*BUILD, *BASE, *(line for name, lines in EXTRAS.items() if name != "optimum" for line in lines)],
    "optimum": [*BASE, *EXTRAS["optimum"]],
    "openvino": [
        *(line for line in BASE if Requirement(line).name != "onnxruntime"),
        *PYPROJECT["dependency-groups"]["openvino"],
    ],
}


def read_pins(lock_file):
    return [Requirement(line) for line in lock_file.read_text().splitlines() if not line.startswith("#")]


def read_locked_versions(*lock_names):
    """The committed versions by package. A package has several where they depend on the Python version."""
    versions = {}
    for lock_name in lock_names:
        for pin in read_pins(ROOT / f"tests/locks/{lock_name}.txt"):
            versions.setdefault(pin.name, []).extend(Version(specifier.version) for specifier in pin.specifier)
    return versions


@pytest.mark.parametrize("lock_name", REQUIREMENTS_BY_LOCK)
def test_lock_satisfies_pyproject(lock_name):
    locked_versions = read_locked_versions(lock_name)
    for requirement in map(Requirement, REQUIREMENTS_BY_LOCK[lock_name]):
        versions = locked_versions.get(canonicalize_name(requirement.name))
        assert versions and all(version in requirement.specifier for version in versions), (
            f"{lock_name}.txt has {versions} for {requirement}; run tests/lock"
        )


def test_upper_bound_is_next_breaking_version():
    locked_versions = read_locked_versions(*REQUIREMENTS_BY_LOCK)
    for requirement in {Requirement(line) for lines in REQUIREMENTS_BY_LOCK.values() for line in lines}:
        bounds = {specifier.operator: specifier.version for specifier in requirement.specifier}
        if "==" not in bounds:
            newest = max(locked_versions[canonicalize_name(requirement.name)])
            breaking_version = str(newest.major + 1) if newest.major else f"0.{newest.minor + 1}"
            assert ">=" in bounds, f"{requirement} has no lower bound"
            assert bounds.get("<") == breaking_version, f"{requirement} is locked at {newest}"


@pytest.mark.parametrize("lock_name", REQUIREMENTS_BY_LOCK)
def test_lock_names_no_registry_and_no_cuda_package(lock_name):
    text = (ROOT / f"tests/locks/{lock_name}.txt").read_text()
    assert not re.findall(r".*://.*|^-.*|^nvidia.*", text, re.MULTILINE)


def test_installed_versions_are_locked_versions():
    for pin in read_pins(get_lock_file("test")):
        if pin.marker is None or pin.marker.evaluate():
            assert metadata.version(pin.name) in pin.specifier, f"expected {pin}; run the tests with tests/run"
