"""Packs that `sr-learn` makes from Banking77 and CLINC150, on their test splits.

python -m benchmarks.learning --data FOLDER
"""

import csv
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

import sr_packs
from benchmarks import harness
from sr_eval.statistics import compute_calibration
from sr_learn.embedding import DEFAULT_EMBEDDER, TextEncoder

SETS = {
    "banking77-10": "banking77/train_10.csv",
    "clinc150-10": "clinc150/train_10.csv",
    "banking77": "banking77/train.csv",
}
TIMED_TEXTS = 500


def read(file):
    with file.open(newline="", encoding="utf-8") as opened:
        header, *rows = csv.reader(opened)
    return header[1], [text for text, _ in rows], np.array([label for _, label in rows])


def learn(file, pack, flags):
    """Seconds and peak bytes of the command. The child reads its own peak, as in `harness.export`."""
    code = (
        "import sys, sr_learn.cli; status = sr_learn.cli.main(); "
        "print(open('/proc/self/status').read()); sys.exit(status)"
    )
    options = ["--label-column", read(file)[0], "--embedder", flags.embedder, "--threads", str(flags.threads)]
    started = time.perf_counter()
    command = [sys.executable, "-c", code, file, "--output", pack, *options]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return time.perf_counter() - started, harness._peak(output)


def classify(model, texts):
    batches = (texts[start : start + 256] for start in range(0, len(texts), 256))
    results = [result for batch in batches for result in model.classify(batch)["results"]]
    return {field: np.array([result[field] for result in results]) for field in results[0]}


def out_of_scope(model, known, file):
    strangers = classify(model, read(file)[1])
    caught = (strangers["familiarity"] < np.quantile(known["familiarity"], 0.1)).mean()
    print(f"  out of scope: {caught:.1%} caught when the least familiar 10% of the others are given up")
    print(
        f"  `unfamiliar`: {strangers['unfamiliar'].mean():.1%} of those, {known['unfamiliar'].mean():.1%} of the others"
    )


def first_tier(model, results, texts, labels, flags):
    by_ngrams = results["answered_by"] == "ngrams"
    # The same heads with the first tier off, which is the pack that --no-first-tier writes.
    plain = sr_packs.load(model.folder, threads=flags.threads)
    plain._by_first_tier = lambda _: None
    answers = results["label"].astype(object)
    answers[by_ngrams] = classify(plain, np.array(texts)[by_ngrams].tolist())["label"]
    print(f"  n-grams answer {by_ngrams.mean():.1%}; without them, accuracy is {(answers == labels).mean():.2%}")

    rivals = {"pack": model.classify, "embedder": TextEncoder(flags.embedder, flags.threads).model.embed}
    sample = np.random.default_rng(0).choice(texts, TIMED_TEXTS, replace=False)
    clock = time.thread_time if flags.threads == 1 else time.perf_counter  # The first leaves out other programs.
    seconds = defaultdict(list)
    for block in np.split(sample, 10):  # They take turns, so that noise hits them alike.
        for name, rival in rivals.items():
            time.sleep(0.2)  # Until the last one's threads have stopped spinning.
            for text in block.tolist():
                started = clock()
                rival(text)
                seconds[name].append(clock() - started)
    ours, theirs = (statistics.median(seconds[name]) * 1000 for name in rivals)
    print(f"  median text: {ours:.2f} ms, and {theirs:.2f} ms for the embedder alone ({theirs / ours:.1f} times)")


def measure(name, pack, flags):
    file = flags.data / SETS[name]
    busy = os.times().children_user + os.times().children_system
    seconds, peak = learn(file, pack, flags)
    busy = os.times().children_user + os.times().children_system - busy
    model = sr_packs.load(pack, threads=flags.threads)
    _, texts, labels = read(file.with_name("test.csv"))
    results = classify(model, texts)
    right = results["label"] == labels
    error = compute_calibration(results["probabilities"].max(axis=1), right).expected_error
    print(f"{name}: accuracy {right.mean():.2%}, calibration error {error:.1%}")
    print(f"  learned in {seconds:.0f} s ({busy:.0f} s of processor time) and {peak / harness.GIB:.2f} GiB")
    if (strangers := file.with_name("out_of_scope.csv")).exists():
        out_of_scope(model, results, strangers)
    if name == "banking77":
        first_tier(model, results, texts, labels, flags)


def main():
    parser = harness.parser(__doc__, checkpoint=False)
    parser.add_argument("--data", type=Path, required=True, help=f"holds {', '.join(SETS.values())} and each test.csv")
    parser.add_argument("--embedder", default=DEFAULT_EMBEDDER)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    flags = parser.parse_args()
    harness.describe_machine(flags)
    TextEncoder(flags.embedder, flags.threads)  # Exported now, so that learning is timed without that.
    with tempfile.TemporaryDirectory(prefix="sr-onnx-benchmark-") as scratch:
        for name in flags.sets:
            measure(name, Path(scratch, name), flags)


if __name__ == "__main__":
    main()
