"""Inputs that a rewritten graph needs, and that follow from the inputs that its callers give."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from sr_providers.tensor import Array


@dataclass(frozen=True)
class DerivedInputs:
    names: Collection[str]
    source_shapes: Mapping[str, list[Any]]  # The inputs that `compute` reads, which callers must go on giving.
    compute: Callable[[Mapping[str, Any]], Mapping[str, Array]]
