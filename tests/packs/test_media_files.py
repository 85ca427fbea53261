import base64
import io
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from sr_packs.media import MediaError, images, video
from sr_packs.media.encoded import from_data_url
from tests.standins.media import all_frames, clip, file_of, picture

PHOTO = picture(60, 40)
GREY = PHOTO.convert("L")
WHITE = Image.new("RGB", PHOTO.size, "white")
CLIPS = {container: clip(60, container=container) for container in ("mp4", "webm")}


def decode(data):
    return images.upright_rgb(images.open_image(data))


def sample(data, most=32):
    opened = video.open_video(data, most)
    return opened.times, list(opened.frames())


def gap(first, second):
    return np.abs(np.asarray(first, float) - np.asarray(second.convert("RGB"))).mean()


def turned(kind, orientation=6):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return file_of(PHOTO.rotate(90, expand=True), kind, exif=exif, quality=98)


def png_claiming(width, height):
    header = b"IHDR" + struct.pack(">II", width, height) + file_of(PHOTO)[24:29]
    return file_of(PHOTO)[:12] + header + struct.pack(">I", zlib.crc32(header)) + file_of(PHOTO)[33:]


@pytest.mark.parametrize(
    ("data", "shown"),
    [
        (turned("JPEG"), PHOTO),
        (turned("WEBP"), PHOTO),
        (file_of(PHOTO, "JPEG", exif=b"Exif\0\0broken", quality=98, progressive=True), PHOTO),
        (file_of(PHOTO, "MPO", save_all=True, append_images=[WHITE], quality=98), PHOTO),
        (file_of(PHOTO.convert("CMYK"), "JPEG", quality=98), PHOTO),
        (file_of(PHOTO.quantize(256)), PHOTO.quantize(256)),
        (file_of(Image.fromarray(np.asarray(GREY).astype(np.uint16) * 257)), GREY),
        (file_of(Image.new("RGBA", PHOTO.size)), WHITE),
        (file_of(Image.new("LA", PHOTO.size, (0, 128))), Image.new("L", PHOTO.size, 127)),
        (file_of(Image.new("P", PHOTO.size), transparency=0), WHITE),
        (file_of(Image.new("1", PHOTO.size, 1)), WHITE),
    ],
    ids=range(11),
)
def test_an_image_is_read_as_a_viewer_shows_it(data, shown):
    assert gap(decode(data), shown) < 5


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (file_of(PHOTO, "GIF"), "image_format"),
        (b"", "image_format"),
        (file_of(PHOTO)[:200], "image_malformed"),
        (file_of(PHOTO, "JPEG")[:-200], "image_malformed"),
        (file_of(PHOTO) + bytes(8_000_000), "image_too_large"),
        (png_claiming(60_000, 60_000), "image_pixels"),
        (png_claiming(402, 2), "image_aspect_ratio"),
    ],
    ids=range(7),
)
def test_a_bad_image_gets_the_contracts_reason(data, reason):
    with pytest.raises(MediaError) as caught:
        decode(data)
    assert caught.value.reason == reason


@pytest.mark.parametrize("orientation", range(10))
def test_every_orientation(orientation):
    data = turned("JPEG", orientation)
    assert gap(decode(data), ImageOps.exif_transpose(Image.open(io.BytesIO(data)))) == 0


@given(st.binary(max_size=200), st.sampled_from([base64.encodebytes, base64.urlsafe_b64encode]), st.booleans())
def test_base64_as_people_send_it(data, encode, padded):
    text = encode(data).decode().replace("\n", "\r\n")
    assert from_data_url(f"data:text/plain;name=a;base64,{text if padded else text.replace('=', '')}", "image") == data


@pytest.mark.parametrize("container", CLIPS)
def test_skipping_packets_gives_the_frames_of_a_full_decode(container):
    times, frames = sample(CLIPS[container], most=3)
    assert times == [0, 3, 5.9]
    assert frames == [all_frames(CLIPS[container])[index] for index in (0, 30, 59)]


def test_a_phones_rotation_is_applied():
    stored = clip(1, rotation=-90)
    assert sample(stored)[1] == [all_frames(stored)[0].transpose(Image.Transpose.ROTATE_270)]


@pytest.mark.parametrize("container", CLIPS)
def test_a_variable_rate_is_sampled_by_time(container):
    data = clip(7, container=container, milliseconds=[0, 20, 40, 60, 900, 1900, 2000 - 20])
    times, frames = sample(data)
    assert times == pytest.approx([0, 0.66, 1.32, 1.98])
    assert frames == [all_frames(data)[index] for index in (0, 3, 4, 6)]


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"#EXTM3U\n#EXTINF:1,\nclip.ts\n", "video_format"),
        (CLIPS["mp4"][:2000], "video_malformed"),
        (CLIPS["webm"][: len(CLIPS["webm"]) // 2], "video_malformed"),
        (CLIPS["mp4"] + bytes(32_000_000), "video_too_large"),
        (clip(3, milliseconds=[0, 1000, 301_000]), "video_too_long"),
        (clip(1, size=(4096, 2304)), "video_pixels"),
    ],
    ids=range(6),
)
def test_a_bad_video_is_refused_before_decoding(data, reason):
    with pytest.raises(MediaError) as caught:
        video.open_video(data, 32)
    assert caught.value.reason == reason


def test_video_without_pyav_names_the_extra(monkeypatch):
    monkeypatch.setattr(video, "find_spec", lambda _: None)
    with pytest.raises(MediaError, match='pip install "av'):
        sample(CLIPS["mp4"])


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("data", [turned("JPEG"), turned("WEBP"), turned("PNG"), *CLIPS.values()], ids=range(5))
@given(st.integers(0, 1200), st.booleans(), st.binary(min_size=1, max_size=4))
def test_a_damaged_file_is_read_or_refused(data, start, from_end, patch):
    start = (-start - 5 if from_end else start) % len(data)
    damaged = data[:start] + patch + data[start + len(patch) :]
    try:
        assert (sample(damaged, 2)[1][0] if data in CLIPS.values() else decode(damaged)).mode == "RGB"
    except MediaError as error:
        assert error.reason.startswith(("image_", "video_"))
