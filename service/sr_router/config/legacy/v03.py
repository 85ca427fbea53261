"""The spellings of v0.3 and early v0.5, rewritten in place as today's. They are taken whatever `version` says."""

from collections.abc import Iterator
from pathlib import Path

from sr_router.config.legacy import v03_stores
from sr_router.config.legacy.respelling import rename, respell
from sr_router.config.legacy.v03_models import Models
from sr_router.config.recipes import AUTO_NAMES
from sr_router.schema.document import Map, truth
from sr_router.schema.problems import Problems
from sr_service.errors import suggest

_APIS = {"openai": "chat_completions", "anthropic": "messages"}
_PLUGINS = dict.fromkeys(("semantic-cache", "semantic_cache", "response-cache"), "response_cache")
_SYSTEMONE = {"decision": "systemone"}
_GUARD_KEYS = {"threshold": "predicate.gte", "include_history": "input.history", "direction": "stage"}
_RULE_KEYS = {
    "jailbreak": _GUARD_KEYS,
    "safety": _GUARD_KEYS,
    "pii": _GUARD_KEYS | {"pii_types_allowed": "ignore_labels"},
    "domains": {"mmlu_categories": "labels", "threshold": "predicate.gte"},
}
_BACKEND_KEYS = {
    "base_url": "endpoint",
    "api_key_env": "auth.api_key_env",
    "auth_header": "auth.header",
    "auth_prefix": "auth.prefix",
    "extra_headers": "headers",
}
_CACHE_KEYS = {"allow_request_controls": "request_controls.enabled", "control_header": "request_controls.header"}
# What a binding once said of its model, each with the reason why it is not read.
_BINDING_NOTES = {
    "contract": "the model's card is checked against the signal",
    "adapter": "the checkpoint names its own architecture",
    "mapping_path": "labels come from the checkpoint",
}


class _Rewriter:
    """Holds the document being rewritten. Each step respells one part of it."""

    def __init__(self, root: Map, problems: Problems) -> None:
        self.root = root
        self.problems = problems

    def rename(self, source: Map, names: dict[str, str], target: Map | None = None) -> None:
        rename(source, names, self.problems, target)

    def listeners(self) -> None:
        # In v0.3 this switch opened the Responses API on every listener.
        switch = self.root.find("global", "services", "response_api").get("enabled")
        serves_responses = self.root.get("version") == "v0.3" and truth(switch)
        for listener in self.root.each("listeners"):
            names_no_apis = "apis" not in listener
            if names_no_apis and (serves_responses or listener.keys() & {"models", "systemone"}):
                listener.make("apis", "chat_completions")
            self.rename(listener, {"models": "apis.chat_completions.models", "systemone": "apis.systemone"})
            apis = listener.find("apis")
            if names_no_apis and serves_responses:
                apis["responses"] = apis.get("chat_completions")
            self.rename(apis, _APIS)
            for name in list(apis):
                api = apis.make(name)  # An API that is named with nothing under it is on.
                if name == "images":
                    api["enabled"] = "true"  # An unsupported section is refused only if it is visibly on.

    def providers(self) -> None:
        providers = self.root.find("providers")
        defaults = providers.find("defaults")
        self.rename(defaults, {"default_model": "model", "default_reasoning_effort": "reasoning_effort"})
        families = {**providers.find("reasoning_families"), **defaults.find("reasoning_families")}
        for holder in (providers, defaults):
            holder.pop("reasoning_families", None)
        for model in providers.each("models"):
            self.rename(model, {"reasoning_family": "reasoning.family"})
            family = str(model.find("reasoning").get("family"))
            if family in families:  # A file's own definition wins.
                model["reasoning"] = families[family]
            respell(model, "api_format", _APIS)
            if isinstance(model.get("modalities"), Map):
                model["modalities"] = model["modalities"].get("input")
            for backend in model.each("backend_refs"):
                self.rename(backend, _BACKEND_KEYS)
            self._external_ids(model)

    def _external_ids(self, model: Map) -> None:
        """A back end's `type` said which of these ids it is sent."""
        ids = model.find("external_model_ids")
        model.pop("external_model_ids", None)
        types = [str(backend.pop("type", None) or "vllm") for backend in model.each("backend_refs")]
        if not (ids and types):
            return
        sent = {str(ids.get(backend_type) or model.get("name")) for backend_type in types}
        if len(sent) > 1:
            message = "an id for each back end is not implemented; make a model of each, with its provider_model_id"
            self.problems.unsupported(ids.place, message)
        model["provider_model_id"] = min(sent)

    def layout(self) -> None:
        """A top-level `routing` becomes the first recipe, and a recipe's `routing` is merged into the recipe."""
        root = self.root
        recipes = root.get("recipes") or []
        if isinstance(root.get("routing"), Map) and isinstance(recipes, list):
            default = Map(root.at("routing"), name="default", routing=root.pop("routing"))
            root["recipes"] = [default, *recipes]
            if recipes or root.get("entrypoints"):  # v0.3 published its top-level routing unasked.
                root.make("global", "router").setdefault("auto_model_names", list(AUTO_NAMES))
        for recipe in root.each("recipes"):
            routing = recipe.get("routing")
            if isinstance(routing, Map):
                self._cards(routing)
                self.rename(routing, {key: key for key in routing}, recipe)
                del recipe["routing"]

    def router(self) -> None:
        """The router's names for `auto` become an entrypoint to the first recipe."""
        router = self.root.find("global", "router")
        self.rename(router, {"include_config_models_in_list": "list_backend_models"})
        listed = router.pop("auto_model_names", None) or []
        names = list(listed) if isinstance(listed, list) else [listed]
        single = router.pop("auto_model_name", None)
        if single and single not in names:
            names.append(single)
        recipes = self.root.each("recipes")
        entrypoints = self.root.each("entrypoints")
        has_default = any("default" in entrypoint for entrypoint in entrypoints)
        if not names or not recipes:
            if entrypoints and not has_default and self.root.get("version") == "v0.3":  # It had no such key.
                entrypoints[0]["default"] = "true"
            return
        taken = [name for entrypoint in entrypoints for name in entrypoint.get("model_names") or ()]
        free = [name for name in names if name not in taken]
        auto = Map(router.place, model_names=free, recipe=recipes[0].get("name"), default=str(not has_default))
        self.root["entrypoints"] = [auto, *entrypoints]

    def _cards(self, routing: Map) -> None:
        models = {str(model.get("name")): model for model in self.root.find("providers").each("models")}
        for card in routing.each("modelCards"):
            model = models.get(str(card.get("name")))
            if model is None:
                self.problems.warn(card.place, "no provider model has this name, so the card is ignored")
            else:
                self.rename(card, {key: key for key in card if key not in model}, model)
        routing.pop("modelCards", None)

    def catalog(self) -> None:
        catalog = self.root.find("global", "model_catalog")
        for deployment in catalog.each("deployments"):
            respell(deployment, "provider", dict.fromkeys(("candle", "ort", "openvino"), "model_runtime"))
            for worker in (deployment, *deployment.each("replicas")):
                self.rename(worker, {"served_name": "model"})
        for holder, key in ((catalog.find("embeddings"), "default"), (catalog.find("system"), "decision_model")):
            if isinstance(holder.get(key), str):
                holder[key] = Map(holder.at(key), deployment=holder[key])
        self._bindings(catalog.find("bindings"))
        for recipe in self.root.each("recipes"):
            self._bindings(recipe.find("model_bindings"))
        self.rename(self.root.find("global", "stores"), {"semantic_cache": "response_cache"})

    def _bindings(self, bindings: Map) -> None:
        for signal, binding in bindings.items():
            if not isinstance(binding, Map) or "deployment" not in binding:
                continue
            bindings[signal] = binding["deployment"]
            if binding.get("head") not in (None, "default"):
                self.problems.error(binding.at("head"), "a model here has one head, named default; remove this")
            for key in sorted(binding.keys() - {"deployment", "head"}):
                if reason := _BINDING_NOTES.get(key):
                    self.problems.warn(binding.at(key), f"{key} has no effect, because {reason}; remove it")
                else:
                    self.problems.error(binding.at(key), f"this key is not known; {suggest(key, ['deployment'])}")

    def rules(self) -> None:
        for recipe in self.root.each("recipes"):
            self._signals(recipe)
            for decision in recipe.each("decisions"):
                self._decision(decision)

    def _signals(self, recipe: Map) -> None:
        signals = recipe.find("signals")
        self.rename(signals, _SYSTEMONE)
        for kind, names in _RULE_KEYS.items():
            for rule in signals.each(kind):
                self.rename(rule, names)
                respell(rule, "stage", {"input": "request", "output": "response"})
                if rule.get("source") == "tool_result":
                    del rule["source"]
                    rule.make("input")["tool_results"] = "True"
        for rule in signals.each("keywords"):
            if rule.get("method") == "fuzzy":
                del rule["method"]
                rule["fuzzy_match"] = "true"
        for rule in signals.each("classifiers"):
            if rule.get("type") == "local" and "model_path" in rule:
                name = f"{recipe.get('name')}.{rule.get('name')}"
                deployment = self.root.make("global", "model_catalog", "deployments", name)
                deployment.take("artifact", rule, "model_path")
                if truth(rule.pop("use_cpu", None)):
                    deployment["device"] = "cpu"
                rule["deployment"] = name
                del rule["type"]

    def _decision(self, decision: Map) -> None:
        algorithm = decision.find("algorithm")
        respell(algorithm, "type", _SYSTEMONE)
        self.rename(algorithm, _SYSTEMONE)
        for node in _nodes(decision.find("rules")):
            respell(node, "type", _SYSTEMONE)
            if node.get("type") == "complexity" and ":" in str(node.get("name")):
                node["name"], _, node["label"] = str(node["name"]).rpartition(":")

    def plugins(self) -> None:
        recipes = self.root.each("recipes")
        decisions = [decision for recipe in recipes for decision in recipe.each("decisions")]
        for holder in (self.root.find("global"), *recipes, *decisions):
            for plugin in holder.each("plugins"):
                respell(plugin, "type", _PLUGINS)
                if plugin.get("type") == "response_cache":
                    settings = plugin.make("configuration")
                    for older in (settings, settings.find("semantic")):
                        self.rename(older, {"similarity_threshold": "semantic.match.recall.min_similarity"}, settings)
                    self.rename(settings, _CACHE_KEYS)
                    if isinstance(settings.get("revision"), Map):
                        settings["revision"] = str(sorted(settings["revision"].items()))


def rewrite(root: Map, folder: Path, problems: Problems) -> None:
    rewriter = _Rewriter(root, problems)
    rewriter.layout()  # First, because the other steps look for things where today's layout has them.
    rewriter.router()
    rewriter.listeners()
    rewriter.providers()
    rewriter.catalog()
    rewriter.rules()
    rewriter.plugins()
    v03_stores.rewrite(root, problems)
    models = Models(root, folder, problems)
    models.modules()
    models.embedders()


def _nodes(node: Map) -> Iterator[Map]:
    yield node
    for child in node.each("conditions"):
        yield from _nodes(child)
