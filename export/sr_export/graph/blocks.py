"""The operators from which architectures are built. Sequences are packed end to end: a value is [tokens, width]."""

from collections.abc import Callable
from dataclasses import dataclass

from sr_export.checkpoint.weights import Weights
from sr_export.graph import Value, int8, portable
from sr_providers import Array

Activation = Callable[[Value], Value]

CAUSAL = (2**22, 0)  # The attention band that has every earlier key and no later one.


def project(x: Value, matrix: Array, *, exact: bool = False) -> Value:
    """Multiply by a matrix that is [out, in], as checkpoints store it. `exact` keeps it float32 in an int8 pack."""
    if x.graph.precision != "float32" and not exact:
        if not x.graph.calibrating:
            return int8.project(x, matrix)
        x.graph.quantizer.observe(x)
    result = x.op("MatMul", matrix.T, width=len(matrix))
    x.graph.projections.add(result.name)
    return result


def linear(x: Value, weights: Weights, width: int, *, bias: bool = False, exact: bool = False) -> Value:
    y = project(x, weights["weight"].read(width, x.width), exact=exact)
    return y + weights["bias"].read(width) if bias else y


def layer_norm(x: Value, weights: Weights, epsilon: float, *, bias: bool = True) -> Value:
    offset = [weights["bias"].read(x.width)] if bias else []
    return x.op("LayerNormalization", weights["weight"].read(x.width), *offset, epsilon=epsilon)


def rms_norm(x: Value, scale: Array, epsilon: float) -> Value:
    """Normalise each group of `len(scale)` channels: the full width, or one head at a time."""
    if len(scale) == x.width:
        return x.op("RMSNormalization", scale, epsilon=epsilon)
    return rms_norm(x.reshape(-1, len(scale)), scale, epsilon).reshape(-1, x.width)


def l2_normalize(x: Value) -> Value:
    """Scale each row to unit length."""
    return x / (x * x).op("ReduceSum", [-1]).op("Sqrt").op("Max", 1e-12)


def silu(x: Value) -> Value:
    return x.op("com.microsoft.QuickGelu", alpha=1.0)


def gelu_tanh(x: Value) -> Value:
    return x.op("com.microsoft.FastGelu")


def gelu(x: Value) -> Value:
    return x.op("Gelu")


# By Transformers' names, and PyTorch's in lower case.
ACTIVATIONS: dict[str, Activation] = {
    "gelu": gelu,
    "gelu_new": gelu_tanh,
    "gelu_pytorch_tanh": gelu_tanh,
    "identity": lambda x: x,
    "relu": lambda x: x.op("Relu"),
    "silu": silu,
    "tanh": lambda x: x.op("Tanh"),
}


def linear_activation(x: Value, weights: Weights, width: int, activation: str) -> Value:
    """A linear layer with a bias, and its activation."""
    if activation == "gelu":
        return linear(x, weights, width).op("com.microsoft.BiasGelu", weights["bias"].read(width))
    return ACTIVATIONS[activation](linear(x, weights, width, bias=True))


def gated_mlp(x: Value, gate: Weights, up: Weights, down: Weights, width: int, activation: Activation) -> Value:
    hidden = activation(linear(x, gate, width)) * linear(x, up, width)
    return linear(hidden, down, x.width)


@dataclass(frozen=True)
class Rotary:
    """Rotary positions. Dimension i pairs with i + `cos.width`; a head's remaining dimensions are not rotated."""

    cos: Value
    sin: Value

    @classmethod
    def from_positions(cls, positions: Value, axes: Array, frequencies: Array, magnitude: float = 1.0) -> "Rotary":
        """Pair i is rotated by `frequencies[i]` times the token's position on the axis `axes[i]`."""
        angles = (positions.op("Gather", axes, axis=1) * frequencies).reshape(1, -1, len(frequencies))
        if magnitude == 1:
            return cls(angles.op("Cos"), angles.op("Sin"))
        return cls(angles.op("Cos") * float(magnitude), angles.op("Sin") * float(magnitude))

    def __call__(self, x: Value, heads: int) -> Value:
        rotated = x.add_batch_axis().op(
            "RotaryEmbedding", self.cos, self.sin, num_heads=heads, rotary_embedding_dim=2 * self.cos.width
        )
        return rotated.reshape(-1, x.width)


@dataclass(frozen=True)
class Queries:
    """Which tokens a layer gives outputs for (`None` is all), and the attention blocks that go with them."""

    blocks: Value
    tokens: Value | None = None

    def select(self, x: Value, axis: int = 0) -> Value:
        return x.op("Gather", self.tokens, axis=axis) if self.tokens else x

    def select_rotary(self, all_tokens: Rotary) -> Rotary:
        return Rotary(self.select(all_tokens.cos, 1), self.select(all_tokens.sin, 1))


def attention(
    query: Value,
    key: Value,
    value: Value,
    blocks: Value,
    *,
    heads: int,
    scale: float | None = None,
    bias: Value | None = None,
    band: tuple[int, int] | None = None,
) -> Value:
    """Softmax attention within blocks, each [query start, query end, key start, key end].

    Narrower keys than queries mean grouped heads. `bias` is [1, heads, n, n] for the longest sequence, and each
    block adds its own part to its scores. `band` is the number of visible keys before and after a query.
    """
    if blocks.graph.portable:
        return portable.attention(query, key, value, blocks, heads, scale, bias, band)
    num_kv_heads = heads * key.width // query.width
    # Reshaped outside the loop: for short sequences, each node in it costs about as much as the attention itself.
    query = query.add_batch_axis()
    key = key.add_batch_axis()
    value = value.add_batch_axis()

    def attend(block: Value) -> Value:
        query_start, query_end, key_start, key_end = block.graph.add_node("Split", block, outputs=4, num_outputs=4)
        q = query.op("Slice", query_start, query_end, [1])
        k = key.op("Slice", key_start, key_end, [1])
        v = value.op("Slice", key_start, key_end, [1])
        mask = None
        if band:
            mask = _build_band_mask(_build_range(query_start, query_end), _build_range(key_start, key_end), band)
        if bias:
            row_offsets = block - key_start
            mask = bias.op("Slice", row_offsets.op("Gather", [0, 2]), row_offsets.op("Gather", [1, 3]), [2, 3])
        if mask or num_kv_heads < heads:
            return q.op("Attention", k, v, mask, q_num_heads=heads, kv_num_heads=num_kv_heads, scale=scale)
        # This tiled kernel takes no mask or grouped heads, and is up to 1.4 times as fast on image patches.
        return q.op("com.microsoft.MultiHeadAttention", k, v, num_heads=heads, scale=scale)

    return blocks.graph.concat_over(blocks, attend, axis=1).reshape(-1, query.width)


def _build_range(start: Value, end: Value) -> Value:
    return start.op("Squeeze").op("Range", end.op("Squeeze"), 1)


def _build_band_mask(query_positions: Value, key_positions: Value, band: tuple[int, int]) -> Value:
    """[queries, keys]: true where the key lies within the query's band."""
    behind, ahead = band
    offsets = key_positions - query_positions.reshape(-1, 1)
    return offsets.op("Clip", -behind, ahead).op("Equal", offsets)
