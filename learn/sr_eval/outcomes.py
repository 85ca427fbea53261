"""Per-row predictions of a model or a config, before aggregation."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from sr_learn.examples import Example, format_lines, normalize_label
from sr_packs.errors import brief
from sr_service.errors import suggest

NONE = "none"  # Nothing matched.
REJECTED = "(refused)"  # The predicted label of a rejected row. No row expects it, so it counts as incorrect.
YES_ALIASES = ("yes", "true", "1")
NO_ALIASES = ("no", "false", "0")

_MAX_LISTED_LABELS = 10


class EvalError(Exception):
    """The evaluation cannot run. Each argument is one error message, with its hint."""


@dataclass(frozen=True)
class Prediction:
    label: str
    confidence: float | None = None  # The model's probability of `label`, if it gives one.
    error: str | None = None  # Why the row was rejected, or a signal is unknown.


@dataclass(frozen=True)
class Outcome:
    example: Example
    expected: str
    prediction: Prediction
    seconds: float

    @property
    def is_correct(self) -> bool:
        return self.prediction.label == self.expected


@dataclass(frozen=True)
class Sweep:
    """Every row's predicted label at each value of one threshold, with other thresholds fixed."""

    rule: str
    setting: str  # The config key.
    line: int | None
    current: float
    values: Sequence[float]  # Ascending; includes `current`.
    labels: Collection[str]  # The labels that depend on the rule.
    predictions: list[list[str]] = field(default_factory=list)  # By row, then by value.


@dataclass(frozen=True)
class Run:
    subject: str
    outcomes: Sequence[Outcome]
    sweeps: Sequence[Sweep]


def replace_with_none(label: str, examples: Sequence[Example]) -> list[Example]:
    labels = build_aliases({example.label or "" for example in examples})
    if normalize_label(label) not in labels:
        raise EvalError(f"no row has the --none-label {brief(label)}; {suggest(label, labels.values())}")
    return [replace(row, label=NONE) if row.label == labels[normalize_label(label)] else row for row in examples]


def build_aliases(names: Collection[str]) -> dict[str, str]:
    return {normalize_label(name): name for name in names}


def are_labels_known(examples: Sequence[Example], aliases: Mapping[str, str]) -> bool:
    return all(normalize_label(example.label or "") in aliases for example in examples)


def resolve_labels(examples: Sequence[Example], aliases: Mapping[str, str], source: str) -> list[str]:
    """Return each example's canonical label. `aliases` is keyed by `normalize_label`; `source` is for errors."""
    unknown: dict[str, list[int]] = defaultdict(list)
    for example in examples:
        label = example.label or ""
        if normalize_label(label) not in aliases:
            unknown[label].append(example.line)
    errors = [
        f"the label {brief(label)} on {format_lines(lines)} is not an output of {source}; "
        + suggest(label, {*aliases.values()})
        for label, lines in list(unknown.items())[:_MAX_LISTED_LABELS]
    ]
    if len(unknown) > _MAX_LISTED_LABELS:
        errors.append(f"{len(unknown) - _MAX_LISTED_LABELS} more labels are unknown too; check --label-column")
    if errors:
        raise EvalError(*errors)
    return [aliases[normalize_label(example.label or "")] for example in examples]
