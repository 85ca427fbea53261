"""The portable delta rule against Transformers', on inputs that forget slowly enough for every chunk to count."""

import numpy as np
import pytest
import torch
from transformers.models.qwen3_5.modeling_qwen3_5 import torch_recurrent_gated_delta_rule

import sr_packs
from sr_export.graph import Graph, portable
from sr_export.graph.delta_rule import Packed, Resumed
from sr_export.pipeline import ExportOptions, export
from sr_export.reference.d3 import Reference
from sr_packs import packing
from sr_providers import Runtime
from tests.samples import TEAM, assert_close, expected, probabilities, words
from tests.standins import d3
from tests.standins.d3 import F, L

HEADS = 3  # Odd, so that a head's chunks start at any offset in the scan's pairs.
WIDTHS = {"q": HEADS * 8, "k": HEADS * 8, "v": HEADS * 4, "decay": HEADS, "beta": HEADS}
STATE = (1, HEADS, 8, 4)


def build_graph(directory, create_recurrence):
    graph = Graph(directory / "graph.onnx", "float32", "portable")
    inputs = [graph.add_input(name, "tokens", width) for name, width in WIDTHS.items()]
    graph.add_output("y", create_recurrence(graph).apply_rule(*inputs, HEADS, "state"), "tokens", WIDTHS["v"])
    graph.save()
    return Runtime().open(directory / "graph.onnx")


def generate_inputs(tokens):
    """The first head's decay spans more than 8,192 tokens; the last head's, less than a chunk."""
    random = np.random.default_rng(tokens)
    inputs = {name: random.standard_normal((tokens, WIDTHS[name]), np.float32) for name in "qkv"}
    keys = inputs["k"].reshape(tokens, HEADS, -1)
    keys /= np.linalg.norm(keys, axis=2, keepdims=True)
    inputs["decay"] = -random.random((tokens, HEADS), np.float32) * np.float32([1e-5, 1e-3, 1])
    inputs["beta"] = random.random((tokens, HEADS), np.float32) * np.float32([1e-3, 3e-2, 1])
    return inputs


def run_reference(inputs, state=None):
    """A token at a time."""
    q, k, v, decay, beta = (torch.from_numpy(inputs[name]).reshape(1, len(inputs[name]), HEADS, -1) for name in WIDTHS)
    initial = None if state is None else torch.from_numpy(state)
    output, final = torch_recurrent_gated_delta_rule(
        q, k, v, g=decay[..., 0], beta=beta[..., 0], initial_state=initial, output_final_state=True
    )
    return output.flatten(2)[0].numpy(), final.numpy()


@pytest.mark.parametrize("tokens", [1, 63, 64, 65, 129, 450, 2100, 4097, portable.MAX_TOKENS])
def test_sequence_resumes_from_a_state(tokens, tmp_path):
    inputs = generate_inputs(tokens)
    state = np.random.default_rng(0).standard_normal(STATE, np.float32)
    actual = build_graph(tmp_path, Resumed).run(inputs | {"state": state, "in_row": np.ones((tokens, 1), np.float32)})
    output, final = run_reference(inputs, state)
    assert_close(actual["y"], output)
    assert_close(actual["next.state"], final)


@pytest.mark.parametrize("first_length", [61, 100, portable.MAX_TOKENS - 70])
def test_max_length_sequence_resets_state_at_any_batch_offset(first_length, tmp_path):
    spans = packing.spans([first_length, portable.MAX_TOKENS, 70], gap=3)
    inputs = generate_inputs(spans[-1][1])
    token_mask = np.zeros((spans[-1][1], 1), np.float32)
    for start, end in spans:
        token_mask[start:end] = 1
    graph = build_graph(tmp_path, lambda graph: Packed(graph.add_input("in_row", "tokens", 1)))
    actual = graph.run(inputs | {"in_row": token_mask})["y"]
    for start, end in spans:
        assert_close(actual[start:end], run_reference({name: x[start:end] for name, x in inputs.items()})[0])


def test_d3_matches_transformers_near_the_longest_input(tmp_path):
    sizes = d3.TINY | {"layer_types": [L, F, L, F], "num_attention_heads": 1, "num_key_value_heads": 1}
    checkpoint = d3.write_checkpoint(tmp_path / "d3", sizes)
    model = sr_packs.load(export(str(checkpoint), ExportOptions(tmp_path / "pack", target="portable", text_only=True)))
    state = words(portable.MAX_TOKENS - 200)
    response = model.system_one(state=state, questions={"team": TEAM})
    assert_close(probabilities(response), expected(Reference(checkpoint), state, {"team": TEAM}))
