"""`sr-learn FILE`, after argument parsing."""

import argparse
import logging
from collections.abc import Sequence
from pathlib import Path

from sr_commands.output import print_lines
from sr_learn.errors import LearnError
from sr_learn.examples import Example, read_examples
from sr_learn.labels.pipeline import LearnOptions, train_classifier
from sr_learn.labels.report import format_report
from sr_packs import store
from sr_packs.manifest import is_pack

log = logging.getLogger(__name__)


def run_command(flags: argparse.Namespace) -> None:
    rows = read_examples(flags.file, text_column=flags.text_column, label_column=flags.label_column, warn=log.warning)
    directory = flags.output or _get_store_path(flags.file, rows)
    options = LearnOptions(flags.embedder, flags.threads, flags.truncate, flags.first_tier, flags.unfamiliar_share)
    print_lines([format_report(train_classifier(rows, directory, options), flags.threads)])


def _get_store_path(file: Path, rows: Sequence[Example]) -> Path:
    """Return the store path for `file`. Names such as train.csv collide, so an existing pack's labels must match."""
    directory = store.root() / file.stem.lstrip(".")
    if is_pack(directory):
        existing_labels = store.read_manifest(directory).settings.get("head", {}).get("labels", [])
        if set(existing_labels) != {example.label for example in rows}:
            raise LearnError(f"{directory} has other labels; pass it as --output to replace it, or pass another")
    return directory
