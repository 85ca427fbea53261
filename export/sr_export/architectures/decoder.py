"""Llama's layers as a chat model runs them, a token at a time.

Per-node overhead then outweighs arithmetic. So queries, keys and values come from one matrix, each norm's
gain is folded into the matrices that follow it, and each residual sum is fused with the next norm.

In integers, the residual stream is also kept in a random orthogonal basis, which is folded into the matrices that
read and write it. RMS norm is invariant to it, and it spreads outliers, which lowers the quantization error.
"""

from collections.abc import Callable

import numpy as np

from sr_export.architectures.llama import LlamaConfig
from sr_export.checkpoint.weights import Weights
from sr_export.graph import Value, blockwise
from sr_export.graph.blocks import project, rms_norm, silu
from sr_providers import Array


class Residual:
    """The residual stream of a graph under construction, with the latest layer's output not yet added to it."""

    def __init__(self, embeddings: Value, epsilon: float) -> None:
        self._graph = embeddings.graph
        self._epsilon = epsilon
        self._ones = np.ones(embeddings.width, np.float32)
        self._basis = None if self._graph.precision == "float32" else _generate_basis(embeddings.width)
        self._sum = embeddings if self._basis is None else embeddings @ self._basis
        self._pending: Value | None = None

    def normalize(self) -> Value:
        """Without the norm's gain, which `project_from` takes."""
        update, self._pending = self._pending, None
        if update is None:
            return rms_norm(self._sum, self._ones, self._epsilon)
        if self._graph.portable:
            self._sum += update
            return rms_norm(self._sum, self._ones, self._epsilon)
        normed, _, _, total = self._graph.add_node(
            "com.microsoft.SkipSimplifiedLayerNormalization",
            update,
            self._sum,
            self._ones,
            outputs=4,
            epsilon=self._epsilon,
        )
        self._sum = total.with_width(self._sum.width)
        return normed.with_width(self._sum.width)

    def project_from(self, normed: Value, gain: Array, matrix: Array, *, sensitive: bool = False) -> Value:
        """A `sensitive` matrix keeps 8 bits in an int4 pack."""
        matrix = matrix * gain
        if self._basis is not None:
            matrix = matrix @ self._basis
        return _project(normed, matrix, sensitive)

    def project_into(self, x: Value, matrix: Array, bias: Array | None = None) -> None:
        if self._basis is not None:
            matrix = self._basis.T @ matrix
            bias = None if bias is None else bias @ self._basis
        update = _project(x, matrix)
        self._pending = update if bias is None else update + bias


def add_layer(stream: Residual, weights: Weights, config: LlamaConfig, attend: Callable[[Value], Value]) -> None:
    width = config.hidden_size
    self_attn = weights["self_attn"]
    query_width = config.num_attention_heads * config.head_size
    key_width = config.num_kv_heads * config.head_size
    parts = {"q_proj": query_width, "k_proj": key_width, "v_proj": key_width}

    fused = np.concatenate([self_attn[name]["weight"].read(rows, width) for name, rows in parts.items()])
    qkv = stream.project_from(stream.normalize(), weights["input_layernorm.weight"].read(width), fused)
    if config.attention_bias or config.model_type == "qwen2":
        qkv += np.concatenate([self_attn[name]["bias"].read(rows) for name, rows in parts.items()])
    output_bias = self_attn["o_proj.bias"].read(width) if config.attention_bias else None
    stream.project_into(attend(qkv), self_attn["o_proj.weight"].read(width, query_width), output_bias)

    mlp = weights["mlp"]
    normed = stream.normalize()
    gain = weights["post_attention_layernorm.weight"].read(width)
    gate = stream.project_from(normed, gain, mlp["gate_proj.weight"].read(config.intermediate_size, width))
    up = stream.project_from(normed, gain, mlp["up_proj.weight"].read(config.intermediate_size, width))
    stream.project_into(silu(gate) * up, mlp["down_proj.weight"].read(width, config.intermediate_size))


def _project(x: Value, matrix: Array, sensitive: bool = False) -> Value:
    graph = x.graph
    if graph.precision == "float32" or graph.calibrating or graph.portable:
        return project(x, matrix)
    return blockwise.project(x, matrix, bits=4 if graph.precision == "int4" and not sensitive else 8)


def _generate_basis(width: int) -> Array:
    gaussian = np.random.default_rng(0).standard_normal((width, width))
    return np.linalg.qr(gaussian).Q.astype(np.float32)
