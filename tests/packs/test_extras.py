"""The command that an error gives for a missing extra."""

import shlex
import tomllib

import pytest
from packaging.requirements import Requirement

from sr_packs.extras import install_command
from tests.samples import ROOT

EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]


@pytest.mark.parametrize("extra", sorted(EXTRAS.keys() - {"test"}))
def test_it_installs_what_the_project_lists(extra):
    pip, install, *packages = shlex.split(install_command(extra))
    assert (pip, install) == ("pip", "install")
    assert set(map(Requirement, packages)) == set(map(Requirement, EXTRAS[extra]))
