"""Finding and replacing nodes in an ONNX graph whose weights stay on disk."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import NodeProto, helper, numpy_helper

from sr_providers.derived_inputs import DerivedInputs
from sr_providers.tensor import Array

Operand = str | Array | Sequence[int]  # A value's name, which is empty for an omitted input, or a constant.
InputType = tuple[DTypeLike, Sequence[int | str]]


class GraphEditor:
    """Edits the nodes of a model's main graph. `serialize` removes whatever the edits left unused."""

    def __init__(self, path: Path) -> None:
        self._model = onnx.load(path, load_external_data=False)
        self._serial_numbers = itertools.count()
        self._insertions: list[NodeProto] = []
        self.graph = self._model.graph
        self.nodes = list(self.graph.node)
        self.initializers = {tensor.name: tensor for tensor in self.graph.initializer}
        self.derived_inputs: list[DerivedInputs] = []
        self.has_replacements = False

    @property
    def input_shapes(self) -> dict[str, list[Any]]:
        return {
            value.name: [axis.dim_param or axis.dim_value for axis in value.type.tensor_type.shape.dim]
            for value in self.graph.input
        }

    def find_nodes(self, op_type: str) -> list[NodeProto]:
        return [node for node in self.nodes if node.op_type == op_type]

    def require_opset(self, version: int) -> None:
        for opset in self._model.opset_import:
            if not opset.domain:
                opset.version = max(opset.version, version)

    @contextmanager
    def replace_node(self, node: NodeProto) -> Iterator[None]:
        """The nodes that are added in this block take the position of `node`, and must write its used outputs."""
        yield
        index = next(index for index, other in enumerate(self.nodes) if other is node)
        self.nodes[index : index + 1] = self._insertions
        self._insertions = []
        self.has_replacements = True

    def add_node(self, op_type: str, *inputs: Operand, output: str = "", **attributes: Any) -> str:
        """Returns the name of its output."""
        return self.add_node_with_outputs(op_type, inputs, [output], **attributes)[0]

    def add_node_with_outputs(
        self, op_type: str, inputs: Iterable[Operand], outputs: Iterable[str], **attributes: Any
    ) -> list[str]:
        """An empty name in `outputs` is replaced by a new one."""
        input_names = [operand if isinstance(operand, str) else self._add_constant(operand) for operand in inputs]
        output_names = [name or self._create_name(op_type) for name in outputs]
        node = helper.make_node(op_type, input_names, output_names, self._create_name(op_type), **attributes)
        self._insertions.append(node)
        return output_names

    def _add_constant(self, data: Array | Sequence[int]) -> str:
        name = self._create_name("constant")
        array = data if isinstance(data, np.ndarray) else np.array(data, np.int64)
        self.graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def add_derived_inputs(
        self,
        input_types: Mapping[str, InputType],
        source_shapes: Mapping[str, list[Any]],
        compute: Callable[..., Iterable[Array]],
    ) -> None:
        """`compute` takes the sources, and returns the inputs, each in the order of its mapping."""
        for name, (dtype, shape) in input_types.items():
            element_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
            self.graph.input.append(helper.make_tensor_value_info(name, element_type, shape))

        def compute_by_name(inputs: Mapping[str, Any]) -> dict[str, Array]:
            return dict(zip(input_types, compute(*(inputs[name] for name in source_shapes)), strict=True))

        self.derived_inputs.append(DerivedInputs(list(input_types), source_shapes, compute_by_name))

    def _create_name(self, stem: str) -> str:
        return f"rewritten_{stem}_{next(self._serial_numbers)}"

    def _remove_unused(self) -> None:
        """Remove the nodes, initializers and inputs that no output depends on."""
        used_names = {value.name for value in self.graph.output}
        used_nodes = []
        for node in reversed(self.nodes):
            if not used_names.isdisjoint(node.output):
                used_nodes.append(node)
                used_names.update(_list_inputs(node))
        self.nodes = used_nodes[::-1]
        _remove_values(self.graph.initializer, lambda name: name not in used_names)
        _remove_values(self.graph.input, lambda name: name not in used_names)

    def serialize(self) -> bytes:
        self._remove_unused()
        del self.graph.node[:]
        self.graph.node.extend(self.nodes)
        return bytes(self._model.SerializeToString())


def get_attributes(node: NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def _remove_values(values: Any, should_remove: Callable[[str], bool]) -> None:
    """From a repeated field of named messages."""
    for index in reversed(range(len(values))):
        if should_remove(values[index].name):
            del values[index]


def _list_inputs(node: NodeProto) -> Iterator[str]:
    """Including the values that its subgraphs read."""
    yield from filter(None, node.input)
    for attribute in node.attribute:
        for inner_node in attribute.g.node:
            yield from _list_inputs(inner_node)
        yield from (value.name for value in attribute.g.output)
