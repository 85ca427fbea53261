"""The algorithms: the order in which a decision's models get the request."""

import random
from collections.abc import Mapping, Sequence

import numpy as np

from sr_router.backends.upstream import Upstream
from sr_router.chat.request import ChatRequest
from sr_router.config.recipes import Chooser, Decision, Factors, ModelRef
from sr_router.errors import RouterError
from sr_router.signals import model_queries
from sr_router.signals.domain import DomainRule
from sr_router.signals.evaluator import SignalEvaluator
from sr_router.signals.model_client import NoAnswer


async def rank(
    decision: Decision,
    refs: Sequence[ModelRef],
    request: ChatRequest,
    evaluator: SignalEvaluator,
    upstreams: Mapping[str, Upstream],
) -> tuple[list[ModelRef], str]:
    """The eligible `refs`, best first, and how they were ranked, for the trace."""
    algorithm = decision.algorithm
    if algorithm.type == "multi_factor":
        scores = await _scores(decision, evaluator)
        return _by_factors(algorithm.multi_factor, refs, scores, upstreams), algorithm.type
    if len(refs) == 1:
        return list(refs), algorithm.type
    if algorithm.type == "random":
        return random.sample(refs, len(refs)), algorithm.type
    if algorithm.type == "systemone":
        try:
            return await _by_question(algorithm.systemone, refs, request, evaluator, upstreams), algorithm.type
        except NoAnswer as cause:
            return list(refs), f"systemone failed ({cause})"
    scores = await _scores(decision, evaluator)
    return sorted(refs, key=lambda ref: -scores.get(ref.model, -np.inf)), algorithm.type


async def _scores(decision: Decision, evaluator: SignalEvaluator) -> dict[str, float]:
    """The `model_scores` of the first of the decision's domain rules that matched."""
    rules = {node.key: evaluator.rules[node.key] for node, _ in decision.rules.walk() if node.key}
    scoring = {key: rule for key, rule in rules.items() if isinstance(rule, DomainRule) and rule.model_scores}
    await evaluator.read(scoring)
    for key, rule in scoring.items():
        if evaluator.results[key].matched:
            return {scored.model: scored.score for scored in rule.model_scores}
    return {}


async def _by_question(
    chooser: Chooser,
    refs: Sequence[ModelRef],
    request: ChatRequest,
    evaluator: SignalEvaluator,
    upstreams: Mapping[str, Upstream],
) -> list[ModelRef]:
    """Ask a decision model which of the models suits the request. The others follow as they are listed."""
    options: dict[str, str | None] = {}
    for ref in refs:
        description = chooser.candidates.get(ref.model) or upstreams[ref.model].model.description
        options[ref.model] = description or None
    statement = chooser.instructions if "{label}" in chooser.instructions else "This request needs {label}."
    model = chooser.deployment or ""
    wording = model_queries.Wording(chooser.instructions, statement)
    question = wording.on(evaluator.models.card(model), options)
    answer = await model_queries.ask_about_start(evaluator.models, model, request.latest, question, chooser.timeout_ms)
    return sorted(refs, key=lambda ref: ref.model != answer.get("choice"))


def _by_factors(
    factors: Factors, refs: Sequence[ModelRef], scores: Mapping[str, float], upstreams: Mapping[str, Upstream]
) -> list[ModelRef]:
    """The models that meet the objectives, by a weighted sum of quality, latency, cost and load."""
    eligible = [ref for ref in refs if _meets_objectives(upstreams[ref.model], factors)]
    if not eligible:
        return _when_none_qualifies(factors, refs, upstreams)

    rows = []
    for ref in eligible:
        upstream = upstreams[ref.model]
        quality = scores.get(ref.model, upstream.model.quality_score or 0)
        latency = _latency_ms(upstream, factors.latency_metric, factors.latency_percentile)
        rows.append([quality, -latency, -_price(upstream), -upstream.inflight])  # Negated where less is better.
    merits = np.array(rows, float)
    spread = np.maximum(np.ptp(merits, axis=0), 1e-12)
    scaled = (merits - merits.min(axis=0)) / spread  # Each factor now runs from 0 to 1.
    weights = factors.weights
    totals = scaled @ [weights.quality, weights.latency, weights.cost, weights.load]
    return [eligible[index] for index in np.argsort(-totals, kind="stable")]


def _when_none_qualifies(
    factors: Factors, refs: Sequence[ModelRef], upstreams: Mapping[str, Upstream]
) -> list[ModelRef]:
    if factors.on_no_candidates == "fail":
        raise RouterError(503, "no_eligible_model", "no model meets the route's objectives just now; try again shortly")
    if factors.on_no_candidates == "cheapest":
        return sorted(refs, key=lambda ref: _price(upstreams[ref.model]))
    return list(refs)


def _meets_objectives(upstream: Upstream, factors: Factors) -> bool:
    slo = factors.slo
    values_and_limits = (
        (_latency_ms(upstream, "ttft", factors.latency_percentile), slo.max_ttft_ms),
        (_latency_ms(upstream, "tpot", factors.latency_percentile), slo.max_tpot_ms),
        (_price(upstream), slo.max_cost_per_1m),
        (upstream.inflight + 1, slo.max_inflight),
    )
    within_limits = all(value <= limit for value, limit in values_and_limits if limit)
    return within_limits and upstream.is_up


def _price(upstream: Upstream) -> float:
    pricing = upstream.model.pricing
    return pricing.prompt_per_1m + pricing.completion_per_1m if pricing else 0


def _latency_ms(upstream: Upstream, metric: str, percentile: float) -> float:
    samples = upstream.latencies[metric]
    if not samples:
        return 0  # A model that has not been timed counts as the fastest, so that it gets tried.
    return float(np.percentile(samples, percentile)) * 1000
