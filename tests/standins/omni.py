"""A random-weight Omni in its real format, made of Transformers' own classes, which are also its reference.

Both audio preprocessor files are the published ones, and Mini's text tower starts from Qwen3-Embedding's config.
"""

import base64
import io
import json
import wave

import numpy as np
import torch
import transformers
from huggingface_hub import hf_hub_download
from safetensors.torch import save_file
from torch.nn.functional import conv1d, normalize, pad

from tests.samples import MINILM, shared_file
from tests.standins import encoders

PREFIXES = {
    "nano": [
        "text_encoder.encoder",
        "image_encoder.vision_encoder",
        "image_encoder.projection",
        "audio_encoder.encoder",
        "audio_encoder.projection",
    ],
    "mini": ["text_model.0.model", "image_model.vision_model", "image_proj", "audio_model", "audio_proj"],
}
# What each variant's own config.json says of how it computes.
METHODS = {
    "nano": {
        "text_pooling": "cls",
        "audio_backend": "tiny_clap_residual_v1",
        "audio_projection": "linear",
        "residual_audio_readout": "tiny_full_mean_clap_endpoint_zero_linear",
    },
    "mini": {
        "text_pooling": "last_token_mrl768",
        "text_backend": "qwen3_mrl768",
        "text_instruction_api": "qwen_optional_instruction_v1",
        "text_prompt": "",
        "image_pooling": "siglip_attention_l2",
        "audio_backend": "medium_clap_residual_v1",
        "audio_projection": "identity",
        "residual_audio_readout": "medium_full_mean_clap_endpoint_zero_linear",
    },
}
PUBLISHED = "real/Vela-1.0-Omni-Nano/components"
WHISPER_FILE = "audio/preprocessor_config.json"
CLAP_FILE = "audio_clap/preprocessor_config.json"
QUERY = "Instruct: Given a search query, retrieve relevant passages that answer the query.\nQuery:"
SMALL = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 2}
TINY = {
    "text": SMALL,
    "image": SMALL | {"image_size": 48, "patch_size": 14},
    "speech": {"d_model": 16, "encoder_layers": 1, "encoder_attention_heads": 2, "encoder_ffn_dim": 24},
    "sound": {
        "patch_embeds_hidden_size": 8,
        "hidden_size": 64,
        "depths": [2, 2, 1, 2],
        "num_attention_heads": [1, 2, 2, 4],
    },
}
NANO = {
    "text": {"hidden_size": 384, "intermediate_size": 1536},
    "image": {"image_size": 512},
    "speech": {"d_model": 384, "encoder_layers": 4, "encoder_attention_heads": 6, "encoder_ffn_dim": 1536},
    "sound": {},
}


class Omni:
    def __init__(self, folder, variant, sizes=TINY, speech=None):
        extractors = {name: shared_file(f"{PUBLISHED}/{name}").read_text() for name in (WHISPER_FILE, CLAP_FILE)}
        torch.manual_seed(0)
        self.folder = folder
        self.is_mini = variant == "mini"
        folder.mkdir(parents=True)
        if self.is_mini:
            source = encoders.qwen3_embedding(folder.with_name("qwen3"))
            self.text = transformers.AutoModel.from_pretrained(source, dtype=torch.float32)
            text_config = (source / "config.json").read_text()
            tokenizer = source / "tokenizer.json"
        else:
            self.text = transformers.BertModel(transformers.BertConfig(**sizes["text"]), add_pooling_layer=False)
            text_config = self.text.config.to_json_string()
            tokenizer = hf_hub_download(MINILM, "tokenizer.json")
        self.tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(tokenizer))
        self.dimension = dimension = 24 if self.is_mini else self.text.config.hidden_size
        self.image = transformers.SiglipVisionModel(transformers.SiglipVisionConfig(**sizes["image"]))
        self.speech = speech or transformers.models.whisper.modeling_whisper.WhisperEncoder(
            transformers.WhisperConfig(**sizes["speech"])
        )
        self.sound = transformers.ClapAudioModelWithProjection(transformers.ClapAudioConfig(**sizes["sound"]))
        self.projections = [
            torch.nn.Linear(width, dimension) for width in (self.image.config.hidden_size, self.speech.config.d_model)
        ]
        self.residual = {
            "weight": torch.randn(dimension, 512) / 20,
            "mean": torch.randn(512) / 30,
            "scale": torch.rand(512) / 9 + 0.1,
        }
        parts = [self.text, self.image, self.projections[0], self.speech, self.projections[1], self.sound]
        for part in parts:
            part.eval().requires_grad_(False)
            if part is not speech and not (part is self.text and self.is_mini):
                _randomise(part)
        prefixes = [*PREFIXES[variant], "audio_residual.clap"]
        tensors = {
            f"{prefix}.{name}": tensor
            for prefix, part in zip(prefixes, parts, strict=True)
            for name, tensor in part.state_dict().items()
        }
        tensors = {name: t.bfloat16() if name.startswith("text_model") else t for name, t in tensors.items()}
        save_file(
            tensors | {f"audio_residual.{name}": t for name, t in self.residual.items()}, folder / "model.safetensors"
        )

        size = self.image.config.image_size
        pixels = transformers.SiglipImageProcessorPil(
            size={"height": size, "width": size}, resample=2 if self.is_mini else 3
        )
        top = {"architectures": ["VelaOmni"], "variant": variant, "embedding_dim": dimension, "max_text_length": 512}
        # The published file has keys that are not known here.
        top |= METHODS[variant] | {"more": 1}
        files = extractors | {
            "text/config.json": text_config,
            "text/tokenizer.json": self.tokenizer.backend_tokenizer.to_str(),
            "image/config.json": json.dumps({"model_type": "siglip", "vision_config": sizes["image"]}),
            "image/preprocessor_config.json": pixels.to_json_string(),
            "audio/config.json": self.speech.config.to_json_string(use_diff=False),
            "audio_clap/config.json": json.dumps({"audio_config": self.sound.config.to_dict()}),
        }
        (folder / "config.json").write_text(json.dumps(top))
        for name, text in files.items():
            (folder / "components" / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / "components" / name).write_text(text)
        self.read_processors()

    def read_processors(self):
        """The reference prepares its inputs as Transformers reads the files."""
        components = self.folder / "components"
        self.pixels = transformers.SiglipImageProcessorPil.from_pretrained(components / "image")
        self.whisper = transformers.WhisperFeatureExtractor.from_pretrained(components / "audio")
        self.clap = transformers.ClapFeatureExtractor.from_pretrained(components / "audio_clap")

    def of_text(self, text):
        states = self.text(torch.tensor([self.tokenizer(text).input_ids])).last_hidden_state[0]
        return normalize(normalize(states[-1], dim=0)[: self.dimension] if self.is_mini else states[0], dim=0)

    def of_image(self, image):
        pooled = self.image(self.pixels(image, return_tensors="pt").pixel_values).pooler_output
        return normalize(self.projections[0](normalize(pooled) if self.is_mini else pooled))[0]

    def of_audio(self, channels, rate):
        low, high = (resampled(channels, rate, wanted) for wanted in (16_000, 48_000))
        count = -(-len(high) // 480_000)
        windows = [high[n * (len(high) - 480_000) // max(count - 1, 1) :][:480_000] for n in range(count)]
        features = self.clap(windows, sampling_rate=48_000, return_tensors="pt").input_features.float()
        sound = normalize(normalize(self.sound(features).audio_embeds).mean(0), dim=0)
        speech = self.speech(
            self.whisper(low, sampling_rate=16_000, return_tensors="pt").input_features
        ).last_hidden_state
        extra = self.residual["weight"] @ ((sound - self.residual["mean"]) / self.residual["scale"])
        return normalize(self.projections[1](speech[0].mean(0)) + extra, dim=0)


def _randomise(model):
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point():
            tensor.normal_(float(name.endswith(("weight", "var"))), 0.2) if tensor.ndim == 1 else tensor.normal_(
                0, tensor[0].numel() ** -0.5
            )
            tensor.mul_(400 if name.endswith("running_var") else 1)  # Decibels spread widely.


def resampled(channels, rate, wanted):
    """Each channel by a strided convolution with a bank of Hann-windowed sincs, and then their mean."""
    x = torch.tensor(np.array(channels), dtype=torch.float64)
    if rate != wanted:
        step, phases = (number // np.gcd(rate, wanted) for number in (rate, wanted))
        cutoff = min(step, phases) * 0.99
        reach, length = int(np.ceil(6 * step / cutoff)), -(-x.shape[1] * phases // step)
        times = (
            (torch.arange(-reach, reach + step).double() / step - torch.arange(phases).double()[:, None] / phases)
            * cutoff
        ).clamp(-6, 6)
        bank = times.sinc() * (times * torch.pi / 12).cos() ** 2 * cutoff / step
        x = (
            conv1d(pad(x, (reach, reach + step))[:, None], bank[:, None], stride=int(step))
            .transpose(1, 2)
            .flatten(1)[:, :length]
        )
    return x.mean(0).float().numpy()


def sound(seconds, rate, channels=1, seed=0):
    """A rising tone over noise, on the levels of 16 bits."""
    times = np.arange(round(seconds * rate)) / rate
    noise = np.random.default_rng(seed).normal(0, 0.02, (channels, len(times)))
    return np.round((0.3 * np.sin(2 * np.pi * (300 + 40 * times) * times) + noise) * 2**15) / 2**15


def wav_of(channels, rate):
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((len(channels), 2, rate, 0, "NONE", ""))
        writer.writeframes((channels.T * 2**15).astype("<i2").tobytes())
    return file.getvalue()


def audio_part(data):
    return {"type": "input_audio", "input_audio": {"data": base64.b64encode(data).decode(), "format": "wav"}}


def image_part(data):
    return {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{base64.b64encode(data).decode()}"}}
