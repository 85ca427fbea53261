"""How Omni's inputs are prepared. The names are those of upstream's bundles."""

from typing import Literal

from msgspec import Struct

from sr_packs.encoders.settings import EncoderSettings, Pooling, Vectors

FAMILY = "multimodal_embedding"
GRAPHS = ("text", "image", "clap", "audio")

_QUERY_PROMPT = "Instruct: Given a search query, retrieve relevant passages that answer the query.\nQuery:"


class ImageProcessor(Struct, frozen=True):
    size: int
    mean: tuple[float, float, float]
    std: tuple[float, float, float]
    resample: Literal["bicubic", "bilinear"]


class AudioLimits(Struct, frozen=True):
    max_seconds: int = 30
    sample_rates: list[int] = []  # Empty is any.
    max_sample_rate: int = 384_000


class Spectrum(Struct, frozen=True):
    sampling_rate: int
    n_fft: int
    hop_length: int
    n_samples: int
    n_frames: int
    mel_filters: list[list[float]]  # A row for each frequency bin.


class Spectra(Struct, frozen=True):
    whisper: Spectrum
    clap: Spectrum
    format_version: Literal[1] = 1
    windows: Literal["endpoint_cover_v1"] = "endpoint_cover_v1"


class OmniSettings(EncoderSettings, frozen=True, kw_only=True):
    strip_whitespace: bool
    image: ImageProcessor
    audio: AudioLimits
    spectra_file: str


def text_head(dimension: int, pooling: Pooling) -> Vectors:
    """The larger model, which pools by its last token, has a prompt for queries."""
    return Vectors([dimension], True, {"query": _QUERY_PROMPT, "document": ""} if pooling == "last" else {})
