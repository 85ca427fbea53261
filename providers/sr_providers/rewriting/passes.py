"""The order of the passes."""

from pathlib import Path

from sr_providers.derived_inputs import DerivedInputs
from sr_providers.rewriting import float16, kv_cache
from sr_providers.rewriting.editor import GraphEditor


def rewrite_graph(path: Path, *, for_gpu: bool, in_float16: bool) -> tuple[Path | bytes, list[DerivedInputs]]:
    """The model without its weights, which ONNX Runtime reads from beside `path`, and the inputs that it gained."""
    editor = GraphEditor(path)
    if for_gpu:
        kv_cache.decompose_cached_attention(editor)
    if in_float16:
        float16.convert_matmuls(editor)
    return editor.serialize() if editor.has_replacements else path, editor.derived_inputs
