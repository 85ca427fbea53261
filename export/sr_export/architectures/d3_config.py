"""d3's configuration files, and its tokenizer as the publisher's runtime builds it."""

import math
from typing import Annotated, Any

import msgspec
import tokenizers

from sr_export.architectures.pixels import BICUBIC, Channels, PixelConfig
from sr_export.architectures.qwen3_5 import TextConfig
from sr_export.architectures.qwen3_5_vision import VisionConfig
from sr_export.checkpoint import Checkpoint
from sr_export.checkpoint.schema import Size, require
from sr_export.errors import ExportError
from sr_export.tokenizer import read_tokenizer
from sr_packs.d3.vision import VisionSettings

_TEMPLATE_TOKENS = ("<|im_start|>", "<|im_end|>")
_COMBINED_PROCESSOR = "processor_config.json"
_IMAGE_PROCESSOR = "preprocessor_config.json"
_VIDEO_PROCESSOR = "video_preprocessor_config.json"


class ModelConfig(msgspec.Struct):
    text_config: TextConfig


class DecisionConfig(msgspec.Struct):
    format_version: int
    format_id: str
    codes: Annotated[list[str], msgspec.Meta(min_length=2)]
    token_ids: list[int]
    prompt: str = "d3"
    prompt_layout: str | None = None
    attention_mode: str = "causal"
    pooling: str = "last"
    readout_dtype: str = "float32"
    temperature: float = 1.0
    temperature_by_questions: Any = None
    max_length: Size | None = None
    validated_length: Size | None = None

    def __post_init__(self) -> None:
        require("format_version", self.format_version, 1)
        require("format_id", self.format_id, "d3-code-readout-v1")
        require("prompt", self.prompt, "d3")
        require("prompt_layout", self.prompt_layout, None)
        require("attention_mode", self.attention_mode, "noncausal_full_attention")
        require("pooling", self.pooling, "last")
        require("readout_dtype", self.readout_dtype, "float32", "bfloat16")
        require("temperature_by_questions", self.temperature_by_questions, None)
        if not 0 < self.temperature < math.inf:
            raise ValueError(f"temperature is {self.temperature}, and must be finite and above 0")
        if not len(set(self.codes)) == len(self.codes) == len(self.token_ids):
            raise ValueError("codes must be distinct, and as many as token_ids")


class _MediaConfig(msgspec.Struct):
    vision_config: VisionConfig
    vision_start_token_id: int
    vision_end_token_id: int
    image_token_id: int
    video_token_id: int


class _Processor(PixelConfig, kw_only=True):
    """`size`, `min_pixels` and `max_pixels` have no effect: the publisher's runtime sets its own limits."""

    patch_size: int = 16
    merge_size: int = 2
    temporal_patch_size: int = 2

    def check_against(self, component: str, tower: VisionConfig) -> None:
        self.check_settings(component, BICUBIC)
        require(f"{component}'s patch_size", self.patch_size, tower.patch_size)
        require(f"{component}'s merge_size", self.merge_size, tower.spatial_merge_size)
        require(f"{component}'s temporal_patch_size", self.temporal_patch_size, tower.temporal_patch_size)


class _ImageProcessor(_Processor, kw_only=True):
    """The defaults are those of Qwen2-VL's processor, which Qwen3.5 borrows."""

    image_processor_type: str = "Qwen2VLImageProcessor"
    patch_size: int = 14
    image_mean: Channels | float = (0.48145466, 0.4578275, 0.40821073)
    image_std: Channels | float = (0.26862954, 0.26130258, 0.27577711)

    def __post_init__(self) -> None:
        names = [f"Qwen2VLImageProcessor{backend}" for backend in ("", "Fast", "Pil")]
        require("image_processor_type", self.image_processor_type, *names)


class _VideoProcessor(_Processor, kw_only=True):
    video_processor_type: str = "Qwen3VLVideoProcessor"
    fps: float | None = 2
    num_frames: int | None = None
    min_frames: int = 4
    max_frames: int = 768
    cap_pixels_per_frame: bool | None = None

    def __post_init__(self) -> None:
        require("video_processor_type", self.video_processor_type, "Qwen3VLVideoProcessor")
        require("the video processor's fps", self.fps, 2)
        require("the video processor's num_frames", self.num_frames, None)
        require("the video processor's min_frames", self.min_frames, 4)
        # The publisher's runtime lowers Transformers' default to 32.
        require("the video processor's max_frames", self.max_frames, 768, 32)
        require("the video processor's cap_pixels_per_frame", self.cap_pixels_per_frame, False, None)


class _Processors(msgspec.Struct):
    """Transformers 5 saves both in one file, and prefers it to their own."""

    image_processor: _ImageProcessor | None = None
    video_processor: _VideoProcessor | None = None


def read_vision(checkpoint: Checkpoint, tokenizer: tokenizers.Tokenizer) -> tuple[VisionConfig, VisionSettings]:
    try:
        media = checkpoint.read_json("config.json", _MediaConfig)
        _check_media_tokens(media, tokenizer)
        pixels = _read_pixels(checkpoint, media.vision_config)
    except ExportError as error:
        raise ExportError(f"{error}, or leave the vision tower out with --text-only") from error
    tower = media.vision_config
    return tower, VisionSettings(
        patch_size=tower.patch_size,
        merge_size=tower.spatial_merge_size,
        mean=pixels.mean,
        std=pixels.std,
        start_id=media.vision_start_token_id,
        end_id=media.vision_end_token_id,
    )


def _check_media_tokens(media: _MediaConfig, tokenizer: tokenizers.Tokenizer) -> None:
    """The reference writes these tokens as text, and finds them again by the config's ids."""
    require("vision_start_token_id", media.vision_start_token_id, tokenizer.token_to_id("<|vision_start|>"))
    require("vision_end_token_id", media.vision_end_token_id, tokenizer.token_to_id("<|vision_end|>"))
    require("image_token_id", media.image_token_id, tokenizer.token_to_id("<|image_pad|>"))
    require("video_token_id", media.video_token_id, tokenizer.token_to_id("<|video_pad|>"))


def _read_pixels(checkpoint: Checkpoint, tower: VisionConfig) -> PixelConfig:
    combined = checkpoint.read_json(_COMBINED_PROCESSOR, _Processors, optional=True)
    image = combined.image_processor or checkpoint.read_json(_IMAGE_PROCESSOR, _ImageProcessor)
    image.check_against("the image processor", tower)

    # Without a file of its own, Transformers' video processor reads the image processor's.
    video_file = _VIDEO_PROCESSOR if checkpoint.find_file(_VIDEO_PROCESSOR) else _IMAGE_PROCESSOR
    video = combined.video_processor or checkpoint.read_json(video_file, _VideoProcessor)
    video.check_against("the video processor", tower)

    # A pack has one normalization for images and frames.
    require("the video processor's image_mean, after rescaling,", video.mean, image.mean)
    require("the video processor's image_std, after rescaling,", video.std, image.std)
    return image


def read_d3_tokenizer(checkpoint: Checkpoint, decision: DecisionConfig) -> tokenizers.Tokenizer:
    tokenizer = read_tokenizer(checkpoint, "Qwen2Tokenizer", force_class=True)
    # Tags such as </think> steer the model too, though its files do not mark them special.
    added = [token.content for token in tokenizer.get_added_tokens_decoder().values()]
    tokenizer.add_special_tokens([text for text in added if text.startswith("<") and text.endswith(">")])

    hint = "check that the tokenizer belongs to this model"
    for text in _TEMPLATE_TOKENS:
        if tokenizer.token_to_id(text) is None:
            raise ExportError(f"the tokenizer has no {text}, which d3's prompt needs; {hint}")
    for code, token_id in zip(decision.codes, decision.token_ids, strict=True):
        ids = tokenizer.encode(code, add_special_tokens=False).ids
        if ids != [token_id]:
            raise ExportError(f"the code {code!r} tokenizes to {ids}, not to [{token_id}] as listed; {hint}")
    return tokenizer
