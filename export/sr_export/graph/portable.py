"""Attention for the portable target, in standard operators. `Value.op` decomposes the other fused ones.

No shape depends on a tensor's values, and zeros appended to an input change no output, so that a provider can
compile a graph for a few bucketed lengths.
"""

import numpy as np

from sr_export.graph import Value

MAX_TOKENS = 8192  # Attention materialises all scores at once: 256 MiB per head at this length.

_MASK_PENALTY = 1e30


def _build_positions(x: Value) -> Value:
    """0, 1, 2... for each token."""
    return x.graph.add_node("Range", 0, x.get_length(), 1)[0]


def attention(
    query: Value,
    key: Value,
    value: Value,
    blocks: Value,
    heads: int,
    scale: float | None,
    bias: Value | None,
    band: tuple[int, int] | None,
) -> Value:
    """As `blocks.attention`, but over all tokens at once, with a mask. `bias` covers them all too."""
    head_dim = query.width // heads
    num_kv_heads = key.width // head_dim
    masks = blocks.graph.masks
    if (blocks.name, band) not in masks:
        masks[blocks.name, band] = _build_mask(_build_positions(query), _build_positions(key), blocks, band)

    scaled = query * (scale or head_dim**-0.5)
    q = scaled.reshape(-1, num_kv_heads, heads // num_kv_heads, head_dim).transpose(1, 2, 0, 3)
    k = key.reshape(-1, num_kv_heads, 1, head_dim).transpose(1, 2, 3, 0)
    v = value.reshape(-1, num_kv_heads, 1, head_dim).transpose(1, 2, 0, 3)
    scores = q @ k + masks[blocks.name, band]
    if bias:
        scores += bias.transpose(1, 0, 2, 3)
    attended = scores.op("Softmax", axis=-1) @ v
    return attended.transpose(2, 0, 1, 3).reshape(-1, query.width)


def _build_mask(queries: Value, keys: Value, blocks: Value, band: tuple[int, int] | None) -> Value:
    """[queries, keys]: 0 where some block lets the query attend to the key, and hugely negative elsewhere."""
    queries = queries.cast(np.float32)
    keys = keys.cast(np.float32)
    blocks = blocks.cast(np.float32)
    query_start, query_end, key_start, key_end = [blocks.op("Gather", [column], axis=1) for column in range(4)]
    block_queries = _indicate_range(queries, query_start, query_end)
    visible = block_queries.transpose(1, 0) @ _indicate_range(keys, key_start, key_end)
    if band:
        behind, ahead = band
        visible *= _indicate_range(keys - queries.reshape(-1, 1), -float(behind), ahead + 1.0)
    return (visible - 1.0) * _MASK_PENALTY


def _indicate_range(x: Value, start: Value | float, end: Value | float) -> Value:
    """For integer-valued `x`: 1 where `start` <= x < `end`, and 0 elsewhere."""
    return (x - start + 1.0).op("Clip", 0.0, 1.0) - (x - end + 1.0).op("Clip", 0.0, 1.0)
