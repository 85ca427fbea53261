"""Any other encoder, traced by Optimum. The pack has the same format, and is served without PyTorch."""

from importlib import import_module, util

import onnx

from sr_export.architectures.encoder import Inputs, build_result
from sr_export.checkpoint import Checkpoint
from sr_export.checkpoint.weights import Weights
from sr_export.errors import ExportError
from sr_export.heads import labels, modules, vectors
from sr_export.heads.task import Task
from sr_export.pack_writer import BuildResult, PackWriter
from sr_export.tokenizer import add_lowercasing, read_max_length
from sr_packs.encoders.model import TRACED
from sr_packs.encoders.settings import EncoderSettings
from sr_packs.extras import install_command


def build(checkpoint: Checkpoint, writer: PackWriter) -> BuildResult:
    model_type = checkpoint.read_json("config.json", dict).get("model_type")
    if not util.find_spec("optimum"):
        raise ExportError(
            f"{checkpoint} has the architecture {model_type!r}, which has no builder (see sr-export --list). "
            "If it is an encoder, Optimum can export it. "
            f"Install sr-onnx in a separate environment, and there run: {install_command('optimum')}"
        )
    tracing = import_module("sr_export.reference.tracing")
    sizes = tracing.read_sizes(checkpoint)
    writer.hidden_size = sizes.hidden_size
    writer.target = "portable"  # Tracing gives standard operators, whatever --target is.
    task, optimum_task = _read_task(checkpoint, sizes.hidden_size)
    tokenizer_limit = read_max_length(checkpoint)
    tokenizer = tracing.load_tokenizer(checkpoint)
    if task.lower_case:
        tokenizer = add_lowercasing(tokenizer)
    writer.add_tokenizer(tokenizer, sizes.vocab_size)
    Weights.from_checkpoint(checkpoint)  # Downloads and verifies them, so that Transformers finds only safetensors.
    graph, parameters = tracing.trace_model(checkpoint, optimum_task, writer.directory)
    is_embedder = optimum_task == "feature-extraction"
    _keep_first_output(graph, "next.traced" if is_embedder else "output")
    writer.graphs[TRACED] = f"{TRACED}.onnx"
    onnx.save(graph, writer.directory / writer.graphs[TRACED], save_as_external_data=True, location=f"{TRACED}.weights")
    if is_embedder:
        with writer.write_graph("head") as head_graph:
            hidden = head_graph.add_input("traced", "rows", "length", sizes.hidden_size).reshape(-1, sizes.hidden_size)
            output = task.finish(Inputs(head_graph).pool(hidden, task.pooling), sizes.num_layers)
            head_graph.add_output("output", output, "rows", output.width)
    settings = EncoderSettings(
        head=task.head, pooling=task.pooling, exits=[sizes.num_layers], vocabulary=sizes.vocab_size
    )
    # Some architectures reserve their first positions for padding, and only the tokenizer's limit says so.
    max_positions = min(sizes.max_positions, tokenizer_limit or sizes.max_positions)
    return build_result(checkpoint, settings, task, parameters, task.limit, max_positions)


def _read_task(checkpoint: Checkpoint, width: int) -> tuple[Task, str]:
    """The task, and Optimum's name for it."""
    if not labels.is_classifier(checkpoint):
        return vectors.read_embedding_task(checkpoint, width), "feature-extraction"
    head, limit = labels.read_head(checkpoint, width)
    pooled = labels.is_pooled(head)
    # The traced graph does its own pooling, of whichever type.
    task = Task(head, "cls" if pooled else None, lambda x, _: x, limit=limit)
    optimum_task = "text-classification" if pooled else "token-classification"
    return modules.apply_cross_encoder_config(checkpoint, task), optimum_task


def _keep_first_output(model: onnx.ModelProto, name: str) -> None:
    del model.graph.output[1:]
    model.graph.node.append(onnx.helper.make_node("Identity", [model.graph.output[0].name], [name]))
    model.graph.output[0].name = name
