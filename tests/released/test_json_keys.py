"""JSON keys that the user docs of release 3c757f4 show, and those that `asdict` or `vars` take from attribute names."""

import json
import logging
import shutil
import subprocess
from pathlib import Path

import pytest

import sr_packs
from sr_eval.cli import main as run_sr_eval
from sr_packs.cli import main as run_sr_packs


@pytest.fixture(scope="module")
def learned_packs(tmp_path_factory):
    directory = tmp_path_factory.mktemp("learned")
    for name in ("learned-1.tar.xz", "student-1.tar.xz"):
        subprocess.run(["tar", "-xf", Path(__file__).parents[1] / "stored" / name, "-C", directory], check=True)
    return directory


def test_sr_eval_json_keys(learned_packs, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    monkeypatch.setattr(logging.root, "level", logging.root.level)
    pack = learned_packs / "labels"
    labels = json.loads((pack / "pack.json").read_text())["settings"]["head"]["labels"]
    (tmp_path / "rows.csv").write_text(f"text,label\nhello,{labels[0]}\n")
    assert run_sr_eval([str(tmp_path / "rows.csv"), "--model", str(pack), "--threads", "1", "--json"]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert summary.keys() >= {"accuracy", "accuracy_interval", "rows", "right", "commonest_label_share", "labels"}
    assert summary.keys() >= {"macro_f1", "confusions", "calibration", "latency_ms", "thresholds", "mistakes"}
    assert summary.keys() >= {"refused", "problems", "warnings"}
    assert summary["labels"][labels[0]].keys() >= {"precision", "recall", "f1"}
    assert "coverage" in summary["calibration"]


def test_learned_classifier_result_keys(learned_packs):
    (result,) = sr_packs.load(learned_packs / "labels").classify("hello")["results"]
    assert result.keys() >= {"probabilities", "familiarity", "unfamiliar", "answered_by"}


def test_student_card_keys(learned_packs):
    card = sr_packs.load(learned_packs / "pupil").describe()
    assert card.keys() >= {"name", "questions", "budget", "held_out", "answered", "differing", "bound"}


def test_placement_keys(packs):
    placements = sr_packs.load(packs / "nli").placement
    assert placements
    for providers in placements.values():
        assert providers["CPUExecutionProvider"].keys() >= {"nodes", "heavy_nodes", "share", "pieces"}


def test_plan_memory_estimate_keys(plan, packs):
    assert plan(packs / "t5")["models"][0]["estimated_memory_bytes"].keys() >= {"held", "working"}


def test_sr_packs_json_keys(packs, store, capsys):
    def run_action(*arguments):
        assert run_sr_packs([*arguments, "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    shutil.copytree(packs / "t5", store / "t5")
    (entry,) = run_action()["packs"]
    assert (entry["name"], entry["state"]) == ("t5", "ok")
    assert entry.keys() >= {"bytes", "precision", "target", "source"}
    assert run_action("show", "t5").keys() >= {*entry, "family", "licence", "limits", "drift", "files"}
    assert run_action("verify", "t5")["packs"][0]["ok"]
    assert run_action("remove", "t5")["name"] == "t5"
