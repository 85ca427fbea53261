"""Compiling the routing table: providers, entrypoints, guards, the cache's store and the audit log."""

import dataclasses
import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from sr_router import credentials
from sr_router.cache.config import StoreConfig
from sr_router.config.listeners import Listener
from sr_router.config.recipes import AUTO_NAMES, Recipe
from sr_router.deployments.plan import Requirement
from sr_router.plan import limit_checks, requirements
from sr_router.plan.compilation import Compilation
from sr_router.plan.recipe_compiler import compile_recipe
from sr_router.plan.routing_table import CompiledRecipe, RoutingTable
from sr_router.plan.rule_binding import bind_rule
from sr_router.signals.guards import Guard
from sr_router.signals.pii import PiiRule


def compile_table(compilation: Compilation, listeners: Sequence[Listener], folder: Path) -> RoutingTable:
    """Relative paths start from `folder`."""
    config = compilation.config
    defaults = config.providers.defaults
    _check_providers(compilation)
    limit_checks.check_admission(compilation)
    limit_checks.check_rate_limits(compilation, listeners)

    recipes = config.recipes
    if not recipes and defaults.model:
        # With no recipe, `auto` still means the default model, with the global plugins.
        recipes = [Recipe("default")]
    compilation.check_distinct_names(recipes)
    published = _entrypoint_names(compilation, recipes)
    compiled = _compile_recipes(compilation, recipes, reachable={recipe for _, recipe in published})
    entrypoints = {name: compiled[recipe] for name, recipe in published if name not in compilation.models}
    if compilation.mode == "router":
        _check_chat_grants(compilation, listeners, entrypoints)
        _warn_of_ways_past_guards(compilation, listeners, entrypoints)

    return RoutingTable(
        entrypoints=entrypoints,
        models=compilation.models,
        default_model=defaults.model,
        default_effort=defaults.reasoning_effort,
        prompt_guard=_bind_guard(compilation, config.shared.router.prompt_guard),
        pii_guard=_bind_guard(compilation, _pii_guard(compilation)),
        store=_cache_store(compilation, folder) if any(map(_caches, compiled.values())) else None,
        audit_path=_audit_path(compilation, folder),
        allowed_losses=config.shared.router.allow_lossy_translation,
    )


def _check_providers(compilation: Compilation) -> None:
    providers = compilation.config.providers
    compilation.check_distinct_names(providers.models)
    if providers.defaults.model:
        compilation.check_model(providers.defaults.model, providers.defaults.at("model"))
    for model in compilation.models.values():
        if model.deployment:
            compilation.requirements.append(
                Requirement(model.deployment, model.at("deployment"), f"the model {model.name}", requirements.generates)
            )
        for backend in model.backend_refs:
            try:
                credentials.auth_header(backend.auth, backend.api_key)
            except (OSError, ValueError) as error:
                message = f"it cannot be used ({error}); check what it names"
                compilation.problems.unsupported(backend.at("auth"), message)


def _entrypoint_names(compilation: Compilation, recipes: Sequence[Recipe]) -> list[tuple[str, str]]:
    """Each model name that leads to a recipe, with that recipe's name. The default entrypoint's come first."""
    entrypoints = compilation.config.entrypoints
    place = compilation.config.at("entrypoints")
    defaults = [entrypoint for entrypoint in entrypoints if entrypoint.default]
    if len(recipes) > 1 and len(defaults) != 1:
        message = f"there are {len(recipes)} recipes; give them entrypoints, one with default: true"
        compilation.problems.error(place, message)
    if recipes and not entrypoints:
        return [(name, recipes[0].name) for name in AUTO_NAMES]

    recipe_names = dict.fromkeys(recipe.name for recipe in recipes)
    others = [entrypoint for entrypoint in entrypoints if not entrypoint.default]
    pairs = []
    for entrypoint in (*defaults, *others):
        if compilation.check_known(entrypoint.recipe, recipe_names, entrypoint.at("recipe"), "recipe"):
            pairs += [(name, entrypoint.recipe) for name in entrypoint.model_names]
    for name, count in Counter(name for name, _ in pairs).items():
        if count > 1:
            compilation.problems.error(place, f"{name!r} is in {count} entrypoints; keep it in one")
    return pairs


def _compile_recipes(
    compilation: Compilation, recipes: Sequence[Recipe], reachable: set[str]
) -> dict[str, CompiledRecipe]:
    compiled = {}
    for recipe in recipes:
        first = len(compilation.requirements)
        compiled[recipe.name] = _with_fallback(compilation, recipe, compile_recipe(compilation, recipe))
        if recipe.name not in reachable:
            # No request can get to this recipe, so it is checked but starts no worker.
            added = compilation.requirements[first:]
            compilation.requirements[first:] = [dataclasses.replace(each, starts=False) for each in added]
    return compiled


def _with_fallback(compilation: Compilation, recipe: Recipe, compiled: CompiledRecipe) -> CompiledRecipe:
    routes = [
        dataclasses.replace(route, fallback=limit_checks.fallback_of(compilation, recipe, decision))
        for route, decision in zip(compiled.routes, recipe.decisions, strict=True)
    ]
    return dataclasses.replace(compiled, routes=routes)


def _check_chat_grants(compilation: Compilation, listeners: Sequence[Listener], entrypoints: Iterable[str]) -> None:
    served = [*entrypoints, *compilation.models]
    for listener in listeners:
        for api, grant in listener.apis.chat_grants.items():
            for name in grant.models or ():
                compilation.check_known(name, served, listener.apis.at(api), "model")
    if not compilation.models:
        message = "there is no chat model to route to; for questions alone, add -e"
        compilation.problems.warn(compilation.config.at("providers"), message)


def _warn_of_ways_past_guards(
    compilation: Compilation, listeners: Sequence[Listener], entrypoints: Mapping[str, CompiledRecipe]
) -> None:
    guarded = [name for name, recipe in entrypoints.items() if recipe.has_guards]
    for listener in listeners:
        open_apis = [api for api, grant in listener.apis.chat_grants.items() if grant.models is None]
        if guarded and compilation.models and open_apis:
            grants = ", ".join(f"{api}: {{models: [{', '.join(guarded)}]}}" for api in open_apis)
            message = (
                f"a caller who names a provider model, such as {next(iter(compilation.models))}, skips every guard; "
                f"grant only routed names, with apis: {{{grants}}}"
            )
            compilation.problems.warn(listener.at("apis"), message)


def _pii_guard(compilation: Compilation) -> PiiRule | None:
    """It runs only if some model has a policy to enforce, and then it reads the whole request."""
    if all(model.pii_policy.allow_by_default for model in compilation.models.values()):
        return None
    rule = compilation.config.shared.router.pii_guard or PiiRule(name="pii_policy")
    return rule.with_all_messages()


def _bind_guard(compilation: Compilation, rule: Guard | None) -> Guard | None:
    if rule is None:
        return None
    guard = bind_rule(compilation, rule, Recipe("global"), owner="every request")
    assert isinstance(guard, Guard)
    return guard


def _caches(recipe: CompiledRecipe) -> bool:
    return any("response_cache" in route.plugins for route in (*recipe.routes, recipe.otherwise))


def _cache_store(compilation: Compilation, folder: Path) -> StoreConfig:
    store = compilation.config.shared.stores.response_cache
    milvus = store.milvus
    is_local_file = milvus.uri.endswith(".db") and "://" not in milvus.uri
    if is_local_file:
        milvus = replace(milvus, uri=str(folder / milvus.uri))
    embedding = replace(store.embedding, deployment=compilation.cache_embedder)
    return replace(store, milvus=milvus, embedding=embedding)


def _audit_path(compilation: Compilation, folder: Path) -> Path | None:
    audit = compilation.config.shared.services.audit_log
    if not audit.path:
        return None
    path = folder / audit.path
    if not os.access(path.parent, os.W_OK) or path.is_dir():
        compilation.problems.unsupported(audit.at("path"), f"{audit.path} cannot be written; choose another file")
    return path
