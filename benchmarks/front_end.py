"""What the front end adds to a call, beside making it directly: `python -m benchmarks.front_end`."""

import os
import statistics
import tempfile
import time
from pathlib import Path

import transformers

from benchmarks import harness, workload
from tests.fronting import chat_backend, decision, front_end, provider
from tests.samples import MINILM
from tests.serving import serve
from tests.standins.encoders import labelled

CALLS = 40  # In a row, before the next rival's turn.
FRESH = ("--result-cache-entries", 0)


def medians(rivals, runs):
    """Milliseconds a call."""
    seconds = {name: [] for name in rivals}
    for _ in range(3 * runs):
        texts = workload.prose(CALLS, lambda: 8)
        for name, rival in rivals.items():
            for text in texts:
                started = time.perf_counter()
                rival(text)
                seconds[name].append(time.perf_counter() - started)
    return [statistics.median(times[CALLS:]) * 1000 for times in seconds.values()]


def minilm_as_nli(folder):
    """MiniLM's weights under a random head, so that it answers questions."""
    labels = labelled(["entailment", "not_entailment"])
    transformers.AutoModelForSequenceClassification.from_pretrained(MINILM, **labels).save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(MINILM).save_pretrained(folder)
    return folder


def engine(flags, pack):
    def asking(url):
        post = harness.bare_client(url, "/v1/systemone")
        return lambda text: post({"state": text, "questions": {"q": {"type": "noul", "instructions": "It is urgent."}}})

    # The same number of threads as the managed worker gets.
    with (
        serve(pack, "--threads", max(flags.threads // 2, 1), *FRESH) as worker,
        front_end(None, pack, "-e", "--threads", flags.threads) as front,
    ):
        direct, fronted = medians({"direct": asking(worker.url), "fronted": asking(front.url)}, flags.runs)
    print(f"A question: {direct:.2f} ms directly, {fronted:.2f} ms through the front end, {fronted / direct - 1:+.0%}")


def router(flags, pack):
    def chatting(url, model):
        post = harness.bare_client(url, "/v1/chat/completions")
        return lambda text: post({"model": model, "messages": [{"role": "user", "content": text}]})

    signals = {
        "keyword": {"keywords": [{"name": "r", "keywords": ["refund", "money back", "the"]}]},
        "embedding": {"embeddings": [{"name": "r", "threshold": 0.3, "candidates": workload.prose(20, lambda: 8)}]},
    }
    with chat_backend() as backend:
        config = {
            "providers": {"defaults": {"model": "m"}, "models": [provider("m", backend)]},
            "entrypoints": [{"model_names": [kind], "recipe": kind, "default": kind == "keyword"} for kind in signals],
            "recipes": [
                {"name": kind, "signals": own, "decisions": [decision("d", f"{kind}:r", "m")]}
                for kind, own in signals.items()
            ],
            "global": {"model_catalog": {"deployments": {"vela-embedding": {"artifact": str(pack)}}}},
        }
        with (
            serve(pack, "--threads", max(flags.threads // 2, 1), *FRESH) as worker,
            front_end(config, "--threads", flags.threads) as front,
        ):
            embed = harness.bare_client(worker.url, "/v1/embeddings")
            rivals = {
                "direct": chatting(f"http://{backend.address}", "m"),
                "model": lambda text: embed({"input": text}),
            }
            direct, model, keyword, embedding = medians(
                rivals | {kind: chatting(front.url, kind) for kind in signals}, flags.runs
            )
            print(f"The front end's RSS: {harness.peak_rss(front.process.pid) / 2**20:.0f} MiB")
    added = embedding - direct
    print(
        f"A chat back end: {direct:.2f} ms. A keyword route adds {keyword - direct:.2f} ms, for {keyword / direct:.1f}x"
    )
    print(f"An embedding route adds {added:.2f} ms, {added / model:.2f}x its worker's {model:.2f} ms")


def beside_checkout(flags):
    """A keyword route through this tree's front end and another's, taking turns."""
    roots = os.pathsep.join(str(flags.beside / root) for root in ("providers", "packs", "service"))
    signals = {"keywords": [{"name": "r", "keywords": ["refund", "money back", "the"]}]}
    history = [{"role": role, "content": "An earlier turn. " * 20} for role in ("user", "assistant") * 10]

    def chatting(url, earlier):
        post = harness.bare_client(url, "/v1/chat/completions")
        return lambda text: post({"model": "auto", "messages": [*earlier, {"role": "user", "content": text}]})

    with chat_backend() as backend:
        config = {
            "providers": {"defaults": {"model": "m"}, "models": [provider("m", backend)]},
            "recipes": [{"name": "r", "signals": signals, "decisions": [decision("d", "keyword:r", "m")]}],
        }
        with front_end(config) as ours, front_end(config, environment=os.environ | {"PYTHONPATH": roots}) as theirs:
            for earlier in ([], history):
                rivals = {front.url: chatting(front.url, earlier) for front in (ours, theirs)}
                here, there = medians(rivals, 3 * flags.runs)
                print(f"{len(earlier) + 1} messages: {here:.2f} ms here, {there:.2f} ms there, {here / there:.2f}x")


def main():
    parser = harness.parser(__doc__, checkpoint=False)
    parser.add_argument("--beside", type=Path, metavar="DIR", help="compare a keyword route with another checkout's")
    flags = parser.parse_args()
    harness.describe_machine(flags)
    if flags.beside:
        beside_checkout(flags)
        return
    transformers.logging.set_verbosity_error()
    with tempfile.TemporaryDirectory(prefix="sr-onnx-benchmark-") as scratch:
        harness.export(minilm_as_nli(Path(scratch, "nli")), questions := Path(scratch, "questions"))
        harness.export(MINILM, embedder := Path(scratch, "embedder"))
        engine(flags, questions)
        router(flags, embedder)


if __name__ == "__main__":
    main()
