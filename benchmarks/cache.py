"""The response cache's speed, and its hits and false hits through a router: `python -m benchmarks.cache`."""

import asyncio
import statistics
import sys
import time
import tomllib
import tracemalloc
from collections import Counter
from pathlib import Path

import numpy as np
import yaml

from benchmarks import harness
from sr_router.cache import fingerprint, wording
from sr_router.cache.config import StoreConfig
from sr_router.cache.store import Entry, open_store
from tests.fronting import chat_backend, front_end, provider
from tests.samples import MINILM, ROOT

PAIRS = {
    half: tomllib.loads(Path(__file__).with_name(file).read_text())
    for half, file in (("tuning", "cache_pairs.toml"), ("held out", "cache_pairs_held_out.toml"))
}
POLICY = (
    "You are the assistant of a shop. Answer briefly and politely, and never invent a price. "
    "Orders leave our warehouse on working days, and a courier brings them to the door. "
    "Damaged goods are replaced at our own cost once we have seen a photograph. "
)
TEMPLATES = [
    "Answer in one line: {}",
    POLICY + "\nQuestion: {}",
    "{}\n\n" + POLICY,
    POLICY * 6 + "\n<question>{}</question>\n" + POLICY * 6,  # More than MiniLM reads at once.
]


async def look_ups(entries, width):
    """All entries are in one partition, which is the worst case."""
    random, store = np.random.default_rng(0), open_store(StoreConfig(max_entries=entries, max_bytes=2**30))
    vectors = random.standard_normal((entries, width), np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    tracemalloc.start()
    for index, vector in enumerate(vectors):
        await store.put(Entry(str(index), "p", "", b"", "", 0, np.inf), vector)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    ours, plain, found = [], [], 0
    for index in range(0, entries, entries // 200):
        query = 0.8 * vectors[index] + 0.6 * vectors[index - 1]
        started = time.perf_counter()
        found += (await store.nearest("p", query, 3))[0][0].key == str(index)
        ours.append((middle := time.perf_counter()) - started)
        np.argmax(vectors @ query)
        plain.append(time.perf_counter() - middle)
    print(
        f"{entries:,} entries of {width}: {held / 2**20:.1f} MiB, {statistics.median(ours) * 1000:.1f} ms, "
        f"{harness.speedup(ours, plain):.1f}x a plain product; "
        f"{found / len(ours):.0%} of neighbours at a cosine of 0.8 found"
    )


def long_queries(characters, runs):
    """The router's own work on a paraphrase in the middle of a passage: a fingerprint and three comparisons."""
    half = " ".join(f"Clause {number} of the contract covers part p{number}." for number in range(characters))
    half = half[: characters // 2].rpartition(".")[0] + "."
    first, second = (f"{half}\nHow {verb} I reset my password?\n{half}" for verb in ("do", "can"))

    def work():
        started = time.perf_counter()
        fingerprint.of(second, 384)
        assert all(wording.compare(first, second) for _ in range(3))
        return time.perf_counter() - started

    seconds = statistics.median(work() for _ in range(runs))
    tracemalloc.start()
    work()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    print(f"A query of {characters:,} characters: {seconds * 1000:.1f} ms, {peak / 2**20:.2f} MiB at the peak")


def example_match():
    """The `semantic.match` of `examples/router.yaml`."""
    (line,) = [line for line in (ROOT / "examples/router.yaml").read_text().splitlines() if "min_similarity" in line]
    return yaml.safe_load(line)["configuration"]["semantic"]["match"]


def cases(half):
    """Each pair with its kind: once bare, and once inside one of the templates."""
    for kind, pairs in PAIRS[half].items():
        for index, pair in enumerate(pairs):
            yield "bare", kind, pair
            yield "in a template", kind, [TEMPLATES[index % len(TEMPLATES)].format(text) for text in pair]


def print_rates(front, name, half):
    asked, hits = Counter(), Counter()
    for index, (form, kind, pair) in enumerate(cases(half)):
        # Each pair has a partition of its own.
        _, second = [front.chat(text, name, user=f"{half} {index}") for text in pair]
        is_hit = second.headers["x-vsr-response-path"] == "cache"
        asked[form, kind == "same"] += 1
        hits[form, kind == "same"] += is_hit
        if is_hit and kind != "same":
            print(f"A false hit ({kind}, {form}): {wording.compare(*pair)}", file=sys.stderr)
    for form in ("bare", "in a template"):
        keys = [(form, True), (form, False)]
        shares = [f"{hits[key]} of {asked[key]} ({hits[key] / asked[key]:.0%})" for key in keys]
        print(f"| {name} | {half}, {form} | {' | '.join(shares)} |", flush=True)


def rates(embedder, judge):
    matches = {"examples": example_match()}
    deployments = {"vela-embedding": {"artifact": embedder}}
    if judge:
        matches["judged"] = example_match() | {"judge": {"on_error": "fail"}}
        deployments["primary"] = {"artifact": judge}
    recipes = [
        {
            "name": name,
            "plugins": [{"type": "response_cache", "configuration": {"scope": "global", "semantic": {"match": match}}}],
        }
        for name, match in matches.items()
    ]
    with chat_backend() as backend:
        config = {
            "providers": {"defaults": {"model": "m"}, "models": [provider("m", backend)]},
            "entrypoints": [{"model_names": [name], "recipe": name, "default": name == "examples"} for name in matches],
            "recipes": recipes,
            "global": {"model_catalog": {"deployments": deployments}},
        }
        with front_end(config) as front:
            print("| Match | Pairs | Hits | False hits |\n| --- | --- | ---: | ---: |")
            for name in matches:
                for half in PAIRS:
                    print_rates(front, name, half)


def main():
    parser = harness.parser(__doc__, checkpoint=False)
    parser.add_argument("--embedder", default=MINILM)
    parser.add_argument("--judge", help="also measure with this judge, such as google/flan-t5-base")
    parser.add_argument("--timings-only", action="store_true")
    flags = parser.parse_args()
    harness.describe_machine(flags)
    for entries in (1000, 10_000, 100_000):
        asyncio.run(look_ups(entries, 384))
    for characters in (1000, 10_000, 100_000):
        long_queries(characters, flags.runs)
    if not flags.timings_only:
        rates(flags.embedder, flags.judge)


if __name__ == "__main__":
    main()
