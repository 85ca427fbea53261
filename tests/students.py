"""Texts and questions for students to learn, and `sr-learn` run in this process."""

import json
import random
from itertools import product

from sr_learn.cli import main

TOPIC = {
    "type": "choice",
    "instructions": "What is the message about?",
    "criteria": {"food": None, "sports": None, "computers": None},
}
HAPPY = {"type": "noul", "instructions": "Is the writer happy?"}
QUESTIONS = {"topic": TOPIC, "happy": HAPPY}
BUDGET = 0.15

_OPENINGS = ["I love", "I hate", "We really enjoyed", "Nobody likes", "Tell me about", "I am tired of"]
_THINGS = ["pizza", "soup", "cake", "football", "tennis", "basketball", "laptop", "software", "keyboard"]
_ENDINGS = ["today.", "at home.", "this week!", "in town."]
_ALL = [f"{opening} the {thing} {ending}" for opening, thing, ending in product(_OPENINGS, _THINGS, _ENDINGS)]
random.Random(0).shuffle(_ALL)
TEXTS = _ALL[:150]
UNSEEN = _ALL[150:180]


def arguments(folder, teacher, embedder, *flags, texts=TEXTS, questions=QUESTIONS):
    """The student goes to `folder / "pupil"`."""
    (folder / "texts.txt").write_text("\n".join(texts))
    (folder / "questions.json").write_text(json.dumps(questions))
    named = {
        "--teacher": teacher,
        "--embedder": embedder,
        "--questions": folder / "questions.json",
        "--output": folder / "pupil",
        "--budget": BUDGET,
        "--threads": 1,
    }
    return [str(folder / "texts.txt"), *(f"{flag}={value}" for flag, value in named.items()), *map(str, flags)]


def learn(folder, *given, **named):
    assert main(arguments(folder, *given, **named)) == 0
    return folder / "pupil"
