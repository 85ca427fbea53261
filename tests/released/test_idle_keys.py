"""A key or a flag that is accepted and changes nothing is warned of in the plan."""

import pytest

from tests.released.test_planned_keys import FLAT, MODEL

ENCODER_KEYS = ("use_modernbert", "category_mapping_path", "pii_mapping_path", "jailbreak_mapping_path")
MISSING_SIGNALS = (
    "fact_check",
    "user_feedback",
    "modality",
    "hallucination",
    "refusal",
    "turn_relation",
    "preference",
    "reask",
)


def warnings_of(key, plan):
    return [warning for warning in plan["warnings"] if f".{key}: " in warning]


@pytest.mark.parametrize(
    ("key", "value"),
    [("max_output_tokens", 100), ("loras", [{"name": "legal"}]), ("capabilities", ["chat"]), ("tags", ["fast"])],
)
def test_facts_about_a_model_that_no_rule_reads(key, value, plan, write):
    (warning,) = warnings_of(key, plan("--config", write({"providers": {"models": [MODEL | {key: value}]}})))
    assert "has no effect" in warning


@pytest.mark.parametrize("key", ENCODER_KEYS)
def test_what_the_checkpoint_itself_says(key, plan, write):
    (warning,) = warnings_of(key, plan("--config", write(FLAT | {"classifier": {"pii_model": {key: "true"}}})))
    assert "has no effect" in warning


def test_reasoning_description(plan, write):
    note = {"reasoning_description": "Sums need thought"}
    category = {"name": "math", "model_scores": [{"model": "small", **note}], **note}
    assert len(warnings_of("reasoning_description", plan("--config", write(FLAT | {"categories": [category]})))) == 2


@pytest.mark.parametrize("signal", MISSING_SIGNALS)
def test_the_binding_of_a_signal_that_is_not_implemented(signal, plan, write):
    bindings = {signal: "primary"}
    config = {
        "recipes": [{"name": "only", "model_bindings": bindings}],
        "global": {"model_catalog": {"bindings": bindings}},
    }
    assert len(warnings_of(signal, plan("--config", write(config)))) == 2


@pytest.mark.parametrize(("enabled", "count"), [(True, 1), (False, 0)])
def test_enable_shared_context(enabled, count, plan, packs, write):
    flag = "--enable-shared-context" if enabled else "--no-enable-shared-context"
    assert sum(flag in note for note in plan(packs / "t5", flag)["notes"]) == count

    deployment = {"artifact": str(packs / "t5"), "enable_shared_context": enabled}
    file = write({"global": {"model_catalog": {"deployments": {"primary": deployment}}}})
    assert len(warnings_of("enable_shared_context", plan("--config", file, "-e"))) == count
