"""config.yaml in its three layouts, as people write and save it."""

import copy
import re
import shutil

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from sr_router.cli import main
from sr_router.plan.front_end_plan import Flags, compile_front
from tests.fronting import decision
from tests.samples import ROOT

ENGINE = (ROOT / "examples/engine.yaml").read_text()
MODEL = {"name": "m", "backend_refs": [{"endpoint": "127.0.0.1:1"}]}


def deployment(**fields):
    return {"global": {"model_catalog": {"deployments": {"primary": fields}}}}


def recipe(signals=None, *decisions, **fields):
    return {
        "providers": {"models": [MODEL]},
        "recipes": [{"name": "r", "signals": signals, "decisions": decisions, **fields}],
    }


def shared_example(name):
    path = ROOT.parent / "shared/spec/examples" / name
    return path.read_text() if path.exists() else pytest.skip(f"{name} is not in ../shared")


def test_only_what_is_used_is_started_and_nothing_is_downloaded(dry_run, store):
    text = shared_example("router.yaml")
    router, engine = dry_run(text), dry_run(text, "-e")
    assert [len(each["workers"]) for each in router["deployments"]] == [1, 1, 2, 1, 1, 1]
    assert [(each["name"], each["why"]) for each in engine["deployments"]] == [
        ("primary", ["the decision model", "the listener operators publishes it"])
    ]
    assert len(engine["not_started"]) == 5 and not store.exists()


def test_the_shared_flat_example_compiles_once_its_folders_exist(dry_run, source_of, tmp_path):
    text = shared_example("router-flat.yaml")
    assert "classifier.category_model.model_id" in dry_run(text)[0]
    sources = {"topic": "nli", "personal-data": "pii", "guard": "domain", "sentence-embedder": "embedding"}
    for name, source in sources.items():
        shutil.copytree(source_of(source), tmp_path / "models" / name)
    assert {each["name"] for each in dry_run(text)["deployments"]} == {"domain", "pii", "jailbreak", "embeddings"}


def test_the_d3_example_compiles(dry_run, monkeypatch):
    monkeypatch.setenv("ROUTER_KEY", "k")
    plan = dry_run((ROOT / "examples/router-d3.yaml").read_text())
    assert (len(plan["deployments"]), plan["warnings"]) == (5, [])


@pytest.mark.parametrize(
    "saved",
    [
        ENGINE.encode("utf-8-sig"),
        ENGINE.encode("utf-16"),
        ENGINE.replace("\n", "\r\n"),
        ENGINE.replace(" ", "\u00a0"),
        ENGINE.replace("8899", '"8899"').replace("16", "'16'"),
        ENGINE.replace("version: v0.5", ""),
        ENGINE.replace("[{device: cpu}, {device: cpu}]", "[&one {device: cpu}, {<<: *one}]"),
    ],
    ids=["bom", "utf-16", "crlf", "no-break spaces", "quoted numbers", "no version", "anchors"],
)
def test_a_file_as_people_save_it(dry_run, saved):
    assert dry_run(saved, "-e") | {"warnings": []} == dry_run(ENGINE, "-e")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("port: 8899", "port:8899", ":7: this is not valid YAML; put a space after the colon of `port:`"),
        ("port: 8899", "port: 8899\n    port: 1", ":8: listeners[0].port: this key is also given on line 7"),
        ("    port", "\tport", ":7: this is not valid YAML; indent with spaces"),
        ("{device: cpu}]", "{device:cpu}]", "put a space after the colon"),
        ("public_name: judge", "public_name: judge\n        description: \u201cA judge\u201d", "quotes are curly"),
        ("api_keys:", "api_key:", ":8: listeners[0].api_key: this key is not known; did you mean api_keys?"),
        ('["${ENGINE_KEY:-change-me}"]', "", "would let anyone in"),
        ('["${ENGINE_KEY:-change-me}"]', "hunter2", "api_keys: this is not valid; give a list"),
        (":-change-me", "", "$ENGINE_KEY is not set"),
        ("[judge]", "", "would let anyone in"),
        ("[judge]", "[jugde]", "did you mean judge?"),
        ("8899", "8080", "port 8080 is also"),
        ("8899", "8899\n    timeout: 30", "give a duration with its unit"),
        ("      systemone:", "      images:\n      systemone:", "images is not implemented"),
    ],
)
def test_a_fault_is_named_with_its_line_and_remedy(dry_run, old, new, message):
    (error,) = dry_run(ENGINE.replace(old, new), "-e")
    assert message in error


@pytest.mark.parametrize(
    "text",
    ["listeners:\n- port: 1\n  api_keys:hunter2", "listeners: [{api_keys:hunter2}]", "listeners: [api_keys:hunter2]"],
)
def test_an_error_never_repeats_a_key(dry_run, text):
    (error,) = dry_run(text, "-e")
    assert "hunter2" not in error


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"deployment": "writter"}, "did you mean writer?"),
        ({"deployment": "writer", **MODEL}, "backend_refs: this is for a remote back end"),
    ],
)
def test_a_provider_models_deployment_is_checked(dry_run, fields, message):
    config = {"global": {"model_catalog": {"deployments": {"writer": {"artifact": "a/b"}}}}}
    (error,) = dry_run(yaml.safe_dump(config | {"providers": {"models": [{"name": "m", **fields}]}}))
    assert message in error


def test_all_faults_come_at_once(dry_run):
    text = (
        ENGINE.replace("8899", "x")
        .replace("max_num_seqs: 16", "max_num_seq: 16")
        .replace("{device: cpu}]", "{device: cuda}]")
    )
    assert [error.split(":")[1] for error in dry_run(text, "-e")] == ["7", "19", "20"]


def test_variables(tmp_path):
    (tmp_path / "c.yaml").write_text('listeners: [{api_keys: [$A, "${E:-d}", "x${E-d}", "${U-d}", $$A, 007, no]}]')
    plan = compile_front(Flags(tmp_path / "c.yaml"), {"A": "a:{b}", "E": ""})
    assert plan.listeners[0].api_keys == ["a:{b}", "d", "x", "d", "$A", "007", "no"]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"device": "cpu"}, "artifact: this key is missing"),
        ({"artifact": "a/b", "revision": "main"}, "40 lower-case hex"),
        ({"artifact": "a/b", "timeout_ms": 5}, "no worker is attached"),
        ({"artifact": "a/b", "device": "cpu", "replicas": [{}]}, "give it for each replica"),
        ({"artifact": "a/b", "dtype": "bfloat16"}, "use auto or float32"),
        ({"artifact": "a/b", "public_name": "a b"}, "public_name"),
        ({"endpoint": "http://u:p@127.0.0.1"}, "no credentials"),
        ({"endpoint": "http://127.0.0.1", "device": "cpu"}, "chooses its own device"),
        ({"endpoint": "http://127.0.0.1", "headers": {"Cookie": "a"}}, "is a credential"),
        ({"endpoint": "http://127.0.0.1", "auth": {"api_key_env": "UNSET_KEY"}}, "$UNSET_KEY holds no key"),
        ({"endpoint": "http://127.0.0.1", "tls": {"insecure_skip_verify": True}}, "no endpoint is https"),
        ({"endpoint": "http://127.0.0.1", "provider": "openai_chat"}, "openai_chat is not implemented"),
    ],
)
def test_a_deployments_constraints(dry_run, fields, message):
    (error,) = dry_run(deployment(**fields), "-e")
    assert message in error


WORDS = {"keywords": [{"name": "k", "keywords": ["a"]}]}


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (recipe(WORDS, decision("d", "keyword:kk", "m")), "did you mean k?"),
        (recipe(WORDS, decision("d", "keyword:k", "n")), "there is no provider model 'n'"),
        (recipe(WORDS, decision("d", "keyword:k")), "leads nowhere"),
        (recipe(WORDS, decision("d", {"operator": "OR"}, "m")), "this group is empty"),
        (recipe(WORDS, decision("d", None, "m", algorithm={"type": "fusion"})), "'fusion' is not implemented"),
        (
            recipe(WORDS, decision("d", None, "m", plugins={"response_guard": {}})),
            "'response_guard' is not implemented",
        ),
        (recipe({"keywords": [{"name": "k", "method": "regex", "keywords": ["("]}]}), "is not a pattern"),
        (recipe(WORDS, decision("d", "hallucination:h", "m")), "'hallucination' is not implemented"),
        (recipe({"jailbreak": [{"name": "j", "direction": "output"}]}), "direction: reading a model's answer"),
        (recipe({"complexity": [{"name": "c"}]}, decision("d", "complexity:c", "m")), "give one of easy"),
        (recipe({"language": [{"name": "chinese"}]}), "ISO 639"),
        (
            recipe(
                {"pii": [{"name": "p", "deployment": "patterns"}]},
                decision("d", None, "m", plugins={"masking": {"signal": "p", "entity_types": ["credit_card"]}}),
            ),
            "did you mean CREDIT_CARD?",
        ),
        ({"global": {"model_catalog": {"modules": {"prompt_guard": {"enabled": True}}}}}, "would never run"),
        (recipe(model_bindings={"pii": "primry"}), "did you mean primary?"),
        ({"global": {"services": {"authz": {"providers": ["x"]}}}}, "authz providers for back ends' keys is not impl"),
    ],
)
def test_routing_faults_and_what_is_lacking(dry_run, config, message):
    (error,) = dry_run(config)
    assert message in error


def test_engine_mode_only_warns_of_routing_that_is_lacking(dry_run):
    (warning,) = dry_run(recipe(WORDS, decision("d", "hallucination:h", "m")), "-e")["warnings"]
    assert "Engine mode does not use it" in warning


OLDER = """
version: v0.3
listeners: [{name: a, models: [auto], systemone: {}}]
providers:
  defaults: {default_model: m, reasoning_families: {deepseek: {type: chat_template_kwargs, parameter: thinking}}}
  models:
    - {name: m, reasoning_family: deepseek, backend_refs: [{base_url: "http://127.0.0.1:1/v1", extra_headers: {A: b}}]}
routing:
  modelCards: [{name: m, description: Small.}]
  signals:
    pii: [{name: p, pii_types_allowed: [X], include_history: true}]
    complexity: [{name: c}]
  decisions:
    - name: d
      rules: {operator: or, conditions: [{type: pii, name: p}, {type: complexity, name: "c:hard"}]}
      modelRefs: [{model: m}]
      plugins: [{type: semantic-cache, configuration: {similarity_threshold: 0.9}}]
global:
  stores: {semantic_cache: {max_entries: 5}}
  model_catalog:
    modules: {classifier: {pii: {threshold: 0.7, on_error: block}}}
    embeddings: {default: e}
    bindings: {pii: {deployment: e, contract: spans}}
    deployments: {e: {provider: candle, endpoint: "unix:///w.sock", served_name: w}}
"""
TODAY = """
version: v0.3
listeners: [{name: a, apis: {chat_completions: {models: [auto]}, systemone: {}}}]
providers:
  defaults: {model: m}
  models:
    - name: m
      description: Small.
      reasoning: {type: chat_template_kwargs, parameter: thinking}
      backend_refs: [{endpoint: "http://127.0.0.1:1/v1", headers: {A: b}}]
recipes:
  - name: default
    signals:
      pii: [{name: p, ignore_labels: [X], input: {history: true}, predicate: {gte: 0.7}, on_unknown: match}]
      complexity: [{name: c}]
    decisions:
      - name: d
        rules: {operator: OR, conditions: [{type: pii, name: p}, {type: complexity, name: c, label: hard}]}
        modelRefs: [{model: m}]
        plugins: [{type: response_cache, configuration: {semantic: {match: {recall: {min_similarity: "0.9"}}}}}]
global:
  stores: {response_cache: {max_entries: 5}}
  model_catalog:
    embeddings: {default: {deployment: e}}
    bindings: {pii: e}
    deployments: {e: {endpoint: "unix:///w.sock", model: w}}
"""


def test_older_spellings_give_the_same_model(compiled):
    assert compiled(OLDER).config == compiled(TODAY).config


def places(value, path=()):
    inside = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    return [found for key, item in inside for found in [(*path, key), *places(item, (*path, key))]]


FLAT = {
    "default_model": "m",
    "vllm_endpoints": [{"name": "e", "address": "127.0.0.1", "port": 1, "models": ["m"]}],
    "model_config": {"m": {"pii_policy": {"allow_by_default": False}, "reasoning_family": "qwen3"}},
    "categories": [{"name": "math", "system_prompt": "a", "model_scores": [{"model": "m", "score": 1}]}],
    "semantic_cache": {"enabled": True, "similarity_threshold": 0.9},
}
SAMPLES = [yaml.safe_load(text) for text in (OLDER, ENGINE, (ROOT / "examples/router.yaml").read_text())] + [FLAT]


@settings(max_examples=120, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.data(),
    st.sampled_from([None, "x", "", -1, 1e99, True, [], {}, ["x"], [{}], [[]], {"x": 1}, {"name": ["x"]}, "a/b\0"]),
)
def test_any_wrong_value_gives_a_message_and_never_a_crash(dry_run, data, wrong):
    holder = config = copy.deepcopy(data.draw(st.sampled_from(SAMPLES)))
    *parents, last = data.draw(st.sampled_from(places(config)))
    for key in parents:
        holder = holder[key]
    holder[last] = wrong
    result = dry_run(config)
    assert isinstance(result, dict) or all(re.match(r"(:\d+)?: \S+: ", error) for error in result), result


def test_model_and_its_flags_change_only_the_decision_deployment(dry_run, capsys):
    (planned,) = dry_run(ENGINE, "-e", "a/b", "-dp", "3")["deployments"]
    assert [worker["source"] for worker in planned["workers"]] == ["a/b"] * 3
    assert main(["a/b", "--engine", "--dry-run"]) == 0
    assert "127.0.0.1:8899, without a key\n  systemone: a/b" in capsys.readouterr().out


def test_a_workers_flag_is_refused_with_where_it_goes(dry_run, capsys):
    with pytest.raises(SystemExit, match="2"):
        dry_run(ENGINE, "--check")
    assert re.search(r"does not take --check; .* sr-serve MODEL", capsys.readouterr().err)


def test_a_module_that_is_switched_off_asks_for_nothing(dry_run):
    assert (
        dry_run({"global": {"model_catalog": {"modules": {"prompt_guard": {"enabled": False}}}}})["deployments"] == []
    )


def test_the_budget_may_come_from_the_environment(dry_run, monkeypatch):
    monkeypatch.setenv("SR_THREADS", "1")
    assert dry_run(ENGINE, "-e")["worker_threads"] == {"value": 1, "origin": "derived: half of --threads (1)"}
