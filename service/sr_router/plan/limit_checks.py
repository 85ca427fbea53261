"""Checking `fallback`, `ratelimit` and `admission` against the rest of the file."""

from collections.abc import Sequence

from sr_router.config import fallback
from sr_router.config.fallback import Fallback
from sr_router.config.listeners import Listener
from sr_router.config.ratelimit import ANY, LimitRule
from sr_router.config.recipes import Decision, Recipe
from sr_router.plan.compilation import Compilation


def fallback_of(compilation: Compilation, recipe: Recipe, decision: Decision) -> Fallback:
    """The decision's settings over the recipe's over the global ones."""
    if decision.fallback.gives("circuit_breaker"):
        message = "decisions share a model's circuit; move this to the recipe, or to global.router.fallback"
        compilation.problems.error(decision.fallback.at("circuit_breaker"), message)
    layers = (compilation.config.shared.router.fallback, recipe.fallback, decision.fallback)
    rules = fallback.merged(*layers)
    stating = [layer for layer in layers if layer.gives("per_attempt_timeout")]
    if stating and (rules.per_attempt_timeout or 0) > rules.total_timeout > 0:
        message = f"this is more than the total_timeout of {rules.total_timeout:g}s; lower it, or raise that"
        compilation.problems.error(stating[-1].at("per_attempt_timeout"), message)
    return rules


def check_admission(compilation: Compilation) -> None:
    for name, admission in compilation.catalog.admission.items():
        compilation.check_known(name, compilation.catalog.declared, admission.at(), "deployment")


def check_rate_limits(compilation: Compilation, listeners: Sequence[Listener]) -> None:
    rules = compilation.config.shared.services.ratelimit.rules
    compilation.check_distinct_names(rules)
    for rule in rules:
        _check_callers(compilation, rule, listeners)
        _check_model(compilation, rule)
        if not (rule.requests_per_unit or rule.tokens_per_unit):
            compilation.problems.warn(rule.at(), "this rule limits nothing; give requests_per_unit or tokens_per_unit")


def _check_callers(compilation: Compilation, rule: LimitRule, listeners: Sequence[Listener]) -> None:
    match = rule.match
    knows_users = any(listener.identity.trust_headers for listener in listeners)
    for key, value in (("user", match.user), ("group", match.group)):
        if value not in ANY and not knows_users:
            message = f"no listener knows a caller's {key}; set identity.trust_headers on one, or match an api_key"
            compilation.problems.error(match.at(key), message)
    keys = [key for listener in listeners for key in listener.api_keys]
    # Only a warning, so that a rule left behind cannot stop the reload that revokes its key.
    if match.api_key and not any(match.api_key in ("*", key) for key in keys):
        message = "no listener has such a key, so the rule never applies; add it to a listener's api_keys"
        compilation.problems.warn(match.at("api_key"), message)


def _check_model(compilation: Compilation, rule: LimitRule) -> None:
    providers = [model.name for model in compilation.config.providers.models]
    published = [deployment.published_as for deployment in compilation.catalog.declared.values()]
    if rule.match.model not in (*ANY, *providers, *published):
        message = f"{rule.match.model!r} is no provider model or public_name; a rule matches the model that answers"
        compilation.problems.warn(rule.match.at("model"), message)
