"""Pictures and clips made on the spot."""

import base64
import io
from fractions import Fraction

import av
import numpy as np
from PIL import Image

CODECS = {"mp4": "libx264", "mov": "libx264", "matroska": "libx264", "webm": "libvpx-vp9"}


def picture(width, height, seed=0):
    """Smooth, and unlike itself under any turn or flip."""
    noise = np.random.default_rng(seed).integers(0, 256, (5, 7, 3), np.uint8)
    return Image.fromarray(noise).resize((width, height), Image.Resampling.BICUBIC)


def file_of(image, kind="PNG", **options):
    image.save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


def data_url(data, label="image/png"):
    return f"data:{label};base64,{base64.b64encode(data).decode()}"


def clip(count, rate=10, size=(96, 64), container="mp4", milliseconds=None, rotation=0, seed=0, **flips):
    """Every frame differs. `milliseconds` gives each frame's time, for a variable rate."""
    options = {"g": "12"} | ({} if container == "webm" else {"sc_threshold": "0"})
    with av.open(buffer := io.BytesIO(), "w", container) as output:
        stream = output.add_stream(CODECS[container], rate=rate, options=options)
        stream.codec_context.width, stream.codec_context.height = size
        if milliseconds:
            stream.codec_context.time_base = Fraction(1, 1000)
        if rotation or flips:
            stream.set_display_rotation(rotation, **flips)
        for number in range(count):
            frame = av.VideoFrame.from_image(picture(*size, seed).rotate(3 * number))
            frame.pts = milliseconds[number] if milliseconds else number
            output.mux(stream.encode(frame))
        output.mux(stream.encode())
    return buffer.getvalue()


def cut_clip(data, first_packet, container):
    """Copy the packets from index `first_packet` on, with no re-encoding. The copy starts at time 0."""
    with av.open(io.BytesIO(data)) as source, av.open(buffer := io.BytesIO(), "w", container) as output:
        stream = output.add_stream_from_template(source.streams.video[0])
        packets = [packet for packet in source.demux() if packet.size][first_packet:]
        start = min(packet.pts for packet in packets)
        for packet in packets:
            packet.stream = stream
            packet.pts -= start
            packet.dts = None if packet.dts is None else packet.dts - start
            output.mux(packet)
    return buffer.getvalue()


def all_frames(data):
    with av.open(io.BytesIO(data)) as container:
        return [frame.to_image() for frame in container.decode(video=0)]
