"""A worker's memory over 5,000 requests of mixed length: `python -m benchmarks.soak`."""

import random
import re
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import harness
from tests.samples import MINILM, words
from tests.serving import serve

STEPS = 10


def main():
    parser = harness.parser(__doc__, checkpoint=False)
    parser.add_argument("--requests", type=int, default=5000)
    flags = parser.parse_args()
    harness.describe_machine(flags)
    with tempfile.TemporaryDirectory(prefix="sr-onnx-benchmark-") as scratch:
        harness.export(MINILM, pack := Path(scratch, "pack"))
        # The cache is small enough to fill early, so that its growth is not taken for a leak.
        arguments = ("--threads", flags.threads, "--max-model-len", 512, "--result-cache-entries", 256)
        with serve(pack, *arguments) as server, ThreadPoolExecutor(4) as clients:

            def ask(seed):
                rng = random.Random(seed)
                texts = [words(int(510 ** rng.random()), rng.random()) for _ in range(rng.choice((1, 1, 1, 3)))]
                server.http.post("/v1/embeddings", json={"input": texts}).raise_for_status()

            print("| Requests | RSS |\n| ---: | ---: |")
            step = flags.requests // STEPS
            for start in range(0, step * STEPS, step):
                list(clients.map(ask, range(start, start + step)))
                rss = int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1])
                print(f"| {start + step:,} | {rss / 1024:.0f} MiB |", flush=True)


if __name__ == "__main__":
    main()
