"""Each setting of d3 and Omni that could change the reference's output is honoured, or rejected by its name."""

import shutil
from functools import reduce

import numpy as np
import pytest
import transformers

import sr_packs
from sr_export.cli import main
from sr_export.pipeline import ExportOptions, export
from sr_export.reference.d3 import Reference
from tests.samples import REQUEST, assert_close, edit_json, expected, probabilities
from tests.standins import d3
from tests.standins.media import file_of, picture
from tests.standins.omni import Omni, audio_part, image_part, sound, wav_of

# A file, and then the path to a block inside it.
D3 = ("config.json",)
TEXT = (*D3, "text_config")
TOWER = (*D3, "vision_config")
IMAGES = ("preprocessor_config.json",)
VIDEOS = ("video_preprocessor_config.json",)

OMNI = ("config.json",)
OMNI_TEXT = ("components/text/config.json",)
SIGLIP = ("components/image/config.json", "vision_config")
SIGLIP_PROCESSOR = ("components/image/preprocessor_config.json",)
WHISPER = ("components/audio/config.json",)
WHISPER_EXTRACTOR = ("components/audio/preprocessor_config.json",)
CLAP_ROOT = ("components/audio_clap/config.json",)
CLAP = (*CLAP_ROOT, "audio_config")
CLAP_EXTRACTOR = ("components/audio_clap/preprocessor_config.json",)

ABSENT = "absent"
ANY_PROCESSOR = [("do_resize", False), ("resample", 1), ("do_center_crop", True), ("do_pad", True)]
QWEN_PROCESSOR = [*ANY_PROCESSOR, ("resample", 2), ("patch_size", 14), ("merge_size", 1), ("temporal_patch_size", 1)]


def edit_config(directory, location, **settings):
    file, *path = location

    def apply(fields):
        block = reduce(dict.get, path, fields)
        for key, value in settings.items():
            block[key] = value
            if value is ABSENT:
                del block[key]

    edit_json(directory / file, apply)


def copy_without_weights(checkpoint, directory):
    """The error must come before the weights are read, since those may be a long download."""
    return shutil.copytree(checkpoint, directory / "checkpoint", ignore=shutil.ignore_patterns("*.safetensors"))


def get_export_error(directory, capsys):
    assert main([str(directory), "--output", str(directory.with_name("pack"))]) == 1
    return capsys.readouterr().err.splitlines()[-1]


def export_and_load(directory, **options):
    return sr_packs.load(export(str(directory), ExportOptions(directory.with_name("pack"), **options)))


@pytest.fixture(scope="module")
def mini(tmp_path_factory):
    return Omni(tmp_path_factory.mktemp("omni") / "mini", "mini")


@pytest.mark.parametrize(
    ("location", "key", "value"),
    [
        *((D3, key, 7) for key in d3.MEDIA_TOKENS),
        (TEXT, "attention_bias", True),
        (TEXT, "attn_output_gate", False),
        (TEXT, "rope_scaling", {"rope_type": "linear", "factor": 2.0}),
        ((*TEXT, "rope_parameters"), "rope_type", "yarn"),
        ((*TEXT, "rope_parameters"), "mrope_interleaved", False),
        (TOWER, "hidden_act", "gelu"),
        (TOWER, "in_channels", 1),
        (TOWER, "temporal_patch_size", 1),
        (TOWER, "num_attention_heads", 4),
        (TOWER, "deepstack_visual_indexes", [1]),
        (TOWER, "rope_scaling", {"rope_theta": 100.0}),
        ((*TOWER, "rope_parameters"), "rope_type", "linear"),
        *((location, *setting) for location in (IMAGES, VIDEOS) for setting in QWEN_PROCESSOR),
        (IMAGES, "image_processor_type", "CLIPImageProcessor"),
        (VIDEOS, "video_processor_type", "Qwen2VLVideoProcessor"),
        (VIDEOS, "fps", 1.5),
        (VIDEOS, "num_frames", 8),
        (VIDEOS, "min_frames", 2),
        (VIDEOS, "max_frames", 16),
        (VIDEOS, "cap_pixels_per_frame", True),
    ],
)
def test_d3_rejects_a_setting_by_name_and_value(d3_checkpoint, tmp_path, capsys, location, key, value):
    directory = copy_without_weights(d3_checkpoint, tmp_path)
    edit_config(directory, location, **{key: value})
    assert f"{key} is {value!r}" in get_export_error(directory, capsys)


@pytest.mark.parametrize(
    ("location", "settings", "message"),
    [
        ((*TEXT, "rope_parameters"), {"rope_type": ABSENT, "type": "linear"}, "rope_type is 'linear'"),
        ((*TEXT, "rope_parameters"), {"partial_rotary_factor": 0.3}, "partial_rotary_factor gives 9 channels"),
        ((*TOWER, "rope_parameters"), {"rope_type": ABSENT, "type": "linear"}, "rope_type is 'linear'"),
        (IMAGES, {"patch_size": ABSENT}, "patch_size is 14"),
        (VIDEOS, {"image_mean": [0.25] * 3}, "image_mean, after rescaling, is (0.25, 0.25, 0.25)"),
        (VIDEOS, {"image_std": 0.25}, "image_std, after rescaling, is (0.25, 0.25, 0.25)"),
    ],
)
def test_d3_rejects_unsupported_derived_values(d3_checkpoint, tmp_path, capsys, location, settings, message):
    directory = copy_without_weights(d3_checkpoint, tmp_path)
    edit_config(directory, location, **settings)
    assert message in get_export_error(directory, capsys)


@pytest.mark.parametrize("part", ["image", "video"])
def test_combined_processor_config_takes_precedence(d3_checkpoint, tmp_path, capsys, part):
    directory = copy_without_weights(d3_checkpoint, tmp_path)
    d3.write_json(directory / "processor_config.json", {f"{part}_processor": {"do_resize": False}})
    assert f"the {part} processor's do_resize is False" in get_export_error(directory, capsys)


def test_d3_without_a_processor_is_exported_for_text_only(d3_checkpoint, d3_model, tmp_path, capsys):
    directory = shutil.copytree(d3_checkpoint, tmp_path / "checkpoint")
    (directory / "preprocessor_config.json").unlink()
    message = get_export_error(directory, capsys)
    assert "preprocessor_config.json" in message
    assert "--text-only" in message
    assert (
        export_and_load(directory, text_only=True).system_one(**REQUEST)["answers"]
        == d3_model.system_one(**REQUEST)["answers"]
    )


@pytest.mark.parametrize(
    "pixels",
    [
        {"rescale_factor": 1 / 200, "image_mean": [0.4, 0.5, 0.6], "image_std": 0.3},
        {"do_normalize": False},
        {"do_rescale": False, "image_mean": 120, "image_std": [50, 60, 70]},
    ],
)
def test_d3_honours_its_pixels_and_older_rotary_keys(tmp_path, pixels):
    directory = d3.write_checkpoint(tmp_path / "checkpoint", d3.TINY | {"layer_types": [d3.F, d3.F]})
    edit_config(directory, IMAGES, **pixels)
    (directory / "video_preprocessor_config.json").unlink()
    edit_config(directory, TEXT, partial_rotary_factor=0.5)
    edit_config(directory, (*TEXT, "rope_parameters"), partial_rotary_factor=ABSENT)
    edit_config(directory, TOWER, rope_parameters={"rope_type": "default"}, rope_theta=50.0)

    image = picture(320, 256)
    response = export_and_load(directory).system_one(**REQUEST, images=[image])
    assert_close(probabilities(response), expected(Reference(directory), **REQUEST, images=[image]))


@pytest.mark.parametrize(
    ("location", "key", "value"),
    [
        (OMNI, "text_backend", "other"),
        (OMNI, "text_pooling", "mean"),
        (OMNI, "text_projection", "linear"),
        (OMNI, "text_instruction_api", "other"),
        (OMNI, "text_prompt", "Find: "),
        (OMNI, "image_pooling", "mean"),
        (OMNI, "audio_backend", "other"),
        (OMNI, "audio_pooling", "max"),
        (OMNI, "audio_projection", "mlp"),
        (OMNI, "residual_audio_readout", "other"),
        (OMNI, "embedding_dim", 64),
        (OMNI_TEXT, "model_type", "gemma"),
        (SIGLIP, "hidden_act", "mish"),
        (SIGLIP, "num_channels", 1),
        (SIGLIP, "vision_use_head", False),
        (SIGLIP, "is_causal", True),
        *((SIGLIP_PROCESSOR, *setting) for setting in ANY_PROCESSOR),
        (SIGLIP_PROCESSOR, "size", {"shortest_edge": 48}),
        (SIGLIP_PROCESSOR, "image_processor_type", "CLIPImageProcessor"),
        (WHISPER, "activation_function", "mish"),
        (WHISPER, "is_causal", True),
        (WHISPER_EXTRACTOR, "feature_extractor_type", "Wav2Vec2FeatureExtractor"),
        (WHISPER_EXTRACTOR, "feature_size", 128),
        (WHISPER_EXTRACTOR, "dither", 0.1),
        (WHISPER_EXTRACTOR, "padding_value", 1.0),
        (WHISPER_EXTRACTOR, "padding_side", "left"),
        (CLAP_ROOT, "projection_hidden_act", "gelu"),
        (CLAP, "projection_hidden_act", "gelu"),
        (CLAP, "hidden_act", "relu"),
        (CLAP, "enable_fusion", True),
        (CLAP, "enable_patch_layer_norm", False),
        (CLAP, "flatten_patch_embeds", False),
        (CLAP, "patch_embed_input_channels", 2),
        (CLAP, "patch_stride", [2, 2]),
        (CLAP, "qkv_bias", False),
        (CLAP, "num_mel_bins", 60),
        (CLAP_EXTRACTOR, "feature_extractor_type", "WhisperFeatureExtractor"),
        (CLAP_EXTRACTOR, "feature_size", 32),
        (CLAP_EXTRACTOR, "top_db", 80.0),
        (CLAP_EXTRACTOR, "truncation", "fusion"),
        (CLAP_EXTRACTOR, "padding", "repeat"),
    ],
)
def test_omni_rejects_a_setting_by_name_and_value(mini, tmp_path, capsys, location, key, value):
    directory = copy_without_weights(mini.folder, tmp_path)
    edit_config(directory, location, **{key: value})
    assert f"{key} is {value!r}" in get_export_error(directory, capsys)


@pytest.mark.parametrize(
    ("location", "settings", "message"),
    [
        (SIGLIP_PROCESSOR, {"size": ABSENT}, "size is {'height': 224, 'width': 224}"),
        (WHISPER_EXTRACTOR, {"chunk_length": 20}, "chunk_length * sampling_rate / hop_length is 2000"),
        (CLAP_EXTRACTOR, {"truncation": ABSENT}, "truncation is 'fusion'"),
        (CLAP_EXTRACTOR, {"max_length_s": 20}, "max_length_s and hop_length give 2001 frames"),
    ],
)
def test_omni_rejects_unsupported_derived_values(mini, tmp_path, capsys, location, settings, message):
    directory = copy_without_weights(mini.folder, tmp_path)
    edit_config(directory, location, **settings)
    assert message in get_export_error(directory, capsys)


def test_omni_honours_its_processors_as_transformers_reads_them(tmp_path):
    reference = Omni(tmp_path / "mini", "mini")
    directory = reference.folder
    edit_config(
        directory, SIGLIP_PROCESSOR, rescale_factor=1 / 200, image_mean=0.4, image_std=[0.3, 0.4, 0.5], resample=ABSENT
    )
    # `n_samples` and CLAP's `n_fft` and `nb_max_samples` are now stale, and Whisper has no `frequency_max`.
    edit_config(
        directory, WHISPER_EXTRACTOR, chunk_length=15, hop_length=80, n_fft=512, frequency_max=4000, do_normalize=True
    )
    edit_config(directory, CLAP_EXTRACTOR, max_length_s=5, fft_window_size=2048, frequency_min=20, frequency_max=ABSENT)
    edit_config(directory, WHISPER, scale_embedding=True)
    reference.read_processors()
    speech = type(reference.speech)(transformers.WhisperConfig.from_pretrained(directory / "components/audio"))
    speech.load_state_dict(reference.speech.state_dict())
    reference.speech = speech.eval().requires_grad_(False)

    image = picture(70, 50)
    clip = (sound(1.3, 48_000), 48_000)
    response = export_and_load(directory).embed([image_part(file_of(image)), audio_part(wav_of(*clip))])
    expected_vectors = np.array([reference.of_image(image), reference.of_audio(*clip)])
    assert_close([item["embedding"] for item in response["data"]], expected_vectors)
