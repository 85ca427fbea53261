"""WAV files. libsndfile decodes them; it does not report truncation, so that is checked here."""

import io
import struct

import numpy as np

from sr_packs.media import MediaError
from sr_providers import Array

_BYTE_ORDERS = {b"RIFF": "<", b"RF64": "<", b"RIFX": ">"}
_MIN_PLACEHOLDER_SIZE = 0x7FFF_0000  # A writer that cannot seek leaves a data size of at least this, or of 0.
_MAX_CHANNELS = 8
_MAX_SAMPLES = 2**24  # Bounds the memory that a compressed file expands to.


def read(data: bytes) -> tuple[Array, int]:
    """Samples from -1 to 1, a row for each channel, and their rate."""
    import soundfile  # Only audio input loads the shared library.

    try:
        with soundfile.SoundFile(io.BytesIO(_validate_data_size(data))) as file:
            if file.channels > _MAX_CHANNELS:
                raise MediaError(f"it has {file.channels} channels; use 1 to {_MAX_CHANNELS}", "audio_format")
            if file.frames * file.channels > _MAX_SAMPLES:
                raise MediaError(f"it has over {_MAX_SAMPLES:,} samples; send a shorter clip", "audio_too_large")
            samples = file.read(file.frames, "float32", always_2d=True)
            rate = file.samplerate
    except soundfile.LibsndfileError as error:
        cause = error.error_string.rstrip(".")
        raise MediaError(f"it cannot be decoded ({cause}); save it as 16-bit PCM", "audio_format") from error
    if not samples.size or not np.isfinite(samples).all():
        raise MediaError("it has no samples, or one that is not finite; record it again", "audio_malformed")
    return samples.T, rate


def _validate_data_size(data: bytes) -> bytes:
    """Reject a truncated file. Returns `data`, with the real size in the data chunk if that had a placeholder."""
    byte_order = _BYTE_ORDERS.get(data[:4])
    if byte_order is None or data[8:12] != b"WAVE":
        raise MediaError(f"it starts with {data[:12]!r}; convert it to WAV", "audio_format")
    chunk_header = struct.Struct(f"{byte_order}4sI")
    offset = 12
    while (body_offset := offset + chunk_header.size) <= len(data):
        name, size = chunk_header.unpack_from(data, offset)
        if name == b"data":
            if data[12:16] == b"ds64":  # RF64 stores the size there, in 64 bits.
                size = int.from_bytes(data[28:36], "little")
            available_size = len(data) - body_offset
            if size == 0 or size >= _MIN_PLACEHOLDER_SIZE:
                return data[:offset] + chunk_header.pack(name, available_size) + data[body_offset:]
            if size <= available_size:
                return data
        offset = body_offset + size + size % 2
    raise MediaError("it is cut off or damaged; send the whole file", "audio_malformed")
