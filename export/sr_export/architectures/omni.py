"""Vela Omni: a text, an image, a speech and a sound tower, projected into one space."""

from dataclasses import dataclass
from typing import Any, Literal

import msgspec
import numpy as np

from sr_export.architectures import clap, towers
from sr_export.architectures.bert import Bert
from sr_export.architectures.encoder import Encoder
from sr_export.architectures.pixels import BICUBIC, BILINEAR, PixelConfig
from sr_export.architectures.qwen3 import Qwen3
from sr_export.architectures.spectra import ClapExtractor, WhisperExtractor
from sr_export.checkpoint import Checkpoint
from sr_export.checkpoint.schema import Size, require
from sr_export.checkpoint.weights import Weights
from sr_export.errors import ExportError
from sr_export.graph import Graph, Value
from sr_export.graph.blocks import l2_normalize, linear, project
from sr_export.heads.task import Task
from sr_export.pack_writer import BuildResult, PackWriter
from sr_export.tokenizer.files import load_unmodified
from sr_packs.encoders.settings import Pooling
from sr_packs.manifest import Limits
from sr_packs.omni.settings import FAMILY, AudioLimits, ImageProcessor, OmniSettings, Spectra, text_head

ARCHITECTURE = "VelaOmni"

_SPECTRA_FILE = "spectra.json"
_BUFFERS = ("*.num_batches_tracked", "*.relative_position_index")


@dataclass(frozen=True)
class _Variant:
    """The differences between Omni's Nano and Mini."""

    encoder: type[Encoder]
    pooling: Pooling
    text_model_type: str
    # The names that config.json gives to the methods which this builder follows.
    methods: dict[str, str]
    # The prefixes of each part's tensors.
    text_tower: str
    image_tower: str
    image_projection: str
    speech_tower: str
    speech_projection: str
    sample_rates: tuple[int, ...]


_VARIANTS = {
    "nano": _Variant(
        encoder=Bert,
        pooling="cls",
        text_model_type="bert",
        methods={
            "text_pooling": "cls",
            "text_projection": "identity",
            "audio_backend": "tiny_clap_residual_v1",
            "audio_pooling": "mean",
            "audio_projection": "linear",
            "residual_audio_readout": "tiny_full_mean_clap_endpoint_zero_linear",
        },
        text_tower="text_encoder.encoder",
        image_tower="image_encoder.vision_encoder",
        image_projection="image_encoder.projection",
        speech_tower="audio_encoder.encoder",
        speech_projection="audio_encoder.projection",
        sample_rates=(16_000, 44_100, 48_000),
    ),
    "mini": _Variant(
        encoder=Qwen3,
        pooling="last",
        text_model_type="qwen3",
        methods={
            "text_backend": "qwen3_mrl768",
            "text_pooling": "last_token_mrl768",
            "text_projection": "identity",
            "text_instruction_api": "qwen_optional_instruction_v1",
            "text_prompt": "",
            "image_pooling": "siglip_attention_l2",
            "audio_backend": "medium_clap_residual_v1",
            "audio_pooling": "mean",
            "audio_projection": "identity",
            "residual_audio_readout": "medium_full_mean_clap_endpoint_zero_linear",
        },
        text_tower="text_model.0.model",
        image_tower="image_model.vision_model",
        image_projection="image_proj",
        speech_tower="audio_model",
        speech_projection="audio_proj",
        sample_rates=(),
    ),
}


class _Config(msgspec.Struct):
    variant: Literal["nano", "mini"]
    embedding_dim: Size
    max_text_length: Size


class _Image(msgspec.Struct):
    vision_config: towers.SiglipConfig


class _Sound(msgspec.Struct):
    audio_config: clap.ClapConfig
    projection_hidden_act: str = "relu"  # Transformers' ClapConfig overrides its audio tower's value with this.

    def __post_init__(self) -> None:
        require("CLAP's projection_hidden_act", self.projection_hidden_act, "relu")


class _Pixels(PixelConfig, kw_only=True):
    """The defaults are those of SigLIP's processor."""

    image_processor_type: str = "SiglipImageProcessor"
    size: Any = msgspec.field(default_factory=lambda: {"height": 224, "width": 224})

    def build_processor(self, tower: towers.SiglipConfig) -> ImageProcessor:
        names = [f"SiglipImageProcessor{backend}" for backend in ("", "Fast", "Pil")]
        require("image_processor_type", self.image_processor_type, *names)
        self.check_settings("the image processor", BILINEAR, BICUBIC)
        require("the image processor's size", self.size, {"height": tower.image_size, "width": tower.image_size})
        resample: Literal["bicubic", "bilinear"] = "bicubic" if self.resample == BICUBIC else "bilinear"
        return ImageProcessor(tower.image_size, self.mean, self.std, resample)


class _Media:
    """The configs of the image, speech and sound towers and of their preprocessors, and the graphs that they make."""

    def __init__(self, checkpoint: Checkpoint, config: _Config) -> None:
        self._config = config
        self._variant = _VARIANTS[config.variant]
        self._image = checkpoint.read_json("components/image/config.json", _Image).vision_config
        pixels = checkpoint.read_json("components/image/preprocessor_config.json", _Pixels)
        self.image_processor = pixels.build_processor(self._image)
        self._speech = checkpoint.read_json("components/audio/config.json", towers.WhisperConfig)
        self._sound = checkpoint.read_json("components/audio_clap/config.json", _Sound).audio_config
        whisper = checkpoint.read_json("components/audio/preprocessor_config.json", WhisperExtractor)
        sound = checkpoint.read_json("components/audio_clap/preprocessor_config.json", ClapExtractor)
        self.spectra = Spectra(whisper=whisper.build_spectrum(self._speech), clap=sound.build_spectrum(self._sound))

    @property
    def buffer_element_count(self) -> int:
        """The means and scales of CLAP's batch norm and of the residual, which are read but are not parameters."""
        return 2 * (self._sound.num_mel_bins + self._sound.projection_dim)

    @property
    def audio_limits(self) -> AudioLimits:
        seconds = self.spectra.whisper.n_samples // self.spectra.whisper.sampling_rate
        return AudioLimits(seconds, list(self._variant.sample_rates))

    def write_image(self, graph: Graph, weights: Weights) -> None:
        pixels = graph.add_input("pixel_values", 1, 3, self._image.image_size, self._image.image_size)
        x = towers.build_siglip(pixels, weights[self._variant.image_tower], self._image)
        if self._config.variant == "mini":
            x = l2_normalize(x)
        x = linear(x, weights[self._variant.image_projection], self._config.embedding_dim, bias=True)
        graph.add_output("embedding", l2_normalize(x), 1, x.width)

    def write_clap(self, graph: Graph, weights: Weights) -> None:
        frames = self.spectra.clap.n_frames
        features = graph.add_input("input_features", 1, 1, frames, self._sound.num_mel_bins)
        x = clap.build_tower(features, frames, weights["audio_residual.clap"], self._sound)
        graph.add_output("embedding", l2_normalize(x), 1, x.width)

    def write_audio(self, graph: Graph, weights: Weights) -> None:
        features = graph.add_input("input_features", 1, self._speech.num_mel_bins, self.spectra.whisper.n_frames)
        x = towers.build_whisper(features, weights[self._variant.speech_tower], self._speech).op("ReduceMean", [0])
        # Mini's config calls its projection "identity", but it has one, and needs it.
        x = linear(x, weights[self._variant.speech_projection], self._config.embedding_dim, bias=True)
        sound = graph.add_input("clap_embedding", 1, self._sound.projection_dim)
        x += _build_sound_residual(sound, weights["audio_residual"], x.width)
        graph.add_output("embedding", l2_normalize(x), 1, x.width)


def build(checkpoint: Checkpoint, writer: PackWriter) -> BuildResult:
    if writer.text_only:
        raise ExportError("Omni keeps all its towers, which load on first use; leave out --text-only")
    config = checkpoint.read_json("config.json", _Config)
    variant = _VARIANTS[config.variant]
    _check_methods(checkpoint, variant)
    text = _create_text_encoder(checkpoint, config)
    media = _Media(checkpoint, config)
    (writer.directory / _SPECTRA_FILE).write_bytes(msgspec.json.encode(media.spectra))
    writer.add_tokenizer(load_unmodified(checkpoint, "components/text/tokenizer.json"), text.vocab_size)

    weights = Weights.from_checkpoint(checkpoint, ["model.safetensors"])
    text.backbone = weights[variant.text_tower]
    head = text_head(config.embedding_dim, variant.pooling)
    writer.add_embeddings(text.backbone[text.table], text.vocab_size, text.hidden_size)
    with writer.write_graph("text") as graph:
        task = Task(head, variant.pooling, lambda x, _: l2_normalize(x.take_channels(config.embedding_dim)))
        text.build_stage(graph, range(text.num_layers), task)
    with writer.write_graph("image") as graph:
        media.write_image(graph, weights)
    with writer.write_graph("clap") as graph:
        media.write_clap(graph, weights)
    with writer.write_graph("audio") as graph:
        media.write_audio(graph, weights)
    weights.reject_unused(ignored=_BUFFERS)

    max_tokens = min(config.max_text_length, text.max_positions)
    return BuildResult(
        family=FAMILY,
        surfaces=["embeddings"],
        parameters=weights.parameters_used - media.buffer_element_count,
        limits=Limits(max_tokens, max_tokens),
        settings=OmniSettings(
            head=head,
            pooling=variant.pooling,
            exits=[text.num_layers],
            vocabulary=text.vocab_size,
            causal=text.causal,
            strip_whitespace=config.variant == "mini",
            image=media.image_processor,
            audio=media.audio_limits,
            spectra_file=_SPECTRA_FILE,
        ),
        identity_format="vela-omni/1",
    )


def _create_text_encoder(checkpoint: Checkpoint, config: _Config) -> Encoder:
    variant = _VARIANTS[config.variant]
    name = "components/text/config.json"
    require("the text tower's model_type", checkpoint.read_json(name, dict).get("model_type"), variant.text_model_type)
    text = variant.encoder(checkpoint, name)
    # Nano outputs the full hidden state, and Mini its first embedding_dim channels.
    if config.variant == "nano" or config.embedding_dim > text.hidden_size:
        require("embedding_dim", config.embedding_dim, text.hidden_size)
    return text


def _check_methods(checkpoint: Checkpoint, variant: _Variant) -> None:
    config = checkpoint.read_json("config.json", dict[str, Any])
    for key, method in variant.methods.items():
        require(key, config.get(key, method), method)


def _build_sound_residual(sound: Value, weights: Weights, dimension: int) -> Value:
    mean = weights["mean"].read(sound.width)
    scale = weights["scale"].read(sound.width)
    if not (np.isfinite([mean, scale]).all() and (scale > 0).all()):
        raise ExportError("audio_residual's mean and scale must be finite, and the scale above 0; check the weights")
    return project((sound - mean) / scale, weights["weight"].read(dimension, sound.width))
