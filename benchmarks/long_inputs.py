"""What a long input adds to a worker's memory: `python -m benchmarks.long_inputs [--tokens 8192 32768]`."""

import time

from tokenizers import Tokenizer

from benchmarks import harness, workload
from benchmarks.harness import GIB
from tests.serving import serve

FRAME_TOKENS = 128  # Room for the prompt around the state.


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--tokens", type=int, nargs="+", default=[8192])
    flags = parser.parse_args()
    with harness.workspace(flags) as (scratch, checkpoint):
        harness.export(checkpoint, scratch / "pack")
        tokenizer = Tokenizer.from_file(str(checkpoint / "tokenizer.json"))
        requests = {"1280x1280 image": {"state": "A photo.", "images": [workload.photo(1280, 1280)]}}
        requests |= {f"text {n}": {"state": workload.ticket(tokenizer, n - FRAME_TOKENS)} for n in flags.tokens}
        print("| Input | Tokens | Time | Added | Peak RSS |\n| --- | ---: | ---: | ---: | ---: |")
        for name, request in requests.items():
            with serve(
                scratch / "pack", "--threads", flags.threads, "--max-model-len", max(8192, *flags.tokens)
            ) as server:
                before, started = harness.peak_rss(server.process.pid), time.perf_counter()
                reply = server.http.post(
                    "/v1/systemone", json=request | {"questions": workload.questions(1)}, timeout=None
                )
                seconds, peak = time.perf_counter() - started, harness.peak_rss(server.process.pid)
                tokens = reply.raise_for_status().json()["usage"]["input_tokens"]
                added = (peak - before) / GIB
                print(f"| {name} | {tokens:,} | {seconds:.0f} s | {added:.2f} GiB | {peak / GIB:.2f} GiB |", flush=True)


if __name__ == "__main__":
    main()
