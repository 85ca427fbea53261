"""A student of a released format still knows its teacher, and gives the answers that it gave."""

import json
import subprocess
from pathlib import Path

import sr_packs
from tests.samples import assert_close, probabilities


def test_a_stored_student_answers_as_it_did(tmp_path):
    for name in ("format-1.tar.xz", "student-1.tar.xz"):
        subprocess.run(["tar", "-xf", Path(__file__).with_name(name), "-C", tmp_path], check=True)
    student = sr_packs.load(tmp_path / "pupil")
    student.require_teacher(sr_packs.load(tmp_path / "t5"))
    record = json.loads((tmp_path / "answers.json").read_text())
    assert any(record["answers"].values())
    for text, recorded in record["answers"].items():
        answers = student.sure_answers(state=text, questions=record["questions"])
        assert answers.keys() == recorded.keys()
        assert_close(probabilities({"answers": answers}), probabilities({"answers": recorded}))
