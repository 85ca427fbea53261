"""How long a request's matrix products alone would take at this CPU's best measured rate."""

import json
import math

import numpy as np

from sr_export.graph import Graph, rounding
from sr_packs.media.sources import gather
from tests.standins.d3 import F, tensor_shapes

ROWS, DEPTH, COLUMNS, MATRICES = 448, 1024, 3584, 16


class Products:
    """Bare products of an MLP's shape, with more weights than fit in a cache."""

    operations = 2 * ROWS * DEPTH * COLUMNS * MATRICES

    def __init__(self, precision, runtime, folder):
        random, graph = np.random.default_rng(0), Graph(folder / f"{precision}.onnx", precision)
        x = graph.add_input("x", ROWS, DEPTH, dtype=np.float32 if precision == "float32" else np.uint8)
        for number in range(MATRICES):
            matrix = random.standard_normal((COLUMNS, DEPTH), np.float32)
            if precision == "float32":
                y = x.op("MatMul", matrix.T)
            else:
                weights, scales = rounding.round_to_nearest(matrix, 63)
                y = x.op("com.microsoft.MatMulIntegerToFloat", weights.T, 1.0, scales, np.array(128, np.uint8))
            graph.add_output(f"y{number}", y.op("Gather", 0), COLUMNS)
        graph.save()
        self._graph = runtime.open(folder / f"{precision}.onnx")
        self._x = random.integers(0, 255, (ROWS, DEPTH)).astype(np.float32 if precision == "float32" else np.uint8)

    def __call__(self, _):
        self._graph.run({"x": self._x})


def operations(checkpoint, model, request):
    """Those of the products with weights, and those of attention, which is float32 in either precision."""
    config = json.loads((checkpoint / "config.json").read_bytes())
    text, tower = config["text_config"], config["vision_config"]
    sizes = {name: math.prod(shape) for name, shape in tensor_shapes(text, tower).items() if len(shape) > 1}

    def weights(*starts):
        return sum(size for name, size in sizes.items() if name.startswith(starts))

    layers, kinds = [f"language_model.layers.{n}." for n in range(len(text["layer_types"]))], text["layer_types"]
    stem = weights(*layers[: kinds.index(F)])
    trunk = weights(*layers[kinds.index(F) : -1], layers[-1] + "self_attn.k_proj", layers[-1] + "self_attn.v_proj")
    media = gather(request.get("images"), request.get("videos"))
    rows = model.prepare(request["state"], request["questions"], media).rows
    shared = len(rows[0].opening.ids)
    stem_tokens = shared + sum(len(row.turn) - shared for row in rows)
    linear = stem * stem_tokens + trunk * sum(row.tokens for row in rows)
    width = text["num_attention_heads"] * text["head_dim"]
    attention = 2 * (kinds.count(F) - 1) * width * sum(row.tokens**2 for row in rows)
    for visual in rows[0].opening.visuals:
        tokens, pairs = math.prod(visual.grid), len(visual.pairs)
        linear += pairs * tokens * (4 * weights("visual.blocks", "visual.patch_embed") + weights("visual.merger"))
        attention += pairs * 2 * tower["depth"] * tower["hidden_size"] * (4 * tokens) ** 2
    return 2 * linear, 2 * attention
