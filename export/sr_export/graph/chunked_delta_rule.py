"""The gated delta rule for the portable target, in matmuls: within chunks, and then from chunk to chunk.

Tensors here are [heads, chunks, rows, columns]. One graph serves every length.
"""

import math

import numpy as np

from sr_export.graph import Value, affine_scan, portable

_CHUNK_SIZE = 64
_SCAN_LEVELS = math.ceil(math.log2(portable.MAX_TOKENS / _CHUNK_SIZE))
_LOWER = np.tri(_CHUNK_SIZE, dtype=np.float32)  # [i, j] is 1 where j <= i.
_STRICT_LOWER = np.tri(_CHUNK_SIZE, k=-1, dtype=np.float32)


def apply_delta_rule(
    q: Value, k: Value, v: Value, state: Value | None, decay: Value, beta: Value, heads: int
) -> tuple[Value, Value | None]:
    """As com.microsoft.LinearAttention. A token whose `beta` and `decay` are 0 leaves the state as it is.

    Returns the final state if `state` is given. At most `portable.MAX_TOKENS` consecutive tokens may pass
    with no token that clears the state.
    """
    key_size = k.width // heads
    value_size = v.width // heads
    tokens = v.op("Shape").op("Gather", [0])
    chunks = (tokens + (_CHUNK_SIZE - 1)) / _CHUNK_SIZE
    pads = v.graph.add_constant([0, 0]).op("Concat", chunks * _CHUNK_SIZE - tokens, [0], axis=0)

    def split_chunks(x: Value) -> Value:
        return x.op("Pad", pads).reshape(-1, _CHUNK_SIZE, heads, x.width // heads).transpose(2, 0, 1, 3)

    q, k, v, decay, beta = map(split_chunks, (q, k, v, decay, beta))

    # How much of token j, and of the chunk's first state, remains at token i. Each span's decay is summed by
    # itself: as a difference of running sums, a gap's large decay would swamp the small ones after it.
    running_sum = v.graph.add_constant(_LOWER)
    token_decay = (running_sum @ (decay * _STRICT_LOWER)).op("Exp") * _LOWER
    state_decay = (running_sum @ decay).op("Exp")

    # A chunk's tokens write `solve @ (v - decayed_keys @ state)`, where `state` is the chunk's first.
    solve = _invert(k @ _transpose(k) * token_decay * beta * _STRICT_LOWER) * _transpose(beta)
    decayed_keys = k * state_decay

    # So the next chunk's first state is `transition @ state + update`.
    into_state = _transpose(k) @ (solve * _transpose(_take_last(token_decay)))
    transitions = _take_last(state_decay) * np.eye(key_size, dtype=np.float32) - into_state @ decayed_keys
    transitions = transitions.with_width(key_size)
    updates = (into_state @ v).with_width(value_size)
    states = _scan_states(state, transitions, updates, heads, chunks)

    into_output = (q @ _transpose(k) * token_decay) @ solve
    output = ((q * state_decay - into_output @ decayed_keys) @ states + into_output @ v) * key_size**-0.5
    output = output.transpose(1, 2, 0, 3).reshape(-1, heads * value_size).op("Slice", [0], tokens, [0])
    if not state:
        return output, None
    transition, before, update = (x.op("Gather", chunks - 1, axis=1) for x in (transitions, states, updates))
    return output, (transition @ before + update).reshape(1, heads, key_size, value_size)


def _scan_states(initial: Value | None, transitions: Value, updates: Value, heads: int, chunks: Value) -> Value:
    """The state before each chunk.

    The heads' chunks are scanned end to end as one sequence, so that a level of the scan that a short input does
    not need works on one matrix, not on one for each head. A head's last step sets the next head's first state.
    """
    graph = chunks.graph
    shape = (transitions.width, updates.width)
    is_last = graph.add_node("Pad", np.ones(1, np.float32), (chunks - 1).op("Concat", [0], axis=0))[0].reshape(-1, 1, 1)
    continues = graph.add_constant(1.0) - is_last
    transitions *= continues
    updates *= continues
    if initial:
        initial = initial.reshape(heads, 1, *shape)
        updates += initial.op("Gather", np.roll(np.arange(heads), -1)) * is_last
        start = initial.op("Gather", [0]).reshape(1, *shape)
    else:
        start = graph.add_constant(np.zeros((1, *shape), np.float32))
    states = affine_scan.scan_states(
        start,
        transitions.reshape(-1, shape[0], shape[0]),
        updates.reshape(-1, *shape),
        steps=chunks * heads,
        span=chunks,
        levels=_SCAN_LEVELS,
    )
    return states.reshape(heads, -1, *shape)


def _invert(lower: Value) -> Value:
    """Invert I + lower. Its diagonal quadrants are inverted separately, which takes a quarter of the arithmetic."""
    half = _CHUNK_SIZE // 2

    def get_quadrant(row: int, column: int) -> Value:
        return lower.op("Slice", [row, column], [row + half, column + half], [2, 3])

    top = _eliminate(get_quadrant(0, 0), half)
    bottom = _eliminate(get_quadrant(half, half), half)
    corner = bottom @ (get_quadrant(half, 0) * -1.0) @ top
    return top.op("Pad", [0] * 7 + [half]).op("Concat", corner.op("Concat", bottom, axis=3), axis=2)


def _eliminate(lower: Value, size: int) -> Value:
    """Invert I + lower by Gauss-Jordan elimination, in blocks that double. A power series would overflow."""
    eye = np.eye(size, dtype=np.float32)
    # One matrix holds both sides: I plus the inverse in its diagonal blocks, and what is left to eliminate below.
    work = lower + 2 * eye
    for level in range(size.bit_length() - 1):
        block = np.arange(size) >> level
        corners = (block[:, None] == block + 1) & (block % 2 == 0)
        work -= (work * corners.astype(np.float32)) @ work
    return work - eye


def _take_last(x: Value) -> Value:
    return x.op("Gather", [_CHUNK_SIZE - 1], axis=2)


def _transpose(x: Value) -> Value:
    return x.transpose(0, 1, 3, 2)
