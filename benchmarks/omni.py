"""A stand-in of Omni-Nano's size beside Transformers, and under mixed traffic: `python -m benchmarks.omni`."""

import os
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

from benchmarks import harness, workload
from tests.serving import serve
from tests.standins import media, omni

RATE = 16_000
TEXTS_A_ROUND = 40


def new_inputs():
    seed = workload.RNG.randrange(2**32)
    return {
        "text": workload.prose(TEXTS_A_ROUND, lambda: 30),
        "image": media.picture(640, 480, seed),
        "audio": omni.sound(5, RATE, seed=seed),
    }


def core_seconds(pid):
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def measure(reference, server, runs):
    posts = {name: harness.bare_client(server.url, "/v1/embeddings") for name in new_inputs()}
    ours = {
        "text": lambda given: [posts["text"]({"input": text}) for text in given["text"]],
        "image": lambda given: posts["image"]({"input": [omni.image_part(media.file_of(given["image"], "JPEG"))]}),
        "audio": lambda given: posts["audio"]({"input": [omni.audio_part(omni.wav_of(given["audio"], RATE))]}),
    }
    theirs = {
        "text": lambda given: [reference.of_text(text) for text in given["text"]],
        "image": lambda given: reference.of_image(given["image"]),
        "audio": lambda given: reference.of_audio(given["audio"], RATE),
    }
    busy = []

    def mixed(given):
        started, before = time.perf_counter(), core_seconds(server.process.pid)
        with ThreadPoolExecutor(len(ours)) as pool:
            list(pool.map(lambda send: send(given), ours.values()))
        busy.append((core_seconds(server.process.pid) - before) / (time.perf_counter() - started))

    rivals = ours | {"mixed": mixed} | {f"peer {name}": embed for name, embed in theirs.items()}
    seconds = harness.race(rivals, new_inputs, runs)
    print("| Input | Transformers | sr-onnx | Speed |\n| --- | ---: | ---: | ---: |")
    for name, title in zip(ours, (f"{TEXTS_A_ROUND} texts in turn", "640x480 image", "5 s of audio"), strict=True):
        own, peer = seconds[name], seconds[f"peer {name}"]
        print(f"| {title} | {harness.median_ms(peer)} | {harness.median_ms(own)} | {harness.speedup(own, peer):.2f}x |")
    alone = list(map(sum, zip(*(seconds[name] for name in ours), strict=True)))
    print(
        f"All at once take {1 / harness.speedup(seconds['mixed'], alone):.2f}x the sum of each alone, on "
        f"{statistics.median(busy):.2f} busy cores; RSS peaks at {harness.peak_rss(server.process.pid) / 2**30:.2f} GiB"
    )


def main():
    flags = harness.parser(__doc__, checkpoint=False).parse_args()
    harness.describe_machine(flags)
    torch.set_num_threads(flags.threads)
    with tempfile.TemporaryDirectory(prefix="sr-onnx-benchmark-") as scratch:
        reference, pack = omni.Omni(Path(scratch, "nano"), "nano", omni.NANO), Path(scratch, "pack")
        harness.export(reference.folder, pack)
        with serve(pack, "--threads", flags.threads, "--result-cache-entries", 0) as server, torch.inference_mode():
            measure(reference, server, flags.runs)


if __name__ == "__main__":
    main()
