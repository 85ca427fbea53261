"""Choosing a video's frames from its packet times, and decoding no more than those need."""

from __future__ import annotations

import io
import struct
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from sr_packs.extras import install_command
from sr_packs.media import MediaError, check_bytes, check_size
from sr_packs.media.images import upright_rgb

if TYPE_CHECKING:
    import av

MAX_BYTES = 32_000_000
MAX_PIXELS = 8_294_400
MAX_SECONDS = 300

_SAMPLES_A_SECOND = 2
_FEWEST_SAMPLES = 4
_DEFAULT_RATE = 24.0
_MP4_BOXES = (b"ftyp", b"moov", b"mdat", b"wide", b"free", b"skip")


def can_decode() -> bool:
    return find_spec("av") is not None


def open_video(video: bytes | Sequence[Image.Image], max_frames: int) -> VideoFile | FrameList:
    """A video whose `size` and sampled `times` are known. `frames()` decodes those samples."""
    return VideoFile(video, max_frames) if isinstance(video, bytes) else FrameList(video, max_frames)


def _sample_count(frames: int, rate: float, most: int) -> int:
    return min(max(int(frames / rate * _SAMPLES_A_SECOND), _FEWEST_SAMPLES), most, frames)


def _evenly(frames: int, rate: float, most: int) -> list[int]:
    indices: list[int] = np.linspace(0, frames - 1, _sample_count(frames, rate, most)).round().astype(int).tolist()
    return indices


class FrameList:
    """Frames with no rate of their own, taken to be half a second apart, which is how the model samples."""

    def __init__(self, frames: Sequence[Image.Image], max_frames: int) -> None:
        if len({frame.size for frame in frames}) != 1:
            raise MediaError("it has no frames, or frames of several sizes; give one size", "video_malformed")
        self.size = frames[0].size
        check_size("video", self.size, MAX_PIXELS)
        indices = _evenly(len(frames), _SAMPLES_A_SECOND, max_frames)
        self.times = [index / _SAMPLES_A_SECOND for index in indices]
        self._frames = [frames[index] for index in indices]

    def frames(self) -> Iterator[Image.Image]:
        return map(upright_rgb, self._frames)


class VideoFile:
    """A video file whose frames are chosen from its packet times, before any is decoded."""

    def __init__(self, data: bytes, max_frames: int) -> None:
        check_bytes("video", data, MAX_BYTES)
        self._data = data
        with self._open() as (container, stream):
            self.size = (stream.codec_context.width, stream.codec_context.height)
            check_size("video", self.size, MAX_PIXELS)
            self._packets, shown = _index(container, stream)
            seconds = [float((pts - shown[0]) * stream.time_base) for pts in shown]
            rates = [float(rate) for rate in (stream.average_rate, stream.guessed_rate) if rate]

        count = len(shown)
        if rate := _steady_rate(seconds, rates):
            indices = _evenly(count, rate, max_frames)
            self.times = [index / rate for index in indices]
        else:  # The rate varies, so take what is on screen at evenly spaced moments.
            mean_rate = (count - 1) / seconds[-1]
            self.times = np.linspace(0, seconds[-1], _sample_count(count, mean_rate, max_frames)).tolist()
            indices = [bisect_right(seconds, time) - 1 for time in self.times]
        self._wanted = [shown[index] for index in indices]

    def frames(self) -> Iterator[Image.Image]:
        wanted = list(self._wanted)
        needed = self._needed_packets()
        with self._open() as (container, stream):
            decoder = stream.codec_context
            decoder.thread_count = 1
            decoder.options = {"max_pixels": str(2 * MAX_PIXELS)}  # A stream may change its size midway.
            for number, packet in enumerate(packet for packet in container.demux(stream) if packet.size):
                if number not in needed:
                    continue
                decoded = decoder.decode(packet)
                if number + 1 not in needed:
                    decoded += decoder.decode(None)
                    decoder.flush_buffers()
                for frame in decoded:
                    while wanted and frame.pts == wanted[0]:
                        if frame.is_corrupt:
                            raise _damaged("a frame is corrupt")
                        yield _apply_display_matrix(frame)
                        wanted.pop(0)
        if wanted:
            raise _damaged("a frame cannot be decoded")

    def _needed_packets(self) -> set[int]:
        """Each wanted frame's packet, and those back to the key frame that it depends on."""
        needed: set[int] = set()
        numbers = {pts: number for number, (pts, _) in enumerate(self._packets)}
        for pts in self._wanted:
            first = numbers[pts]
            while first and not self._is_key_frame_for(first, pts):
                first -= 1
            needed.update(range(first, numbers[pts] + 1))
        return needed

    def _is_key_frame_for(self, packet: int, pts: int) -> bool:
        packet_pts, is_key_frame = self._packets[packet]
        return is_key_frame and packet_pts <= pts

    @contextmanager
    def _open(self) -> Iterator[tuple[av.container.InputContainer, Any]]:
        if not can_decode():
            raise MediaError(f"video files need PyAV; run: {install_command('video')}", "video_unsupported")
        import av

        demuxer = _demuxer_of(self._data)
        try:
            with av.open(io.BytesIO(self._data), "r", demuxer) as container:
                stream = container.streams.best("video")
                if stream is None or stream.codec_context is None:
                    raise _damaged("it has no video track that can be decoded")
                yield container, stream
        except av.FFmpegError as error:
            raise _damaged(error.strerror) from error


def _apply_display_matrix(frame: av.VideoFrame) -> Image.Image:
    """`frame.rotation` is the angle of the matrix's first row, so a reflection is applied to the other axis."""
    image: Image.Image = frame.to_image()
    if side_data := frame.side_data.get("DISPLAYMATRIX"):
        a, b, _, c, d = struct.unpack_from("=5i", bytes(side_data))
        if a * d < b * c:
            image = image.transpose(Image.Transpose.FLIP_TOP_BOTTOM)
    return image.rotate(frame.rotation, expand=True)


def _demuxer_of(data: bytes) -> str:
    """FFmpeg must not probe for the format: some of its formats are playlists, which open other files and URLs."""
    if data[4:8] in _MP4_BOXES:
        return "mov"
    if data[:4] == b"\x1aE\xdf\xa3":
        return "matroska"
    raise MediaError(f"it starts with {data[:12]!r}; convert it to MP4, WebM, MOV or MKV", "video_format")


def _steady_rate(seconds: Sequence[float], stated_rates: Sequence[float]) -> float | None:
    """The first stated rate that puts every frame within half a frame of its time, or `None` if the rate varies."""
    for rate in stated_rates:
        drift = np.abs(np.multiply(seconds, rate) - np.arange(len(seconds))).max()
        if drift < 0.5:
            return rate if 0.1 <= rate <= 1000 else _DEFAULT_RATE
    return _DEFAULT_RATE if seconds[-1] == 0 else None


def _index(container: av.container.InputContainer, stream: Any) -> tuple[list[tuple[int, bool]], list[int]]:
    """Each packet's time and whether it is a key frame, in file order; and the times that are shown, in order."""
    packets = []
    shown: set[int] = set()
    end = 0.0
    for packet in container.demux():
        if not packet.size:
            continue
        if packet.pts is not None:
            end = max(end, float((packet.pts + (packet.duration or 0)) * packet.time_base))
        if packet.stream_index == stream.index:
            if packet.pts is None or packet.is_corrupt:
                raise _damaged("a packet is incomplete")
            packets.append((packet.pts, packet.is_keyframe))
            if not packet.is_discard:  # Trimmed away by an edit list.
                shown.add(packet.pts)
    shown -= _find_undecodable_times(packets)
    promised = (container.duration or 0) / 1e6
    if not shown or end < promised - 1:
        raise _damaged(f"it holds {end:.1f} of {promised:.1f} seconds")
    seconds = float((max(shown) - min(shown)) * stream.time_base)
    if seconds > MAX_SECONDS:
        raise MediaError(f"it lasts {seconds:.0f} seconds; cut it to at most {MAX_SECONDS}", "video_too_long")
    return packets, sorted(shown)


def _find_undecodable_times(packets: Sequence[tuple[int, bool]]) -> set[int]:
    """In a clip cut without re-encoding, frames stored or shown before the first key frame lack their references."""
    key_index = next((index for index, (_, is_key_frame) in enumerate(packets) if is_key_frame), 0)
    return {pts for index, (pts, _) in enumerate(packets) if index < key_index or pts < packets[key_index][0]}


def _damaged(cause: str | None) -> MediaError:
    return MediaError(f"it is cut off or damaged ({cause}); send the whole file", "video_malformed")
