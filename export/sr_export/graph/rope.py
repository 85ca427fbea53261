"""Rotary positions as a config describes them: unscaled, or scaled to a longer context."""

import math
from dataclasses import dataclass

import msgspec
import numpy as np

from sr_export.checkpoint.schema import Size, require
from sr_providers import Array


@dataclass(frozen=True)
class Rope:
    frequencies: Array  # The angle per position, for each pair of a head's dimensions.
    magnitude: float = 1.0  # Multiplies the cosines and sines.


class RopeParameters(msgspec.Struct):
    """Transformers 5 saves these as `rope_parameters`, and Transformers 4 as `rope_scaling`."""

    rope_theta: float | None = None
    rope_type: str | None = None
    type: str | None = None  # The older name of `rope_type`.
    factor: float | None = None
    original_max_position_embeddings: Size | None = None
    partial_rotary_factor: float | None = None
    # Llama 3
    low_freq_factor: float = 1.0
    high_freq_factor: float = 4.0
    # YaRN
    beta_fast: float | None = None
    beta_slow: float | None = None
    attention_factor: float | None = None
    truncate: bool = True
    mscale: float | None = None
    mscale_all_dim: float | None = None

    def __post_init__(self) -> None:
        require("rope_type", self.resolved_type, "default", "linear", "llama3", "yarn")
        require("partial_rotary_factor", self.partial_rotary_factor, None, 1)
        require("YaRN's truncate", self.truncate, True)
        require("YaRN's mscale", self.mscale, None)
        require("YaRN's mscale_all_dim", self.mscale_all_dim, None)
        if self.resolved_type != "default" and not (self.factor or self.original_max_position_embeddings):
            raise ValueError(f"rope_type is {self.resolved_type!r}, which needs a factor")
        if self.factor is not None and not self.factor > 0:
            raise ValueError(f"the rotary factor is {self.factor}, and must be above 0")

    @property
    def resolved_type(self) -> str:
        return self.rope_type or self.type or "default"

    def resolve(self, head_dim: int, theta: float, max_positions: int) -> Rope:
        """`theta` and `max_positions` come from the model's config, and are the defaults for unset parameters."""
        theta = self.rope_theta or theta
        unscaled = compute_frequencies(theta, head_dim)
        trained_positions = self.original_max_position_embeddings or max_positions
        factor = self.factor or max_positions / trained_positions
        match self.resolved_type:
            case "linear":
                return Rope(unscaled / np.float32(factor))
            case "llama3":
                ramp = self._compute_llama3_ramp(unscaled, trained_positions)
                return Rope(_interpolate(unscaled, factor, ramp))
            case "yarn":
                ramp = self._compute_yarn_ramp(head_dim, theta, trained_positions)
                return Rope(_interpolate(unscaled, factor, ramp), self._compute_yarn_magnitude(factor))
        return Rope(unscaled)

    def _compute_llama3_ramp(self, unscaled: Array, trained_positions: int) -> Array:
        """Llama 3 lowers the frequency of the pairs that make few rotations over its original context."""
        rotations = unscaled * np.float32(trained_positions / (2 * math.pi))
        retained = (rotations - self.low_freq_factor) / (self.high_freq_factor - self.low_freq_factor)
        return np.asarray(1 - np.clip(retained, 0, 1))

    def _compute_yarn_ramp(self, head_dim: int, theta: float, trained_positions: int) -> Array:
        """YaRN does likewise, but its ramp is linear in the pair's index."""

        def find_pair_index(rotations: float) -> float:
            return head_dim * math.log(trained_positions / (2 * math.pi * rotations)) / (2 * math.log(theta))

        first = max(math.floor(find_pair_index(self.beta_fast or 32)), 0)
        last = min(math.ceil(find_pair_index(self.beta_slow or 1)), head_dim - 1)
        pairs = np.arange(head_dim // 2, dtype=np.float32)
        ramp = (pairs - first) / ((last - first) or 0.001)
        return np.asarray(np.clip(ramp, 0, 1))

    def _compute_yarn_magnitude(self, factor: float) -> float:
        if self.attention_factor is not None:
            return self.attention_factor
        return 1 + 0.1 * math.log(max(factor, 1))


def compute_frequencies(theta: float, width: int) -> Array:
    # In float32 throughout, as in training: at position 30,000 the last bit changes the angle measurably.
    return np.asarray(1 / np.float32(theta) ** (np.arange(0, width, 2, dtype=np.float32) / width))


def _interpolate(unscaled: Array, factor: float, ramp: Array) -> Array:
    """`ramp` is 0 for a pair that keeps its frequency, and 1 for a pair whose frequency is divided by `factor`."""
    return np.asarray(unscaled * (1 - ramp) + unscaled / factor * ramp, np.float32)
