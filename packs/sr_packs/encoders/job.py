"""A request's inputs on their way to results. Each is answered or fails by itself."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from sr_packs.errors import RequestError
from sr_packs.items import DEADLINE_MESSAGE, Share, rows_of, take_share
from sr_packs.model import Row, check_tokens
from sr_providers import Array

T = TypeVar("T")
Fields = dict[str, Any]


class ItemError(RequestError):
    """One input failed. `tokens` is how many of it were counted."""

    def __init__(self, message: str, code: str = "invalid_input", tokens: int = 0) -> None:
        super().__init__(message, code=code)
        self.tokens = tokens


@dataclass(frozen=True)
class Item:
    """One valid input: its rows, and how to read their outputs."""

    rows: Sequence[Row]
    report: Fields  # The result's `input`.
    read: Callable[[list[Array]], Fields]  # From the rows' outputs to the rest of the result.


@dataclass(frozen=True)
class Job:
    """One request's inputs, each ready to run or already failed, and how to assemble the reply."""

    items: list[Item | ItemError]
    # From each input's result or error, and their tokens in all, to the reply.
    assemble: Callable[[list[Fields | ItemError], int], Fields]
    meta: Fields = field(default_factory=dict)

    @property
    def rows(self) -> list[Row]:
        return rows_of(item for item in self.items if isinstance(item, Item))

    @property
    def tokens(self) -> int:
        return sum(map(_tokens, self.items))

    def results(self, outputs: Sequence[Array]) -> list[Fields | ItemError]:
        """`outputs` are those of `rows`, and fewer if the deadline passed."""
        remaining = iter(outputs)
        results: list[Fields | ItemError] = []
        for index, item in enumerate(self.items):
            if isinstance(item, ItemError):
                results.append(item)
            else:
                results.append(_result(index, item, take_share(item, remaining)))
        return results


def read_items(inputs: Iterable[T], read: Callable[[T], Item]) -> list[Item | ItemError]:
    items: list[Item | ItemError] = []
    total = 0
    for value in inputs:
        try:
            item = read(value)
            total += max(_tokens(item), sum(row.tokens for row in item.rows))
            items.append(item)
        except ItemError as error:
            total += error.tokens
            items.append(error.with_traceback(None))  # The traceback would keep all its tokens in memory.
        check_tokens(total)
    return items


def raise_first(outcomes: Sequence[object]) -> None:
    for index, outcome in enumerate(outcomes):
        if isinstance(outcome, ItemError):
            raise RequestError(f"input {index}: {outcome}", code=outcome.code)


def _tokens(item: Item | ItemError) -> int:
    return int(item.report["tokens"]) if isinstance(item, Item) else item.tokens


def _result(index: int, item: Item, share: Share) -> Fields | ItemError:
    if share.missed_deadline:
        return ItemError(DEADLINE_MESSAGE, "deadline_exceeded")
    if not all(np.isfinite(output).all() for output in share.outputs):
        return ItemError("the model gave a number that is not finite; export it again", "invalid_model_output")
    return {"index": index, **item.read(share.outputs), "input": item.report}
