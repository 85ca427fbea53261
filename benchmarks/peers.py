"""Beside llama.cpp and CTranslate2, in turn on the same threads: `python -m benchmarks.peers d3|chat|encoder`.

Needs `pip install ctranslate2 gguf`. d3 and chat also need llama.cpp built for this CPU, because a generic build steps
half as fast. In its source, which is also `vendor/llama.cpp` in PyPI's source package of llama-cpp-python:

    cmake -B build -DCMAKE_BUILD_TYPE=Release -DGGML_NATIVE=ON -DLLAMA_OPENSSL=OFF
    cmake --build build -j 2 --target llama-bench llama-quantize

Then give `--llama-cpp build/bin`.
"""

import argparse
import json
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from benchmarks import gguf_files, harness, operators, rivals, workload
from benchmarks.rivals import Request, Timing
from tests.samples import MINILM, SMOL

QUESTION_TOKENS = 435
PROMPT_TOKENS = 400
STEPS = 64
SINGLES = 50  # Short texts in one timed run, a call each.
PROFILED_CALLS = 4  # The profiler writes an event for each node, and a step has thousands.
GGUF_KINDS = {"float32": "Q8_0", "int8": "Q8_0", "int4": "Q4_0"}


@dataclass
class Work:
    title: str
    new_request: Callable[[int], Request]  # Of this many calls.
    packs: dict[str, Path]  # By precision.
    peers: dict[str, tuple[str, tuple[Any, ...]]]  # By our precision: its peer's name, and what `rivals.start` takes.
    calls: int = 1  # The steps or short texts in a timed request. Figures are for one of them.


def find_packs(flags: argparse.Namespace, model: str, source: Callable[[], Any], *precisions: str) -> dict[str, Path]:
    """A model's packs by precision. Those that are missing are exported."""
    packs = {}
    for precision in flags.precision or precisions:
        name = f"{model}-{precision}"
        packs[precision] = pack = Path(flags.packs.format(name)) if flags.packs else flags.work / name
        if not pack.exists():
            harness.export(source(), pack, f"--precision={precision}", *["--accept-drift"] * (precision != "float32"))
    return packs


def llama_cpp(
    flags: argparse.Namespace, model: str, write: Callable[[Path], None], precision: str, prompt: int, steps: int
) -> tuple[str, tuple[Any, ...]]:
    kind = GGUF_KINDS[precision]
    path = gguf_files.quantized(flags.work / model, kind, flags.llama_cpp, write)
    program = flags.llama_cpp / "llama-bench"
    return f"llama.cpp {kind}", (rivals.llama_bench, flags.threads, program, path, prompt, steps)


def d3(flags: argparse.Namespace) -> list[Work]:
    def checkpoint() -> Path:
        stand_in = flags.work / "d3-edge"
        return flags.checkpoint or (stand_in if stand_in.exists() else harness.write_stand_in(stand_in))

    def write(path: Path) -> None:
        gguf_files.write_d3(json.loads((checkpoint() / "config.json").read_bytes())["text_config"], path)

    def question(ticket_tokens: int) -> Request:
        return {"state": workload.ticket(tokenizer, ticket_tokens), "questions": workload.questions(1)}

    packs = find_packs(flags, "d3", checkpoint, "int8", "float32")
    pack = next(iter(packs.values()))
    tokenizer = Tokenizer.from_file(str(pack / "tokenizer.json"))
    with rivals.start(rivals.ours, flags.threads, pack) as model:
        template_tokens = model(question(10)).tokens - 10
    name = flags.checkpoint.name if flags.checkpoint else "d3-edge"
    peers = {precision: llama_cpp(flags, name, write, precision, QUESTION_TOKENS, 0) for precision in packs}
    return [Work(f"{name}, one question", lambda _: question(QUESTION_TOKENS - template_tokens), packs, peers)]


def chat(flags: argparse.Namespace) -> list[Work]:
    def write(path: Path) -> None:
        gguf_files.write_llama(json.loads(Path(hf_hub_download(SMOL, "config.json")).read_bytes()), path)

    def completion(prompt_tokens: int, new_tokens: int) -> Request:
        # Random tokens, so that no prefix is reused.
        return {"prompt": workload.RNG.sample(range(100, 40_000), prompt_tokens), "new_tokens": new_tokens}

    def peers(prompt: int, steps: int) -> dict[str, tuple[str, tuple[Any, ...]]]:
        return {precision: llama_cpp(flags, "smol", write, precision, prompt, steps) for precision in packs}

    packs = find_packs(flags, "smol", lambda: SMOL, "int8", "int4")
    return [
        # After a prompt of one token, each new token is one step of one row, as in `llama-bench -n`.
        Work("SmolLM2-135M, a step", partial(completion, 1), packs, peers(0, STEPS), STEPS),
        Work("SmolLM2-135M, a prompt", partial(completion, PROMPT_TOKENS), packs, peers(PROMPT_TOKENS, 0)),
    ]


def encoder(flags: argparse.Namespace) -> list[Work]:
    def singles(count: int) -> Request:
        return {"batches": [[text] for text in workload.prose(count, lambda: 8)]}

    def mixed(_: int) -> Request:
        return {"batches": [workload.prose(256, lambda: min(3 + int(workload.RNG.expovariate(1 / 36)), 130))]}

    folder = flags.work / "mini-ctranslate2"
    if not (folder / "tokenizer.json").exists():
        from ctranslate2.converters import TransformersConverter

        TransformersConverter(MINILM).convert(str(folder), quantization="int8", force=True)
        shutil.copyfile(hf_hub_download(MINILM, "tokenizer.json"), folder / "tokenizer.json")
    packs = find_packs(flags, "mini", lambda: MINILM, "int8")
    peers = dict.fromkeys(packs, ("CTranslate2 int8", (rivals.ctranslate2, flags.threads, folder)))
    return [
        Work("MiniLM, one text of 8 words", singles, packs, peers, SINGLES),
        Work("MiniLM, 256 texts", mixed, packs, peers),
    ]


def race(work: Work, threads: int, runs: int) -> dict[str, list[Timing]]:
    """As `harness.race`, but by each rival's own clock, which leaves out starting a program."""
    entrants = {precision: (rivals.ours, threads, pack) for precision, pack in work.packs.items()}
    entrants |= dict(work.peers.values())
    timings: dict[str, list[Timing]] = {name: [] for name in entrants}
    with ExitStack() as stack:
        started = {name: stack.enter_context(rivals.start(*entrant)) for name, entrant in entrants.items()}
        for _ in range(1 + runs):
            request = work.new_request(work.calls)
            for name, rival in started.items():
                time.sleep(0.2)  # Until the last one's threads have stopped spinning.
                timings[name].append(rival(request))
    return {name: after_warm_up for name, (_, *after_warm_up) in timings.items()}


def report(work: Work, timings: dict[str, list[Timing]]) -> None:
    def cost(name: str) -> str:
        milliseconds = statistics.median(timing.seconds for timing in timings[name]) * 1000 / work.calls
        return f"{milliseconds:,.2f} | {timings[name][-1].peak_rss / harness.GIB:.2f} GiB"

    for precision, (peer, _) in work.peers.items():
        pairs = zip(timings[precision], timings[peer], strict=True)
        ratios = [theirs.seconds / ours.seconds for ours, theirs in pairs]
        speed = f"{statistics.median(ratios):.2f}x | {min(ratios):.2f} to {max(ratios):.2f}"
        tokens = statistics.median(timing.tokens for timing in timings[precision]) / work.calls
        cells = [work.title, f"{tokens:,.0f}", precision, cost(precision), peer, cost(peer), speed]
        print(f"| {' | '.join(cells)} |", flush=True)


def profile(work: Work, threads: int) -> None:
    calls = min(work.calls, PROFILED_CALLS)
    for precision, pack in work.packs.items():
        shares = operators.profile(pack, threads, lambda model: rivals.ask(model, work.new_request(calls)), runs=1)
        repeats = f", {calls} times" if calls > 1 else ""
        print(f"\n{work.title}{repeats}, {precision}: {shares}", flush=True)


def main() -> None:
    kinds = {"d3": d3, "chat": chat, "encoder": encoder}
    parser = harness.parser(__doc__)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.set_defaults(threads=2)
    add = parser.add_argument
    add("kind", choices=kinds)
    add("--llama-cpp", type=Path, metavar="DIR", help="the folder with llama-bench and llama-quantize")
    add("--work", type=Path, metavar="DIR", help="keep packs and the peers' files here, and reuse them next time")
    add("--packs", metavar="PATTERN", help="where packs are; {} stands for a name like d3-int8, smol-int4 or mini-int8")
    add("--precision", action="append", choices=GGUF_KINDS, help="measure only this one; may be repeated")
    add("--profile", action="store_true", help="also give each operator's share of our time")
    flags = parser.parse_args()
    if flags.kind != "encoder" and not (flags.llama_cpp and (flags.llama_cpp / "llama-bench").exists()):
        parser.error(f"{flags.kind} needs --llama-cpp, a folder with llama-bench; --help says how to build it")
    if flags.packs and "{}" not in flags.packs:
        parser.error(f"--packs is {flags.packs}; put {{}} where a pack's name goes, as in 'packs/{{}}'")

    harness.describe_machine(flags, *["ctranslate2"] * (flags.kind == "encoder"))
    with tempfile.TemporaryDirectory(prefix="sr-onnx-benchmark-") as scratch:
        flags.work = flags.work or Path(scratch)
        flags.work.mkdir(parents=True, exist_ok=True)
        works = kinds[flags.kind](flags)
        print("\n| Work | Tokens | Ours | ms | Peak RSS | Peer | ms | Peak RSS | Speed | Range |")
        print("| --- | ---: | --- | ---: | ---: | --- | ---: | ---: | ---: | ---: |")
        for work in works:
            report(work, race(work, flags.threads, flags.runs))
        for work in works if flags.profile else ():
            profile(work, flags.threads)


if __name__ == "__main__":
    main()
