"""Stores a tiny student of the stored T5, with its answers. Run it once a format, and keep the old files."""

import json
import tarfile
import tempfile
from pathlib import Path

import sr_packs
from tests.students import QUESTIONS, UNSEEN, learn

if __name__ == "__main__":
    here = Path(__file__).parent
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        with tarfile.open(here / "format-1.tar.xz") as stored:
            stored.extractall(folder, filter="data")
        pack = learn(folder, folder / "t5", folder / "embedding")
        student = sr_packs.load(pack)
        answers = {text: student.sure_answers(state=text, questions=QUESTIONS) for text in UNSEEN[:5]}
        record = folder / "answers.json"
        record.write_text(json.dumps({"questions": QUESTIONS, "answers": answers}))
        with tarfile.open(here / "student-1.tar.xz", "x:xz") as archive:
            for path in (pack, record):
                archive.add(path, path.name)
