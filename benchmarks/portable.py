"""Portable d3 packs on OpenVINO's CPU, in turns: `python -m benchmarks.portable PEER_PACK PACK`.

Run it where onnxruntime-openvino is installed. `--stand-in FOLDER`, in the development environment, writes a
checkpoint from which to export the packs: four layers of d3-edge's shape.
"""

import argparse
import multiprocessing
import random
import re
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from sr_packs.loading import load_folder
from sr_packs.model import LoadOptions
from sr_providers import Device, Runtime, devices, usable_cores

QUESTION = {"urgent": {"type": "noul", "instructions": "Is this urgent?"}}
LONG_TOKENS = 2048  # Past this, a run takes so long that a third of the runs will do.


def write_stand_in(folder):
    from tests.standins import d3  # It needs packages that OpenVINO's environment lacks.

    # One linear layer in the stem and one in the trunk; half of d3-edge's layers are linear too.
    d3.write_checkpoint(folder, d3.EDGE | {"vocab_size": 8192, "layer_types": [d3.L, d3.F, d3.L, d3.F]})


def openvino(fixed_shapes):
    provider = devices.providers()["openvino"]
    if fixed_shapes:
        usual = provider.options
        options = lambda *given: {**usual(*given), "disable_dynamic_shapes": "true"}  # noqa: E731
        provider = replace(provider, options=options, bucketed_units=".*")
    return Device(provider, "CPU")


class Rival:
    """One pack, in a process of its own, so that its memory and processor time are its own."""

    model = None

    @classmethod
    def load(cls, pack, flags):
        cls.model = load_folder(pack, Runtime(openvino(flags.fixed_shapes), flags.threads), LoadOptions())

    @classmethod
    def ask(cls, tokens, seed):
        """A question of exactly this many tokens, on a state that it has not seen."""
        frame = cls.model.prepare("I", QUESTION).rows[0].tokens - 1
        state = "I" + "".join(random.Random(seed).choices([" was", " late", " order"], k=tokens - frame - 1))
        return cls.model.system_one(state=state, questions=QUESTION)["usage"]["input_tokens"]


def timed(work, *arguments):
    """The result, and the seconds by the clock and on the processor."""
    clock, processor = time.perf_counter(), time.process_time()
    result = work(*arguments)
    return result, time.perf_counter() - clock, time.process_time() - processor


def peak_gib():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 2**20


def megabytes(pack, pattern):
    return sum(file.stat().st_size for file in pack.glob(pattern)) / 1e6


def compare(flags, pools):
    print("| Pack | Graphs | Whole | Load | On the processor |\n| --- |" + " ---: |" * 4)
    for pack, pool in zip(flags.packs, pools, strict=True):
        _, clock, processor = pool.submit(timed, Rival.load, pack, flags).result()
        sizes = f"{megabytes(pack, '*.onnx'):.2f} MB | {megabytes(pack, '*'):.0f} MB"
        print(f"| {pack.name} | {sizes} | {clock:.1f} s | {processor:.1f} s |", flush=True)

    print(
        "\n| Tokens | Pack | First run, on the processor | Later runs | Speed | On the processor | Speed | Peak RSS |"
    )
    print("| ---: | --- |" + " ---: |" * 6)
    for tokens in flags.tokens:
        runs = flags.runs if tokens <= LONG_TOKENS else max(1, flags.runs // 3)
        turns = [[pool.submit(timed, Rival.ask, tokens, seed).result() for pool in pools] for seed in range(runs + 1)]
        for index, (pack, pool) in enumerate(zip(flags.packs, pools, strict=True)):
            counted, _, first = turns[0][index]
            cells = [f"{counted:,}", pack.name, f"{first:.2f} s"]
            for measure in (1, 2):
                seconds = statistics.median(turn[index][measure] for turn in turns[1:])
                speed = statistics.median(turn[0][measure] / turn[index][measure] for turn in turns[1:])
                cells += [f"{seconds:.2f} s", f"{speed:.2f}x"]
            print(f"| {' | '.join(cells)} | {pool.submit(peak_gib).result():.1f} GiB |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("packs", type=Path, nargs="*", help="speeds are relative to the first")
    parser.add_argument("--stand-in", type=Path, metavar="FOLDER")
    parser.add_argument("--tokens", type=int, nargs="+", default=[200, 400, 2048, 8192])
    parser.add_argument("--fixed-shapes", action="store_true", help="compile for each length bucket, as on an NPU")
    parser.add_argument("--threads", type=int, default=usable_cores()[0])
    parser.add_argument("--runs", type=int, default=9)
    flags = parser.parse_args()
    if flags.stand_in:
        write_stand_in(flags.stand_in)
        return
    if not flags.packs:
        parser.error("name the packs to compare")
    with ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        compare(flags, [stack.enter_context(ProcessPoolExecutor(1, spawn)) for _ in flags.packs])


if __name__ == "__main__":
    main()
