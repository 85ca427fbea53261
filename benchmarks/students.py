"""How much students answer within their budget: of a zero-shot model, and of Banking77's own labels.

Each learns from training texts alone, and is measured on test texts through `sure_answers`.
"""

import csv
import json
import random
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np

import sr_packs
from benchmarks import harness
from sr_learn.embedding import DEFAULT_EMBEDDER, TextEncoder
from sr_learn.examples import Example
from sr_learn.student import pipeline
from sr_learn.student.teachers import PackTeacher
from sr_packs.learned.teacher import Teacher

TEAM = {
    "type": "choice",
    "instructions": "What is the customer's message about?",
    "criteria": dict.fromkeys(["cards", "transfers", "top-ups", "cash withdrawals", "the account"]),
}


class Labels:
    """A teacher that knows each text's label."""

    identity = Teacher("labels", "none")

    def __init__(self, rows):
        self.labels = {row["text"]: row["category"] for row in rows}
        self.options = sorted(set(self.labels.values()))

    def predict_probabilities(self, text):
        return [float(option == self.labels[text]) for option in self.options]


class Remembering:
    """A teacher whose answers are kept in a file from one run of the benchmark to the next."""

    def __init__(self, teacher, file):
        self.teacher = teacher
        self.identity = teacher.identity
        self.file = file
        self.known = dict(map(json.loads, file.read_text().splitlines())) if file.exists() else {}

    def predict_probabilities(self, text):
        if text not in self.known:
            self.known[text] = self.teacher.predict_probabilities(text)
            with self.file.open("a") as file:
                print(json.dumps([text, self.known[text]]), file=file)
        return self.known[text]


def shuffled(file):
    with file.open(newline="") as lines:
        rows = list(csv.DictReader(lines))
    random.Random(0).shuffle(rows)
    return rows


def measure(teacher, question, train, test, encoder, flags, scratch):
    questions = {"q": question}
    examples = [Example(line, row["text"], None) for line, row in enumerate(train)]
    examples = pipeline.drop_duplicates(examples, flags.budget)
    learned = pipeline.train_student(examples, teacher, questions, encoder, flags.budget, scratch / "student")
    student = sr_packs.load(learned.pack, threads=flags.threads)
    answered = 0
    differing = 0
    seconds = []
    for row in test:
        started = time.perf_counter()
        answers = student.sure_answers(state=row["text"], questions=questions)
        seconds.append(time.perf_counter() - started)
        if answers:
            answered += 1
            teacher_index = np.argmax(teacher.predict_probabilities(row["text"]))
            differing += answers["q"]["choice"] != list(question["criteria"])[teacher_index]
    promise = learned.fitted.guarantee
    print(
        f"{teacher.identity.name}, {learned.text_count} texts, budget {flags.budget:.0%}: "
        f"of {len(test)} test texts it answers {answered / len(test):.1%} and differs on {differing / len(test):.1%}, "
        f"in a median of {median(seconds) * 1000:.1f} ms; held out, {promise.answered:.1%} and "
        f"{promise.differing / promise.held_out:.1%}",
        flush=True,
    )


def main():
    parser = harness.parser(__doc__, checkpoint=False)
    parser.add_argument("--data", type=Path, required=True, help="a folder with banking77/train.csv and test.csv")
    parser.add_argument("--teacher", default="google/flan-t5-base")
    parser.add_argument("--embedder", default=DEFAULT_EMBEDDER)
    parser.add_argument("--budget", type=float, default=0.02)
    parser.add_argument("--texts", type=int, default=2500, help="training texts that the model is asked about")
    parser.add_argument("--test-texts", type=int, default=500, help="likewise")
    parser.add_argument("--answers", type=Path, help="a file that keeps this teacher's answers for the next run")
    parser.add_argument("--only", choices=("model", "labels"))
    flags = parser.parse_args()
    harness.describe_machine(flags)
    train = shuffled(flags.data / "banking77/train.csv")
    test = shuffled(flags.data / "banking77/test.csv")
    encoder = TextEncoder(flags.embedder, flags.threads)
    with tempfile.TemporaryDirectory(prefix="sr-onnx-benchmark-") as folder:
        scratch = Path(folder)
        if flags.only != "labels":
            model = PackTeacher(flags.teacher, {"q": TEAM}, flags.threads)
            teacher = Remembering(model, flags.answers or scratch / "answers.jsonl")
            measure(teacher, TEAM, train[: flags.texts], test[: flags.test_texts], encoder, flags, scratch)
        if flags.only != "model":
            labels = Labels(train + test)
            question = {"type": "choice", "instructions": "Which intent?", "criteria": dict.fromkeys(labels.options)}
            measure(labels, question, train, test, encoder, flags, scratch)


if __name__ == "__main__":
    main()
