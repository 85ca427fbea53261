"""The quick part of `python -m tests.emulation`: the two oldest cores, and one pack for each kind of kernel."""

import platform

import pytest

from tests.emulation import checks
from tests.emulation.cores import A72, PROGRAMS, WESTMERE
from tests.emulation.packs import Workshop
from tests.programs import program

pytestmark = pytest.mark.skipif(
    (platform.system(), platform.machine()) != ("Linux", "x86_64"), reason="emulation starts from x86-64 Linux"
)


@pytest.fixture(scope="module")
def packs(tmp_path_factory):
    for name in PROGRAMS:
        program(name)
    workshop = Workshop(tmp_path_factory.mktemp("emulation"), long_answers=False)
    return [workshop.pack(*each) for each in (("d3", "int8"), ("embedding", "float32"), ("qwen3-chat", "int4"))]


@pytest.mark.parametrize("core", [A72, WESTMERE], ids=lambda core: core.name)
def test_the_servers_import_and_packs_give_their_known_answers(core, packs):
    if obstacle := core.obstacle():
        pytest.skip(obstacle)
    errors = [result.error for result in checks.imports_and_answers(core, packs)]
    assert errors == [None] * (1 + len(packs))
