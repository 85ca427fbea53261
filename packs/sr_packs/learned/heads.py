"""Heads that are plain arrays, and the file that holds them. A head's arrays are named `NAME.field`."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.numpy

from sr_packs.errors import PackError
from sr_packs.learned.ngrams import Sparse
from sr_providers import Array

HEADS_FILE = "heads.safetensors"


def read_arrays(folder: Path) -> dict[str, Array]:
    try:
        return safetensors.numpy.load_file(folder / HEADS_FILE)
    except (OSError, safetensors.SafetensorError) as error:
        raise PackError(f"{folder / HEADS_FILE} cannot be read ({error}); run sr-learn again") from error


def unit(vectors: Array) -> Array:
    """One vector, or each row, at length 1. Heads read an embedder's vectors in this form."""
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12))


@dataclass(frozen=True)
class LinearHead:
    """Scores that are linear in a text's vector, or in its n-grams."""

    weights: Array  # [features, outputs]
    bias: Array

    @classmethod
    def read(cls, arrays: Mapping[str, Array], name: str) -> "LinearHead":
        return cls(arrays[f"{name}.weights"], arrays[f"{name}.bias"])

    def arrays(self, name: str) -> dict[str, Array]:
        return {f"{name}.weights": self.weights.astype(np.float32), f"{name}.bias": self.bias.astype(np.float32)}

    def __call__(self, vectors: Array) -> Array:
        return np.asarray(vectors @ self.weights + self.bias)

    def of_ngrams(self, found: Sparse) -> Array:
        return np.asarray(found.values @ self.weights.take(found.columns, axis=0) + self.bias)


@dataclass(frozen=True)
class KernelHead:
    """Scores that are a weighted sum of exp(-gamma * squared distance) to each of some unit vectors."""

    centres: Array  # [centres, dimensions]
    weights: Array  # [centres, outputs]
    gamma: float

    @classmethod
    def read(cls, arrays: Mapping[str, Array], name: str) -> "KernelHead":
        return cls(arrays[f"{name}.centres"], arrays[f"{name}.weights"], arrays[f"{name}.gamma"].item())

    def arrays(self, name: str) -> dict[str, Array]:
        fields = {"centres": self.centres, "weights": self.weights, "gamma": np.array([self.gamma])}
        return {f"{name}.{field}": array.astype(np.float32) for field, array in fields.items()}

    def __call__(self, vectors: Array) -> Array:
        return np.asarray(np.exp(2 * self.gamma * (vectors @ self.centres.T - 1)) @ self.weights)
