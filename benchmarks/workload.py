"""What the benchmarks ask: support tickets that never repeat, and questions about them."""

import random
import re
from pydoc_data.topics import topics

from tests.standins import media

_SENTENCES = (
    "I placed order {n} on the {d}th and the confirmation never arrived.",
    "The account page shows a charge of {n} that I do not recognise.",
    "Since the update to version {d} the export stops with error {n}.",
    "We have {d} people who cannot log in, and the release is next week.",
    "I wrote to you {d} days ago under the number {n} and had no reply.",
    "Please tell me whether the second payment will be returned.",
    "The same file loads without a problem on another machine.",
    "If this is not solved soon we will have to cancel the contract.",
)
_TOPICS = ("a refund", "a login", "a delivery", "a contract", "an error message", "a deadline", "a payment")
_WORDS = re.findall(r"[A-Za-z]+[.,]?", " ".join(topics.values()))

RNG = random.Random(0)
CORPUS = _SENTENCES
QUESTIONS = {
    "team": {
        "type": "choice",
        "instructions": "Which team should handle this ticket?",
        "criteria": {"billing": "Charges and refunds", "technical": "Errors and outages", "sales": "New contracts"},
    },
    "urgent": {"type": "noul", "instructions": "Does the customer need an answer today?"},
    "mood": {"type": "score", "instructions": "How upset is the customer?", "criteria": ["calm", "annoyed", "angry"]},
    **{f"mentions-{n}": {"type": "noul", "instructions": f"Does it mention {t}?"} for n, t in enumerate(_TOPICS)},
    **{f"asks-{n}": {"type": "noul", "instructions": f"Does it ask about {t}?"} for n, t in enumerate(_TOPICS)},
}

_random = random.Random(0)


def questions(count):
    return dict(list(QUESTIONS.items())[:count])


def ticket(tokenizer, tokens):
    """A new text of this many tokens."""
    sentences = _random.choices(_SENTENCES, k=tokens // 8 + 1)
    text = " ".join(s.format(n=_random.randrange(10**5), d=_random.randrange(4, 21)) for s in sentences)
    return tokenizer.decode(tokenizer.encode(text, add_special_tokens=False).ids[:tokens])


def photo(width, height):
    """A new JPEG, as a data URL."""
    return media.data_url(media.file_of(media.picture(width, height, _random.randrange(2**32)), "JPEG"), "image/jpeg")


def clip(seconds):
    """A new 640 x 360 MP4 at 30 frames a second, as a data URL."""
    return media.data_url(media.clip(30 * seconds, 30, (640, 360), seed=_random.randrange(2**32)), "video/mp4")


def prose(count, words):
    """Stretches of Python's own manual. `words` gives each one's length."""
    starts = [RNG.randrange(len(_WORDS) - 200) for _ in range(count)]
    return [" ".join(_WORDS[start : start + words()]) for start in starts]
