"""v0.3 named the router's own models in `modules`, `system` and `embeddings.semantic`. Each becomes a deployment."""

from pathlib import Path
from typing import NamedTuple

from sr_router.config.legacy.respelling import artifact, rename
from sr_router.schema.document import Map, truth
from sr_router.schema.problems import Place, Problems
from sr_service.errors import suggest


class _Signal(NamedTuple):
    type: str
    rules: str  # Its list in a recipe's `signals`.
    system_key: str  # Where `system` names its model.


_JAILBREAK = _Signal("jailbreak", "jailbreak", "prompt_guard")
_DOMAIN = _Signal("domain", "domains", "domain_classifier")
# Which signal a module's settings were for, by a word in its name.
_SIGNALS = {
    "guard": _JAILBREAK,
    "jailbreak": _JAILBREAK,
    "pii": _Signal("pii", "pii", "pii_classifier"),
    "domain": _DOMAIN,
    "safety": _Signal("safety", "safety", "safety_classifier"),
}
_EMBEDDERS = ("mmbert", "qwen3", "gemma", "bert", "multimodal")
_BUILT_IN_FAMILY = "mmbert"  # Upstream's default. If it has no path, the built-in embedder takes its place.


class Models:
    """Rewrites them in place. Relative paths start from `folder`."""

    def __init__(self, root: Map, folder: Path, problems: Problems) -> None:
        self._root = root
        self._catalog = root.find("global", "model_catalog")
        self._folder = folder
        self._problems = problems

    def modules(self) -> None:
        """A module's model is bound to its signal, and its threshold and policy become its rules' defaults."""
        modules = self._catalog.find("modules")
        for holder in (modules.find("classifier"), modules):
            for name in list(holder):
                if signal := next((signal for word, signal in _SIGNALS.items() if word in name), None):
                    self._module(holder.find(name), signal)
        system = self._catalog.find("system")
        for signal in _SIGNALS.values():
            self._bind(signal, system, signal.system_key, on_cpu=False)

    def _module(self, module: Map, signal: _Signal) -> None:
        rules = [rule for recipe in self._root.each("recipes") for rule in recipe.find("signals").each(signal.rules)]
        self._switch(module, signal, rules)
        threshold = module.pop("threshold", None)
        policy = str(module.pop("on_error", "")).lower()
        if policy not in ("", "allow", "block"):
            self._problems.error(module.at("on_error"), f"{policy!r} is not known; use allow or block")
        for rule in rules:
            if threshold:
                rule.setdefault("predicate", Map(module.at("threshold"), gte=threshold))
            if policy and signal is not _DOMAIN:
                rule.setdefault("on_unknown", "match" if policy == "block" else "no_match")

        on_cpu = bool(truth(module.pop("use_cpu", None)))
        self._bind(signal, module, "model_id", on_cpu)
        if module.pop("model_ref", None) not in (None, "", signal.system_key):
            self._problems.error(module.at("model_ref"), f"write {signal.system_key}, or give a model_id")
        self._bind(signal, self._catalog.find("system"), signal.system_key, on_cpu)

    def _switch(self, module: Map, signal: _Signal, rules: list[Map]) -> None:
        enabled = truth(module.pop("enabled", None))
        if signal is _DOMAIN:
            if enabled is False:
                for rule in rules:
                    rule["enabled"] = "false"
        elif enabled and not rules:
            message = f"this guard is enabled, but would never run; give a recipe a {signal.type} rule"
            self._problems.unsupported(module.place, message)
        elif enabled is False and rules:
            message = f"a guard that a decision uses always runs; to switch it off, remove the {signal.type} rules"
            self._problems.warn(module.at("enabled"), message)

    def _bind(self, signal: _Signal, holder: Map, key: str, on_cpu: bool) -> None:
        """The first model that is named for a signal wins."""
        model_id = holder.pop(key, None)
        if model_id and signal.type not in self._catalog.find("bindings"):
            self._deploy(signal.system_key, str(model_id), holder.at(key), on_cpu)
            self._catalog.make("bindings")[signal.type] = signal.system_key

    def _deploy(self, name: str, model_id: str, place: Place, on_cpu: bool) -> None:
        deployment = Map(place, artifact=artifact(model_id, self._folder), device="cpu" if on_cpu else "auto")
        deployment.places["artifact"] = place
        self._declare(name, deployment)

    def _declare(self, name: str, deployment: Map) -> None:
        if self._catalog.make("deployments").setdefault(name, deployment) is not deployment:
            self._problems.error(deployment.place, f"this becomes the deployment {name}, which exists; keep one")

    def embedders(self) -> None:
        """Each path becomes a deployment with its family's name, by which the signals and the cache choose."""
        embeddings = self._catalog.find("embeddings")
        semantic = embeddings.find("semantic")
        if "semantic" in embeddings:
            on_cpu = bool(truth(semantic.pop("use_cpu", None)))
            for family in _EMBEDDERS:
                key = f"{family}_model_path"
                if path := semantic.pop(key, None):
                    self._deploy(family, str(path), semantic.at(key), on_cpu)
            self._choose_embedder(embeddings, semantic)
            rename(semantic, {key: key for key in semantic}, self._problems, embeddings)
            if isinstance(embeddings["semantic"], Map | None):
                del embeddings["semantic"]
        store = self._root.find("global", "stores", "response_cache")
        family = str(store.get("embedding_model") or _BUILT_IN_FAMILY)
        if family in self._catalog.find("deployments"):
            rename(store, {"embedding_model": "embedding.deployment"}, self._problems)
        elif truth(store.get("enabled")) is not False:
            self._check_is_built_in(family, store.at("embedding_model"))

    def _choose_embedder(self, embeddings: Map, semantic: Map) -> None:
        settings = semantic.find("embedding_config")
        family = str(settings.pop("model_type", None) or _BUILT_IN_FAMILY)
        endpoint = semantic.find("endpoint")
        semantic.pop("endpoint", None)
        if settings.pop("backend", None) == "openai_compatible" or family == "remote":
            family = "remote"
            remote = Map(endpoint.place, provider="openai_embeddings", endpoint=endpoint.get("base_url"))
            self._declare(family, remote)
        if family in self._catalog.find("deployments"):
            embeddings.make("default").setdefault("deployment", family)
        else:
            self._check_is_built_in(family, settings.at("model_type"))

    def _check_is_built_in(self, family: str, place: Place) -> None:
        if family != _BUILT_IN_FAMILY:
            hint = f"give {family}_model_path" if family in _EMBEDDERS else suggest(family, _EMBEDDERS)
            self._problems.unsupported(place, f"there is no model for {family!r}; {hint}")


def remove_spent_modules(root: Map, problems: Problems) -> None:
    """Once the rewriting and the tables have taken what they know, whatever is left in `modules` is a slip."""
    catalog = root.find("global", "model_catalog")
    if isinstance(catalog.get("modules"), Map):
        _report_leftovers(catalog.pop("modules"), problems)


def _report_leftovers(holder: Map, problems: Problems) -> None:
    known = ("enabled", "model_id", "model_ref", "threshold", "on_error", "use_cpu", "prompt_guard", "classifier")
    for key, value in holder.items():
        if isinstance(value, Map):
            _report_leftovers(value, problems)
        elif value and not (key == "enabled" and truth(value) is False):
            hint = "check its module's name" if key in known else suggest(key, known)
            problems.unsupported(holder.at(key), f"this key is not known; {hint}")
