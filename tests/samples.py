"""Questions and helpers that many tests use."""

import json
import os
import random
from pathlib import Path

import numpy as np
import pytest

from sr_packs.decisions.questions import read_question, text_of

ROOT = Path(__file__).parents[1]

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MARCO = "cross-encoder/ms-marco-MiniLM-L6-v2"
NER = "dslim/bert-base-NER"
SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
# Short ones beside a much longer one.
TEXTS = ["hi", "Ada Lovelace met Charles Babbage in London. " * 9, "東京 🙂 café: a@example.com", "नमस्ते दुनिया สวัสดีครับ"]

TEAM = {"type": "choice", "instructions": "Which team?", "criteria": {"billing": "Payments", "sales": None}}
URGENT = {"type": "noul", "instructions": "Is this urgent?"}
MOOD = {"type": "score", "instructions": "How upset?", "criteria": ["calm", "annoyed", "angry"]}
QUESTIONS = {"team": TEAM, "urgent": URGENT, "mood": MOOD}
REQUEST = {"state": "I was charged twice for one order.", "questions": QUESTIONS}


def words(count, seed=0):
    """Text of exactly this many tokens for the d3 stand-in."""
    return "I" + "".join(random.Random(seed).choices([" was", " charged", " late", " order", " one"], k=count - 1))


def choice_of(count):
    return {"type": "choice", "criteria": {f"option {n}": f"number {n}" if n % 3 else None for n in range(count)}}


def probabilities(reply):
    """Every probability in a reply, in order."""
    answers = reply["answers"].values()
    return np.array(
        [p for a in answers for p in ((1 - a["noul"], a["noul"]) if "noul" in a else a["probabilities"].values())]
    )


def expected(reference, state, questions, **media):
    parsed = [read_question(fields) for fields in questions.values()]
    return np.concatenate(reference.compute_probabilities(text_of(state), parsed, **media))


def assert_close(found, wanted, tolerance=1e-4):
    np.testing.assert_allclose(found, wanted, rtol=0, atol=tolerance)


def shared_file(name):
    """Publishers' files and upstream's recordings are not ours to ship. They are read from beside the checkout.

    CI has them all. Elsewhere, a test that needs a missing one is skipped.
    """
    path = ROOT.parent / "shared" / name
    if not path.exists():
        stop = pytest.fail if os.environ.get("SR_TEST_ALL_SHARED") else pytest.skip
        stop(f"upstream's {name} is not in ../shared")
    return path


def shared_json(name):
    return json.loads(shared_file(name).read_bytes())


def edit_json(path, change):
    fields = json.loads(path.read_bytes())
    change(fields)
    path.write_text(json.dumps(fields))
