"""Upstream's keys: each is mapped, warned of, or refused by name."""

import asyncio
import socket

import pytest
import yaml

from sr_router.chat.request import ChatRequest
from sr_router.signals.rule import SignalContext
from tests.fronting import decision

MODEL = {"name": "m", "backend_refs": [{"endpoint": "127.0.0.1:1"}]}
MATH = {"domains": [{"name": "math"}]}


def v03(shared=None, signals=None, *decisions, model=MODEL, **fields):
    routing = {"signals": signals, "decisions": list(decisions)}
    return {"version": "v0.3", "providers": {"models": [model]}, "routing": routing, "global": shared, **fields}


def catalog(**fields):
    return {"model_catalog": fields}


def matches(plan, key, request):
    rule = plan.table.entrypoints["auto"].rules[key]
    return asyncio.run(rule.read(SignalContext(request, None, [rule], {}))).matched


@pytest.mark.parametrize(
    ("config", "key"),
    [
        (v03({"router": {"clear_route_cache": True}}), "clear_route_cache"),
        (v03({"integrations": {"tools": {"enabled": True}}}), "integrations"),
        (v03({"services": {"router_replay": {"enabled": True}}}), "router_replay"),
        (v03({"stores": {"semantic_cache": {"embedding_model": "mmbert"}}}), "embedding_model"),
        (v03(catalog(modules={"classifier": {"pii": {"pii_mapping_path": "a.json"}}})), "pii_mapping_path"),
        (v03(catalog(bindings={"pii": {"deployment": "primary", "adapter": "bert"}})), "adapter"),
        (v03(model=MODEL | {"param_size": "7b"}), "param_size"),
        (v03(None, {"fact_check": [{"name": "unused"}]}), "fact_check"),
    ],
)
def test_what_cannot_change_an_answer_warns(dry_run, config, key):
    (warning,) = dry_run(config)["warnings"]
    assert f".{key}: {key} " in warning and "because" in warning


@pytest.mark.parametrize(
    "config",
    [
        v03({"stores": {"memory": {"embedding_model": "mmbert"}}}),
        v03({"router": {"config_source": "file"}, "services": {"management_api": {"auth": {"mode": "disabled"}}}}),
        v03(catalog(modules={"prompt_guard": {"enabled": False, "model_id": "", "model_ref": ""}})),
        v03(None, None, decision("d", None, "m", plugins={"memory": {"enabled": False}})),
    ],
)
def test_what_is_switched_off_is_silent(dry_run, config):
    assert dry_run(config)["warnings"] == []


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (v03({"stores": {"memory": {"enabled": True}}}), "memory is not implemented"),
        (v03({"services": {"management_api": {"auth": {"mode": "bearer"}}}}), "bearer needs a key"),
        (v03(None, {"jailbreak": [{"name": "j", "method": "contrastive"}]}), "the method 'contrastive' is not impl"),
        (v03(None, None, decision("d", None, "m", plugins={"tools": {}})), "'tools' is not implemented"),
        (v03(None, None, decision("d", None, "m", output_contract="A or B")), "output_contract is not implemented"),
        (v03({"stores": {"response_cache": {"embedding_model": "bert"}}}), "give bert_model_path"),
        (v03({"router": {"stratgy": "priority"}}), "not known; did you mean strategy?"),
        (v03(catalog(modules={"prompt_guard": {"treshold": 0.5}})), "not known; did you mean threshold?"),
        (v03(None, None, decision("d", None, "m", plugins={"maskng": {}})), "not known; did you mean masking?"),
        (v03(None, None, decision("d", None, "m", algorithm={"type": "randm"})), "not known; did you mean random?"),
        (v03(model={"name": "m", "backend_refs": [{"name": "b"}]}), "endpoint: this key is missing"),
        ("version: v0.3\n---\nversion: v0.3\n", ":3: a second YAML document"),
    ],
)
def test_a_lacking_feature_is_named_and_a_slip_is_corrected(dry_run, config, message):
    (error,) = dry_run(config)
    assert message in error


def test_a_plugin_that_only_records_warns(dry_run):
    (warning,) = dry_run(v03(None, None, decision("d", None, "m", plugins={"router_replay": {}})))["warnings"]
    assert "router_replay is not implemented; it is ignored" in warning


def test_problems_of_every_stage_come_at_once_and_a_lacking_signal_only_once(dry_run):
    decisions = [decision(name, "reask:again", "m") for name in "abc"] + [decision("d", None, "n", priorty=1)]
    errors = dry_run(v03(catalog(modules={"prompt_guard": {"enabled": True}}), {"reasks": [{"name": "a"}]}, *decisions))
    causes = ["would never run", "did you mean priority?", "conditions on it (3)", "model 'n'"]
    assert len(errors) == len(causes)
    assert all(cause in error for cause, error in zip(causes, errors, strict=True))


OLDER = """
version: v0.3
listeners: [{models: [m]}]
providers:
  models: [{name: m, external_model_ids: {ollama: "m:7b"}, backend_refs: [{endpoint: "127.0.0.1:1", type: ollama}]}]
global:
  services: {response_api: {enabled: true, redis: {address: "[::1]:7", db: 2, key_prefix: p, tls_enabled: true}}}
  stores:
    response_cache:
      embedding_model: bert
      redis: {connection: {host: 127.0.0.2, port: 8, tls: {enabled: true}}}
      milvus: {connection: {host: 127.0.0.3, port: 9}, collection: {name: c}}
  model_catalog:
    system: {pii_classifier: a/pii}
    modules: {classifier: {domain: {model_id: a/domain, use_cpu: true}}}
    embeddings:
      semantic: {qwen3_model_path: a/q, bert_model_path: a/b, embedding_config: {model_type: qwen3, top_k: 2}}
"""
TODAY = """
version: v0.3
listeners: [{apis: {chat_completions: {models: [m]}, responses: {models: [m]}}}]
providers:
  models: [{name: m, provider_model_id: "m:7b", backend_refs: [{endpoint: "127.0.0.1:1"}]}]
global:
  services: {response_api: {redis: {host: "::1", port: 7, database: 2, prefix: p, tls: true}}}
  stores:
    response_cache:
      embedding: {deployment: bert}
      redis: {host: 127.0.0.2, port: 8, tls: true}
      milvus: {uri: "http://127.0.0.3:9", collection: c}
  model_catalog:
    bindings: {domain: domain_classifier, pii: pii_classifier}
    embeddings: {default: {deployment: qwen3}, embedding_config: {top_k: 2}}
    deployments:
      domain_classifier: {artifact: a/domain, device: cpu}
      pii_classifier: {artifact: a/pii, device: auto}
      qwen3: {artifact: a/q, device: auto}
      bert: {artifact: a/b, device: auto}
"""


def test_v03_models_and_stores_become_todays(compiled):
    assert compiled(OLDER).config == compiled(TODAY).config


def test_every_older_api_name_opens_that_api(compiled):
    plan = compiled(v03(listeners=[{"apis": yaml.safe_load("{openai: , anthropic: , responses: }")}]))
    assert set(plan.listeners[0].apis.chat_grants) == {"chat_completions", "messages", "responses"}


def test_a_dry_run_opens_no_connection(dry_run, monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("it connected"))
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: pytest.fail("it looked a host up"))
    config = yaml.safe_load(OLDER) | {"routing": {"signals": MATH, "decisions": [decision("d", "domain:math", "m")]}}
    assert [each["name"] for each in dry_run(config)["deployments"]] == ["domain_classifier"]


FLAT = {
    "vllm_endpoints": [{"name": "e", "address": "127.0.0.1", "port": 1, "models": ["m"]}],
    "categories": [{"name": "math", "model_scores": [{"model": "m"}]}],
}
OFF = {"enabled": False}


@pytest.mark.parametrize(
    "config",
    [
        FLAT | {"classifier": {"category_model": OFF | {"model_id": "a/b"}}},
        v03(catalog(modules={"classifier": {"domain": OFF}}), MATH, decision("d", "domain:math", "m")),
    ],
)
def test_a_classifier_that_is_switched_off_starts_nothing_and_never_matches(compiled, config):
    plan = compiled(config)
    request = ChatRequest("auto", [])
    request.latest = "What is 2 + 2?"
    assert not plan.deployments and matches(plan, ("domain", "math"), request) is False


def test_a_guard_with_rules_that_is_switched_off_still_loads_and_warns(dry_run):
    config = v03(catalog(modules={"prompt_guard": OFF}), {"jailbreak": [{"name": "j"}]})
    assert any("to switch it off, remove the jailbreak rules" in warning for warning in dry_run(config)["warnings"])


def test_a_needed_flat_encoder_that_is_switched_off_still_loads_and_warns(dry_run):
    needs = {"model_config": {"m": {"pii_policy": {"allow_by_default": False}}}, "semantic_cache": {"enabled": True}}
    pii, cache = dry_run(FLAT | needs | {"classifier": {"pii_model": OFF}, "bert_model": OFF})["warnings"]
    assert "pii_model.enabled: a model's pii_policy needs" in pii
    assert "bert_model.enabled: semantic_cache needs" in cache


@pytest.mark.parametrize(
    ("predicate", "expected"),
    [
        ({"equals": "a"}, [True, False, False, False]),
        ({"in": ["a", "b"]}, [True, True, False, False]),
        ({"exists": False}, [False, False, True, True]),
    ],
)
def test_metadata_rules(compiled, predicate, expected):
    signals = {"metadata": [{"name": "r", "key": "cohort", "predicate": predicate}]}
    plan = compiled(v03(None, signals, decision("d", "metadata:r", "m")))
    found = []
    for metadata in ({"cohort": "a"}, {"cohort": "b"}, {"other": "a"}, "a"):
        request = ChatRequest("auto", [])
        request.extras.fields["metadata"] = metadata
        found.append(matches(plan, ("metadata", "r"), request))
    assert found == expected
