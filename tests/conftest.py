import os
import tempfile
from functools import cache

import pytest
from hypothesis import settings

import sr_packs
from sr_export.pipeline import ExportOptions, export
from tests.standins import calling, chat, d3, encoders

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _private_store():
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SR_PACKS"] = folder
        yield


@pytest.fixture(autouse=True)
def _a_core_of_its_own(request):
    """Side by side, two pools that each spin on every core take four times as long. Servers keep all the cores."""
    worker = os.environ.get("PYTEST_XDIST_WORKER")
    if not (worker and hasattr(os, "sched_setaffinity") and request.path.parent.name in ("export", "packs")):
        yield
        return
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, [cores[int(worker.removeprefix("gw")) % len(cores)]])
    yield
    os.sched_setaffinity(0, cores)


@pytest.fixture
def store(tmp_path, monkeypatch):
    """An empty store of the test's own."""
    monkeypatch.setenv("SR_PACKS", str(tmp_path / "store"))
    return tmp_path / "store"


@pytest.fixture(scope="session")
def d3_checkpoint(tmp_path_factory):
    return d3.write_checkpoint(tmp_path_factory.mktemp("checkpoints") / "tiny-d3", temperature=1.3)


@pytest.fixture(scope="session")
def d3_pack(d3_checkpoint, tmp_path_factory):
    return export(str(d3_checkpoint), ExportOptions(tmp_path_factory.mktemp("packs") / "d3"))


@pytest.fixture(scope="session")
def d3_portable(d3_checkpoint, tmp_path_factory):
    return export(str(d3_checkpoint), ExportOptions(tmp_path_factory.mktemp("packs") / "d3", target="portable"))


@pytest.fixture(scope="session")
def d3_model(d3_pack):
    return sr_packs.load(d3_pack)


@pytest.fixture(scope="session")
def t5_pack(tmp_path_factory):
    return export("google/flan-t5-small", ExportOptions(tmp_path_factory.mktemp("packs") / "t5"))


@pytest.fixture(scope="session")
def t5_model(t5_pack):
    return sr_packs.load(t5_pack)


@pytest.fixture(scope="session")
def source_of(tmp_path_factory):
    """The folder of a stand-in, by its name. A hub id stays as it is."""
    folder = tmp_path_factory.mktemp("encoders")
    writers = encoders.WRITERS | chat.WRITERS | calling.WRITERS
    return cache(lambda name: name if "/" in name else str(writers[name](folder / name)))


@pytest.fixture(scope="session")
def pack_of(source_of, tmp_path_factory):
    @cache
    def pack(name, precision="float32", target="cpu"):
        accept_drift = precision != "float32" and "/" not in name  # Random weights magnify any rounding.
        folder = tmp_path_factory.mktemp("packs") / name.rpartition("/")[2]
        options = ExportOptions(
            folder, precision=precision, target=target, accept_drift=accept_drift, calibration="none"
        )
        return export(source_of(name), options)

    return pack


@pytest.fixture(scope="session")
def model_of(pack_of):
    return cache(lambda *arguments: sr_packs.load(pack_of(*arguments)))
