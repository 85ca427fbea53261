"""The training pipeline, from labelled examples to a written pack."""

import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from sklearn.metrics import log_loss
from threadpoolctl import threadpool_limits

from sr_learn.embedding import DEFAULT_EMBEDDER, TextEncoder
from sr_learn.errors import LearnError
from sr_learn.examples import Example, format_lines
from sr_learn.labels.calibration import CalibrationResult, calibrate_scores
from sr_learn.labels.fitting import Dataset, cross_validate, fit_heads
from sr_learn.pack_writer import check_output_directory, write_pack
from sr_packs.encoders.settings import Labels
from sr_packs.errors import brief
from sr_packs.learned.classifier import FAMILY
from sr_providers import Array

log = logging.getLogger(__name__)

_MIN_EXAMPLES = 2  # One to train on while the other is held out.
_WARN_BELOW_EXAMPLES = 5
_LABEL_NAME_CUTOFF = 50  # Median examples per label. Above it, label names do not repay a second cross-validation.
_MAX_LISTED_LABELS = 20


@dataclass(frozen=True)
class LearnOptions:
    embedder: str = DEFAULT_EMBEDDER
    threads: int | None = None
    truncate: bool = False
    first_tier: bool = True
    unfamiliar_share: float = 0.1


@dataclass(frozen=True)
class TrainingResult:
    """A written pack, and its out-of-fold predictions."""

    pack: Path
    labels: list[str]
    examples: list[Example]
    targets: Array
    held_out: CalibrationResult


def train_classifier(examples: Sequence[Example], directory: Path, options: LearnOptions) -> TrainingResult:
    _check_labels(examples)
    check_output_directory(directory, FAMILY)
    encoder = TextEncoder(options.embedder, options.threads)
    unique, ids = _drop_duplicates(examples, encoder, options.truncate)
    _check_labels(unique)
    if rare := _format_rare_labels(unique, _WARN_BELOW_EXAMPLES):
        log.warning("these labels have few examples, and about 10 of each work well: %s", rare)

    labels, targets = np.unique([str(example.label) for example in unique], return_inverse=True)
    log.info("Learning %d labels from %d texts, on %s", len(labels), len(unique), encoder.model.manifest.name)
    datasets = [Dataset(ids, encoder.embed(ids), targets)]
    if np.median(np.bincount(targets)) < _LABEL_NAME_CUTOFF and (names := _tokenize_labels(labels.tolist(), encoder)):
        datasets.append(replace(datasets[0], name_vectors=encoder.embed(names)))

    with threadpool_limits(1):  # The matrices are small, and the result then does not depend on the core count.
        trials = [
            calibrate_scores(cross_validate(data), options.unfamiliar_share, options.first_tier) for data in datasets
        ]
        best = np.argmin([log_loss(targets, trial.probabilities) for trial in trials])
        heads = fit_heads(datasets[best])

    settings = {"head": Labels("sequence", labels.tolist()), "calibration": trials[best].calibration}
    pack = write_pack(directory, encoder, family=FAMILY, surfaces=["classify"], settings=settings, arrays=heads.arrays)
    return TrainingResult(pack, labels.tolist(), unique, targets, trials[best])


def _drop_duplicates(
    examples: Sequence[Example], encoder: TextEncoder, truncate: bool
) -> tuple[list[Example], list[list[int]]]:
    """Return unique examples and their token ids. A duplicate in the training folds would inflate the accuracy."""
    lines = [example.line for example in examples]
    tokenized = encoder.tokenize([example.text for example in examples], lines, truncate=truncate)
    first_by_key: dict[tuple[str | None, tuple[int, ...]], Example] = {}
    duplicate_lines = []
    for example, ids in zip(examples, tokenized, strict=True):
        if first_by_key.setdefault((example.label, tuple(ids)), example) is not example:
            duplicate_lines.append(example.line)
    if duplicate_lines:
        log.warning("dropping the examples whose tokens are repeated on %s", format_lines(duplicate_lines))
    return list(first_by_key.values()), [list(ids) for _, ids in first_by_key]


def _check_labels(examples: Sequence[Example]) -> None:
    labels = {example.label for example in examples}
    if len(labels) < 2:
        raise LearnError(f"every text has the label {brief(labels.pop())}; add examples of a second label")
    if rare := _format_rare_labels(examples, _MIN_EXAMPLES):
        raise LearnError(
            f"these labels have too few examples: {rare}. Each needs {_MIN_EXAMPLES} different texts, "
            "and about 10 work well; add some, correct the label, or remove its row"
        )


def _format_rare_labels(examples: Sequence[Example], min_count: int) -> str:
    lines = defaultdict(list)
    for example in examples:
        lines[example.label].append(example.line)
    rare = [f"{brief(label)} on {format_lines(rows)}" for label, rows in lines.items() if len(rows) < min_count]
    if len(rare) > _MAX_LISTED_LABELS:
        rare[_MAX_LISTED_LABELS:] = [f"and {len(rare) - _MAX_LISTED_LABELS} more"]
    return "; ".join(rare)


def _tokenize_labels(labels: Sequence[str], encoder: TextEncoder) -> list[list[int]] | None:
    """Tokenize the label names as words. Returns None if any is empty or too long."""
    spaced = [re.sub(r"[\s_-]+|(?<=[a-z])(?=[A-Z])", " ", label).strip() for label in labels]
    tokenizer = encoder.model.tokenizer
    max_tokens = encoder.model.max_input_tokens - tokenizer.frames[0].size
    names = [ids for name in spaced if (ids := tokenizer.text_within(name, max_tokens))]
    return names if len(names) == len(labels) else None
