"""Evaluation of a config's signals and decisions. Starts their deployments, but no listener, plugin or backend."""

import asyncio
import dataclasses
import tempfile
import time
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path
from typing import Any

import msgspec
from tqdm import tqdm

from sr_commands.progress import working_on
from sr_eval import targets
from sr_eval.outcomes import REJECTED, EvalError, Outcome, Prediction, Run, Sweep, resolve_labels
from sr_eval.replay import CachingModelClient, Replay
from sr_eval.targets import Target, UnknownSignalError
from sr_eval.tunable_thresholds import find_thresholds
from sr_learn.examples import Example
from sr_packs.errors import brief
from sr_router.chat.formats import CHAT_COMPLETIONS
from sr_router.deployments.deployment import Deployment
from sr_router.deployments.fleet import Fleet
from sr_router.errors import RouterError
from sr_router.metrics import Metrics
from sr_router.plan.front_end_plan import FrontPlan
from sr_router.plan.routing_table import CompiledRecipe
from sr_router.signals.evaluator import SignalEvaluator
from sr_router.signals.model_client import ModelClient
from sr_router.signals.rule import Key, ModelRule
from sr_service.errors import suggest

_POLL_SECONDS = 0.05


async def evaluate_config(plan: FrontPlan, examples: Sequence[Example], name: str | None, signal: str | None) -> Run:
    recipe, guard = _select_recipe(plan, name)
    target = targets.select_target(recipe, guard, examples, signal)
    expected = resolve_labels(examples, target.aliases, target.name)
    names = {rule.model for key in target.keys if isinstance(rule := recipe.rules[key], ModelRule)}
    metrics = Metrics(dict)
    async with _start_deployments(plan, names, metrics) as fleet:
        timeout_seconds = plan.config.shared.model_catalog.signal_timeout_ms / 1000
        runner = _RecipeRunner(recipe, target, fleet, timeout_seconds, metrics)
        await runner.evaluate_row(examples[0], expected[0])  # Warm-up: embeds the rules' examples.
        outcomes = []
        for example, label in zip(tqdm(examples, unit="row", disable=None, leave=False), expected, strict=True):
            outcome, labels_by_threshold = await runner.evaluate_row(example, label)
            outcomes.append(outcome)
            for sweep, labels in zip(runner.sweeps, labels_by_threshold, strict=True):
                sweep.predictions.append(labels)
    return Run(target.name, outcomes, runner.sweeps)


def _select_recipe(plan: FrontPlan, name: str | None) -> tuple[CompiledRecipe, Key | None]:
    """Return the recipe with `prompt_guard` added to its rules, and that rule's key if there is one."""
    if plan.table is None or not plan.table.entrypoints:
        raise EvalError("the config routes nothing; give one with signals and decisions, or use --model")
    recipes = {recipe.name: recipe for recipe in plan.table.entrypoints.values()}
    if name is None:
        if len(recipes) > 1:
            raise EvalError(f"the config has the recipes {', '.join(recipes)}; name one with --recipe")
        [name] = recipes
    if name not in recipes:
        raise EvalError(f"no entrypoint leads to a recipe {brief(name)}; {suggest(name, recipes)}")
    recipe = recipes[name]
    guard = plan.table.prompt_guard
    if guard is None:
        return recipe, None
    key = (guard.type, f"{guard.name} (every request)")
    return dataclasses.replace(recipe, rules={**recipe.rules, key: guard}), key


@asynccontextmanager
async def _start_deployments(plan: FrontPlan, names: Collection[str], metrics: Metrics) -> AsyncIterator[Fleet]:
    plans = {name: deployment for name, deployment in plan.deployments.items() if name in names}
    export_lock = asyncio.Lock()
    deployments: dict[str, Deployment] = {}
    with tempfile.TemporaryDirectory(prefix="sr-onnx-") as directory:
        try:
            for index, (name, deployment_plan) in enumerate(plans.items()):
                deployments[name] = Deployment(deployment_plan, Path(directory) / str(index), export_lock, metrics)
            fleet = Fleet(deployments, plans, plan.problems)
            with working_on("Starting the workers"):
                while not fleet.has_started(plans, plan.ready_seconds, patient=False):
                    await asyncio.sleep(_POLL_SECONDS)
            fleet.started = True
            yield fleet
        finally:
            await asyncio.gather(*(deployment.stop() for deployment in deployments.values()))


class _RecipeRunner:
    """Evaluates examples against a recipe whose deployments are running."""

    def __init__(self, recipe: CompiledRecipe, target: Target, fleet: Fleet, timeout: float, metrics: Metrics) -> None:
        self._recipe = recipe
        self._target = target
        self._fleet = fleet
        self._timeout_seconds = timeout
        self._metrics = metrics
        self._example_vectors: dict[Any, Any] = {}
        self._thresholds = find_thresholds(recipe, target, ModelClient(fleet, timeout))
        self.sweeps = [
            Sweep(each.name, each.path, each.line, each.current, list(each.variants), each.labels)
            for each in self._thresholds
        ]

    async def evaluate_row(self, example: Example, expected: str) -> tuple[Outcome, list[list[str]]]:
        """Return the outcome, and the predicted labels by threshold and value."""
        body = {"messages": [{"role": "user", "content": example.text}]}
        request = CHAT_COMPLETIONS.requests.decode(msgspec.json.encode(body))
        with closing(CachingModelClient(self._fleet, self._timeout_seconds)) as models:

            def make_evaluator(recipe: CompiledRecipe) -> SignalEvaluator:
                return SignalEvaluator(request, recipe.rules, models, self._example_vectors, self._metrics)

            evaluator = make_evaluator(self._recipe)
            evaluator.blocking_rules = self._recipe.blocking_rules
            started = time.perf_counter()
            prediction = await self._predict_label(evaluator)
            outcome = Outcome(example, expected, prediction, time.perf_counter() - started)
            if prediction.label == REJECTED or not self._thresholds:
                return outcome, [[prediction.label] * len(threshold.variants) for threshold in self._thresholds]

            for key in self._target.keys:  # Another threshold value may need signals that routing skipped.
                models.renew()
                with suppress(RouterError):  # The replay then sees an unknown signal.
                    await evaluator.read([key])
            replay = Replay(self._target, evaluator, make_evaluator)
            return outcome, [await replay.sweep_threshold(threshold) for threshold in self._thresholds]

    async def _predict_label(self, evaluator: SignalEvaluator) -> Prediction:
        errors = []
        try:
            prediction = await self._target.predict_label(self._recipe, evaluator)
        except (RouterError, UnknownSignalError) as error:
            prediction = Prediction(REJECTED)
            errors.append(str(error))
        for key, result in evaluator.results.items():
            if result.has_failed or result.unread:
                errors.append(f"{':'.join(key)} is unknown ({result.error or 'unscanned text'})")
        return dataclasses.replace(prediction, error="; ".join(errors) or None)
