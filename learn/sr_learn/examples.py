"""Reading and normalization of a file of examples, labelled or unlabelled."""

import argparse
import os
import re
import sys
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from sr_learn.tables import ExamplesError, Row, fold_text, read_columns
from sr_packs.errors import brief

__all__ = ["Example", "ExamplesError", "add_column_flags", "format_lines", "normalize_label", "read_examples"]

_MAX_LISTED_LINES = 20
_MAX_LISTED_CONFLICTS = 20
_INTEGER = re.compile(r"(-?\d+)(?:[.,]00?)?")

Warn = Callable[[str], None]


@dataclass(frozen=True)
class Example:
    line: int
    text: str
    label: str | None


def add_column_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--text-column", default="text", metavar="NAME", help="the column of texts (default: text)")
    parser.add_argument("--label-column", default="label", metavar="NAME", help="the column of labels (default: label)")


def _warn_on_stderr(message: str) -> None:
    print(f"warning: {message}", file=sys.stderr)


def read_examples(
    path: str | os.PathLike[str],
    *,
    text_column: str = "text",
    label_column: str | None = "label",
    warn: Warn = _warn_on_stderr,
) -> list[Example]:
    """Return the examples in file order. If `label_column` is None they are unlabelled, and a .txt has one per line.

    An ambiguous or malformed file raises `ExamplesError`. These are passed to `warn`, with their line numbers:
    a row with an empty text or label, which is skipped; aliases of one label, which are merged;
    and a text with conflicting labels, whose rows are all retained.
    """
    path = Path(path)
    if label_column is None:
        rows = read_columns(path, [text_column])
        return [Example(line, text, None) for line, (text,) in _drop_incomplete(path, rows, ["text"], warn)]
    if fold_text(text_column) == fold_text(label_column):
        raise ExamplesError(f"{brief(text_column)} is both --text-column and --label-column; they must differ")

    rows = _drop_incomplete(path, read_columns(path, [text_column, label_column]), ["text", "label"], warn)
    examples = _convert_spreadsheet_values([Example(line, text, label) for line, (text, label) in rows])
    examples = _merge_aliases(path, examples, warn)
    _report_conflicts(path, examples, warn)
    return examples


def normalize_label(label: str) -> str:
    """Return the key that all aliases of `label` share."""
    key = fold_text(unicodedata.normalize("NFKC", label)).removesuffix(".")
    integer = _INTEGER.fullmatch(key)
    return integer[1] if integer else key


def format_lines(lines: Iterable[int]) -> str:
    """Return `line 4`, or `lines 4, 9 and 12`. Entries past `_MAX_LISTED_LINES` are replaced by their count."""
    names = [str(line) for line in lines]
    if len(names) == 1:
        return f"line {names[0]}"
    if len(names) > _MAX_LISTED_LINES:
        names[_MAX_LISTED_LINES:] = [f"{len(names) - _MAX_LISTED_LINES} more"]
    return f"lines {', '.join(names[:-1])} and {names[-1]}"


def _drop_incomplete(path: Path, rows: Sequence[Row], columns: Sequence[str], warn: Warn) -> list[Row]:
    for index, column in enumerate(columns):
        if empty_lines := [row.line for row in rows if all(row.cells[:index]) and not row.cells[index]]:
            warn(f"{path} has an empty {column} on {format_lines(empty_lines)}; those rows are skipped")
    complete = [row for row in rows if all(row.cells)]
    if not complete:
        raise ExamplesError(f"{path} has no row with a {' and a '.join(columns)}; put one example on each row")
    return complete


def _convert_spreadsheet_values(examples: list[Example]) -> list[Example]:
    """Convert a spreadsheet's 1.0 to 1 and TRUE to true. 1.0 is preserved if another label is a non-integer."""
    labels = {example.label or "" for example in examples}
    numbers = [label for label in labels if re.fullmatch(r"-?\d+[.,]\d+", label)]
    normalized: dict[str | None, str] = {}
    if all(map(_INTEGER.fullmatch, numbers)):
        normalized |= {label: normalize_label(label) for label in numbers}
    if set(map(normalize_label, labels)) <= {"true", "false"}:
        normalized |= {label: normalize_label(label) for label in labels}
    return [replace(example, label=normalized.get(example.label, example.label)) for example in examples]


def _merge_aliases(path: Path, examples: Sequence[Example], warn: Warn) -> list[Example]:
    """Replace each label with its most frequent alias."""
    groups: dict[str, list[tuple[int, str]]] = defaultdict(list)
    for example in examples:
        alias = " ".join(unicodedata.normalize("NFC", example.label or "").split())
        groups[normalize_label(alias)].append((example.line, alias))

    labels: dict[int, str] = {}
    for group in groups.values():
        [(canonical, _), *others] = Counter(alias for _, alias in group).most_common()
        for other, _ in others:
            lines = format_lines(line for line, alias in group if alias == other)
            warn(f"{path} has the label {brief(other)} on {lines}; it is read as {brief(canonical)}")
        labels |= {line: canonical for line, _ in group}
    return [replace(example, label=labels[example.line]) for example in examples]


def _report_conflicts(path: Path, examples: Sequence[Example], warn: Warn) -> None:
    by_text: dict[str, list[Example]] = defaultdict(list)
    for example in examples:
        by_text[fold_text(example.text)].append(example)
    conflicts = [group for group in by_text.values() if len({example.label for example in group}) > 1]

    for group in conflicts[:_MAX_LISTED_CONFLICTS]:
        labels = dict.fromkeys(example.label for example in group)
        uses = [f"{brief(label)} on {format_lines(e.line for e in group if e.label == label)}" for label in labels]
        warn(f"{path} has conflicting labels for {brief(group[0].text)}: {', '.join(uses)}; all are used, so keep one")
    if rest := conflicts[_MAX_LISTED_CONFLICTS:]:
        warn(f"{path} has conflicting labels for {len(rest)} more texts, on {format_lines(g[0].line for g in rest)}")
