"""Running Omni: one graph for text, one for images, and two for audio. Each is opened on first use."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import msgspec
import numpy as np
from PIL import Image

from sr_packs.encoders.embedder import Embedder
from sr_packs.encoders.job import Fields, Item, ItemError, Job
from sr_packs.encoders.model import EncoderModel
from sr_packs.encoders.requests import AudioPart, EmbeddingsRequest, ImagePart
from sr_packs.encoders.truncation import EncoderRow
from sr_packs.errors import RequestError, brief
from sr_packs.manifest import Manifest
from sr_packs.media import MediaError, check_bytes, encoded, images, wav
from sr_packs.model import LoadOptions, Row, key_of
from sr_packs.omni import audio
from sr_packs.omni.settings import GRAPHS, OmniSettings, Spectra
from sr_providers import Array, Graph, Runtime

_MAX_BYTES = 16 * 2**20
_MAX_PIXELS = 64 * 2**20
_MAX_MEDIA = 64  # In a request. Each waits for its pass as a megabyte or two of pixels or features.
_NORM_TOLERANCE = 0.005
_IMAGE_TOKENS = 1024
_AUDIO_TOKENS = 1500


@dataclass(frozen=True)
class MediaRow:
    arrays: list[Array]  # An image's pixels; or a clip's Whisper features, and then CLAP's for each window.
    tokens: int  # About as many as its tower has positions, so that the scheduler knows its cost.

    @property
    def key(self) -> bytes:
        return key_of(*self.arrays)


class OmniModel(Embedder):
    """Embeds text, images and audio into one space."""

    graphs_on_demand = GRAPHS
    known_request: ClassVar[dict[str, Any]] = {}  # Each graph is checked when it is opened.
    modalities = ("text", "image", "audio")
    settings_type = OmniSettings
    settings: OmniSettings

    def __init__(self, folder: Path, manifest: Manifest, runtime: Runtime, options: LoadOptions) -> None:
        super().__init__(folder, manifest, runtime, options)
        self._spectra = msgspec.json.decode((folder / self.settings.spectra_file).read_bytes(), type=Spectra)

    def job(self, request: EmbeddingsRequest) -> Job:
        media = [part for part in request.input if isinstance(part, ImagePart | AudioPart)]
        if len(media) > _MAX_MEDIA:
            raise RequestError(
                f"there are {len(media)} images and clips; send at most {_MAX_MEDIA} at once", param="input"
            )
        job = super().job(request)
        kinds = {_modality(row) for row in job.rows}
        for name in GRAPHS:  # Opened here, where a failure costs no other request its answer.
            if name in kinds or (name == "clap" and "audio" in kinds):
                self.graph(name)
        if len(kinds) == 1:
            job.meta["representation"]["modality"] = kinds.pop()
        return job

    def prompted(self, prompt: str, text: str) -> str:
        # Stripped only after the prompt is joined, so a query's leading spaces stay.
        return (prompt + text).strip() if self.settings.strip_whitespace else prompt + text

    def media_item(self, part: ImagePart | AudioPart, read: Callable[[list[Array]], Fields]) -> Item:
        try:
            row = self._image_row(part.image_url) if isinstance(part, ImagePart) else self._audio_row(part.input_audio)
        except MediaError as error:
            raise ItemError(str(error)) from error
        return Item([row], {"tokens": 0, "processed_tokens": 0, "truncated": False}, read)

    def forward(self, rows: Sequence[Any]) -> list[Array]:
        texts = [row for row in rows if isinstance(row, EncoderRow)]
        # A bundle's graph takes one text at a time.
        batches = [texts] if self._embeddings and texts else [[row] for row in texts]
        embedded = iter([vector for batch in batches for vector in self._run(batch, [self.graph("text")])])
        vectors = [next(embedded) if isinstance(row, EncoderRow) else self._media_vector(row) for row in rows]
        return [_unit_or_nan(vector) for vector in vectors]

    def probe_graph(self, name: str, graph: Graph) -> list[float]:
        if name == "text":
            row = self.fitter(None, None, most=64).row(self.tokenizer.text(EncoderModel.known_request["text"]))
            (vector,) = self._run([row], [graph])
        else:
            waves = {
                key: np.sin(np.arange(np.prod(shape))).astype(np.float32).reshape(shape)
                for key, shape in graph.input_shapes.items()
            }
            (vector,) = graph.run(waves)["embedding"]
        return list(map(float, vector[:64] * len(vector) ** 0.5))  # Each near 1 in size, as the tolerances expect.

    def _image_row(self, fields: dict[str, Any]) -> MediaRow:
        processor = self.settings.image
        data = encoded.from_data_url(_text(fields, "url"), "image")
        image = images.upright_rgb(images.open_image(data, _MAX_BYTES, _MAX_PIXELS))
        square = image.resize((processor.size, processor.size), Image.Resampling[processor.resample.upper()])
        return MediaRow([np.asarray(square)], _IMAGE_TOKENS)

    def _audio_row(self, fields: dict[str, Any]) -> MediaRow:
        limits = self.settings.audio
        whisper = self._spectra.whisper
        clap = self._spectra.clap
        data = encoded.from_base64(_text(fields, "data"), "audio")
        check_bytes("audio", data, _MAX_BYTES)
        channels, rate = wav.read(data)  # Whatever its `format` says.
        if rate not in (limits.sample_rates or range(1, limits.max_sample_rate + 1)):
            taken = " or ".join(map(str, limits.sample_rates)) or f"at most {limits.max_sample_rate}"
            raise ItemError(f"its rate is {rate} Hz; resample it to {taken}")
        if channels.shape[1] > limits.max_seconds * rate:
            raise ItemError(f"it lasts {channels.shape[1] / rate:.1f} s; cut it to {limits.max_seconds}")
        speech = audio.whisper_features(audio.resample(channels, rate, whisper.sampling_rate), whisper)
        windows = audio.clap_features(audio.resample(channels, rate, clap.sampling_rate), clap)
        return MediaRow([speech, *windows], _AUDIO_TOKENS)

    def _media_vector(self, row: MediaRow) -> Array:
        first, *windows = row.arrays
        if not windows:
            processor = self.settings.image
            mean = np.array(processor.mean, np.float32)
            std = np.array(processor.std, np.float32)
            pixels = (first / np.float32(255) - mean) / std
            return self._embed("image", pixel_values=np.ascontiguousarray(pixels.transpose(2, 0, 1)))
        sound = np.mean([self._embed("clap", input_features=window[None]) for window in windows], axis=0)
        return self._embed("audio", input_features=first, clap_embedding=sound / np.linalg.norm(sound))

    def _embed(self, graph: str, **inputs: Array) -> Array:
        return np.asarray(self.graph(graph).run({name: array[None] for name, array in inputs.items()})["embedding"][0])


def _modality(row: Row) -> str:
    if not isinstance(row, MediaRow):
        return "text"
    return "image" if len(row.arrays) == 1 else "audio"


def _unit_or_nan(vector: Array) -> Array:
    """The graphs normalize their outputs. Any other vector becomes NaN, which is reported as the model's fault."""
    if abs(np.linalg.norm(vector) - 1) <= _NORM_TOLERANCE:
        return vector
    return np.full_like(vector, np.nan)


def _text(fields: dict[str, Any], key: str) -> str:
    value = fields.get(key)
    if not isinstance(value, str):
        raise ItemError(f"its {key} is {brief(value)}; send the file in base64")
    return value
