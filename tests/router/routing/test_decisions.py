"""Which decision wins, against a plain reading of the rules; and the signals that need no model."""

import asyncio
import itertools
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sr_router.chat.formats import CHAT_COMPLETIONS
from sr_router.config.recipes import Decision, Node
from sr_router.plan.routing_table import CompiledRecipe, Route
from sr_router.routing.decisions import decide
from sr_router.signals import pii_patterns
from sr_router.signals.guards import JailbreakRule
from sr_router.signals.keyword import KeywordRule
from sr_router.signals.language import LanguageRule
from sr_router.signals.request_shape import ContextRule, Tokens
from sr_router.signals.rule import Predicate, SignalContext, SignalResult

RULES = {(r.type, r.name): r for r in (KeywordRule(name="k", keywords=["a"]), *(JailbreakRule(name=n) for n in "xyz"))}
LEAVES = st.sampled_from([Node(*key) for key in RULES])
TREES = st.recursive(
    LEAVES,
    lambda inner: (
        st.builds(Node, operator=st.sampled_from(["AND", "OR"]), conditions=st.lists(inner, min_size=1, max_size=3))
        | st.builds(Node, operator=st.just("NOT"), conditions=st.lists(inner, min_size=1, max_size=1))
    ),
    max_leaves=5,
)
POLICIES = st.sampled_from([None, "no_match", "match", "fail_request"])


class Answers:
    """Stands where the signals are read, and notes what is asked."""

    def __init__(self, values):
        self.values, self.results, self.calls = values, {}, []

    def fails_closed(self, key):
        return False

    async def read(self, keys):
        keys = list(keys)
        self.results |= {key: self.values[key] for key in keys}
        self.calls += [asked] if (asked := {name for kind, name in keys if kind != "keyword"}) else []


def run(decisions, values, strategy="priority"):
    answers = Answers(
        dict(zip(RULES, (v if isinstance(v, SignalResult) else SignalResult(v) for v in values), strict=True))
    )
    recipe = CompiledRecipe("r", strategy, RULES, [Route(decision, {}) for decision in decisions], Route(None, {}))
    verdict = asyncio.run(decide(recipe, answers))
    return verdict.route.decision and verdict.route.decision.name, verdict.unresolved, answers.calls


def plainly(node, values, three_valued):
    if node.key:
        value = dict(zip(RULES, values, strict=True))[node.key]
        return value if three_valued else bool(value)
    parts = [plainly(child, values, three_valued) for child in node.conditions]
    if node.operator == "NOT":
        return None if parts[0] is None else not parts[0]
    settles = node.operator == "OR"
    return settles if settles in parts else None if None in parts else not settles


@given(st.lists(st.tuples(st.lists(TREES, max_size=1), POLICIES, st.integers(0, 2), st.integers(0, 1)), max_size=4))
def test_skipping_models_never_changes_the_winner(drawn):
    decisions = [
        Decision(str(n), priority=priority, tier=tier, rules=Node(conditions=trees, on_unknown=policy))
        for n, (trees, policy, priority, tier) in enumerate(drawn)
    ]
    for values in itertools.product([False, True], [False, True, None], [False, True, None], [True, None]):
        expected = (None, False)
        for each in sorted(decisions, key=lambda d: (d.tier, not d.rules.conditions, -d.priority, d.name)):
            value = plainly(each.rules, values, each.rules.on_unknown is not None)
            if value or (value is None and each.rules.on_unknown != "no_match"):
                expected = (each.name, value is None and each.rules.on_unknown == "fail_request")
                break
        *outcome, calls = run(decisions, values)
        assert (tuple(outcome), len(calls) <= 1) == (expected, True)


def test_only_models_that_can_change_the_outcome_are_asked():
    keyword, x, y, z = (Node(*key) for key in RULES)
    decisions = [
        Decision("a", priority=3, rules=x),
        Decision("b", priority=2, rules=Node(operator="OR", conditions=[keyword, y])),
        Decision("c", priority=1, rules=Node(conditions=[keyword, z])),
    ]
    assert run(decisions, [True, False, False, False]) == ("b", False, [{"x"}])
    assert run(decisions, [False, False, True, True]) == ("b", False, [{"x", "y"}])


def test_confidence_breaks_ties_or_leads_unless_a_rival_has_none():
    keyword, x, y, _ = (Node(*key) for key in RULES)
    values = [True, SignalResult(True, 0.6), SignalResult(True, 0.9), False]
    a, b = Decision("a", priority=2, rules=x), Decision("b", priority=1, rules=y)
    assert [run([a, b], values, strategy)[0] for strategy in ("priority", "confidence")] == ["a", "b"]
    assert run([a, Decision("b", priority=2, rules=y)], values)[0] == "b"
    assert run([a, b, Decision("c", rules=keyword)], values, "confidence")[0] == "a"


def matches(rule, *texts):
    body = json.dumps({"messages": [{"role": "user", "content": text} for text in texts]})
    request = CHAT_COMPLETIONS.requests.decode(body.encode())
    return asyncio.run(rule.read(SignalContext(request, None, [rule], {}))).matched


@pytest.mark.parametrize(
    ("fields", "yes", "no"),
    [
        ({"keywords": ["cat"]}, "A CAT.", "concatenate"),
        ({"keywords": ["cat"], "case_sensitive": True}, "cat", "Cat"),
        ({"keywords": ["c++", "a.b"]}, "in C++17", "axb c"),
        ({"keywords": ["退款"]}, "我要退款吗", "退货"),
        ({"keywords": ["python"]}, "用python写", "pythonic"),
        ({"keywords": ["money back"]}, "money\n back", "money is back"),
        ({"keywords": ["a", "b"], "operator": "AND"}, "b a", "a"),
        ({"keywords": ["a", "b"], "operator": "NOR"}, "c", "b"),
        ({"keywords": [r"HD-\d{3}"], "method": "regex"}, "see hd-123", "HD-12"),
        ({"keywords": ["?"], "count": Predicate(gte=2)}, "a? b?", "a?"),
        ({"keywords": ["urgent"], "fuzzy_match": True}, "so urgnet", "so ardently"),
        ({"keywords": ["emergency"], "method": "ngram"}, "an emergencey", "emerald"),
        ({"keywords": ["sort an array", "sql query"], "method": "bm25"}, "my query is slow", "hello"),
    ],
)
def test_keywords(fields, yes, no):
    rule = KeywordRule(name="k", **fields)
    assert (matches(rule, yes), matches(rule, no)) == (True, False)


def test_history_language_and_context():
    assert [matches(KeywordRule(name="k", keywords=["a"], include_history=on), "a", "b") for on in (True, False)] == [
        True,
        False,
    ]
    texts = {
        "zh": "请问怎么申请退款",
        "en": "Where is my parcel? I ordered it last week.",
        "de": "Wo bleibt mein Paket? Ich warte seit Tagen.",
    }
    assert [[matches(LanguageRule(name=code), text) for text in texts.values()].index(True) for code in texts] == [
        0,
        1,
        2,
    ]
    rule = ContextRule(name="c", min_tokens=Tokens.parse("1.5K"))
    assert [matches(rule, "a" * size) for size in (5996, 6000)] == [False, True]


@pytest.mark.parametrize(
    ("label", "found", "not_found"),
    [
        ("EMAIL_ADDRESS", "a.b+c@example.co.uk", "a@b"),
        ("PHONE_NUMBER", "(202) 555-0147", "2024-11-05"),
        ("PHONE_NUMBER", "+44 20 7946 0958", "1234567"),
        ("PHONE_NUMBER", "13812345678", "10000000001"),
        ("CREDIT_CARD", "4111 1111 1111 1111", "4111 1111 1111 1112"),
        ("IBAN_CODE", "DE89 3704 0044 0532 0130 00", "DE88370400440532013000"),
        ("IP_ADDRESS", "192.168.0.17", "999.1.1.1 or v1.2.3.4.5"),
        ("IP_ADDRESS", "2001:db8::8a2e:370:7334", "x[1::2] at 12:30:45"),
        ("US_SSN", "536-90-4399", "000-12-3456"),
        ("CN_RESIDENT_ID", "11010519491231002X", "110105194912310021"),
    ],
)
def test_checked_patterns(label, found, not_found):
    for before, after in (("東京 🙂 café: ", ". Then"), ("是", "吗"), ("", "")):
        assert pii_patterns.find(before + found + after) == [(len(before), len(before) + len(found), label)]
    assert pii_patterns.find(f"It is {not_found} today") == []


def test_a_card_is_found_before_its_expiry_date():
    assert pii_patterns.find("4111 1111 1111 1111 12 29")[0] == (0, 19, "CREDIT_CARD")
