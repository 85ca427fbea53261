"""The layers before d3's first full attention.

They are causal, so prompts that start alike can share that start exactly. No later layer can be shared:
full attention lets every token of the state see the question.
"""

from dataclasses import dataclass

import numpy as np

from sr_providers import Array, Graph, Tensor

TOKENS_A_RUN = 512  # The state carries over, so memory need not grow with the prompt.


@dataclass(frozen=True)
class Prefix:
    """The stem's outputs for the start of a prompt, and the recurrent state from which it can go on."""

    hidden: tuple[Tensor, ...]
    state: dict[str, Tensor]


class Stem:
    """Runs the stem's graph on from a prefix. `empty` is the prefix of no tokens."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        shapes = {name: shape for name, shape in graph.input_shapes.items() if "tokens" not in shape}
        self.empty = Prefix((), {name: graph.executor.create_zeros(tuple(shape)) for name, shape in shapes.items()})

    def extend(self, prefix: Prefix, embeddings: Array) -> Prefix:
        for start in range(0, len(embeddings), TOKENS_A_RUN):
            part = embeddings[start : start + TOKENS_A_RUN]
            mask = np.ones_like(part[:, :1])
            outputs = self._graph.run_on_device({"embeddings": part, "in_row": mask, **prefix.state})
            state = {name: outputs[f"next.{name}"] for name in prefix.state}
            prefix = Prefix((*prefix.hidden, outputs["hidden"]), state)
        return prefix
