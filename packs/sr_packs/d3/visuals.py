"""Images and videos as d3 sees them: sized to whole tokens, and cached by content once they are encoded."""

import hashlib
import math
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np
from PIL import Image

from sr_packs.errors import PackError
from sr_packs.media import Media, MediaError, images, video
from sr_packs.model import LoadOptions
from sr_providers import Array

# The publisher's runtime fixes these, whatever the preprocessor files say.
_IMAGE_PIXELS = (65_536, 1_638_400)
_CLIP_PIXELS = 4096
_FRAME_PIXELS = 200_704
_VIDEO_FRAMES = 32
_VIDEO_TOKENS = 16_384

T = TypeVar("T")
Size = tuple[int, int]


@dataclass(eq=False)
class Visual:
    """An image, or a video as pairs of frames. It holds pixels until it is encoded, and features after."""

    key: bytes
    grid: Size  # Rows and columns of tokens.
    times: list[float] | None  # Of each pair of frames; `None` for an image.
    pairs: list[Array]  # Each [2, height, width, 3].
    features: Array | None = None


Decoder = Callable[[bytes], Visual]  # Given the key.


def fit(size: Size, side: int, least: float, most: float) -> Size:
    """The nearest size in whole tokens of `side` pixels whose area is within the bounds."""
    width, height = (round(length / side) for length in size)
    if width * height * side**2 > most:
        shrink = math.sqrt(math.prod(size) / most)
        width, height = (max(1, math.floor(length / shrink / side)) for length in size)
    elif width * height * side**2 < least:
        grow = math.sqrt(least / math.prod(size))
        width, height = (math.ceil(length * grow / side) for length in size)
    return max(width, 1) * side, max(height, 1) * side


class Visuals:
    """Decodes and sizes a request's media, and keeps the features of recently encoded media in an LRU cache."""

    def __init__(self, side: int, options: LoadOptions) -> None:
        self._side = side
        self._image_pixels = _within("max_image_pixels", options.max_image_pixels, side**2, _IMAGE_PIXELS[1])
        self._video_frames = _within("max_video_frames", options.max_video_frames, 1, _VIDEO_FRAMES)
        self._cache: OrderedDict[bytes, Visual] = OrderedDict()
        self._cache_bytes = options.media_cache_mb * 2**20
        self._lock = threading.Lock()

    @property
    def limits(self) -> dict[str, dict[str, int]]:
        return {
            "image": {
                "max_bytes": images.MAX_BYTES,
                "max_source_pixels": images.MAX_PIXELS,
                "max_pixels": self._image_pixels,
            },
            "video": {
                "max_bytes": video.MAX_BYTES,
                "max_source_pixels": video.MAX_PIXELS,
                "max_seconds": video.MAX_SECONDS,
                "max_frames": self._video_frames,
                "max_tokens": _VIDEO_TOKENS,
            },
        }

    def read(self, media: Media, max_tokens: int) -> list[Visual] | None:
        """The media in prompt order, or `None` if over `max_tokens`. Headers settle that, before any decoding."""
        decoders: dict[bytes, tuple[str, Decoder]] = {}
        keys = []
        tokens = {"image": 0, "video": 0}
        kinds: tuple[tuple[str, Sequence[Any], Callable[[Any], tuple[int, Decoder]]], ...] = (
            ("image", media.images, self._open_image),
            ("video", media.videos, self._open_video),
        )
        for kind, items, open_item in kinds:
            for number, item in enumerate(items, 1):
                name = f"{kind} {number}"
                with _naming(name):
                    pixels, decode = open_item(item)
                    keys.append(_key(kind, item, media.cache_salt))
                decoders.setdefault(keys[-1], (name, decode))  # An item that is sent twice is decoded once.
                tokens[kind] += pixels // self._side**2
                if tokens["video"] > _VIDEO_TOKENS:
                    raise MediaError(f"the videos come to over {_VIDEO_TOKENS} tokens; send fewer", "video_tokens")
                if sum(tokens.values()) > max_tokens:
                    return None
        visuals = {}
        for key in list(decoders):
            name, decode = decoders.pop(key)  # Popped, so that one full-size image is held at a time.
            with _naming(name):
                visuals[key] = self.cached(key) or decode(key)
        return [visuals[key] for key in keys]

    def cached(self, key: bytes) -> Visual | None:
        with self._lock:
            if key in self._cache:
                self._cache.move_to_end(key)
            return self._cache.get(key)

    def keep(self, visual: Visual) -> None:
        with self._lock:
            self._cache[visual.key] = visual
            while sum(np.asarray(kept.features).nbytes for kept in self._cache.values()) > self._cache_bytes:
                self._cache.popitem(last=False)

    def _open_image(self, item: bytes | Image.Image) -> tuple[int, Decoder]:
        image = images.open_image(item)
        return math.prod(self._image_size(image.size)), partial(self._decode_image, image)

    def _open_video(self, item: bytes | Sequence[Image.Image]) -> tuple[int, Decoder]:
        clip = video.open_video(item, self._video_frames)
        pairs = (len(clip.times) + 1) // 2
        return pairs * math.prod(self._frame_size(clip.size, pairs)), partial(self._decode_video, clip)

    def _image_size(self, size: Size) -> Size:
        fitted = fit(size, self._side, min(_IMAGE_PIXELS[0], self._image_pixels), self._image_pixels)
        # Growing a small image rounds up, which can pass a low limit.
        return fitted if math.prod(fitted) <= self._image_pixels else fit(fitted, self._side, 0, self._image_pixels)

    def _frame_size(self, size: Size, pairs: int) -> Size:
        grow = max(1, self._side / min(size))
        width, height = (int(length * grow) for length in size)
        return fit((width, height), self._side, _CLIP_PIXELS / (2 * pairs), min(_FRAME_PIXELS, self._image_pixels))

    def _decode_image(self, image: Image.Image, key: bytes) -> Visual:
        upright = images.upright_rgb(image)
        return self._visual(key, None, [_resized(upright, self._image_size(upright.size))])

    def _decode_video(self, clip: video.VideoFile | video.FrameList, key: bytes) -> Visual:
        times = [(first + second) / 2 for first, second in _in_pairs(clip.times)]
        size = None
        frames = []
        for frame in clip.frames():
            size = size or self._frame_size(frame.size, len(times))
            frames.append(_resized(frame, size))
        return self._visual(key, times, frames)

    def _visual(self, key: bytes, times: list[float] | None, frames: list[Array]) -> Visual:
        height, width, _ = frames[0].shape
        grid = (height // self._side, width // self._side)
        pairs = [np.stack(pair) for pair in _in_pairs(frames)]
        return Visual(key, grid, times, pairs)


def _in_pairs(items: Sequence[T]) -> Iterable[tuple[T, T]]:
    """An odd count repeats its last."""
    return zip(items[::2], [*items[1::2], items[-1]], strict=False)


def _resized(image: Image.Image, size: Size) -> Array:
    return np.asarray(image.resize(size, Image.Resampling.BICUBIC))


def _key(kind: str, item: bytes | Image.Image | Sequence[Image.Image], cache_salt: str) -> bytes:
    digest = hashlib.sha256(ascii((kind, cache_salt)).encode())
    if isinstance(item, bytes):
        digest.update(item)
        return digest.digest()
    frames = [item] if isinstance(item, Image.Image) else item
    for frame in map(images.upright_rgb, frames):
        digest.update(repr(frame.size).encode() + frame.tobytes())
    return digest.digest()


def _within(name: str, wanted: int | None, least: int, most: int) -> int:
    if wanted is not None and not least <= wanted <= most:
        raise PackError(f"{name} is {wanted}; choose {least} to {most}, which is the model's own limit")
    return wanted or most


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except MediaError as error:
        error.args = (f"{name}: {error}",)
        raise
