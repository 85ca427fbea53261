"""d3: a Qwen3.5 backbone whose full attention is not causal, and a trained readout on the last token."""

import numpy as np

from sr_export.architectures import qwen3_5, qwen3_5_vision
from sr_export.architectures.d3_config import DecisionConfig, ModelConfig, read_d3_tokenizer, read_vision
from sr_export.architectures.qwen3_5 import FULL, TextConfig
from sr_export.checkpoint import Checkpoint
from sr_export.checkpoint.weights import Weights
from sr_export.errors import ExportError
from sr_export.graph import Graph
from sr_export.graph.blocks import Queries, linear
from sr_export.graph.delta_rule import Packed, Resumed
from sr_export.pack_writer import BuildResult, PackWriter
from sr_packs.d3.model import D3Settings
from sr_packs.decisions.questions import MAX_OPTIONS
from sr_packs.manifest import Limits

_DEFAULT_INPUT_TOKENS = 8192


def build(checkpoint: Checkpoint, writer: PackWriter) -> BuildResult:
    # Read the small files first, so that an unsupported model is rejected before its weights are downloaded.
    decision = checkpoint.read_json("decision_config.json", DecisionConfig)
    config = checkpoint.read_json("config.json", ModelConfig).text_config
    tokenizer = read_d3_tokenizer(checkpoint, decision)
    tower = None
    vision = None
    if not writer.text_only:
        tower, vision = read_vision(checkpoint, tokenizer)
    writer.add_tokenizer(tokenizer, config.vocab_size)

    weights = Weights.from_checkpoint(checkpoint)
    model = weights["model"] or weights
    text = model["language_model"]
    readout = Weights.from_checkpoint(checkpoint, ["readout.safetensors"])
    writer.add_embeddings(text["embed_tokens.weight"], config.vocab_size, config.hidden_size)
    # Layers before the first full attention are causal, so questions can share their work on a common prefix.
    stem_layers = config.layer_types.index(FULL) if FULL in config.layer_types else config.num_hidden_layers
    with writer.write_graph("stem") as graph:
        _build_stem(graph, text, config, range(stem_layers))
    with writer.write_graph("trunk") as graph:
        _build_trunk(graph, text, config, range(stem_layers, config.num_hidden_layers), readout, len(decision.codes))
    text.reject_unused()
    readout.reject_unused()
    if tower:
        if not model["visual"]:
            raise ExportError(f"{checkpoint} has no tensors of a vision tower; export it with --text-only")
        with writer.write_graph("vision") as graph:
            qwen3_5_vision.build_tower(graph, model["visual"], tower, config.hidden_size)
        model["visual"].reject_unused()

    max_tokens = decision.max_length or config.max_position_embeddings
    default_tokens = min(_DEFAULT_INPUT_TOKENS, decision.validated_length or max_tokens, max_tokens)
    return BuildResult(
        family="decision3",
        surfaces=["decisions"],
        parameters=weights.parameters_used + readout.parameters_used,
        limits=Limits(default_tokens, max_tokens, min(len(decision.codes), MAX_OPTIONS)),
        settings=D3Settings(decision.codes, decision.temperature, config.linear_conv_kernel_dim - 1, vision),
    )


def _build_stem(graph: Graph, text: Weights, config: TextConfig, layers: range) -> None:
    x = graph.add_input("embeddings", "tokens", config.hidden_size)
    recurrence = Resumed(graph)
    for index in layers:
        layer = text[f"layers.{index}"]
        x = qwen3_5.add_linear_attention(x, layer, config, recurrence)
        x = qwen3_5.add_mlp(x, layer, config)
    graph.add_output("hidden", x, "tokens", x.width)


def _build_trunk(
    graph: Graph, text: Weights, config: TextConfig, layers: range, readout: Weights, classes: int
) -> None:
    x = graph.add_input("hidden", "tokens", config.hidden_size)
    rotate = qwen3_5.build_rotary(graph.add_input("positions", "tokens", 3), config)
    recurrence = Packed(graph.add_input("in_row", "tokens", 1))
    every_token = Queries(graph.add_input("blocks", "blocks", 4, dtype=np.int64))
    last_token = Queries(
        blocks=graph.add_input("last_blocks", "rows", 4, dtype=np.int64),
        tokens=graph.add_input("last_tokens", "rows", dtype=np.int64),
    )
    for index in layers:
        layer = text[f"layers.{index}"]
        # Only each sequence's last token is read out, so the last layer computes only that token.
        queries = last_token if index == layers[-1] else every_token
        if config.layer_types[index] == FULL:
            x = qwen3_5.add_full_attention(x, layer, config, rotate, queries)
        else:
            x = queries.select(qwen3_5.add_linear_attention(x, layer, config, recurrence))
        x = qwen3_5.add_mlp(x, layer, config)
    if not layers:
        x = last_token.select(x)
    x = qwen3_5.norm(x, text["norm"], config)
    graph.add_output("logits", linear(x, readout, classes, exact=True), "rows", classes)
