"""A route's plugins: the global settings, under the recipe's, under the decision's."""

from collections.abc import Sequence
from functools import partial
from itertools import chain

from msgspec.structs import replace

from sr_router.config.recipes import PluginEntry
from sr_router.config.upstream_keys import LACKING_PLUGINS
from sr_router.deployments.plan import Requirement
from sr_router.plan import requirements
from sr_router.plan.compilation import Compilation
from sr_router.plugins import PLUGINS
from sr_router.plugins.plugin import Plugin
from sr_router.plugins.response_cache import Match, Recall, ResponseCache
from sr_router.schema.document import Map, truth
from sr_router.schema.section import convert
from sr_service.errors import suggest


def merge_plugins(compilation: Compilation, *layers: Sequence[PluginEntry]) -> dict[str, Plugin]:
    """The enabled plugins, in the order of `PLUGINS`. Each layer overrides the global one and those before it."""
    settings: dict[str, Map] = {}
    for entry in chain(compilation.config.shared.plugins, *layers):
        configuration = entry.origin.source.find("configuration")
        if entry.type in PLUGINS:
            settings[entry.type] = _merge(settings.get(entry.type), configuration)
        elif entry.type == "router_replay":
            if truth(configuration.get("enabled")) is not False:
                message = "router_replay is not implemented; it is ignored, because it only records what happens"
                compilation.problems.warn(entry.at("type"), message)
        elif entry.type not in LACKING_PLUGINS:
            message = f"the plugin {entry.type!r} is not known; {suggest(entry.type, PLUGINS)}"
            compilation.problems.unsupported(entry.at("type"), message)
        elif truth(configuration.get("enabled")) is not False:
            message = f"the plugin {entry.type!r} is not implemented; remove it"
            compilation.problems.unsupported(entry.at("type"), message)

    plugins: dict[str, Plugin] = {}
    for name, plugin_type in PLUGINS.items():
        if name not in settings or truth(settings[name].get("enabled")) is False:
            continue
        if plugin := convert(plugin_type, settings[name], compilation.problems):
            plugins[name] = plugin

    cache = plugins.get("response_cache")
    if isinstance(cache, ResponseCache):
        _check_cache(compilation, cache)
        plugins["response_cache"] = _bind_cache(compilation, cache)
    return plugins


def _merge(earlier: Map | None, later: Map) -> Map:
    """Mappings merge key by key. Lists and scalars are replaced."""
    merged = Map(later.place)
    for source in (earlier or Map(later.place), later):
        for key, value in source.items():
            previous = merged.get(key)
            both_are_mappings = isinstance(previous, Map) and isinstance(value, Map)
            merged[key] = _merge(previous, value) if both_are_mappings else value
            merged.places[key] = source.at(key)
    return merged


def _check_cache(compilation: Compilation, cache: ResponseCache) -> None:
    config = compilation.config
    knows_callers = any(listener.identity.trust_headers for listener in config.listeners)
    if cache.scope != "global" and not knows_callers:
        message = f"no listener trusts a {cache.scope}'s id, so nothing is cached; set scope: global"
        compilation.problems.warn(cache.at("scope"), message)
    store = config.shared.stores.response_cache
    if not store.enabled:
        compilation.problems.error(store.at("enabled"), "a route has the response_cache plugin; disable that instead")


def _bind_cache(compilation: Compilation, cache: ResponseCache) -> ResponseCache:
    """The plugin with the store's default threshold and its judge's deployment."""
    if cache.mode == "exact":
        return cache
    store = compilation.config.shared.stores.response_cache
    check = partial(requirements.embeds, store.embedding.dimension)
    compilation.requirements.append(Requirement(compilation.cache_embedder, cache.at(), "the response cache", check))

    match = cache.semantic.match
    if store.min_similarity is not None and not cache.gives("semantic"):
        match = Match(Recall(min_similarity=store.min_similarity))
    if match.judge:
        deployment = compilation.require_answers(match.judge, "noul", "the response cache's judge")
        match = replace(match, judge=replace(match.judge, deployment=deployment))
    return replace(cache, semantic=replace(cache.semantic, match=match))
