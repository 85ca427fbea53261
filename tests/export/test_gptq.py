import numpy as np
import pytest

from sr_export.graph import Graph, rounding
from sr_export.graph.blocks import project
from sr_export.quantization import gptq
from sr_export.quantization.activations import Activations
from sr_providers import Runtime

WIDTH = 192
QUANTIZATION_CASES = [(63, None), (127, None), (7, 32), (7, 64)]


def generate_inputs(rows, seed):
    """Correlated channels, as a network's are."""
    mixing = np.random.default_rng(0).standard_normal((WIDTH, WIDTH)) / np.arange(1, WIDTH + 1)[:, None]
    return np.float32(np.random.default_rng(seed).standard_normal((rows, WIDTH)) @ mixing)


def generate_weights(outputs=24, seed=9):
    return np.random.default_rng(seed).standard_normal((outputs, WIDTH), np.float32)


def expand_scales(scales):
    by_block = scales.reshape(len(scales), -1)
    return by_block.repeat(WIDTH // by_block.shape[1], axis=1)


def quantize_by_obq(matrix, hessian, scales, min_value, max_value):
    """The update that GPTQ speeds up: in float64, with the inverse Hessian eliminated one channel at a time."""
    matrix, integers, inverse = matrix.astype(np.float64), np.zeros(matrix.shape), np.linalg.inv(hessian)
    for k in np.argsort(-hessian.diagonal()):
        integers[:, k] = np.rint(matrix[:, k] / scales[:, k]).clip(min_value, max_value)
        matrix -= np.outer(matrix[:, k] - integers[:, k] * scales[:, k], inverse[k] / inverse[k, k])
        inverse -= np.outer(inverse[:, k], inverse[k]) / inverse[k, k]
    return integers


@pytest.mark.parametrize(("max_value", "block"), QUANTIZATION_CASES)
def test_the_integers_are_those_of_the_papers_update(max_value, block, monkeypatch):
    monkeypatch.setattr(gptq, "_TILE_OUTPUTS", 10)
    x, matrix = generate_inputs(10 * WIDTH, 1), generate_weights()
    integers, scales = gptq.quantize_matrix(matrix, gptq.Factors.from_hessian(x.T @ x, len(x)), max_value, block)
    assert scales.shape == ((24, WIDTH // block) if block else (24,))
    hessian = np.float64(x.T @ x)
    hessian += 0.02 * hessian.diagonal().mean() * np.eye(WIDTH)
    expected = quantize_by_obq(matrix, hessian, expand_scales(scales), -max_value - bool(block), max_value)
    # In float32 a near tie may fall the other way, which changes the rest of that output's row.
    assert (integers == expected).all(axis=1).sum() >= 22


@pytest.mark.parametrize(("max_value", "block"), QUANTIZATION_CASES)
def test_uncorrelated_inputs_give_the_nearest_integers_even_for_a_row_of_zeros(max_value, block):
    matrix = generate_weights()
    matrix[3] = 0
    integers, scales = gptq.quantize_matrix(
        matrix, gptq.Factors.from_hessian(np.eye(WIDTH, dtype=np.float32), 1000), max_value, block
    )
    assert np.array_equal(integers, np.rint(matrix / expand_scales(scales)).clip(-max_value - 1, max_value))
    assert np.array_equal(integers, rounding.round_to_nearest(matrix, max_value, block)[0])


def build_two_matmuls(path, graph_hook):
    graph = Graph(path, "int8")
    with graph_hook("g", graph):
        x = graph.add_input("x", "rows", WIDTH)
        graph.add_output("y", project(x, generate_weights()) + project(x, generate_weights(seed=8)), "rows", 24)
    graph.save()
    return path


def test_recorded_inputs_lower_the_error_on_new_ones_and_an_unreached_matrix_is_rounded_to_nearest(tmp_path):
    activations = Activations(tmp_path)
    calibrating = build_two_matmuls(tmp_path / "calibrating.onnx", activations.record_inputs)
    unreached = build_two_matmuls(tmp_path / "unreached.onnx", activations.apply_gptq)
    assert activations.create_runtime().open(calibrating).run({"x": generate_inputs(2000, 1)}).keys() == {"y"}
    calibrated = build_two_matmuls(tmp_path / "calibrated.onnx", activations.apply_gptq)
    uncalibrated = build_two_matmuls(tmp_path / "plain.onnx", Activations(tmp_path).apply_gptq)

    x = generate_inputs(200, 2)
    expected = x @ (generate_weights() + generate_weights(seed=8)).T
    errors = {
        path: Runtime().open(path).run({"x": x})["y"] - expected for path in (unreached, calibrated, uncalibrated)
    }
    assert np.array_equal(errors[unreached], errors[uncalibrated])
    assert np.linalg.norm(errors[calibrated]) < 0.7 * np.linalg.norm(errors[uncalibrated])
