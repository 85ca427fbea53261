"""What the benchmarks share: their flags, the model under test, and timing rivals in turn."""

import argparse
import json
import os
import platform
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from pydoc_data.topics import topics

from numpy._core._multiarray_umath import __cpu_features__

from benchmarks import workload
from sr_providers import usable_cores
from tests.standins import d3

GIB = 2**30


def parser(description, checkpoint=True):
    parser = argparse.ArgumentParser(description=description)
    if checkpoint:
        parser.add_argument("--checkpoint", type=Path, help="a real d3 folder (default: a stand-in of d3-edge's size)")
    parser.add_argument("--threads", type=int, default=usable_cores()[0])
    parser.add_argument("--runs", type=int, default=7)
    return parser


def instruction_sets() -> list[str]:
    """The extensions that decide how fast a matrix product is. NumPy does not report AVX-VNNI or AMX; Linux does."""
    linux_flags = set(Path("/proc/cpuinfo").read_text().split())
    present = {
        "AVX2": __cpu_features__.get("AVX2"),
        "AVX-VNNI": "avx_vnni" in linux_flags,
        "AVX-512": __cpu_features__.get("AVX512F"),
        "AVX-512 VNNI": __cpu_features__.get("AVX512VNNI"),
        "AMX": "amx_int8" in linux_flags,
        "NEON": __cpu_features__.get("ASIMD"),
        "NEON dot product": __cpu_features__.get("ASIMDDP"),
        "SVE": __cpu_features__.get("SVE"),
    }
    return [name for name, found in present.items() if found]


def describe_machine(flags, *peers):
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    extensions = ", ".join(instruction_sets()) or "neither AVX2 nor NEON"
    packages = ", ".join(f"{name} {version(name)}" for name in ("onnxruntime", "torch", "transformers", *peers))
    print(f"{cpu[1] if cpu else platform.machine()} ({extensions}), {flags.threads} threads; {packages}")


def write_stand_in(folder: Path) -> Path:
    """A checkpoint of d3-edge's size, whose tokenizer knows the workload's words."""
    corpus = [*topics.values(), *workload.CORPUS * 100, *[str(workload.QUESTIONS)] * 100]
    return d3.write_checkpoint(folder, d3.EDGE, corpus=corpus)


@contextmanager
def workspace(flags):
    """A scratch folder, and the d3 checkpoint to measure."""
    describe_machine(flags)
    with tempfile.TemporaryDirectory(prefix="sr-onnx-benchmark-") as scratch:
        folder = Path(scratch)
        yield folder, flags.checkpoint or write_stand_in(folder / "d3-edge")


def export(source, pack, *flags):
    """Export in a child process, and return its peak RSS in bytes."""
    # The child reads its own peak: `ru_maxrss` would start from this process's.
    code = (
        "import sys, sr_export.cli; status = sr_export.cli.main(); "
        "print(open('/proc/self/status').read()); sys.exit(status)"
    )
    command = [sys.executable, "-c", code, str(source), "--output", str(pack), *flags]
    return _peak(subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout)


def peak_rss(pid=None):
    return _peak(Path(f"/proc/{pid or os.getpid()}/status").read_text())


def _peak(status):
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024


def bare_client(url, path):
    """What posts JSON over one connection with no library, so that the time is the server's."""
    connection = socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2])))
    reader = connection.makefile("rb")

    def post(fields):
        body = json.dumps(fields).encode()
        connection.sendall(f"POST {path} HTTP/1.1\r\nHost: a\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body)
        head = b"".join(iter(reader.readline, b"\r\n")).lower()
        assert head.startswith(b"http/1.1 200")
        reader.read(int(re.search(rb"content-length: (\d+)", head)[1]))

    return post


def race(rivals, new_input, runs, warm_up=True, pause_seconds=0.2):
    """Seconds of each run of each rival. They take turns on each new input, so that noise hits them alike."""
    seconds = {name: [] for name in rivals}
    for _ in range(runs + warm_up):
        given = new_input()
        for name, rival in rivals.items():
            time.sleep(pause_seconds)  # Until the last one's threads have stopped spinning.
            started = time.perf_counter()
            rival(given)
            seconds[name].append(time.perf_counter() - started)
    return {name: times[-runs:] for name, times in seconds.items()}


def median_ms(times):
    return f"{statistics.median(times) * 1000:,.0f} ms"


def speedup(times, peer_times):
    return statistics.median(peer / ours for ours, peer in zip(times, peer_times, strict=True))
