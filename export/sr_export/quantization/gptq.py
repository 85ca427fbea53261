"""GPTQ (Frantar et al., 2022): each weight's rounding error is offset in the weights that are still to be rounded.

With the Hessian H = XᵀX of a matrix's inputs X, a rounding error E costs |XEᵀ|² = |EL|², where H = LLᵀ.
Column k of EL depends only on E's columns from k on, so going from the last to the first makes each as small as it
can be. That gives the paper's integers with one Cholesky factorisation and no inverse.
"""

from dataclasses import dataclass

import numpy as np

from sr_export.graph import rounding
from sr_providers import Array

_DAMPING = 0.01  # Of the Hessian's mean diagonal, as in the paper.
_DAMPING_ROWS_PER_CHANNEL = 10  # With this many calibration rows per channel, the damping is doubled.
# A tile of this many inputs and outputs stays in the cache while its inputs are rounded one by one.
_TILE_INPUTS = 64
_TILE_OUTPUTS = 4096


@dataclass(frozen=True)
class Factors:
    """GPTQ's factorisation of one input's Hessian, shared by all matrices that read that input."""

    order: Array  # The input's channels by ascending Hessian diagonal. The last is rounded first.
    feedback: Array  # [k, j], for j after k in that order: how much of j's error is added to k.

    @classmethod
    def from_hessian(cls, hessian: Array, row_count: int) -> "Factors":
        """From XᵀX, and the number of rows in X."""
        order = np.argsort(hessian.diagonal(), kind="stable")
        damped = hessian[np.ix_(order, order)]
        # Few rows make the Hessian rank-deficient. More damping keeps the error out of its null space.
        damping = _DAMPING * (1 + _DAMPING_ROWS_PER_CHANNEL * len(hessian) / row_count)
        damped[np.diag_indices_from(damped)] += damping * hessian.diagonal().mean()
        upper = np.linalg.cholesky(damped, upper=True)
        upper /= upper.diagonal().copy()[:, None]
        return cls(order, upper)


def quantize_matrix(matrix: Array, factors: Factors, max_value: int, block: int | None = None) -> tuple[Array, Array]:
    """As `rounding.round_to_nearest`, with the same scales."""
    integers = np.empty(matrix.shape, np.int8)
    scales = []
    min_value = -max_value - 1 if block else -max_value
    for start in range(0, len(matrix), _TILE_OUTPUTS):
        tile = matrix[start : start + _TILE_OUTPUTS]
        scales.append(rounding.compute_scales(tile, max_value, block))
        by_block = np.ascontiguousarray(scales[-1].reshape(len(tile), -1).T)
        by_input = [by_block[index] for index in factors.order // (block or matrix.shape[1])]
        rounded = _round_with_feedback(tile.T[factors.order], by_input, factors.feedback, min_value, max_value)
        integers[start : start + _TILE_OUTPUTS] = rounded[np.argsort(factors.order)].T
    return integers, np.concatenate(scales)


def _round_with_feedback(weights: Array, scales: list[Array], feedback: Array, min_value: int, max_value: int) -> Array:
    """`weights` is [in, out]. Each of its rows is overwritten with its error once it is rounded."""
    integers = np.empty(weights.shape, np.int8)
    for end in range(len(weights), 0, -_TILE_INPUTS):
        start = max(end - _TILE_INPUTS, 0)
        targets = weights[start:end] + feedback[start:end, end:] @ weights[end:]
        for k in reversed(range(start, end)):
            target = targets[k - start] + feedback[k, k + 1 : end] @ weights[k + 1 : end]
            rounded = np.minimum(np.maximum(np.rint(target / scales[k]), min_value), max_value)
            integers[k] = rounded
            weights[k] -= rounded * scales[k]
    return integers
