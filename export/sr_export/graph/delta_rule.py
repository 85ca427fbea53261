"""The blocks of a gated delta-rule layer, in the forms that ONNX Runtime runs fastest on a CPU."""

from typing import Protocol

import numpy as np

from sr_export.graph import Graph, Value, chunked_delta_rule
from sr_export.graph.blocks import rms_norm, silu
from sr_providers import Array

_RESET_DECAY = 200.0  # exp(-200) is exactly 0 in float32.


class Recurrence(Protocol):
    """Sets the initial and final states of a layer's two recurrences: the convolution and the delta rule."""

    def mask_gaps(self, x: Value) -> Value: ...

    def convolve(self, x: Value, taps: Array, name: str) -> Value: ...

    def apply_rule(self, q: Value, k: Value, v: Value, decay: Value, beta: Value, heads: int, name: str) -> Value: ...


class Resumed:
    """One sequence that continues from a state. The graph takes each state as `name` and outputs `next.name`."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        # 0 where a length bucket pads the sequence.
        self._token_mask = graph.add_input("in_row", "tokens", 1) if graph.portable else None

    def mask_gaps(self, x: Value) -> Value:
        return x

    def convolve(self, x: Value, taps: Array, name: str) -> Value:
        shape = (taps.shape[1] - 1, x.width)
        extended = self._graph.add_input(name, *shape).op("Concat", x, axis=0)
        if self._token_mask:
            # Summed in float32, because CoreML may not support integer arithmetic.
            length = self._token_mask.op("ReduceSum", [0], keepdims=0)
            tail_indices = (length + np.arange(shape[0], dtype=np.float32)).cast(np.int64)
        else:
            tail_indices = x.get_length() + np.arange(shape[0])
        self._graph.add_output(f"next.{name}", extended.op("Gather", tail_indices), *shape)
        return _convolve(extended, taps, left_padding=0)

    def apply_rule(self, q: Value, k: Value, v: Value, decay: Value, beta: Value, heads: int, name: str) -> Value:
        shape = (1, heads, k.width // heads, v.width // heads)
        if self._token_mask:
            decay *= self._token_mask
            beta *= self._token_mask
        output, state = _apply_delta_rule(q, k, v, self._graph.add_input(name, *shape), decay, beta, heads)
        assert state
        self._graph.add_output(f"next.{name}", state, *shape)
        return output


class Packed:
    """Complete sequences end to end, run as one. `token_mask` is 0 in the gaps between them and 1 elsewhere.

    A gap feeds zeros to the convolution and clears the delta rule's state, so sequences are independent.
    """

    def __init__(self, token_mask: Value) -> None:
        self._token_mask = token_mask

    def mask_gaps(self, x: Value) -> Value:
        return x * self._token_mask

    def convolve(self, x: Value, taps: Array, name: str) -> Value:
        return _convolve(x, taps, left_padding=taps.shape[1] - 1)

    def apply_rule(self, q: Value, k: Value, v: Value, decay: Value, beta: Value, heads: int, name: str) -> Value:
        reset_decay = decay + (self._token_mask - 1.0) * _RESET_DECAY
        return _apply_delta_rule(q, k, v, None, reset_decay, self.mask_gaps(beta), heads)[0]


def l2_normalize_heads(x: Value, head_dim: int) -> Value:
    """Divide each head by sqrt(its sum of squares + 1e-6), as one RMS norm."""
    return rms_norm(x, np.full(head_dim, head_dim**-0.5, np.float32), 1e-6 / head_dim)


def _convolve(x: Value, taps: Array, left_padding: int) -> Value:
    # As a 2-D convolution between these transposes it runs channels last: five times faster than
    # CausalConvWithState.
    image = x.reshape(1, 1, -1, x.width).transpose(0, 3, 1, 2)
    image = image.op("Conv", taps[:, None, None, :], group=x.width, pads=[0, left_padding, 0, 0])
    return silu(image.transpose(0, 2, 3, 1).reshape(-1, x.width))


def _apply_delta_rule(
    q: Value, k: Value, v: Value, state: Value | None, decay: Value, beta: Value, heads: int
) -> tuple[Value, Value | None]:
    if q.graph.portable:
        return chunked_delta_rule.apply_delta_rule(q, k, v, state, decay, beta, heads)
    # Six times faster than GatedDeltaNet. It scales queries by 1 / sqrt(head width) itself.
    output, state = q.graph.add_node(
        "com.microsoft.LinearAttention",
        q.add_batch_axis(),
        k.add_batch_axis(),
        v.add_batch_axis(),
        state,
        decay.add_batch_axis(),
        beta.add_batch_axis(),
        outputs=2,
        update_rule="gated_delta",
        q_num_heads=heads,
        kv_num_heads=heads,
    )
    return output.reshape(-1, v.width), state
