"""Running a float32 graph's weight matmuls in float16. Norms, attention and state stay in float32."""

from onnx import TensorProto

from sr_providers.rewriting.editor import GraphEditor


def convert_matmuls(editor: GraphEditor) -> None:
    """ONNX Runtime folds the casts of the weights when it loads them."""
    weights = editor.initializers.values()
    matrices = {tensor.name for tensor in weights if len(tensor.dims) == 2 and tensor.data_type == TensorProto.FLOAT}
    for node in editor.find_nodes("MatMul"):
        if node.input[1] in matrices:
            with editor.replace_node(node):
                operands = [editor.add_node("Cast", name, to=TensorProto.FLOAT16) for name in node.input]
                product = editor.add_node("MatMul", *operands)
                editor.add_node("Cast", product, output=node.output[0], to=TensorProto.FLOAT)
