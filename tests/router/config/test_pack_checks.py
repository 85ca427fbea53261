"""`--dry-run` reports what would stop a start, from the packs' manifests."""

import shutil
import subprocess
import sys

import pytest
import yaml

from sr_router.plan.pack_checks import predict_card
from sr_service.config.model_sources import STARTER
from sr_service.config.plan import compile_plan
from sr_service.config.settings import SETTING_NAMES
from tests.fronting import FREE_PORTS, decision, leaf
from tests.samples import MINILM, NER


def make_config(artifact, kind="jailbreak", rule=None, **leaf_fields):
    refuse = decision("no", leaf(f"{kind}:g", **leaf_fields), plugins={"fast_response": {"message": "No."}})
    return {
        "recipes": [{"name": "r", "signals": {kind: [{"name": "g", **(rule or {})}]}, "decisions": [refuse]}],
        "global": {"model_catalog": {"deployments": {"primary": {"artifact": str(artifact)}}}},
    }


def test_dry_run_and_start_print_same_error(pack_of, tmp_path):
    (tmp_path / "c.yaml").write_text(yaml.safe_dump(make_config(pack_of(NER))))
    command = [sys.executable, "-m", "sr_router", "--config", tmp_path / "c.yaml", *FREE_PORTS, "--port", "0"]
    dry_run, start = (
        subprocess.run([*command, *flags], capture_output=True, text=True, timeout=60) for flags in (["--dry-run"], [])
    )
    assert (dry_run.returncode, dry_run.stderr) == (1, start.stderr)
    assert "use a classifier with jailbreak" in dry_run.stderr


@pytest.mark.parametrize(
    ("model", "kind", "leaf_fields", "expected"),
    [
        ("domain", "safety", {}, "has the labels benign, jailbreak"),
        (MINILM, "pii", {}, "span_required"),
        (NER, "pii", {"label": "PERSON"}, "finds no 'PERSON'"),
    ],
)
def test_dry_run_rejects_incompatible_pack(dry_run, pack_of, model, kind, leaf_fields, expected):
    errors = dry_run(make_config(pack_of(model), kind, **leaf_fields))
    assert expected in errors[-1]  # An export's progress may come first.


def test_dry_run_checks_labels_of_unexported_checkpoint(dry_run, source_of, store):
    assert "has the labels benign, jailbreak" in dry_run(make_config(source_of("domain"), "safety"))[-1]
    assert dry_run(make_config(source_of("domain")))["mode"] == "router"


def test_dry_run_rejects_damaged_manifest(dry_run, pack_of, tmp_path):
    pack = shutil.copytree(pack_of("domain"), tmp_path / "pack")
    (pack / "pack.json").write_text("{")
    assert "pack.json cannot be read" in dry_run(make_config(pack))[-1]


@pytest.mark.parametrize("kind", ["jailbreak", "safety"])
def test_guard_on_starter_needs_threshold(dry_run, t5_pack, store, kind):
    threshold = {"predicate": {"gte": 0.2}}
    for artifact in (STARTER, t5_pack):
        (error,) = dry_run(make_config(artifact, kind))
        assert "sr-eval" in error
        assert dry_run(make_config(artifact, kind, threshold))["mode"] == "router"
        assert dry_run(make_config(artifact, kind, **threshold))["mode"] == "router"


def test_dry_run_lists_models_it_cannot_check(dry_run, store):
    assert dry_run(make_config("some/model"))["unchecked"] == ["primary"]


@pytest.mark.parametrize("name", ["domain", NER, MINILM, "d3"])
def test_predicted_card_agrees_with_loaded_model(pack_of, model_of, d3_pack, d3_model, name):
    pack, model = (d3_pack, d3_model) if name == "d3" else (pack_of(name), model_of(name))
    source = compile_plan([str(pack)], dict.fromkeys(SETTING_NAMES), {}).models[0]
    predicted, actual = predict_card(source), model.describe()
    assert predicted["limits"].items() <= (actual["limits"] | {"max_input_tokens": model.max_input_tokens}).items()
    assert [predicted.get(key) for key in ("heads", "question_types")] == [
        actual.get(key) for key in ("heads", "question_types")
    ]
    assert predicted.get("embedding", {}).items() <= actual.get("embedding", {}).items()
