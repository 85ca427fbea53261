"""A pack that an earlier release learned still gives its answers, from both tiers."""

import json
import subprocess
from pathlib import Path

import pytest

import sr_packs


def test_a_pack_learned_from_labels_answers_as_it_did(tmp_path):
    subprocess.run(["tar", "-xf", Path(__file__).with_name("learned-1.tar.xz"), "-C", tmp_path], check=True)
    recorded = json.loads((tmp_path / "answers.json").read_text())
    results = sr_packs.load(tmp_path / "labels").classify(list(recorded))["results"]
    assert {result["answered_by"] for result in results} == {"ngrams", "encoder"}
    for result, wanted in zip(results, recorded.values(), strict=True):
        assert result["answered_by"] == wanted["answered_by"]
        assert result["probabilities"] == pytest.approx(wanted["probabilities"], abs=1e-3)
        assert result["familiarity"] == pytest.approx(wanted["familiarity"], abs=0.01)
