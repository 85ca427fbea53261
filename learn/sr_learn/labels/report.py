"""The final report of `sr-learn`: held-out accuracy, confusions, latency and a config snippet."""

import statistics
import time
from collections import Counter, defaultdict
from typing import Any

import numpy as np
import yaml
from scipy.stats import binomtest

import sr_packs
from sr_learn.examples import format_lines
from sr_learn.labels.pipeline import TrainingResult

_MAX_CONFUSIONS = 5
_MAX_LINES_PER_CONFUSION = 5
_TIMED_TEXTS = 100
_GUARDS = {"jailbreak": "jailbreak", "unsafe": "safety"}  # Maps a positive label to its guard signal type.


def format_report(result: TrainingResult, threads: int | None) -> str:
    size = sum(path.stat().st_size for path in result.pack.iterdir())
    sections = [
        f"Wrote {result.pack} ({size / 1e6:,.0f} MB)",
        _format_accuracy(result),
        _format_confusions(result),
        _format_latency(result, threads),
        f"To route with it, add to config.yaml:\n\n{format_config(result)}",
    ]
    return "\n\n".join(sections)


def format_config(result: TrainingResult) -> str:
    name = result.pack.name
    rule = {"name": name, "deployment": name}
    signals: dict[str, Any] = {"classifiers": [rule | {"labels": result.labels}]}
    condition: dict[str, Any] = {"type": "classifier", "name": name, "label": result.labels[0]}
    condition["predicate"] = {"gte": 0.5}
    guards = [_GUARDS[label.lower()] for label in result.labels if label.lower() in _GUARDS]
    if guards and len(result.labels) == 2:
        signals = {guards[0]: [rule]}
        condition = {"type": guards[0], "name": name}
    decision = {"name": name, "rules": condition, "modelRefs": [{"model": "YOUR_MODEL"}]}
    config = {
        "recipes": [{"name": "default", "signals": signals, "decisions": [decision]}],
        "global": {"model_catalog": {"deployments": {name: {"artifact": str(result.pack)}}}},
    }
    return yaml.safe_dump(config, sort_keys=False, default_flow_style=None, allow_unicode=True, width=100).rstrip()


def _format_accuracy(result: TrainingResult) -> str:
    correct = result.held_out.probabilities.argmax(axis=1) == result.targets
    low, high = binomtest(int(correct.sum()), len(correct)).proportion_ci(method="wilson")
    majority_fraction = np.bincount(result.targets).max() / len(correct)
    return (
        f"Held-out accuracy: {correct.mean():.1%} (95% interval {low:.1%} to {high:.1%}), "
        f"by cross-validation on {len(correct):,} texts.\n"
        f"Always giving the majority label would score {majority_fraction:.1%}."
    )


def _format_confusions(result: TrainingResult) -> str:
    predictions = result.held_out.probabilities.argmax(axis=1)
    lines = defaultdict(list)
    for example, target, predicted in zip(result.examples, result.targets, predictions, strict=True):
        if predicted != target:
            lines[result.labels[target], result.labels[predicted]].append(example.line)
    if not lines:
        return "No labels were confused."
    counts = Counter({pair: len(numbers) for pair, numbers in lines.items()})
    rows = ["Most confused:"]
    for (label, predicted), count in counts.most_common(_MAX_CONFUSIONS):
        location = format_lines(lines[label, predicted][:_MAX_LINES_PER_CONFUSION])
        prefix = "such as " if count > _MAX_LINES_PER_CONFUSION else ""
        rows.append(f"  {count:>4}  {label} predicted as {predicted} ({prefix}{location})")
    return "\n".join(rows)


def _format_latency(result: TrainingResult, threads: int | None) -> str:
    model = sr_packs.load(result.pack, threads=threads)
    by_first_tier = result.held_out.by_first_tier
    seconds = defaultdict(list)
    # The n-gram head is overconfident on training texts, so the least confident ones are added to time the encoder.
    least_confident = np.argsort(result.held_out.probabilities.max(axis=1))[: _TIMED_TEXTS // 2]
    for row in (*least_confident, *np.random.default_rng(0).permutation(len(by_first_tier))[: _TIMED_TEXTS // 2]):
        started = time.perf_counter()
        (output,) = model.classify(result.examples[row].text, overflow="truncate")["results"]
        seconds[output["answered_by"]].append(time.perf_counter() - started)
    medians = {tier: f"{statistics.median(times) * 1000:.2f} ms" for tier, times in seconds.items()}

    rows = []
    if "ngrams" in medians:
        rows.append(
            f"A text takes {medians['ngrams']} when n-grams answer: {by_first_tier.mean():.0%} of those held out."
        )
    if "encoder" in medians:
        rows.append(f"A text takes {medians['encoder']} when the encoder answers.")
    if not by_first_tier.any():
        rows.append("The pack has no first tier of n-grams; docs/learning.md says when one is made.")
    return "\n".join(rows)
