"""The flat layout of 2025: its own types, so that errors name its keys, and then today's layout built from them."""

from pathlib import Path
from typing import Any, ClassVar, Literal

from msgspec.structs import replace

from sr_router.config.legacy.respelling import artifact
from sr_router.schema.document import Map, truth
from sr_router.schema.problems import Problems
from sr_router.schema.section import Amount, Name, Number, Port, Section, Share, convert
from sr_service.errors import suggest

# A file with any of these keys is in this layout.
MARKS = ("vllm_endpoints", "categories", "model_config", "default_model")

_SHARED_KEYS = ("listeners", "global")  # Not of this layout, but the only way to move its ports.
_NOTES = {"reasoning_description": "no model is shown it"}


class _Endpoint(Section):
    harmless = ("health_check_path",)

    name: Name
    address: Name
    port: Port
    models: list[Name] = []
    weight: Amount = 1


class _Model(Section):
    harmless = ("param_count", "batch_size", "context_size")

    preferred_endpoints: list[Name] = []
    reasoning_family: Name | None = None
    pricing: Any = None
    pii_policy: Any = None


class _Family(Section):
    type: Literal["chat_template_kwargs", "reasoning_effort"]
    parameter: Name


class _Score(Section):
    without_effect = _NOTES

    model: Name
    score: Number = 0
    use_reasoning: bool | None = None
    reasoning_effort: Name | None = None
    reasoning_description: str = ""


class _Category(Section):
    without_effect = _NOTES

    name: Name
    description: str = ""
    mmlu_categories: list[Name] = []
    model_scores: list[_Score] = []
    use_reasoning: bool | None = None
    reasoning_effort: Name | None = None
    reasoning_description: str = ""
    system_prompt: str = ""
    system_prompt_enabled: bool = True
    system_prompt_mode: Literal["insert", "replace"] = "replace"


class _Encoder(Section):
    without_effect: ClassVar = {
        "use_modernbert": "the checkpoint names its own architecture",
        "category_mapping_path": "labels come from the checkpoint",
        "pii_mapping_path": "labels come from the checkpoint",
        "jailbreak_mapping_path": "labels come from the checkpoint",
    }

    model_id: Name | None = None
    enabled: bool = True
    threshold: Share | None = None
    use_cpu: bool = False
    use_modernbert: Any = None
    category_mapping_path: Any = None
    pii_mapping_path: Any = None
    jailbreak_mapping_path: Any = None


class _Classifiers(Section):
    category_model: _Encoder = _Encoder()
    pii_model: _Encoder = _Encoder()


class _Flat(Section):
    harmless = ("tools", "api", "observability")

    vllm_endpoints: list[_Endpoint] = []
    model_config: dict[str, _Model] = {}
    default_model: Name | None = None
    default_reasoning_effort: Name = "medium"
    reasoning_families: dict[str, _Family] = {}
    categories: list[_Category] = []
    classifier: _Classifiers = _Classifiers()
    prompt_guard: _Encoder = _Encoder(enabled=False)
    bert_model: _Encoder = _Encoder()
    semantic_cache: dict[str, Any] = {}


def translate(source: Map, folder: Path, problems: Problems) -> Map:
    root = Map(source.place)
    for key in source.keys() & _SHARED_KEYS:
        root.take(key, source, key)
    flat = convert(_Flat, source, problems) or _Flat()
    root["providers"] = _providers(flat, problems)
    _add_encoders(flat, folder, root.make("global", "model_catalog"))
    _add_guards(flat, root.make("global", "router"))
    root["recipes"] = [_recipe(flat)]
    _add_cache(flat, source.find("semantic_cache"), root.make("global"))
    _check_needed_encoders(flat, root, problems)
    return root


def _check_needed_encoders(flat: _Flat, root: Map, problems: Problems) -> None:
    """An encoder that a policy or the cache relies on runs even if it is switched off."""
    policies = [model.find("pii_policy") for model in root.find("providers").each("models")]
    pii_model = flat.classifier.pii_model
    if not pii_model.enabled and any(truth(policy.get("allow_by_default")) is False for policy in policies):
        problems.warn(
            pii_model.at("enabled"), "a model's pii_policy needs this, so it runs; remove the policy to stop it"
        )
    if not flat.bert_model.enabled and truth(flat.semantic_cache.get("enabled")):
        problems.warn(
            flat.bert_model.at("enabled"), "semantic_cache needs this, so it runs; disable the cache to stop it"
        )


def _providers(flat: _Flat, problems: Problems) -> Map:
    served = [name for endpoint in flat.vllm_endpoints for name in endpoint.models]
    models = [_model(name, flat, problems) for name in dict.fromkeys([*flat.model_config, *served])]
    defaults = _map(flat, model=flat.default_model, reasoning_effort=flat.default_reasoning_effort)
    defaults.places["model"] = flat.at("default_model")
    return _map(flat, defaults=defaults, models=models)


def _model(name: str, flat: _Flat, problems: Problems) -> Map:
    model = flat.model_config.get(name) or _Model()
    known = [endpoint.name for endpoint in flat.vllm_endpoints]
    for unknown in sorted(set(model.preferred_endpoints) - set(known)):
        problems.error(model.at("preferred_endpoints"), f"there is no endpoint {unknown!r}; {suggest(unknown, known)}")
    preferred = [endpoint for endpoint in flat.vllm_endpoints if endpoint.name in model.preferred_endpoints]
    serving = [endpoint for endpoint in flat.vllm_endpoints if name in endpoint.models]
    return _map(
        model,
        name=name,
        backend_refs=[_backend(endpoint) for endpoint in preferred or serving],
        reasoning=_reasoning(model, flat),
        pricing=model.pricing,
        pii_policy=model.pii_policy,
    )


def _backend(endpoint: _Endpoint) -> Map:
    host = f"[{endpoint.address}]" if ":" in endpoint.address else endpoint.address
    return _map(endpoint, name=endpoint.name, weight=endpoint.weight, endpoint=f"{host}:{endpoint.port}")


def _reasoning(model: _Model, flat: _Flat) -> Map | None:
    if family := flat.reasoning_families.get(model.reasoning_family or ""):
        kind = "top_level_reasoning_effort" if family.type == "reasoning_effort" else family.type
        return _map(family, type=kind, parameter=family.parameter, silent_when_off=True)
    if model.reasoning_family:
        return _map(model, family=model.reasoning_family)
    return None


def _add_encoders(flat: _Flat, folder: Path, catalog: Map) -> None:
    """Each encoder becomes a deployment, named after the signal that it is bound to."""
    encoders = {
        "domain": flat.classifier.category_model,
        "pii": flat.classifier.pii_model,
        "jailbreak": flat.prompt_guard,
        "embeddings": flat.bert_model,
    }
    for name, encoder in encoders.items():
        if not encoder.model_id:
            continue
        device = "cpu" if encoder.use_cpu else "auto"
        deployment = _map(encoder, artifact=artifact(encoder.model_id, folder), device=device)
        deployment.places["artifact"] = encoder.at("model_id")
        if name == "domain":
            deployment["input"] = _map(encoder, overflow="truncate")
        catalog.make("deployments")[name] = deployment
        if name == "embeddings":
            catalog.make("embeddings", "default").setdefault("deployment", name)
        else:
            catalog.make("bindings").setdefault(name, name)


def _add_guards(flat: _Flat, router: Map) -> None:
    if flat.prompt_guard.enabled:
        router["prompt_guard"] = _rule(flat.prompt_guard, name="prompt_guard")
    router.setdefault("pii_guard", _rule(flat.classifier.pii_model, name="pii_policy"))


def _recipe(flat: _Flat) -> Map:
    """Each category becomes a domain rule, and a decision that acts on it."""
    default_scores = [_Score(flat.default_model)] if flat.default_model else []
    categories = []
    for category in flat.categories:
        if category.model_scores:
            categories.append(category)
        elif category.system_prompt:
            categories.append(replace(category, model_scores=default_scores))
    classifier = flat.classifier.category_model
    domains = [
        _rule(
            classifier,
            category,
            name=category.name,
            labels=category.mmlu_categories or None,
            enabled=classifier.enabled,
        )
        for category in categories
    ]
    decisions = [_decision(category) for category in categories]
    return _map(flat, name="default", signals=_map(flat, domains=domains), decisions=decisions)


def _decision(category: _Category) -> Map:
    refs = [
        _map(
            score,
            model=score.model,
            use_reasoning=category.use_reasoning if score.use_reasoning is None else score.use_reasoning,
            reasoning_effort=score.reasoning_effort or category.reasoning_effort,
        )
        for score in sorted(category.model_scores, key=lambda score: -score.score)
    ]
    plugins = []
    if category.system_prompt and category.system_prompt_enabled:
        settings = _map(category, system_prompt=category.system_prompt, mode=category.system_prompt_mode)
        plugins.append(_map(category, type="system_prompt", configuration=settings))
    rules = _map(category, type="domain", name=category.name)
    return _map(category, name=category.name, rules=rules, modelRefs=refs, plugins=plugins)


def _add_cache(flat: _Flat, store: Map, shared: Map) -> None:
    if truth(store.get("enabled", "false")) is not False:
        settings = Map(store.place, scope="global", enabled=store.pop("enabled"))
        recall = settings.make("semantic", "match", "recall")
        if "similarity_threshold" in store:
            recall.take("min_similarity", store, "similarity_threshold")
        elif flat.bert_model.threshold is not None:
            recall["min_similarity"] = str(flat.bert_model.threshold)
        shared.make("stores")["response_cache"] = store
        shared["plugins"] = [Map(store.place, type="response_cache", configuration=settings), *shared.each("plugins")]


def _rule(encoder: _Encoder, where: Section | None = None, **values: Any) -> Map:
    predicate = None if encoder.threshold is None else _map(encoder, gte=encoder.threshold)
    return _map(where or encoder, predicate=predicate, **values)


def _map(where: Section, **values: Any) -> Map:
    """As if it had been read from the file, at the place of what it was made from."""
    as_text = {key: str(value) if isinstance(value, int | float) else value for key, value in values.items()}
    return Map(where.at(), **{key: value for key, value in as_text.items() if value is not None})
