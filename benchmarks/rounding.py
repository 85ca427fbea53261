"""How far int8 moves a decision model's answers to real messages, by rounding: `python -m benchmarks.rounding`."""

import csv
import random
import tempfile
import time
from pathlib import Path

import numpy as np

import sr_packs
from benchmarks import harness

QUESTIONS = {
    "topic": {
        "type": "choice",
        "instructions": "What is this message about?",
        "criteria": dict.fromkeys(["cards", "transfers", "cash", "identity", "travel", "something else"]),
    },
    "problem": {"type": "noul", "instructions": "Does the sender report a problem?"},
    "urgency": {"type": "score", "instructions": "How urgent is it?", "criteria": ["low", "medium", "high"]},
}
ROUNDINGS = {"Nearest": ["--calibration", "none"], "GPTQ": []}


def requests(files, count):
    """Each message takes the next question in turn."""
    texts = []
    for path in files:
        with path.open(encoding="utf-8", newline="") as file:
            texts += [row["text"] for row in csv.DictReader(file)]
    questions = list(QUESTIONS.values())
    sample = random.Random(0).sample(texts, count)
    return [{"state": text, "questions": {"q": questions[n % len(questions)]}} for n, text in enumerate(sample)]


def answers(pack, asked, threads):
    model = sr_packs.load(pack, threads=threads)
    return [model.probabilities(request)[0] for request in asked]


def main():
    parser = harness.parser(__doc__, checkpoint=False)
    parser.add_argument("messages", type=Path, nargs="+", help="CSV files with a column named text")
    parser.add_argument("--model", default="google/flan-t5-base")
    parser.add_argument("--count", type=int, default=150)
    flags = parser.parse_args()
    harness.describe_machine(flags)
    asked = requests(flags.messages, flags.count)
    with tempfile.TemporaryDirectory() as scratch:
        pack = Path(scratch, "pack")
        harness.export(flags.model, pack)
        exact = answers(pack, asked, flags.threads)
        print("| Rounding | Equal decisions | Mean shift | Largest shift | Export | Its peak RSS |")
        for name, extra in ROUNDINGS.items():
            started = time.monotonic()
            peak = harness.export(flags.model, pack, "--precision", "int8", "--accept-drift", *extra)
            seconds = time.monotonic() - started
            pairs = list(zip(exact, answers(pack, asked, flags.threads), strict=True))
            equal = np.mean([a.argmax() == b.argmax() for a, b in pairs])
            shifts = [np.abs(a - b).max() for a, b in pairs]
            cells = f"{equal:.1%} | {np.mean(shifts):.4f} | {max(shifts):.3f} | {seconds:.0f} s"
            print(f"| {name} | {cells} | {peak / harness.GIB:.2f} GiB |", flush=True)


if __name__ == "__main__":
    main()
