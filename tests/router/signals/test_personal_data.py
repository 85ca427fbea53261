"""Personal data as it is really written, through a real front end that masks by patterns alone."""

import html
import json
import random
import re
from urllib.parse import quote, quote_plus

import pytest

from sr_router.plugins.json_places import JsonPlaces
from sr_router.signals import long_text
from sr_router.signals.normalised import Normalised
from tests.fronting import chat_backend, front_end
from tests.masking import masking_config

SECRETS = {
    "4111 1111 1111 1111": "CREDIT_CARD",
    "3782-822463-10005": "CREDIT_CARD",
    "sean.o'neill@example.org": "EMAIL_ADDRESS",
    "josé@müller.example.org": "EMAIL_ADDRESS",
    "DE89 3704 0044 0532 0130 00": "IBAN_CODE",
    "203.0.113.9": "IP_ADDRESS",
    "2001:db8::8a2e:370:7334": "IP_ADDRESS",
    "536-90-4399": "US_SSN",
    "+44 20 7946 0123": "PHONE_NUMBER",
    "(202) 555-0147": "PHONE_NUMBER",
    "11010519491231002X": "CN_RESIDENT_ID",
}
SPELLINGS = {
    "plain": str,
    "full width": lambda text: text.translate({code: code + 0xFEE0 for code in range(0x21, 0x7F)}),
    "Arabic digits": lambda text: text.translate({ord("0") + digit: 0x660 + digit for digit in range(10)}),
    "typeset": lambda text: text.translate({ord(" "): 0xA0, ord("-"): 0x2013, ord("'"): 0x2019}),
    "double spaces": lambda text: text.replace(" ", "  "),
    "invisible": "\u200b".join,
    "decomposed": lambda text: text.replace("é", "e\u0301"),
    "JSON": lambda text: "".join(f"\\u{ord(character):04x}" for character in text),
    "URL": quote,
    "URL twice": lambda text: quote(quote(text)),
    "form": quote_plus,
    "HTML": lambda text: html.escape(text).replace("@", "&#64;").replace(" ", "&nbsp;"),
}


@pytest.fixture(scope="module")
def forwarded():
    """Sends messages, and gives them as the back end got them."""
    with chat_backend() as backend, front_end(masking_config(backend, british=["GB"])) as front:

        def send(messages, model="auto"):
            assert front.chat(messages, model).status_code == 200
            return backend.last.body["messages"]

        yield send


@pytest.fixture(scope="module")
def masked(forwarded):
    return lambda text, model="auto": forwarded(text, model)[0]["content"]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_kind_is_masked_in_every_spelling(masked, spelling):
    for secret, label in SECRETS.items():
        assert masked(f"Use {SPELLINGS[spelling](secret)}, please") == f"Use [{label}_0], please"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("4111.1111.1111.1111", "[CREDIT_CARD_0]"),
        ("4111 - 1111 - 1111 - 1111 12/29", "[CREDIT_CARD_0] 12/29"),
        ("'ada@example.com' or ada [at] example [dot] com", "'[EMAIL_ADDRESS_0]' or [EMAIL_ADDRESS_1]"),
        ("ada@example.com is ada%40example.com", "[EMAIL_ADDRESS_0] is [EMAIL_ADDRESS_0]"),
        ("::ffff:203.0.113.9", "[IP_ADDRESS_0]"),
        ("http://[2001:db8::1]:80 and 203.0.113.9:80", "http://[[IP_ADDRESS_0]]:80 and [IP_ADDRESS_1]:80"),
        ("0044 20 7946 0123", "[PHONE_NUMBER_0]"),
        ("+44 (0)20 7946 0123", "[PHONE_NUMBER_0]"),
        ("call me on 020 7946 0123", "call me on [PHONE_NUMBER_0]"),
        ("Tel. 06 12 34 56 78 or 01.23.45.67.89", "Tel. [PHONE_NUMBER_0] or [PHONE_NUMBER_1]"),
        ("202-555-0147/202-555-0148", "[PHONE_NUMBER_0]/[PHONE_NUMBER_1]"),
        ("3792458215 is my mobile", "[PHONE_NUMBER_0] is my mobile"),
        ("192.168.001.010", "[IP_ADDRESS_0]"),
        ("my SSN is 536904399", "my SSN is [US_SSN_0]"),
        ("de89-3704-0044-0532-0130-00 is mine", "[IBAN_CODE_0] is mine"),
        ('{"homePhone": 2025550147, "ts": 1762161305}', '{"homePhone": "[PHONE_NUMBER_0]", "ts": 1762161305}'),
        ('{"card": 4111111111111111.0}', '{"card": "[CREDIT_CARD_0]"}'),
        ('["a\\\\", -4111111111111111]', '["a\\\\", "[CREDIT_CARD_0]"]'),
        ('It gave {"card": 4111111111111111} back', 'It gave {"card": "[CREDIT_CARD_0]"} back'),
        (json.dumps([json.dumps([4111111111111111])]), json.dumps([json.dumps(["[CREDIT_CARD_0]"])])),
        (json.dumps({"mail": "info@müller.example.org"}), '{"mail": "[EMAIL_ADDRESS_0]"}'),
    ],
)
def test_it_is_masked_whole(masked, text, expected):
    assert masked(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "Face::add",
        "x[100::200] and y[2000::3000]",
        "overflow at 2147483647",
        "the call failed at offset 2147483648",
        "20251103091505_add_index.sql",
        "call me on 2025-11-03 at 09:15:05",
        "version 1.2.3.4, Chrome/120.0.0.0 and numpy==1.2.3.4",
        "listen on 127.0.0.1 or 0.0.0.0",
        "git@example.com:org/repo.git has logo@2x.png",
        "4111.111111111111 and +44.2079460",
        "41111111-1111-1111-8111-111111111111",
        "R&D; 100%25 of C:\\new\\table, \\ud83d and \uff21",
    ],
)
def test_code_counters_and_timestamps_are_left_alone(masked, text):
    assert masked(text) == text


def test_a_rules_regions_find_national_numbers_with_no_cue(masked):
    text = "Ada, 07400 123456, London"
    assert (masked(text), masked(text, "british")) == (text, "Ada, [PHONE_NUMBER_0], London")


def test_an_unknown_region_is_refused(dry_run):
    with chat_backend() as backend:
        (error,) = dry_run(masking_config(backend, british=["UK"]))
    assert "'UK' is no region" in error


def test_every_field_is_masked_but_media_and_the_ids_of_calls(forwarded):
    def conversation(mail, name, card, phone):
        call_id = "call_4111111111111111"
        image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,/4111111111111111/"}}
        file = {"type": "file", "file": {"filename": f"to {mail}", "file_data": "/4111111111111111/"}}
        call = {"id": call_id, "type": "function", "function": {"name": "pay", "arguments": {"card": card}}}
        thought = {"text": mail, "signature": "/4111111111111111/"}
        return [
            {"role": "user", "name": name, "content": [image, file], "phone": phone, "meta": {mail: [card]}},
            {"role": "assistant", "function_call": {"name": "f", "arguments": {"to": mail}}, "thoughts": [thought]},
            {"role": "assistant", "tool_calls": [call], "note": mail},
            {"role": "tool", "tool_call_id": call_id, "content": "done"},
        ]

    sent = conversation("ada@example.com", "ada@example.com", 4111111111111111, "7946 0123")
    assert forwarded(sent) == conversation(
        "[EMAIL_ADDRESS_0]", "EMAIL_ADDRESS_0", "[CREDIT_CARD_0]", "[PHONE_NUMBER_0]"
    )


def test_a_long_tool_result_is_masked_across_every_seam(masked):
    rows = [{"name": "José", "mail": f"user{number}@müller.example.org"} for number in range(3000)]
    expected = [{"name": "José", "mail": f"[EMAIL_ADDRESS_{number}]"} for number in range(3000)]
    assert json.loads(masked(json.dumps(rows))) == expected


def test_an_escape_across_the_seam_of_two_chunks_is_decoded():
    for before in range(long_text.CHUNK - 12, long_text.CHUNK + 1):
        view = Normalised("a" * before + "\\ud83d\\ude42b")
        assert (view.text[before:], view.original(before, before + 1)) == ("🙂b", (before, before + 12))


def planted(chance, depth=0):
    """A random JSON value with secrets in it, and what it must be after masking, with every placeholder as [X]."""
    kind = chance.choice(["text", "number", "list", "object", "nested"][: 2 if depth > 2 else 5])
    if kind == "text":
        noise = ["".join(chance.choices('"\\/{}[],:\n\té🙂 ', k=chance.randrange(5))) for _ in range(2)]
        secret = chance.choice(list(SPELLINGS.values()))(chance.choice(list(SECRETS)))
        return f"{noise[0]} {secret} {noise[1]}", f"{noise[0]} [X] {noise[1]}"
    if kind == "number":
        return chance.choice([(4111111111111111, "[X]"), (-4111111111111111.0, "[X]"), (17, 17), (None, None)])
    pairs = [planted(chance, depth + (2 if kind == "nested" else 1)) for _ in range(chance.randint(1, 3))]
    both = [list(values) for values in zip(*pairs, strict=True)]
    if kind == "object":
        return tuple(dict(zip("abc", values, strict=False)) for values in both)
    return tuple(json.dumps(values, ensure_ascii=False) if kind == "nested" else values for values in both)


def test_masking_never_leaks_a_planted_secret_and_never_breaks_json(masked):
    chance = random.Random(0)
    for _ in range(200):
        value, expected = planted(chance)
        text = json.dumps([value], ensure_ascii=chance.random() < 0.5, indent=chance.choice([None, 1]))
        assert json.loads(re.sub(r"\[[A-Z_]+_\d+\]", "[X]", masked(text))) == [expected], text


def test_json_stays_valid_wherever_a_model_puts_its_span():
    chance = random.Random(1)
    for _ in range(2000):
        text = json.dumps([planted(chance)[0], True, 1e-7])
        view = Normalised(text)
        start, end = view.original(*sorted(chance.sample(range(len(view.text) + 1), 2)))
        for place in reversed(list(JsonPlaces(text, is_json=True).within(start, end))):
            text = f"{text[: place.start]}{place.quote}[X]{place.quote}{text[place.end :]}"
        assert len(json.loads(text)) == 3
