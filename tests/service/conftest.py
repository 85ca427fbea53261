import pytest

from tests.serving import checked, serve


@pytest.fixture(scope="session")
def server(d3_pack, t5_pack):
    with serve(d3_pack, t5_pack, "--max-request-bytes", 4_000_000) as running:
        yield running


@pytest.fixture(scope="session")
def call(server):
    return checked(server)
