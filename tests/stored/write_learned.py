"""Stores a tiny pack learned from labels, with its answers. Run it once a format, and keep the old files."""

import json
import tarfile
import tempfile
from pathlib import Path

import sr_packs
from tests.learn.test_labels import DESK, STRANGER, learned_from

TEXTS = ["hi, refund my invoice", "track my parcel please", STRANGER]

if __name__ == "__main__":
    here = Path(__file__).parent
    with tempfile.TemporaryDirectory() as scratch, tarfile.open(here / "learned-1.tar.xz", "x:xz") as archive:
        with tarfile.open(here / "format-1.tar.xz") as stored:
            stored.extractall(scratch, filter="data")
        pack = learned_from(DESK, Path(scratch, "labels"), Path(scratch, "embedding")).pack
        answers = Path(scratch, "answers.json")
        answers.write_text(json.dumps(dict(zip(TEXTS, sr_packs.load(pack).classify(TEXTS)["results"], strict=True))))
        for path in (pack, answers):
            archive.add(path, path.name)
