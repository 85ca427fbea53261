"""The task that a head defines for an encoder's builder."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sr_export.checkpoint.weights import Weights
from sr_export.graph import Value
from sr_packs.encoders.settings import Head, Pooling


@dataclass(frozen=True)
class Task:
    head: Head
    pooling: Pooling | None
    # From the pooled vectors at an exit, or else every token's, to the graph's output.
    finish: Callable[[Value, int], Value]
    early_exits: Sequence[int] = ()
    norm_early_exits: bool = True
    head_weights: Sequence[Weights] = ()  # From the head's separate files.
    limit: int | None = None
    lower_case: bool = False
