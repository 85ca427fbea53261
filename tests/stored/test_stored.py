"""Packs of every released format still open, and give the answers that they recorded."""

import subprocess
from pathlib import Path

import pytest

import sr_packs
from sr_packs.chat.model import Generator
from sr_packs.learned.model import LearnedModel
from sr_packs.loading import _CLASSES
from sr_packs.manifest import FORMAT_VERSION
from tests.samples import edit_json

# A pack has the lowest version that holds it, and only a chat model in int4 needs version 2.
# Learned packs have archives of their own.
FAMILIES = {1: {family for family in _CLASSES.values() if not issubclass(family, LearnedModel)}, 2: {Generator}}


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_every_family_opens(version, tmp_path):
    subprocess.run(["tar", "-xf", Path(__file__).with_name(f"format-{version}.tar.xz"), "-C", tmp_path], check=True)
    opened = set()
    for pack in tmp_path.iterdir():
        # The order in which graphs run is not that of their listing.
        edit_json(pack / "pack.json", lambda fields: fields.update(graphs=dict(reversed(fields["graphs"].items()))))
        model = sr_packs.load(pack)
        for name in model.manifest.graphs:
            model.graph(name)  # One that is opened on first use meets its known answers here.
        assert model.manifest.known_answers
        opened.add(type(model))
    assert opened == FAMILIES[version]
