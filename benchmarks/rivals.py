"""One runtime in a process of its own, so that its peak memory is its own and its imports are all that it holds."""

import json
import pickle
import re
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

Request = dict[str, Any]

_SORTED_BATCH = 8


class Timing(NamedTuple):
    seconds: float
    tokens: int  # Those read, and those generated.
    peak_rss: int


Rival = Callable[[Request], Timing]


def ask(model: Any, request: Request) -> int:
    """Answer a request through a pack's public call, and return how many tokens that took."""
    from sr_packs import SamplingParams

    if "questions" in request:
        return model.system_one(state=request["state"], questions=request["questions"])["usage"]["input_tokens"]
    if "batches" in request:
        return sum(model.embed(texts)["usage"]["total_tokens"] for texts in request["batches"])
    # The penalty keeps any token from recurring, so no n-gram offers a draft and every token costs a step.
    params = SamplingParams(temperature=0, repetition_penalty=100, max_tokens=request["new_tokens"], ignore_eos=True)
    return model.generate(request["prompt"], params)["usage"]["total_tokens"]


def _timed(answer: Callable[[Request], int]) -> Rival:
    def rival(request: Request) -> Timing:
        started = time.perf_counter()
        tokens = answer(request)
        seconds = time.perf_counter() - started
        # `ru_maxrss` would start from the parent's peak.
        peak_kib = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
        return Timing(seconds, tokens, int(peak_kib) * 1024)

    return rival


def ours(threads: int, pack: Path) -> Rival:
    import sr_packs

    model = sr_packs.load(pack, threads=threads, device="cpu")
    return _timed(lambda request: ask(model, request))


def ctranslate2(threads: int, folder: Path) -> Rival:
    # Its converters import these where they are installed, and they would count as its memory.
    sys.modules.update(dict.fromkeys(("torch", "transformers")))
    import numpy as np
    from ctranslate2 import Encoder
    from tokenizers import Tokenizer

    encoder = Encoder(str(folder), compute_type="int8", intra_threads=threads)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(256)

    def embed(texts: list[str]) -> int:
        rows = sorted((encoding.ids for encoding in tokenizer.encode_batch_fast(texts)), key=len)
        for start in range(0, len(rows), _SORTED_BATCH):
            batch = rows[start : start + _SORTED_BATCH]
            states = np.asarray(encoder.forward_batch(batch).last_hidden_state)
            means = np.stack([state[: len(row)].mean(0) for state, row in zip(states, batch, strict=True)])
            (means / np.linalg.norm(means, axis=1, keepdims=True)).tolist()
        return sum(map(len, rows))

    return _timed(lambda request: sum(map(embed, request["batches"])))


def llama_bench(threads: int, program: Path, model: Path, prompt_tokens: int, steps: int) -> Rival:
    """It makes up its own tokens and times itself after a warm-up, without loading, tokenizing or sampling."""
    command = [program, "-m", model, "-t", threads, "-p", prompt_tokens, "-n", steps, "-r", 1, "-ngl", 0, "-o", "json"]

    def rival(_: Request) -> Timing:
        (result,) = json.loads(subprocess.check_output(list(map(str, command))))
        peak_kib = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
        return Timing(result["avg_ns"] / 1e9, prompt_tokens + steps, peak_kib * 1024)

    return rival


@contextmanager
def start(load: Callable[..., Rival], *arguments: Any) -> Iterator[Rival]:
    """`load(*arguments)` in a fresh process. `multiprocessing` would import the whole benchmark there."""
    command = [sys.executable, "-c", f"import {__name__}; {__name__}.serve()"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:

        def call(message: Any) -> Any:
            pickle.dump(message, child.stdin)
            child.stdin.flush()
            if not child.stdout.peek(1):
                raise SystemExit(f"{load.__name__} stopped; its error is above")
            return pickle.load(child.stdout)

        call((load, arguments))
        yield call


def serve() -> None:
    requests = sys.stdin.buffer
    replies = sys.stdout.buffer
    sys.stdout = sys.stderr

    def reply(message: Timing | None) -> None:
        pickle.dump(message, replies)
        replies.flush()

    load, arguments = pickle.load(requests)
    rival = load(*arguments)
    reply(None)
    while requests.peek(1):
        reply(rival(pickle.load(requests)))
