"""What the keys of signals, plugins and reasoning do. One front end has a recipe for each case."""

import pytest

from tests.fronting import decision, front_end, provider
from tests.released.mocks import mock_server

QUESTION = {"type": "noul", "instructions": "Is it so?"}
IMAGE = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}]}]
OLD_TOOL_RESULT = [
    {"role": "user", "content": "Look it up"},
    {"role": "tool", "tool_call_id": "1", "content": "yes"},
    {"role": "assistant", "content": "Done"},
    {"role": "user", "content": "Thanks"},
]
TOKEN_IDS = {"prompt": [1, 2, 3]}
LISTS = {"keyword": "keywords", "embedding": "embeddings"}

# By key: the rule's type, its other keys, a request, a value with which it matches, and one with which it does not.
# The mock embeds "1 0" as that vector, and says yes to "yes".
SIGNALS = {
    "aggregation_method": ("embedding", {"candidates": ["1 0", "0 1"], "threshold": 0.9}, "1 0", "max", "mean"),
    "negative_candidates": ("embedding", {"candidates": ["1 1"], "threshold": 0.5}, "1 0", ["0 1"], ["1 0"]),
    "bm25_threshold": ("keyword", {"keywords": ["refund"], "method": "bm25"}, "refund", 0.2, 0.4),
    "density": ("keyword", {"keywords": ["go"]}, "go go stop", {"gte": 200}, {"gte": 201}),
    "fuzzy_threshold": ("keyword", {"keywords": ["refund"], "fuzzy_match": True}, "refunded", 2, 1),
    "ngram_arity": ("keyword", {"keywords": ["listen"], "method": "ngram"}, "silent", 1, 3),
    "ngram_threshold": ("keyword", {"keywords": ["refund"], "method": "ngram"}, "refunds", 0.6, 0.7),
    "count.lt": ("keyword", {"keywords": ["go"]}, "go go", 3, 2),
    "count.lte": ("keyword", {"keywords": ["go"]}, "go go", 2, 1),
    "modality": ("input_modality", {}, IMAGE, "image", "audio"),
    "on_unscanned": ("systemone", {"question": QUESTION, "coverage": "full"}, TOKEN_IDS, "match", "no_match"),
    "input.tool_results of a keyword": ("keyword", {"keywords": ["yes"]}, OLD_TOOL_RESULT, True, False),
    "input.tool_results of a guard": ("jailbreak", {}, OLD_TOOL_RESULT, True, False),
    "input.tool_results of a question": ("systemone", {"question": QUESTION}, OLD_TOOL_RESULT, True, False),
}

BY_MODE = {"type": "reasoning_mode", "parameter": "mode"}
BY_EFFORT = {"type": "reasoning_effort", "parameter": "effort"}
BY_SWITCH = {"type": "chat_template_kwargs", "parameter": "think"}
ON = {"use_reasoning": True}
OFF = {"use_reasoning": False}

# By key: the model's `reasoning`, the decision's keys for it, and the `chat_template_kwargs` that its back end gets.
REASONING = {
    "activation_parameter": (BY_MODE | {"activation_parameter": "active"}, ON, {"active": True, "mode": "enabled"}),
    "default_mode": (BY_MODE | {"default_mode": "adaptive"}, ON, {"mode": "adaptive"}),
    "reasoning_mode": (BY_MODE, {"reasoning_mode": "adaptive"}, {"mode": "adaptive"}),
    "disabled": (BY_EFFORT | {"disabled": "nil"}, OFF, {"effort": "nil"}),
    "default_reasoning_effort": (BY_EFFORT, ON, {"effort": "low"}),
    "silent_when_off": (BY_SWITCH | {"silent_when_off": True}, OFF, None),
    "not silent_when_off": (BY_SWITCH, OFF, {"think": False}),
}


def recipe(name, *decisions, **signals):
    return {"name": name, "signals": signals, "decisions": list(decisions)}


def signal_recipes():
    for case, (kind, fields, _, matching, other) in SIGNALS.items():
        for outcome, value in (("matches", matching), ("differs", other)):
            for key in reversed(case.split()[0].split(".")):
                value = {key: value}
            patient = {"timeout_ms": 60_000} if kind == "systemone" else {}
            rules = {LISTS.get(kind, kind): [{"name": "rule", **fields, **patient, **value}]}
            yield recipe(f"{case} {outcome}", decision("hit", f"{kind}:rule", "small"), **rules)


def ranked_recipe(rank):
    """Its decision needs the rule that is at this rank for the text "1 0"."""
    rules = [{"name": str(n), "candidates": [f"3 {n}"], "threshold": 0.1} for n in (1, 2, 3)]
    return recipe(f"rank {rank}", decision("hit", f"embedding:{rank}", "small"), embeddings=rules)


def plugin_recipe(name, **plugins):
    return recipe(name, decision("all", None, "small", plugins=plugins))


def cache_recipe(name, **settings):
    return plugin_recipe(name, response_cache={"mode": "exact", "scope": "global", **settings})


def config_of(recipes, models, catalog):
    """Each recipe answers to its own name."""
    entrypoints = [{"model_names": [each["name"]], "recipe": each["name"]} for each in recipes]
    entrypoints[0]["default"] = True
    return {
        "providers": {"defaults": {"model": "small", "default_reasoning_effort": "low"}, "models": models},
        "recipes": recipes,
        "entrypoints": entrypoints,
        "global": {"model_catalog": catalog},
    }


@pytest.fixture(scope="module")
def front(backend, judge):
    models = [
        provider("small", backend, api_format="chat_completions"),
        provider("private", backend, pii_policy={"allow_by_default": False}),
        {"name": "alias", "api_format": "systemone", "deployment": "judge"},
    ]
    recipes = [
        *signal_recipes(),
        ranked_recipe(2),
        ranked_recipe(3),
        recipe("adapter", decision("all", None, {"model": "small", "lora_name": "legal"})),
        plugin_recipe("length", request_params={"default_max_tokens": 7, "max_tokens_limit": 100}),
        cache_recipe("lasting"),
        cache_recipe("brief", ttl_seconds=1),
        cache_recipe("controlled", request_controls={"enabled": True, "allowed": ["ttl"], "max_ttl_seconds": 1}),
    ]
    for case, (reasoning, keys, _) in REASONING.items():
        models.append(provider(f"model for {case}", backend, reasoning=reasoning))
        recipes.append(recipe(case, decision("all", None, {"model": f"model for {case}", **keys})))
    catalog = {
        "deployments": {"judge": judge.deployment},
        "system": {"decision_model": {"deployment": "judge"}},
        "embeddings": {"default": {"deployment": "judge"}, "embedding_config": {"top_k": 2}},
        "bindings": {"pii": "patterns"},
    }
    config = config_of(recipes, models, catalog)
    native = {"models": ["alias"], "max_deadline_ms": 40_000}
    config["listeners"] = [{"port": 0, "apis": {"chat_completions": {}, "systemone": native}}]
    pii_guard = {"name": "own", "ignore_labels": ["IP_ADDRESS"]}
    config["global"]["router"] = {"list_backend_models": True, "pii_guard": pii_guard}
    with front_end(config) as running:
        yield running


def matches(front, model, request):
    if isinstance(request, dict):
        reply = front.http.post("/v1/completions", json={"model": model, **request})
    else:
        reply = front.chat(request, model)
    return reply.raise_for_status().headers.get("x-vsr-selected-decision") == "hit"


@pytest.mark.parametrize("case", SIGNALS)
def test_a_rules_key_decides_whether_it_matches(case, front):
    request = SIGNALS[case][2]
    assert matches(front, f"{case} matches", request)
    assert not matches(front, f"{case} differs", request)


def test_embedding_config_says_how_many_rules_may_match(front):
    assert matches(front, "rank 2", "1 0")
    assert not matches(front, "rank 3", "1 0")


def test_the_decision_model_judges_a_rule_that_names_no_deployment(front, judge):
    front.chat("A text for the judge", "input.tool_results of a guard matches")
    assert b"A text for the judge" in judge.received[-1].raw


@pytest.mark.parametrize("case", REASONING)
def test_reasoning_keys_shape_the_request(case, front, backend):
    front.chat("Hello", case).raise_for_status()
    assert backend.last.body.get("chat_template_kwargs") == REASONING[case][2]


def test_lora_name_is_the_model_that_the_back_end_is_asked_for(front, backend):
    front.chat("Hello", "adapter")
    assert backend.last.body["model"] == "legal"


@pytest.mark.parametrize(("fields", "sent"), [({}, 7), ({"max_tokens": 50}, 50)])
def test_default_max_tokens_is_for_a_request_that_names_no_length(fields, sent, front, backend):
    front.chat("Hello", "length", **fields)
    assert backend.last.body["max_tokens"] == sent


def test_ttl_seconds_and_max_ttl_seconds_end_an_entry(front):
    def is_cached(model):
        reply = front.chat("Hello", model, headers={"x-vsr-cache-control": "ttl=3600"})
        return reply.headers["x-vsr-response-path"] == "cache"

    assert not is_cached("lasting")
    for model in ("brief", "controlled"):
        front.wait_for(lambda model=model: is_cached(model), seconds=60)
        front.wait_for(lambda model=model: not is_cached(model), seconds=60)
    assert is_cached("lasting")


def test_allowed_limits_the_cache_controls(front):
    assert front.chat("Hi", "controlled", headers={"x-vsr-cache-control": "ttl=5"}).status_code == 200
    assert front.chat("Hi", "controlled", headers={"x-vsr-cache-control": "bypass"}).status_code == 400


def test_pii_guard_is_the_rule_behind_a_models_policy(front):
    assert "x-pii-violation" in front.chat("Write to ada@example.com", "private").headers
    assert "x-pii-violation" not in front.chat("The gateway is 192.0.2.1 today", "private").headers


def test_api_format_says_on_which_api_a_model_is(front):
    """Chat models are listed because of `list_backend_models`."""
    chat, native = (
        {model["id"] for model in front.http.get(path).json()["data"]}
        for path in ("/v1/models", "/v1/systemone/models")
    )
    assert chat & {"small", "alias"} == {"small"}
    assert native == {"alias"}


@pytest.mark.parametrize(("deadline_ms", "status"), [(40_000, 200), (40_001, 400)])
def test_max_deadline_ms(deadline_ms, status, front):
    body = {"state": "yes", "questions": {"q": QUESTION}, "options": {"deadline_ms": deadline_ms}}
    assert front.http.post("/v1/systemone", json=body).status_code == status


@pytest.fixture(scope="module")
def impatient(backend):
    """Its judge never answers."""
    with mock_server(holds="/v1/bundle") as silent:
        guarded = recipe("guarded", decision("hit", "jailbreak:rule", "small"), jailbreak=[{"name": "rule"}])
        catalog = {"deployments": {"primary": silent.deployment}, "signal_timeout_ms": 50}
        with front_end(config_of([guarded], [provider("small", backend)], catalog)) as running:
            yield running


def test_signal_timeout_ms_gives_a_signal_up(impatient):
    body = {"model": "guarded", "messages": [{"role": "user", "content": "yes"}]}
    reply = impatient.http.post("/v1/chat/completions", json=body, timeout=30)  # The default waits for 45 s.
    assert reply.headers["x-vsr-warnings"] == "signal_unknown"


def test_without_list_backend_models_only_entrypoints_are_listed(impatient):
    assert [model["id"] for model in impatient.http.get("/v1/models").json()["data"]] == ["guarded"]


def test_the_flat_layouts_keys(backend, judge):
    def category(name, **fields):
        return {"name": name, "system_prompt": "Be exact.", "model_scores": [{"model": "small"}], **fields}

    def sent(subject):
        front.chat([{"role": "system", "content": "Be kind."}, {"role": "user", "content": subject}]).raise_for_status()
        return backend.last.body

    with mock_server() as unwanted:
        ports = {"unwanted": unwanted.address.partition(":")[2], "wanted": backend.address.partition(":")[2]}
        config = {
            "vllm_endpoints": [
                {"name": name, "address": "127.0.0.1", "port": port, "models": ["small"]}
                for name, port in ports.items()
            ],
            "model_config": {"small": {"preferred_endpoints": ["wanted"], "reasoning_family": "gpt-oss"}},
            "default_model": "small",
            "default_reasoning_effort": "high",
            "categories": [
                category("math", use_reasoning=True),
                category("law", system_prompt_mode="insert"),
                category("history", system_prompt_enabled=False),
            ],
            "global": {"model_catalog": {"deployments": {"primary": judge.deployment}}},
        }
        with front_end(config) as front:
            math, law, history = map(sent, ["math", "law", "history"])
    assert math["chat_template_kwargs"] == {"reasoning_effort": "high"}
    assert math["messages"][0]["content"] == "Be exact."
    assert law["messages"][0]["content"].split() == ["Be", "exact.", "Be", "kind."]
    assert history["messages"][0]["content"] == "Be kind."
    assert unwanted.received == []
