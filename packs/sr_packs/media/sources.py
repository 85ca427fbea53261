"""The forms that media may take in the Python API. The server never calls this with a request's values."""

import os
import urllib.request
from collections.abc import Sequence
from http.client import HTTPException
from pathlib import Path

import numpy as np
from PIL import Image

from sr_packs.errors import RequestError, brief
from sr_packs.media import Media, MediaError, video
from sr_packs.media.encoded import from_data_url
from sr_packs.media.images import open_image
from sr_providers import Array

File = bytes | str | os.PathLike[str]
ImageSource = File | Image.Image | Array
VideoSource = File | Sequence[ImageSource] | Array

_TIMEOUT_SECONDS = 30


def gather(images: object, videos: object) -> Media:
    return Media(
        [_image(item) for item in _listed(images, "images")], [_video(item) for item in _listed(videos, "videos")]
    )


def _listed(items: object, name: str) -> Sequence[object]:
    if items is None or isinstance(items, list | tuple):
        return items or ()
    raise RequestError(f"{name} is {brief(items)}; give a list, even of one")


def _image(source: object) -> bytes | Image.Image:
    if isinstance(source, Image.Image):
        return source
    if isinstance(source, np.ndarray):
        if source.dtype != np.uint8 or source.ndim < 2 or source.shape[2:] not in ((), (3,), (4,)):
            raise MediaError(
                f"an array of {source.dtype} {list(source.shape)} is no image; give uint8 [height, width, 3]",
                "image_malformed",
            )
        return Image.fromarray(source)
    return read_file(source, "image")


def _video(source: object) -> bytes | list[Image.Image]:
    if isinstance(source, list | tuple) or (isinstance(source, np.ndarray) and source.ndim == 4):
        return [open_image(_image(frame)) for frame in source]
    return read_file(source, "video")


def read_file(source: object, kind: str) -> bytes:
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source)
    if not isinstance(source, str | os.PathLike):
        raise MediaError(f"{brief(source)} is no {kind}; give bytes, a path, a URL or pixels", f"{kind}_malformed")
    text = os.fspath(source)
    if text.startswith("data:"):
        return from_data_url(text, kind)
    try:
        is_url = text.startswith(("http://", "https://"))
        with (
            urllib.request.urlopen(text, timeout=_TIMEOUT_SECONDS)
            if is_url
            else Path(text).expanduser().open("rb") as file
        ):
            return bytes(file.read(video.MAX_BYTES + 1))  # Enough to be refused as too large.
    except (OSError, ValueError, HTTPException) as error:
        raise MediaError(f"the {kind} {brief(text)} cannot be read ({error}); check it", f"{kind}_malformed") from error
