"""Whether merging rows pays on this CPU: `python -m benchmarks.merging`."""

from functools import partial

from tokenizers import Tokenizer

import sr_packs
from benchmarks import harness, workload

ROWS = 8


def measure(model, state_tokens, runs):
    tokenizer = Tokenizer.from_file(str(model.folder / "tokenizer.json"))

    def new_requests():
        return [workload.ticket(tokenizer, state_tokens) for _ in range(ROWS)]

    def rows_of(states):
        return [model.prepare(state, workload.questions(1)).rows[0] for state in states]

    def run(size, states):
        rows = rows_of(states)
        for start in range(0, ROWS, size):
            model.forward(rows[start : start + size])

    seconds = harness.race({size: partial(run, size) for size in (1, 2, 4, 8)}, new_requests, runs)
    gains = " | ".join(f"{harness.speedup(seconds[size], seconds[1]):.2f}x" for size in (2, 4, 8))
    print(f"| {model.manifest.name} | {rows_of(new_requests())[0].tokens} | {gains} |", flush=True)


def main():
    flags = harness.parser(__doc__).parse_args()
    with harness.workspace(flags) as (scratch, checkpoint):
        print("| Model | Tokens a row | 2 rows a pass | 4 | 8 |\n| --- | ---: | ---: | ---: | ---: |")
        for source, lengths in ((checkpoint, (15, 150)), ("google/flan-t5-base", (15, 200))):
            harness.export(source, scratch / "pack")
            model = sr_packs.load(scratch / "pack", threads=flags.threads)
            for state_tokens in lengths:
                measure(model, state_tokens, flags.runs)


if __name__ == "__main__":
    main()
