"""Running the vision tower, and laying its tokens out in a prompt."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
import numpy as np

from sr_packs import packing
from sr_packs.d3.visuals import Visual
from sr_packs.tokenizer import Tokenizer
from sr_providers import Array, Graph

FEATURE = -1  # In place of a token id, where the vision tower gives the embedding.
# The tower's attention kernel is tiled itself, so it can take larger blocks, each of which copies the keys.
_SCORES_PER_BLOCK = 2**23


class VisionSettings(msgspec.Struct, frozen=True):
    patch_size: int
    merge_size: int  # A token is a square of this many patches a side.
    mean: tuple[float, float, float]
    std: tuple[float, float, float]
    start_id: int
    end_id: int

    @property
    def token_side(self) -> int:
        return self.patch_size * self.merge_size


def encode(graph: Graph, settings: VisionSettings, pair: Array) -> Array:
    """One row of features for each token of two frames. A still image is both."""
    patch = settings.patch_size
    merge = settings.merge_size
    rows = pair.shape[1] // settings.token_side
    columns = pair.shape[2] // settings.token_side
    pixels = (pair / np.float32(255) - np.array(settings.mean, np.float32)) / np.array(settings.std, np.float32)
    # Token by token, then patch by patch; within a patch: channel, frame, row, column.
    patches = pixels.reshape(2, rows, merge, patch, columns, merge, patch, 3).transpose(1, 4, 2, 5, 7, 0, 3, 6)
    grid = (rows * merge, columns * merge)
    places = np.indices(grid).reshape(2, rows, merge, columns, merge).transpose(1, 3, 2, 4, 0).reshape(-1, 2)
    inputs = {
        "patches": patches.reshape(len(places), -1),
        "grid": np.array(grid, np.int64),
        "places": np.ascontiguousarray(places, np.int64),
        "blocks": packing.bounded_blocks([(0, len(places))], _SCORES_PER_BLOCK),
    }
    return graph.run(inputs)["features"][: rows * columns]  # A length bucket may have added more.


@dataclass(frozen=True)
class Layout:
    """The ids that media add to a prompt, and the time, row and column of each, counted from the first."""

    ids: list[int]
    positions: Array

    @classmethod
    def of(cls, visuals: Sequence[Visual], settings: VisionSettings, tokenizer: Tokenizer) -> "Layout":
        ids: list[int] = []
        positions: list[tuple[int, int, int]] = []
        clock = 0

        def add_text(*text: int) -> None:
            nonlocal clock
            ids.extend(text)
            positions.extend((time, time, time) for time in range(clock, clock + len(text)))
            clock += len(text)

        def add_grid(grid: tuple[int, int]) -> None:
            nonlocal clock
            add_text(settings.start_id)
            ids.extend([FEATURE] * grid[0] * grid[1])
            positions.extend((clock, clock + row, clock + column) for row, column in np.ndindex(grid))
            clock += max(grid)
            add_text(settings.end_id)

        for visual in visuals:
            if visual.times is None:
                add_grid(visual.grid)
                continue
            add_text(settings.start_id)
            for time in visual.times:
                add_text(*tokenizer.text(f"<{time:.1f} seconds>"))
                add_grid(visual.grid)
            add_text(settings.end_id)
        return cls(ids, np.array(positions, np.float32))

    def within(self, before: int, total: int) -> Array:
        """The positions of a whole prompt of `total` tokens, in which `before` tokens precede the media."""
        positions = np.arange(total, dtype=np.float32)[:, None].repeat(3, axis=1)
        if self.ids:
            after = before + len(self.ids)
            positions[before:after] = before + self.positions
            positions[after:] += positions[after - 1] - (after - 1)
        return positions


NO_LAYOUT = Layout([], np.empty((0, 3), np.float32))
