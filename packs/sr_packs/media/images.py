"""Opening an image by its content, whatever it is labelled, and decoding it as a viewer would show it."""

import io
from contextlib import suppress

import numpy as np
from PIL import ExifTags, Image, JpegImagePlugin, PngImagePlugin, WebPImagePlugin

from sr_packs.media import MediaError, check_bytes, check_size

MAX_BYTES = 8_000_000
MAX_PIXELS = 16_000_000

# By EXIF orientation.
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def open_image(image: bytes | Image.Image, most_bytes: int = MAX_BYTES, most_pixels: int = MAX_PIXELS) -> Image.Image:
    """An image whose size is known and within the limits. Only a file's header has been read."""
    if isinstance(image, bytes):
        check_bytes("image", image, most_bytes)
        image = _read_header(image)
    check_size("image", image.size, most_pixels)
    return image


def upright_rgb(image: Image.Image) -> Image.Image:
    try:
        image.load()
    except Exception as error:  # Pillow's decoders raise many kinds.
        raise _damaged(error) from error
    # Not `exif_transpose`, which also rewrites the other tags and fails on some cameras' own.
    with suppress(Exception):  # Viewers show a photo with no readable orientation as it is stored.
        image = image.transpose(_TURNS[image.getexif()[ExifTags.Base.Orientation]])
    if image.mode.startswith("I;16"):
        image = _from_16_bits(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _read_header(data: bytes) -> Image.Image:
    # Not `Image.open`: on a huge header it warns or raises before we can name the size.
    reader: type[Image.Image]
    if data.startswith(b"\x89PNG"):
        reader = PngImagePlugin.PngImageFile
    elif data.startswith(b"\xff\xd8"):
        reader = JpegImagePlugin.JpegImageFile
    elif data.startswith(b"RIFF") and data[8:12] == b"WEBP":
        reader = WebPImagePlugin.WebPImageFile
    else:
        raise MediaError(f"it starts with {data[:12]!r}; convert it to PNG, JPEG or WebP", "image_format")
    try:
        return reader(io.BytesIO(data))
    except Exception as error:
        raise _damaged(error) from error


def _from_16_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips at 255, which leaves such an image white."""
    levels = np.asarray(image)
    grey = (levels >> 8).astype(np.uint8)
    if "transparency" in image.info:
        grey[levels == image.info["transparency"]] = 255
    return Image.fromarray(grey)


def _damaged(error: Exception) -> MediaError:
    return MediaError(f"it is cut off or damaged ({error}); send the whole file", "image_malformed")
