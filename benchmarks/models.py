"""The accuracy and the time of small real models on the same texts, for docs/models.md.

python -m benchmarks.models --data FOLDER [--packs FOLDER]
"""

import csv
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import sr_packs
from benchmarks import harness
from benchmarks.learning import read

TEXTS = 200
INTENTS = 10
SHORTLIST = 10
QUESTION = "What is this message about?"

DECISION_MODELS = ["google/flan-t5-base", "google/flan-t5-small"]
CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
# Each with the prefix that its model card asks for.
EMBEDDERS = {
    MINILM: "",
    "intfloat/e5-small-v2": "query: ",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2": "",
    "sentence-transformers/all-mpnet-base-v2": "",
}
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"


def examples(file, labels=None):
    _, texts, given = read(file)
    return [(text, str(label)) for text, label in zip(texts, given, strict=True) if labels is None or label in labels]


def pack_of(source, flags):
    pack = flags.packs / Path(source).name
    if not pack.exists():
        harness.export(source, pack)
    return pack


def report(name, pack, answer, tests):
    """One text at a time, as a request would come."""
    answer("This one warms the model up.")
    right, seconds = 0, []
    for text, label in tests:
        started = time.perf_counter()
        right += answer(text) == label
        seconds.append(time.perf_counter() - started)
    size = sum(file.stat().st_size for file in pack.rglob("*") if file.is_file()) / 2**20
    print(
        f"| {name} | {right / len(tests):.1%} | {statistics.median(seconds) * 1000:.1f} ms | {size:,.0f} MiB |",
        flush=True,
    )


def sorting(flags):
    folder = flags.data / "clinc150"
    labels = random.Random(0).sample(sorted({label for _, label in examples(folder / "test.csv")}), INTENTS)
    tests = random.Random(0).sample(examples(folder / "test.csv", labels), TEXTS)
    by_name = {label.replace("_", " "): label for label in labels}
    print(f"Sorting into {', '.join(by_name)}:")

    for source in DECISION_MODELS:
        model = sr_packs.load(pack_of(source, flags), threads=flags.threads)
        questions = {"intent": {"type": "choice", "instructions": QUESTION, "criteria": dict.fromkeys(by_name)}}

        def ask(text, model=model, questions=questions):
            return by_name[model.system_one(state=text, questions=questions)["answers"]["intent"]["choice"]]

        report(source, pack_of(source, flags), ask, tests)

    writer = sr_packs.load(pack_of(CHAT_MODEL, flags), threads=flags.threads)
    params = sr_packs.SamplingParams(temperature=0, structured_outputs={"choice": list(by_name)})

    def chat(text):
        prompt = f"{QUESTION} Answer with one of: {', '.join(by_name)}.\n\nMessage: {text}"
        return by_name[writer.chat([{"role": "user", "content": prompt}], params)["choices"][0]["message"]["content"]]

    report(CHAT_MODEL, pack_of(CHAT_MODEL, flags), chat, tests)

    pack = learn(examples(folder / "train_10.csv", labels), flags)
    learned = sr_packs.load(pack, threads=flags.threads)
    report("sr-learn", pack, lambda text: learned.classify(text)["results"][0]["label"], tests)


def learn(rows, flags):
    file, pack = flags.packs / "intents.csv", flags.packs / "intents"
    with file.open("w", newline="", encoding="utf-8") as opened:
        csv.writer(opened).writerows([("text", "label"), *rows])
    command = [sys.executable, "-m", "sr_learn", file, "--output", pack, "--embedder", pack_of(MINILM, flags)]
    subprocess.run(command, check=True, capture_output=True)
    return pack


def searching(flags):
    documents = examples(flags.data / "banking77/train_10.csv")
    tests = random.Random(0).sample(examples(flags.data / "banking77/test.csv"), TEXTS)
    print(f"Finding, among {len(documents)} texts, one with the same intent:")
    searches = {source: search_with(source, documents, flags) for source in EMBEDDERS}
    for source, search in searches.items():
        report(source, pack_of(source, flags), lambda text, search=search: search(text)[0][1], tests)

    reranker = sr_packs.load(pack_of(RERANKER, flags), threads=flags.threads)

    def rerank(text):
        found = searches[MINILM](text)
        best = reranker.rerank(text, [document for document, _ in found])["results"][0]
        return found[best["index"]][1]

    report(f"MiniLM, then {RERANKER}", pack_of(RERANKER, flags), rerank, tests)


def search_with(source, documents, flags):
    """A function from a text to its nearest documents, by cosine."""
    model = sr_packs.load(pack_of(source, flags), threads=flags.threads)

    def embed(texts):
        vectors = np.array([row["embedding"] for row in model.embed([EMBEDDERS[source] + t for t in texts])["data"]])
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    index = embed([text for text, _ in documents])
    # Not a matrix product, whose threads would go on spinning beside the model's.
    return lambda text: [documents[place] for place in np.argsort(-(index * embed([text])).sum(axis=1))[:SHORTLIST]]


def main():
    parser = harness.parser(__doc__, checkpoint=False)
    parser.add_argument(
        "--data", type=Path, required=True, help="holds banking77/ and clinc150/, as for benchmarks.learning"
    )
    parser.add_argument("--packs", type=Path, help="where to keep the exported packs for another run")
    flags = parser.parse_args()
    harness.describe_machine(flags)
    with tempfile.TemporaryDirectory() as scratch:
        flags.packs = flags.packs or Path(scratch)
        sorting(flags)
        searching(flags)


if __name__ == "__main__":
    main()
