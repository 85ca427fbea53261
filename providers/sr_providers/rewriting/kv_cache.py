"""Adapting a chat decoder's `GroupQueryAttention` to CUDA. The KV cache is still written in place."""

from functools import cache

import numpy as np
from onnx import NodeProto

from sr_providers.rewriting.editor import GraphEditor, get_attributes
from sr_providers.tensor import Array

_POSITIONS = "token_positions"
_WRITE_INDICES = "write_indices"


def decompose_cached_attention(editor: GraphEditor) -> None:
    """Replace the operator by standard ones, since its CUDA kernel has no float32."""
    nodes = editor.find_nodes("GroupQueryAttention")
    if not nodes:
        return
    editor.require_opset(24)
    editor.add_derived_inputs(
        {_POSITIONS: (np.int64, ["lanes", "step_tokens"]), _WRITE_INDICES: (np.int64, ["lanes"])},
        {name: editor.input_shapes[name] for name in ("last", "embeddings")},
        _compute_positions,
    )

    @cache
    def add_mask() -> str:
        capacity = editor.add_node("Gather", editor.add_node("Shape", nodes[0].input[3]), np.array(2))
        key_positions = editor.add_node("Range", np.array(0), capacity, np.array(1))
        return editor.add_node("LessOrEqual", key_positions, editor.add_node("Unsqueeze", _POSITIONS, [1, 3]))

    for node in nodes:
        with editor.replace_node(node):
            _decompose_node(editor, node, add_mask())


def _compute_positions(last_positions: Array, embeddings: Array) -> list[Array]:
    step_tokens = len(embeddings) // len(last_positions)
    write_indices = last_positions.astype(np.int64) + 1 - step_tokens
    return [write_indices[:, None] + np.arange(step_tokens), write_indices]


def _decompose_node(editor: GraphEditor, node: NodeProto, mask: str) -> None:
    query, key, value, key_cache, value_cache, _, _, *rotary_tables = node.input
    output, next_keys, next_values = node.output
    _, kv_head_count, _, head_dim = editor.input_shapes[key_cache]
    if not key:
        widths = [count * head_dim for count in (get_attributes(node)["num_heads"], kv_head_count, kv_head_count)]
        query, key, value = editor.add_node_with_outputs("Split", [query, widths], [""] * 3, axis=2)
    query, key, value = (
        editor.add_node("Transpose", editor.add_node("Reshape", name, [0, 0, -1, head_dim]), perm=[0, 2, 1, 3])
        for name in (query, key, value)
    )
    if rotary_tables:
        query, key = (editor.add_node("RotaryEmbedding", name, *rotary_tables, _POSITIONS) for name in (query, key))
    editor.add_node("TensorScatter", key_cache, key, _WRITE_INDICES, output=next_keys)
    editor.add_node("TensorScatter", value_cache, value, _WRITE_INDICES, output=next_values)
    attended = editor.add_node("Attention", query, next_keys, next_values, mask)
    editor.add_node("Reshape", editor.add_node("Transpose", attended, perm=[0, 2, 1, 3]), [0, 0, -1], output=output)
