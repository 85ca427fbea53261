"""Whisper's and CLAP's feature extractors, as the log-mel spectra that a pack computes.

Both files also hold derived values, such as `n_samples`, `nb_max_samples` and `mel_filters`.
Transformers recomputes those from the settings below, so they are not read here either.
"""

from typing import Annotated

import msgspec
import numpy as np

from sr_export.architectures.clap import ClapConfig
from sr_export.architectures.towers import WhisperConfig
from sr_export.checkpoint.schema import Size, require
from sr_export.errors import ExportError
from sr_packs.omni.settings import Spectrum

_Window = Annotated[int, msgspec.Meta(gt=0, multiple_of=2)]

_WHISPER_BAND = (0, 8000)  # In hertz, at any sampling rate.
# Slaney's scale is linear up to 1 kHz, which is 15 mels, and logarithmic above.
_KNEE_HERTZ = 1000
_KNEE_MELS = 15
_MELS_PER_HERTZ = 0.015
_MELS_PER_LOG = 27 / np.log(6.4)


class WhisperExtractor(msgspec.Struct):
    feature_extractor_type: str = "WhisperFeatureExtractor"
    feature_size: Size = 80
    sampling_rate: Size = 16_000
    hop_length: Size = 160
    chunk_length: Size = 30
    n_fft: _Window = 400
    dither: float = 0.0
    padding_value: float = 0.0
    padding_side: str = "right"

    def __post_init__(self) -> None:
        require("Whisper's feature_extractor_type", self.feature_extractor_type, "WhisperFeatureExtractor")
        require("Whisper's dither", self.dither, 0)
        require("Whisper's padding_value", self.padding_value, 0)
        require("Whisper's padding_side", self.padding_side, "right")

    def build_spectrum(self, tower: WhisperConfig) -> Spectrum:
        samples = self.chunk_length * self.sampling_rate
        frames = samples // self.hop_length
        require("Whisper's feature_size", self.feature_size, tower.num_mel_bins)
        require("Whisper's chunk_length * sampling_rate / hop_length", frames, 2 * tower.max_source_positions)
        filters = _build_mel_filters(self.feature_size, _WHISPER_BAND, self.sampling_rate, self.n_fft)
        return Spectrum(self.sampling_rate, self.n_fft, self.hop_length, samples, frames, filters)


class ClapExtractor(msgspec.Struct):
    """The published file has an `n_fft` too, but Transformers reads only `fft_window_size`."""

    feature_extractor_type: str = "ClapFeatureExtractor"
    feature_size: Size = 64
    sampling_rate: Size = 48_000
    hop_length: Size = 480
    max_length_s: Size = 10
    fft_window_size: _Window = 1024
    frequency_min: float = 0
    frequency_max: float = 14_000
    top_db: float | None = None
    truncation: str = "fusion"
    padding: str = "repeatpad"

    def __post_init__(self) -> None:
        require("CLAP's feature_extractor_type", self.feature_extractor_type, "ClapFeatureExtractor")
        require("CLAP's top_db", self.top_db, None)
        # "fusion" also changes the mel filters, even for a short clip.
        require("CLAP's truncation", self.truncation, "rand_trunc")
        require("CLAP's padding", self.padding, "repeatpad")

    def build_spectrum(self, tower: ClapConfig) -> Spectrum:
        samples = self.max_length_s * self.sampling_rate
        frames = samples // self.hop_length + 1
        require("CLAP's feature_size", self.feature_size, tower.num_mel_bins)
        if frames > tower.max_frames:
            raise ExportError(
                f"CLAP's max_length_s and hop_length give {frames} frames, and its tower takes {tower.max_frames}; "
                "check that the preprocessor file belongs to this model"
            )
        band = (self.frequency_min, self.frequency_max)
        filters = _build_mel_filters(self.feature_size, band, self.sampling_rate, self.fft_window_size)
        return Spectrum(self.sampling_rate, self.fft_window_size, self.hop_length, samples, frames, filters)


def _build_mel_filters(count: int, band: tuple[float, float], rate: int, window: int) -> list[list[float]]:
    """Triangles of equal area, evenly spaced on Slaney's scale. A row for each frequency bin."""
    mels = np.linspace(_to_mels(band[0]), _to_mels(band[1]), count + 2)
    logarithmic = _KNEE_HERTZ * np.exp((mels - _KNEE_MELS) / _MELS_PER_LOG)
    edges = np.where(mels < _KNEE_MELS, mels / _MELS_PER_HERTZ, logarithmic)
    bins = np.linspace(0, rate // 2, window // 2 + 1)[:, None]
    rising = (bins - edges[:-2]) / np.diff(edges)[:-1]
    falling = (edges[2:] - bins) / np.diff(edges)[1:]
    triangles = np.minimum(rising, falling).clip(0)
    filters: list[list[float]] = (triangles * 2 / (edges[2:] - edges[:-2])).tolist()
    return filters


def _to_mels(hertz: float) -> float:
    if hertz < _KNEE_HERTZ:
        return hertz * _MELS_PER_HERTZ
    return float(_KNEE_MELS + np.log(hertz / _KNEE_HERTZ) * _MELS_PER_LOG)
