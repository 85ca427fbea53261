"""Upstream's keys that no section here has, by their path in today's layout. `*` is every item of a list.

A key that could change an answer is refused by name. One that could not is warned of.
"""

from collections.abc import Iterator

from sr_packs.errors import brief
from sr_router.schema.document import Map, truth
from sr_router.schema.problems import Problems
from sr_router.schema.section import is_on

# Each signal's list, and the `type` by which a condition names it.
LACKING_SIGNALS = {
    "actions": "action",
    "conversation": "conversation",
    "events": "event",
    "fact_check": "fact_check",
    "hallucination": "hallucination",
    "kb": "kb",
    "modality": "modality",
    "preferences": "preference",
    "projections": "projection",
    "reasks": "reask",
    "refusal": "refusal",
    "structure": "structure",
    "topic_continuity": "topic_continuity",
    "turn_relation": "turn_relation",
    "user_feedbacks": "user_feedback",
}
LACKING_ALGORITHMS = (
    *("escalate", "confidence", "cascade", "fusion", "remom", "ratings", "workflows"),
    *("latency_aware", "hybrid", "automix", "prompt", "router_dc", "knn", "kmeans", "svm", "mlp"),
)
LACKING_PLUGINS = (
    *("response_guard", "hallucination", "response_jailbreak"),
    *("context", "rag", "memory", "context_compression"),
    *("tools", "tool_selection", "image_gen", "prompt_cache", "shadow_dispatch"),
)

_SIGNALS = "recipes.*.signals"
_DECISION = "recipes.*.decisions.*"
_CATALOG = "global.model_catalog"
_MODULES = f"{_CATALOG}.modules"
_CACHE = "global.stores.response_cache"
_HISTORY_REDIS = "global.services.response_api.redis"
_PLUGIN_SETTINGS = [f"{holder}.plugins.*.configuration" for holder in ("global", "recipes.*", _DECISION)]

# These values ask for what is done here anyway.
_AS_HERE = {
    "global.router": {"config_source": "file"},
    f"{_SIGNALS}.jailbreak.*": {"method": "classifier"},
    f"{_SIGNALS}.embeddings.*": {"query_modality": "text"},
    **{path: {"personalized.mode": "disabled"} for path in _PLUGIN_SETTINGS},
}

# Upstream leaves these off unless they say `enabled: true`.
_OFF_BY_DEFAULT = ("memory", "vector_store", "router_replay", "skip_processing", "prompt_compression", "mcp")

# It is the value of such a key that names the feature.
_NAMED_BY_VALUE = ("config_source", "method", "protocol", "query_modality", "type")
# These keys do not say by themselves what they are for.
_FEATURES = {"providers": "a chain of authz providers for back ends' keys"}

_LACKING = {
    "global.router": ("model_selection", "learning", "skip_processing", "config_source"),
    "global.services": ("budgets",),
    "global.services.authz": ("providers",),
    _HISTORY_REDIS: (
        *("cluster_mode", "cluster_addresses", "config_path"),
        *("tls_cert_path", "tls_key_path", "tls_ca_path"),
    ),
    "global.stores": ("memory",),
    f"{_CACHE}.milvus.connection": ("auth", "tls", "database"),
    f"{_CACHE}.redis.connection": ("tls",),
    f"{_CATALOG}.embeddings.embedding_config": (
        *("target_dimension", "target_layer"),
        *("enable_soft_matching", "min_score_threshold", "prototype_scoring"),
    ),
    _MODULES: ("prompt_compression",),
    f"{_MODULES}.classifier": ("mcp",),
    f"{_MODULES}.classifier.domain": ("fallback_category",),
    f"{_MODULES}.complexity": ("prototype_scoring",),
    f"{_MODULES}.prompt_guard": ("positive_labels", "protocol"),
    "providers.models.*": ("catalog",),
    "recipes.*": ("projections", "candidate_requirements"),
    f"{_SIGNALS}.classifiers.*": ("type", "model", "instructions"),
    f"{_SIGNALS}.complexity.*": ("composer",),
    f"{_SIGNALS}.complexity.*.easy": ("image_candidates",),
    f"{_SIGNALS}.complexity.*.hard": ("image_candidates",),
    f"{_SIGNALS}.embeddings.*": ("query_modality",),
    f"{_SIGNALS}.jailbreak.*": ("method", "jailbreak_patterns", "benign_patterns"),
    _DECISION: (
        *("reliability", "adaptations", "candidateIterations", "emits"),
        *("output_contract", "output_contract_spec"),
    ),
    f"{_DECISION}.algorithm": (*LACKING_ALGORITHMS, "budget", "on_error"),
    **dict.fromkeys(_PLUGIN_SETTINGS, ("personalized", "strip_unknown")),
}

_RECORDS = "it only records what happens"
_NOTE = "it is only a note"
_ENVOY = "it is for Envoy, which is not used here"
_UNREAD = "upstream does not read it either"
_FOR_LACKING = "only features that are refused by name would use it"
_TUNING = "the store's connections and index are managed here"
_CHECKPOINT = "the checkpoint names its own architecture and labels"
_OF_CHECKPOINT = dict.fromkeys(
    (
        *("use_modernbert", "use_mmbert_32k", "variant"),
        *("category_mapping_path", "pii_mapping_path", "jailbreak_mapping_path"),
    ),
    _CHECKPOINT,
)

_IGNORED = {
    "": {"evaluation": _NOTE},
    "global": {"integrations": _FOR_LACKING},
    "global.router": {"clear_route_cache": _ENVOY, "streamed_body": _ENVOY},
    "global.services": {
        "api": "it tunes upstream's batch classification route",
        "router_replay": _RECORDS,
        "startup_status": _RECORDS,
    },
    "global.services.management_api": {"remote_exposure": "bind_address alone says who can connect"},
    "global.services.observability": {"tracing": _RECORDS},
    "global.services.observability.metrics": {"windowed_metrics": _RECORDS},
    _HISTORY_REDIS: dict.fromkeys(
        ("pool_size", "min_idle_conns", "max_retries", "dial_timeout", "read_timeout", "write_timeout"), _TUNING
    ),
    "global.stores": {"vector_store": _FOR_LACKING},
    _CACHE: {
        "embedding_model": "the file gives no path for that model, and embeddings.default takes its place",
        "valkey": _FOR_LACKING,
        "qdrant": _FOR_LACKING,
    },
    f"{_CACHE}.redis": dict.fromkeys(("connection", "index", "search", "development", "logging"), _TUNING),
    f"{_CACHE}.milvus": dict.fromkeys(
        ("connection", "search", "performance", "data_management", "development", "logging"), _TUNING
    ),
    _CATALOG: {"external": _FOR_LACKING, "kbs": _FOR_LACKING},
    f"{_CATALOG}.embeddings.embedding_config": {"preload_embeddings": "examples are embedded with the first request"},
    f"{_CATALOG}.system": dict.fromkeys(
        ("fact_check_classifier", "feedback_detector", "hallucination_detector", "hallucination_explainer"),
        _FOR_LACKING,
    ),
    _MODULES: dict.fromkeys(("hallucination_mitigation", "feedback_detector", "modality_detector"), _FOR_LACKING),
    f"{_MODULES}.classifier": {"preference": _FOR_LACKING},
    f"{_MODULES}.classifier.domain": _OF_CHECKPOINT,
    f"{_MODULES}.classifier.pii": _OF_CHECKPOINT,
    f"{_MODULES}.prompt_guard": _OF_CHECKPOINT,
    "providers.models.*": {"modality": _FOR_LACKING, "param_size": _FOR_LACKING},
    _SIGNALS: dict.fromkeys(LACKING_SIGNALS, "a rule does nothing without a condition, which is refused by name"),
    f"{_SIGNALS}.domains.*": {"system_prompt": _UNREAD},
    f"{_SIGNALS}.domains.*.model_scores.*": {"use_reasoning": "a decision's modelRefs say whether to reason"},
    f"{_SIGNALS}.embeddings.*": {"model": _UNREAD},
    _DECISION: {"annotations": _NOTE},
    f"{_DECISION}.modelRefs.*": {"weight": _FOR_LACKING, "reasoning_description": _NOTE},
}


def remove(root: Map, problems: Problems) -> None:
    """Take these keys out of the document, and report each that is switched on."""
    for path, values in _AS_HERE.items():
        for holder in _maps_at(root, path):
            for dotted, value in values.items():
                *parents, key = dotted.split(".")
                if holder.find(*parents).get(key) == value:
                    del holder[dotted.partition(".")[0]]
    for path, keys in _LACKING.items():
        for holder in _maps_at(root, path):
            for key in keys:
                value = holder.pop(key, None)
                if _asks_for_something(key, value):
                    feature = f"the {key} {brief(value)}" if key in _NAMED_BY_VALUE else _FEATURES.get(key, key)
                    problems.unsupported(holder.at(key), f"{feature} is not implemented; remove it")
    for path, reasons in _IGNORED.items():
        for holder in _maps_at(root, path):
            for key, reason in reasons.items():
                if _asks_for_something(key, holder.pop(key, None)):
                    problems.warn(holder.at(key), f"{key} is not implemented; it is ignored, because {reason}")


def _asks_for_something(key: str, value: object) -> bool:
    if key in _OFF_BY_DEFAULT and isinstance(value, Map):
        return "enabled" in value and truth(value["enabled"]) is not False
    return is_on(value)


def _maps_at(holder: Map, path: str) -> Iterator[Map]:
    if not path:
        yield holder
        return
    key, _, rest = path.partition(".")
    children = holder.each(key) if rest.startswith("*") else [holder.find(key)]
    for child in children:
        yield from _maps_at(child, rest.removeprefix("*").removeprefix("."))
