"""Images and video: from the files that people have to upright RGB pixels."""

from collections.abc import Sequence
from dataclasses import dataclass

from PIL import Image

from sr_packs.errors import RequestError


@dataclass(frozen=True)
class Media:
    """A request's media, as file contents or pixels. Nothing here can name a path or a URL."""

    images: Sequence[bytes | Image.Image] = ()
    videos: Sequence[bytes | Sequence[Image.Image]] = ()
    cache_salt: str = ""  # Cached features are shared only between equal salts.


NO_MEDIA = Media()


class MediaError(RequestError):
    """An image, a video or a clip cannot be read, or is over a limit."""

    def __init__(self, message: str, reason: str | None = None) -> None:  # Unpickling gives only the message.
        super().__init__(message, reason=reason)


def check_bytes(kind: str, data: bytes, most: int) -> None:
    if len(data) > most:
        raise MediaError(f"it is over {most:,} bytes; compress it or make it smaller", f"{kind}_too_large")


def check_size(kind: str, size: tuple[int, int], most_pixels: int) -> None:
    width, height = size
    if not 0 < width * height <= most_pixels:
        raise MediaError(f"it is {width} x {height}; resize it to at most {most_pixels:,} pixels", f"{kind}_pixels")
    if max(size) > 200 * min(size):
        raise MediaError(f"it is {width} x {height}; crop it to a ratio of at most 200:1", f"{kind}_aspect_ratio")
