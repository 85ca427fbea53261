"""Clips as editors leave them, and WAV files as audio libraries write them."""

import io

import av
import numpy as np
import pytest
import soundfile
from PIL import ImageOps
from scipy.io import wavfile

from sr_packs.media import MediaError, video, wav
from tests.standins.media import all_frames, clip, cut_clip, picture

SAMPLE_RATE = 16_000
TONE = np.stack([0.5 * np.sin(np.arange(4000) / period) for period in (9, 14)], axis=1)


def sample_frames(data, max_frames):
    return list(video.open_video(data, max_frames).frames())


def encode_open_gop_clip(codec):
    """Some frames are stored after a key frame, but shown before it and predicted from the previous group."""
    parameters = "keyint=12:min-keyint=12:scenecut=0:open-gop=1:bframes=3:b-adapt=0"
    with av.open(buffer := io.BytesIO(), "w", "mp4") as output:
        stream = output.add_stream(codec, rate=10, options={f"{codec[3:]}-params": parameters})
        stream.codec_context.width, stream.codec_context.height = 96, 64
        for index in range(40):
            output.mux(stream.encode(av.VideoFrame.from_image(picture(96, 64).rotate(3 * index))))
        output.mux(stream.encode())
    return buffer.getvalue()


def encode_wav(samples, subtype, **options):
    soundfile.write(buffer := io.BytesIO(), samples, SAMPLE_RATE, subtype, **{"format": "WAV"} | options)
    return buffer.getvalue()


@pytest.mark.parametrize("container", ["mp4", "matroska"])
@pytest.mark.parametrize("rotation", [0, 90, 180, -90])
@pytest.mark.parametrize(("flip", "apply_flip"), [("hflip", ImageOps.mirror), ("vflip", ImageOps.flip)])
def test_display_matrix_rotates_and_mirrors(container, rotation, flip, apply_flip):
    data = clip(1, container=container, rotation=rotation, **{flip: True})
    assert sample_frames(data, 4) == [apply_flip(all_frames(data)[0].rotate(rotation, expand=True))]


@pytest.mark.parametrize("container", ["mp4", "matroska", "webm"])
@pytest.mark.parametrize("first_packet", [2, 5, 11, 12])
def test_cut_clip_starts_at_first_key_frame(container, first_packet):
    original = clip(40, container=container)
    opened = video.open_video(cut_clip(original, first_packet, container), 4)
    assert opened.times == pytest.approx([0, 0.9, 1.8, 2.7])
    assert list(opened.frames()) == all_frames(original)[12::9]


@pytest.mark.parametrize("codec", ["libx264", "libx265"])
def test_cut_open_gop_clip_omits_leading_frames(codec):
    original = encode_open_gop_clip(codec)
    for first_packet in range(5, 10):
        assert sample_frames(cut_clip(original, first_packet, "mp4"), 4) == all_frames(original)[12::9]


@pytest.mark.parametrize("container", ["mp4", "matroska", "webm"])
def test_clip_without_key_frame_is_rejected(container):
    with pytest.raises(MediaError) as caught:
        sample_frames(cut_clip(clip(12, container=container), 3, container), 4)
    assert caught.value.reason == "video_malformed"


def test_metadata_in_another_encoding_is_ignored():
    data = clip(4)
    assert b"VideoHandler" in data
    assert sample_frames(data.replace(b"VideoHandler", b"Vid\xe9oHandler"), 4) == all_frames(data)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_scipy_float_wav_is_read(dtype):
    wavfile.write(buffer := io.BytesIO(), SAMPLE_RATE, TONE.astype(dtype))
    samples, rate = wav.read(buffer.getvalue())
    assert rate == SAMPLE_RATE
    np.testing.assert_array_equal(samples, TONE.T.astype(np.float32), strict=True)


@pytest.mark.parametrize(
    ("subtype", "options", "max_mean_error"),
    [
        ("DOUBLE", {"format": "WAVEX"}, 1e-7),
        ("PCM_16", {"format": "RF64"}, 1e-4),
        ("PCM_24", {"endian": "BIG"}, 1e-6),
        ("ULAW", {}, 0.01),
        ("ALAW", {}, 0.01),
        ("IMA_ADPCM", {}, 0.01),
        ("MS_ADPCM", {}, 0.01),
    ],
)
def test_wav_encoding_is_read_and_truncation_is_rejected(subtype, options, max_mean_error):
    data = encode_wav(TONE, subtype, **options)
    assert np.abs(wav.read(data)[0][:, : len(TONE)] - TONE.T).mean() < max_mean_error
    with pytest.raises(MediaError) as caught:
        wav.read(data[:-100])
    assert caught.value.reason == "audio_malformed"


@pytest.mark.parametrize("size", [0, 0x7FFF_F000, 0xFFFF_FFFF])
def test_wav_written_to_pipe_is_read(size):
    data = encode_wav(TONE, "PCM_16")
    placeholder = size.to_bytes(4, "little")
    np.testing.assert_array_equal(wav.read(data[:40] + placeholder + data[44:])[0], wav.read(data)[0])


def test_compressed_wav_is_rejected_before_it_expands():
    with pytest.raises(MediaError) as caught:
        wav.read(encode_wav(np.zeros(2**24 + 1, np.int16), "IMA_ADPCM"))
    assert caught.value.reason == "audio_too_large"
