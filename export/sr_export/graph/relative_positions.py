"""A learned bias on attention scores, by how far apart two tokens are. T5 and MPNet use it."""

import numpy as np

from sr_export.graph import Value
from sr_providers import Array

_MASKED_SCORE = -1e30


def build_bias(offsets: Value, table: Array, max_distance: int, causal: bool = False) -> Value:
    """[1, heads, queries, keys], from how far each key is ahead of each query. `table` is [buckets, heads]."""
    distances = np.arange(-max_distance, max_distance + 1)
    by_offset = table[_compute_buckets(distances, len(table), max_distance, causal)].T
    if causal:
        by_offset[:, distances > 0] = _MASKED_SCORE
    columns = offsets.op("Max", -max_distance).op("Min", max_distance) + max_distance
    return offsets.graph.add_constant(by_offset[None]).op("Gather", columns, axis=2)


def build_offsets(length: Value) -> Value:
    (steps,) = length.graph.add_node("Range", 0, length, 1)
    return steps - steps.reshape(-1, 1)


def _compute_buckets(distances: Array, bucket_count: int, max_distance: int, causal: bool) -> Array:
    """Near distances have a bucket each, and far ones share logarithmic buckets."""
    per_direction = bucket_count if causal else bucket_count // 2
    near = per_direction // 2
    magnitudes = np.abs(distances)
    # In float32, as in training, so that a distance on a bucket's edge falls on the same side.
    octaves = np.log(np.maximum(magnitudes, near).astype(np.float32) / near) / np.float32(np.log(max_distance / near))
    far = np.minimum(near + (octaves * (per_direction - near)).astype(np.int64), per_direction - 1)
    buckets = np.where(magnitudes < near, magnitudes, far)
    return buckets if causal else np.where(distances > 0, buckets + per_direction, buckets)
