"""Binding a signal's rule to the deployment that evaluates it."""

from functools import partial

from msgspec.structs import replace

from sr_router.config.catalog import Catalog
from sr_router.config.recipes import Recipe
from sr_router.deployments.config import PATTERNS
from sr_router.deployments.plan import Requirement
from sr_router.plan import requirements
from sr_router.plan.compilation import Compilation
from sr_router.signals.domain import DomainRule
from sr_router.signals.embedding import EmbeddingRule
from sr_router.signals.guards import JailbreakRule, SafetyRule
from sr_router.signals.roles import RoleRule
from sr_router.signals.rule import ModelRule, Rule
from sr_router.signals.systemone import DEFAULT_TIMEOUT_MS, SystemOneRule


def bind_rule(compilation: Compilation, rule: Rule, recipe: Recipe, owner: str) -> Rule:
    """The rule with its deployment and the catalog's defaults. `owner` says in reports whose rule it is."""
    if isinstance(rule, RoleRule):
        return _bind_role(compilation, rule)
    if not isinstance(rule, ModelRule):
        return rule
    rule = _with_defaults(rule, recipe, compilation.catalog)

    if isinstance(rule, DomainRule):
        if not rule.enabled:
            return rule
        for score in rule.model_scores:
            compilation.check_model(score.model, score.at("model"))
    uses_preset = rule.is_guard or isinstance(rule, DomainRule)
    if uses_preset and rule.predicate is None and not _is_calibrated(rule.model, compilation.catalog):
        message = "uncalibrated_preset: with no predicate it matches from 0.5; set one for your model"
        compilation.problems.warn(rule.at(), message)

    if rule.model != PATTERNS:
        why = f"the {rule.type} rule {rule.name} of {owner}"
        compilation.requirements.append(
            Requirement(rule.model, rule.at(), why, rule.incompatibility, holds_up_start=rule.type != "systemone")
        )
        is_label_guard = isinstance(rule, JailbreakRule | SafetyRule)
        if is_label_guard and compilation.requires_thresholds and not _has_threshold(rule, recipe):
            check = partial(requirements.check_default_threshold, rule)
            compilation.requirements.append(Requirement(rule.model, rule.at(), why, check))
    elif rule.type != "pii":
        compilation.problems.error(rule.at(), f"{PATTERNS} find only personal data; give this rule a model")
    return rule


def _has_threshold(rule: ModelRule, recipe: Recipe) -> bool:
    """Whether the rule has a predicate, or every condition on it has its own."""
    nodes = [node for decision in recipe.decisions for node, _ in decision.rules.walk()]
    predicates = [node.predicate for node in nodes if node.key == (rule.type, rule.name)]
    return bool(rule.predicate or (predicates and all(predicates)))


def _bind_role(compilation: Compilation, rule: RoleRule) -> RoleRule:
    config = compilation.config
    fail_open = config.shared.services.authz.fail_open
    if not any(listener.identity.trust_headers for listener in config.listeners):
        report = compilation.problems.warn if fail_open else compilation.problems.unsupported
        outcome = f"nobody has the role {rule.name}" if fail_open else "every routed request would be refused"
        report(rule.at(), f"no listener knows a caller's user, so {outcome}; set identity.trust_headers on one")
    return replace(rule, fail_open=fail_open)


def _with_defaults(rule: ModelRule, recipe: Recipe, catalog: Catalog) -> ModelRule:
    rule = replace(rule, deployment=rule.deployment or _default_deployment(rule, recipe, catalog))
    if isinstance(rule, SystemOneRule) and not rule.timeout_ms:
        deployment = catalog.declared.get(rule.model)
        timeout_ms = deployment.timeout_ms if deployment else None
        return replace(rule, timeout_ms=timeout_ms or DEFAULT_TIMEOUT_MS)
    if isinstance(rule, EmbeddingRule) and rule.top_k is None:
        return replace(rule, top_k=catalog.embeddings.embedding_config.top_k)
    return rule


def _default_deployment(rule: ModelRule, recipe: Recipe, catalog: Catalog) -> str:
    if rule.embeds:
        return catalog.embeddings.default.deployment
    bindings = catalog.bindings.by_signal | recipe.model_bindings.by_signal
    return bindings.get(rule.type) or catalog.system.decision_model.deployment


def _is_calibrated(name: str, catalog: Catalog) -> bool:
    """Whether a rule's default threshold suits this deployment."""
    if name == PATTERNS:
        return True
    deployment = catalog.declared.get(name)
    return deployment is not None and "vela3-fast" in (deployment.artifact or "")
