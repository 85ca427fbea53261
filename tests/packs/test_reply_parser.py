"""A reply that is written from its parts is read back as those parts, however it is cut."""

import json
from itertools import pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from sr_packs.chat import tools
from sr_packs.chat.call_syntax import HERMES, LLAMA3, PLAIN
from sr_packs.chat.reply_form import ReplyForm
from sr_packs.chat.reply_parser import ReplyParser

NAMES = ("get", "get_all")
USE = tools.read({"tools": [{"type": "function", "function": {"name": name}} for name in NAMES]})
TAGS = ("<think>", "</think>", "<tool_call>", "</tool_call>")
IDS = {tag: token for token, tag in enumerate(TAGS)}
SCRAPS = ("a", " ", "\n", "<", "</", "<tool", "think>", "{", "}", '"', "\\", "東", *TAGS)
TEXTS = st.lists(st.sampled_from(SCRAPS), max_size=6).map("".join)
VALUES = st.recursive(TEXTS | st.integers(), lambda inner: st.dictionaries(TEXTS, inner, max_size=2), max_leaves=3)
CALLS = st.lists(st.tuples(st.sampled_from(NAMES), st.dictionaries(TEXTS, VALUES, max_size=2)), max_size=3)


def written(syntax, thoughts, reasoning, content, calls):
    """Stretches of text, and the ids of the tags that are tokens."""
    stretches = []
    if reasoning is not None:
        stretches += [IDS["<think>"], "\n"] if thoughts == "possible" else []
        stretches += [reasoning, "\n", IDS["</think>"], "\n\n"]
    stretches.append(content)
    for index, (name, arguments) in enumerate(calls):
        body = json.dumps({"name": name, syntax.arguments_key: arguments}, ensure_ascii=False)
        gap = "\n" if content or index else ""
        stretches += [gap, IDS["<tool_call>"], f"\n{body}\n", IDS["</tool_call>"]] if syntax is HERMES else [body]
    return stretches


def parsed(form, stretches, cuts, length=None):
    parser, text = ReplyParser(form), ""
    for stretch in stretches:
        if isinstance(stretch, int):
            parser.note_token(stretch, len(text))
        text += TAGS[stretch] if isinstance(stretch, int) else stretch
    text = text[:length]
    reasoning, content, calls = "", "", []
    for start, end in pairwise([0, *sorted(cut for cut in cuts if cut < len(text)), None]):
        parts = parser.feed(text[start:end], is_last=end is None)
        reasoning, content = reasoning + parts.reasoning, content + parts.content
        for index, call in parts.calls.items():
            assert ("id" in call) == (index == len(calls))
            if "id" in call:
                calls.append([call["function"]["name"], ""])
            calls[index][1] += call["function"]["arguments"]
    return reasoning, content, calls, parser.made_calls


@settings(max_examples=300)
@given(
    st.sampled_from([HERMES, LLAMA3, PLAIN]),
    st.sampled_from(["none", "possible", "begun"]),
    st.none() | TEXTS,
    TEXTS,
    CALLS,
    st.sets(st.integers(0, 250)) | st.just(range(2000)),
    st.integers(0, 200),
)
def test_any_cutting_gives_the_whole_reply(syntax, thoughts, reasoning, content, calls, cuts, length):
    reasoning = {"none": None, "possible": reasoning, "begun": reasoning or ""}[thoughts]
    if syntax is not HERMES:
        content, calls = ("", calls[:1]) if calls else ("." + content, [])
    form, stretches = ReplyForm(thoughts, USE, syntax, IDS), written(syntax, thoughts, reasoning, content, calls)
    expected = [[name, json.dumps(arguments, ensure_ascii=False)] for name, arguments in calls]
    assert parsed(form, stretches, cuts) == (reasoning or "", content, expected, bool(calls))

    cut_short = parsed(form, stretches, cuts, length)
    assert cut_short == parsed(form, stretches, (), length)
    for (name, arguments), (whole_name, whole_arguments) in zip(cut_short[2], expected, strict=False):
        assert name == whole_name
        assert whole_arguments.startswith(arguments)


def test_a_tag_that_is_no_token_is_read_by_its_letters():
    text = '<think>\nSo.\n</think>\n\nHere.\n<tool_call>\n{"name": "get", "arguments": {}}\n</tool_call>'
    form = ReplyForm("possible", USE, HERMES, {})
    assert parsed(form, [text], range(200)) == ("So.", "Here.", [["get", "{}"]], True)
    assert parsed(ReplyForm("possible", USE, HERMES, IDS), [text], range(200)) == ("", text, [], False)
