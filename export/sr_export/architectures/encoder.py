"""The encoders' shared builder, which joins an architecture's layers to a head's task."""

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import ClassVar

import numpy as np

from sr_export.checkpoint import Checkpoint
from sr_export.checkpoint.weights import Weights
from sr_export.errors import ExportError
from sr_export.graph import Graph, Value
from sr_export.graph.blocks import Queries, Rotary
from sr_export.heads import exits, labels, modules, vectors
from sr_export.heads.task import Task
from sr_export.pack_writer import BuildResult, PackWriter
from sr_export.tokenizer import add_lowercasing, read_max_length, read_tokenizer
from sr_packs.decisions.questions import MAX_OPTIONS
from sr_packs.encoders.settings import EncoderSettings, Labels, Pooling
from sr_packs.manifest import Limits
from sr_providers import Array


class Inputs:
    """A graph's inputs besides the hidden states. Each is declared when first used; `EncoderModel` supplies them."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._rotaries: dict[tuple[bytes, float], Rotary] = {}
        self.score_bias: Value | None = None  # Made by the first layer that needs it, for all of them.

    @cached_property
    def positions(self) -> Value:
        return self._graph.add_input("positions", "tokens", dtype=np.int64)

    @cached_property
    def max_sequence_length(self) -> Value:
        """The length of the longest sequence, or on the portable target the total number of tokens."""
        if self._graph.portable:
            return self.positions.get_length()
        return self.positions.op("ReduceMax", keepdims=0) + 1

    @cached_property
    def types(self) -> Value:
        return self._graph.add_input("types", "tokens", dtype=np.int64)

    @cached_property
    def blocks(self) -> Value:
        return self._graph.add_input("blocks", "blocks", 4, dtype=np.int64)

    @cached_property
    def local_blocks(self) -> Value:
        return self._graph.add_input("near_blocks", "near_blocks", 4, dtype=np.int64)

    @cached_property
    def output_indices(self) -> Value:
        """The index of each sequence's pooled token."""
        return self._graph.add_input("picked", "rows", dtype=np.int64)

    def get_queries(self, only_pooled: bool) -> Queries:
        if only_pooled:
            return Queries(self._graph.add_input("picked_blocks", "rows", 4, dtype=np.int64), self.output_indices)
        return Queries(self.blocks)

    def get_rotary(self, frequencies: Array, magnitude: float = 1.0) -> Rotary:
        key = (frequencies.tobytes(), magnitude)
        if key not in self._rotaries:
            positions = self.positions.cast(np.float32).reshape(-1, 1)
            axes = np.zeros(len(frequencies), np.int64)
            self._rotaries[key] = Rotary.from_positions(positions, axes, frequencies, magnitude)
        return self._rotaries[key]

    def pool(self, x: Value, pooling: Pooling | None) -> Value:
        if pooling == "mean":
            return self._graph.add_input("means", "rows", "tokens").op("MatMul", x, width=x.width)
        if pooling is None:
            return x
        return x.op("Gather", self.output_indices)


class Encoder(ABC):
    """Writes an encoder's pack. A subclass reads its config, and supplies the embeddings, layers and classifier."""

    tokenizer_class: ClassVar[str]  # Where tokenizer_config.json names none.
    prefix: ClassVar[str]  # Of the backbone's tensors, in a checkpoint that has a head.
    table: ClassVar[str]
    unused_tensors: ClassVar[tuple[str, ...]] = ()  # Patterns of pretraining heads and buffers.
    causal: ClassVar[bool] = False
    limited_by_tokenizer: ClassVar[bool] = True
    biases_scores: ClassVar[bool] = False  # Whether its attention adds a bias for each pair of tokens.

    hidden_size: int
    num_layers: int
    vocab_size: int
    max_positions: int
    sliding_window: int | None = None
    classifier_pooling: Pooling = "cls"

    def __init__(self, checkpoint: Checkpoint, config_file: str = "config.json") -> None:
        self.checkpoint = checkpoint
        self.configure(config_file)

    @abstractmethod
    def configure(self, file: str) -> None:
        """Read the config, and set the sizes above."""

    @cached_property
    def weights(self) -> Weights:
        """Lazy, so that an unsupported model is rejected before its weights are downloaded."""
        return Weights.from_checkpoint(self.checkpoint)

    @cached_property
    def backbone(self) -> Weights:
        return self.weights[self.prefix] or self.weights

    def embed(self, x: Value, inputs: Inputs) -> Value:
        """From the token embeddings to the first layer's input."""
        return x

    @abstractmethod
    def layer(self, x: Value, index: int, inputs: Inputs, only_pooled: bool) -> Value:
        """With `only_pooled`, the output has one token per sequence."""

    def final_norm(self, x: Value) -> Value:
        return x

    def classify(self, x: Value, classes: int, is_pooled: bool) -> Value:
        raise ExportError(f"{labels.read_class_name(self.checkpoint)} is not implemented; export an embedding model")

    @classmethod
    def build(cls, checkpoint: Checkpoint, writer: PackWriter) -> BuildResult:
        encoder = cls(checkpoint)
        task = encoder._read_task()
        tokenizer = read_tokenizer(checkpoint, cls.tokenizer_class)
        if task.lower_case:
            tokenizer = add_lowercasing(tokenizer)
        writer.add_tokenizer(tokenizer, encoder.vocab_size)
        writer.add_embeddings(encoder.backbone[cls.table], encoder.vocab_size, encoder.hidden_size)
        exit_layers = [*task.early_exits, encoder.num_layers]
        for start, stop in pairwise([0, *exit_layers]):
            with writer.write_graph(f"layers_{stop}") as graph:
                encoder.build_stage(graph, range(start, stop), task)
        encoder.weights.reject_unused(ignored=cls.unused_tensors)
        settings = EncoderSettings(
            head=task.head,
            pooling=task.pooling,
            exits=exit_layers,
            vocabulary=encoder.vocab_size,
            reach=encoder.sliding_window,
            causal=cls.causal,
        )
        limit = task.limit
        if not limit and cls.limited_by_tokenizer:
            limit = read_max_length(checkpoint)
        result = build_result(checkpoint, settings, task, encoder.weights.parameters_used, limit, encoder.max_positions)
        return replace(result, quadratic_memory=cls.biases_scores)

    def _read_task(self) -> Task:
        checkpoint = self.checkpoint
        if checkpoint.find_file(exits.RERANKER_HEADS):
            return exits.read_reranker_task(checkpoint, self.num_layers, self.hidden_size)
        if not labels.is_classifier(checkpoint):
            task = vectors.read_embedding_task(checkpoint, self.hidden_size)
            return exits.add_embedder_exits(checkpoint, task, self.num_layers)
        head, limit = labels.read_head(checkpoint, self.hidden_size)
        classes = len(head.labels) if isinstance(head, Labels) else 1
        is_pooled = labels.is_pooled(head)
        pooling = self.classifier_pooling if is_pooled else None
        task = Task(head, pooling, lambda x, _: self.classify(x, classes, is_pooled), limit=limit)
        return modules.apply_cross_encoder_config(checkpoint, task)

    def build_stage(self, graph: Graph, layers: range, task: Task) -> None:
        """The graph from one exit to the next."""
        inputs = Inputs(graph)
        is_last = layers.stop == self.num_layers
        x = graph.add_input("hidden", "tokens", self.hidden_size)
        if layers.start == 0:
            x = self.embed(x, inputs)
        # With CLS or last-token pooling, the last layer computes only the pooled token.
        only_pooled = is_last and task.pooling in ("cls", "last") and not self.biases_scores
        for index in layers:
            x = self.layer(x, index, inputs, only_pooled and index == layers[-1])
        if not is_last:
            graph.add_output("next.hidden", x, "tokens", self.hidden_size)
        if is_last or task.norm_early_exits:
            x = self.final_norm(x)
        if not only_pooled:
            x = inputs.pool(x, task.pooling)
        output = task.finish(x, layers.stop)
        graph.add_output("output", output, "rows" if task.pooling else "tokens", output.width)


def build_result(
    checkpoint: Checkpoint, settings: EncoderSettings, task: Task, parameters: int, limit: int | None, max_tokens: int
) -> BuildResult:
    for weights in task.head_weights:
        weights.reject_unused()
    checkpoint.find_file("special_tokens_map.json")  # Upstream's model digest covers this file too.
    head = settings.head
    surfaces = [str(head.__struct_config__.tag)]
    max_options = 0
    if isinstance(head, Labels) and head.entailment is not None:
        surfaces.append("decisions")
        max_options = MAX_OPTIONS
    default_tokens = min(limit or max_tokens, max_tokens)
    return BuildResult(
        family="task_heads",
        surfaces=surfaces,
        parameters=parameters + sum(weights.parameters_used for weights in task.head_weights),
        limits=Limits(default_tokens, max_tokens, max_options),
        settings=settings,
        identity_format="task-heads/1",
    )
