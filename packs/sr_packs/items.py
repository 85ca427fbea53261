"""Items that fail alone: a request's questions or inputs run as one list of rows, and each gets its own outcome."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Protocol

from sr_packs.model import Row
from sr_providers import Array

DEADLINE_MESSAGE = "the deadline passed before its turn; raise options.deadline_ms"


class HasRows(Protocol):
    @property
    def rows(self) -> Sequence[Row]: ...


@dataclass(frozen=True)
class Share:
    """One item's part of a run."""

    outputs: list[Array]
    missed_deadline: bool  # If so, only its first rows have an output, or none does.


def rows_of(items: Iterable[HasRows]) -> list[Row]:
    """The rows to run, in the order in which `take_share` expects their outputs."""
    return [row for item in items for row in item.rows]


def take_share(item: HasRows, outputs: Iterator[Array]) -> Share:
    """Take an item's outputs from those of a run. A run that its deadline cut short has too few."""
    taken = list(islice(outputs, len(item.rows)))
    return Share(taken, missed_deadline=len(taken) < len(item.rows))
