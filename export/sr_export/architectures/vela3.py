"""vela3-fast: UltraBERT with adapters. Each has separate top layers, and low-rank changes to all layers.

Merged, every adapter would be a whole network. So the layers below an adapter's own are the backbone's graphs,
which take the changes as inputs.
"""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from sr_export.architectures.encoder import Inputs
from sr_export.architectures.vela3_config import UltraBertConfig, read_package, read_tokenizer
from sr_export.checkpoint import Checkpoint
from sr_export.checkpoint.weights import Weights
from sr_export.errors import ExportError
from sr_export.graph import Graph, Value
from sr_export.graph.blocks import attention, l2_normalize, layer_norm, linear, project, rms_norm, silu
from sr_export.graph.rope import compute_frequencies
from sr_export.pack_writer import BuildResult, PackWriter
from sr_packs.decisions.questions import MAX_OPTIONS
from sr_packs.manifest import Limits
from sr_packs.vela3.model import ADAPTER, LORA
from sr_packs.vela3.settings import BACKBONE, Network, Package, Trained, Vela3Settings
from sr_providers import Array

_HEAD_EPSILON = 1e-5
_LAYER_WEIGHT = re.compile(r"encoder\.layers\.(\d+)\..*weight$")

Linear = Callable[[Value, str, int], Value]  # From an input, the layer's name and the output's width.


class _SharedMatrix(NamedTuple):
    """A backbone matrix whose LoRA factors are inputs of the shared graph that ends at the layer `stage`."""

    stage: int
    name: str
    out_width: int
    in_width: int


@dataclass(frozen=True)
class _Tensors:
    """An adapter's tensors, which fall back to the backbone's."""

    adapter: Weights
    backbone: Weights
    rank: int = 0
    alpha: float = 0

    def __getitem__(self, name: str) -> Weights:
        return self.adapter[name] or self.backbone[name]

    def read_lora_factors(self, name: str, out_width: int, in_width: int) -> tuple[Array, Array]:
        """Transposed and scaled, as a graph multiplies by them."""
        down = self.adapter[f"{name}.lora_A"].read(self.rank, in_width)
        up = self.adapter[f"{name}.lora_B"].read(out_width, self.rank)
        return down.T, up.T * np.float32(self.alpha / self.rank)

    def merged_linear(self, x: Value, name: str, width: int) -> Value:
        down, up = self.read_lora_factors(name, width, x.width)
        base = self.adapter[f"{name}.base.weight"] or self.backbone[f"{name}.weight"]
        return project(x, base.read(width, x.width) + (down @ up).T)


def build(checkpoint: Checkpoint, writer: PackWriter) -> BuildResult:
    checkpoint.verify_checksums("SHA256SUMS")
    config = checkpoint.read_json("config.json", UltraBertConfig)
    package, trained = read_package(checkpoint)
    writer.add_tokenizer(read_tokenizer(checkpoint), config.vocab_size)
    backbone = Weights.from_checkpoint(checkpoint, [BACKBONE])
    writer.add_embeddings(backbone["encoder.embed_tokens.weight"], config.vocab_size, config.hidden_size)

    layers = config.num_hidden_layers
    adapters = {file: _read_adapter(checkpoint, file, backbone) for file in _list_adapter_files(package, trained)}
    networks = {BACKBONE: Network("head", layers, 0)}
    for index, (file, tensors) in enumerate(adapters.items()):
        networks[file] = _describe_network(index, file, tensors, layers)

    stages = sorted({network.first_own for network in networks.values()} - {0})
    base = _Tensors(backbone, backbone)
    shared_matrices = _write_stages(writer, stages, base, config)
    for file, tensors in {BACKBONE: base, **adapters}.items():
        network = networks[file]
        with writer.write_graph(network.graph) as graph:
            inputs = Inputs(graph)
            x = _build_layers(graph, inputs, range(network.first_own, layers), tensors, tensors.merged_linear, config)
            x = _norm(x, tensors["encoder.norm.weight"], config)
            if file in package.span_files:
                _build_word_head(x, tensors, config.decision.proj_dim)
            else:
                _build_option_head(x, inputs, tensors, config.decision.proj_dim)
        if network.rank:
            np.save(writer.directory / f"{network.graph}.npy", _flatten_factors(tensors, network, shared_matrices))
        tensors.adapter.reject_unused()

    window_size = max((window for window in config.attention_windows if window), default=0)
    return BuildResult(
        family="vela3",
        surfaces=["decisions"],
        parameters=backbone.parameters_used + sum(tensors.adapter.parameters_used for tensors in adapters.values()),
        limits=Limits(config.decision.max_len, config.decision.max_len, MAX_OPTIONS),
        settings=Vela3Settings(
            markers=config.markers,
            reach=window_size,
            stages=stages,
            networks=networks,
            package=package,
            trained=trained,
        ),
    )


def _list_adapter_files(package: Package, trained: dict[str, Trained]) -> list[str]:
    """Each once, in the order that numbers their graphs."""
    files = [package.adapters.router.file]
    for question in trained.values():
        files.extend(package.router_files(question.id))
    files.extend(package.span_files)
    return list(dict.fromkeys(files))


def _describe_network(index: int, file: str, tensors: _Tensors, layers: int) -> Network:
    matches = [_LAYER_WEIGHT.match(name) for name in tensors.adapter.names]
    adapter_layers = [int(match[1]) for match in matches if match]
    name = re.sub(r"[^a-z_]", "", file.partition("_adapter")[0])
    return Network(f"{ADAPTER}{index}_{name}", min([*adapter_layers, layers]), tensors.rank)


def _flatten_factors(tensors: _Tensors, network: Network, shared_matrices: list[_SharedMatrix]) -> Array:
    """An adapter's factors for the shared graphs below its own layers, end to end in the order of their inputs."""
    factors = [np.empty(0, np.float32)]
    for matrix in shared_matrices:
        if matrix.stage <= network.first_own:
            down, up = tensors.read_lora_factors(matrix.name, matrix.out_width, matrix.in_width)
            factors += [down.ravel(), up.ravel()]
    return np.concatenate(factors)


def _write_stages(
    writer: PackWriter, stages: list[int], base: _Tensors, config: UltraBertConfig
) -> list[_SharedMatrix]:
    """Write the graphs that all adapters share."""
    matrices = []

    def lora_linear(stage: int, x: Value, name: str, width: int) -> Value:
        matrices.append(_SharedMatrix(stage, name, width, x.width))
        down = x.graph.add_input(f"{LORA}{name}.down", x.width, "rank")
        up = x.graph.add_input(f"{LORA}{name}.up", "rank", width)
        return linear(x, base.adapter[name], width) + x @ down @ up

    for start, stop in pairwise([0, *stages]):
        with writer.write_graph(f"layers_{stop}") as graph:
            x = _build_layers(graph, Inputs(graph), range(start, stop), base, partial(lora_linear, stop), config)
            graph.add_output("next.hidden", x, "tokens", config.hidden_size)
    return matrices


def _read_adapter(checkpoint: Checkpoint, file: str, backbone: Weights) -> _Tensors:
    weights = Weights.from_checkpoint(checkpoint, [file])
    try:
        rank = int(weights.metadata["lora_rank"])
        alpha = float(weights.metadata["lora_alpha"])
    except (KeyError, ValueError):
        rank = 0
    if rank < 1:
        raise ExportError(f"{file} of {checkpoint} states no lora_rank and lora_alpha; check that it is an adapter")
    return _Tensors(weights, backbone, rank, alpha)


def _build_layers(
    graph: Graph, inputs: Inputs, layers: range, tensors: _Tensors, dense: Linear, config: UltraBertConfig
) -> Value:
    heads = config.num_attention_heads
    attention_width = heads * config.head_dim
    x = graph.add_input("hidden", "tokens", config.hidden_size)
    for index in layers:
        layer = f"encoder.layers.{index}"
        window = config.attention_windows[index]
        rotate = inputs.get_rotary(compute_frequencies(config.thetas[index], config.head_dim))

        normed = _norm(x, tensors[f"{layer}.input_layernorm.weight"], config)
        q = dense(normed, f"{layer}.self_attn.q_proj", attention_width)
        k = dense(normed, f"{layer}.self_attn.k_proj", attention_width)
        v = dense(normed, f"{layer}.self_attn.v_proj", attention_width)
        blocks = inputs.local_blocks if window else inputs.blocks
        band = (window, window) if window else None
        attended = attention(rotate(q, heads), rotate(k, heads), v, blocks, heads=heads, band=band)
        x += dense(attended, f"{layer}.self_attn.o_proj", x.width)

        normed = _norm(x, tensors[f"{layer}.post_attention_layernorm.weight"], config)
        gate = dense(normed, f"{layer}.mlp.gate_proj", config.intermediate_size)
        up = dense(normed, f"{layer}.mlp.up_proj", config.intermediate_size)
        x += dense(silu(gate) * up, f"{layer}.mlp.down_proj", x.width)
    return x


def _norm(x: Value, scale: Weights, config: UltraBertConfig) -> Value:
    return rms_norm(x, scale.read(x.width), config.rms_norm_eps)


def _gather(x: Value, input_name: str, axis_name: str) -> Value:
    """The rows of `x` that a new input of the graph lists."""
    return x.op("Gather", x.graph.add_input(input_name, axis_name, dtype=np.int64))


def _project_normed(x: Value, tensors: _Tensors, name: str, width: int) -> Value:
    return linear(layer_norm(x, tensors["norm"], _HEAD_EPSILON), tensors[name], width, bias=True, exact=True)


def _build_option_head(x: Value, inputs: Inputs, tensors: _Tensors, width: int) -> None:
    """An option's logit is its scaled cosine with the pooled sequence, plus an MLP of its marker's state."""
    options = _gather(x, "marks", "marks")
    option_vectors = _project_normed(options, tensors, "w_o", width)
    question_vectors = _project_normed(_gather(x, "askers", "marks"), tensors, "w_q", width)
    query_vectors = l2_normalize(option_vectors + question_vectors)
    row_vectors = l2_normalize(_project_normed(inputs.pool(x, "mean"), tensors, "w_p", width))
    cosines = (query_vectors * _gather(row_vectors, "rows_of_marks", "marks")).op("ReduceSum", [1])
    similarity = cosines * math.exp(-tensors["log_tau"].read())

    hidden = linear(options, tensors["cls_mlp.0"], 2 * x.width, bias=True, exact=True).op("Relu")
    logits = similarity + linear(hidden, tensors["cls_mlp.3"], 1, bias=True, exact=True)
    x.graph.add_output("logits", logits, "marks", 1)


def _build_word_head(x: Value, tensors: _Tensors, width: int) -> None:
    """A word's logit for a label is the dot product of their vectors."""
    inverse_temperature = math.exp(-tensors["log_tau_span"].read())
    labels = l2_normalize(_project_normed(_gather(x, "marks", "marks"), tensors, "w_e", width))
    x.graph.add_output("label_vectors", labels * inverse_temperature, "marks", width)
    words = l2_normalize(_project_normed(_gather(x, "words", "words"), tensors, "w_t", width))
    x.graph.add_output("word_vectors", words, "words", width)
