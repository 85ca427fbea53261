"""Regular expressions keep Python's meaning, and take bounded time."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sr_router.signals.patterns import Pattern
from tests.fronting import chat_backend, decision, front_end, provider

PATTERNS = [
    *(r"ab+", r"\bé\w*\b", r"\d+\s\S", r"a$", r"(?s)a.b", r"a.b", r"[^a]b", r"(a|b)\1", r"(?<!a)b(?=1)", r"a{,2}b"),
    *(r"^a", r"(?m)^b", r"b\Z", r"(?P<x>a)é", r"(?x) a \s b", r"a++b", r"\u00e9b", r"\Wa"),
]


@pytest.mark.parametrize("source", PATTERNS)
@given(st.text("abAÉé1٣ \n\v\u00a0", max_size=8), st.booleans())
def test_a_pattern_counts_what_python_does(source, text, case_sensitive):
    expected = len(list(re.finditer(source, text, 0 if case_sensitive else re.IGNORECASE)))
    assert Pattern(source, case_sensitive).count(text, seconds=5) == expected


def test_a_crafted_text_is_answered_or_refused_and_never_let_through():
    rules = {"linear": "ignore.*instructions", "nested": r"^(?=x)(x|xx)+$"}
    keywords = [{"name": name, "method": "regex", "keywords": [source]} for name, source in rules.items()]
    block = {"fast_response": {"message": "No."}}
    decisions = [decision(name, f"keyword:{name}", plugins=block) for name in rules]
    with chat_backend() as backend:
        config = {
            "providers": {"defaults": {"model": "m"}, "models": [provider("m", backend)]},
            "recipes": [{"name": "r", "signals": {"keywords": keywords}, "decisions": decisions}],
        }
        with front_end(config) as front:
            many = "ignoré ignore " * 150_000
            paths = [front.chat(text).headers["x-vsr-response-path"] for text in (many, many + "instructions")]
            assert paths == ["upstream", "fast_response"]
            reply = front.chat("x" * 80 + "y")
            assert (reply.status_code, len(backend.received)) == (413, 1)
            assert "the rule nested took over its 1.0 s" in reply.json()["error"]["message"]
            assert "skips every guard" in front.log
