"""Replies that a schema or a grammar binds. Random weights try every path, and `jsonschema` and `re` judge them."""

import json
import re
import threading
from datetime import date, datetime, time
from http.server import BaseHTTPRequestHandler, HTTPServer

import jsonschema
import pytest
import torch

from sr_packs import RequestError, SamplingParams
from sr_packs.chat import grammar, json_schema
from tests.packs.test_chat import TARGETS, reference, texts
from tests.packs.test_chat_reuse import cached, finish, logprobs

NAME = "qwen3-chat"  # Byte-level, with more rows than its tokenizer has tokens.
SENTENCEPIECE = "llama-chat"
WORD = {"type": "string", "maxLength": 4}
DIGIT = {"type": "integer", "minimum": 0, "maximum": 9}


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def few(items, least=0):
    return {"type": "array", "items": items, "minItems": least, "maxItems": 3}


FORM = record(customer_name=WORD, number_of_parcels=DIGIT, delivery_is_urgent={"type": "boolean"})
PETS = {"cat": record(kind={"const": "cat"}, lives=DIGIT), "dog": record(kind={"const": "dog"}, name=WORD)}
SCHEMAS = {
    "nesting": record(order=record(lines=few(record(item=WORD, sizes=few(DIGIT)), 1)), paid={"type": "boolean"}),
    "scripts": record(город={"enum": ["東京", "Αθήνα", "القاهرة", "दिल्ली", "🙂", "e\u0301", 'a"\\\n']}),
    "control tokens": few({"enum": ["<|im_end|>", "</s>", "<s> <think>", "▁a", " b"]}, 2),
    "mixed enum": {"enum": [None, 1.5, -3, True, {"a": [1]}, "x"]},
    "integers": few({"type": "integer", "exclusiveMinimum": -130, "maximum": 1205, "multipleOf": 5}, 3),
    "numbers": few({"type": "number", "minimum": -0.25, "exclusiveMaximum": 7.5}, 1),
    "int64": {"type": "integer", "minimum": -(2**63), "maximum": 2**63 - 1},
    "strings": record(
        a={"type": "string", "minLength": 2, "maxLength": 3}, b={"type": "string", "pattern": r"^\d\w-$"}
    ),
    "references": {"$defs": {"a/b": WORD}, **record(x={"$ref": "#/$defs/a~1b"}, y={"$ref": "#/properties/x"})},
    "recursion": record(value=DIGIT, next={"anyOf": [{"type": "null"}, {"$ref": "#"}]}),
    "tagged union": {"$defs": PETS, "oneOf": [{"$ref": f"#/$defs/{kind}"} for kind in PETS], "discriminator": {}},
    "optional": {"type": "object", "properties": {"a": DIGIT, "b": {"type": ["null", "boolean"]}, "title": DIGIT}},
    "tuple": {"type": "array", "prefixItems": [DIGIT, WORD], "items": False, "minItems": 2, "uniqueItems": False},
    "map": {
        "type": "object",
        "patternProperties": {"^[ab]$": DIGIT},
        "additionalProperties": False,
        "maxProperties": 2,
    },
    "allOf": {"allOf": [record(a=DIGIT), record(a={"minimum": 7}, b=WORD)], "maxProperties": 2},
}


def ask(model, form, prompt="Fill it in.", **fields):
    return model.generate(prompt, SamplingParams(structured_outputs=form, **{"max_tokens": 200, "seed": 0} | fields))


def finished(reply):
    return [choice["text"] for choice in reply["choices"] if choice["finish_reason"] == "stop"]


def job(model, form, **fields):
    body = {"prompt": "Fill it in.", "structured_outputs": form, "max_tokens": 100, "seed": 0}
    return model.job(body | fields, chat=False)


def together(batch, jobs):
    """Their replies, and the shape of each step."""
    groups = [group for each in jobs for group in each.groups]
    deltas, shapes = [], []
    while any(group.sequences for group in groups):
        deltas += batch.step(groups)
        shapes.append(batch.last_shape)
    batch.release()
    replies = [each.whole("", [delta for delta in deltas if delta.group in each.groups]) for each in jobs]
    return replies, shapes


@pytest.mark.parametrize("name", [NAME, SENTENCEPIECE])
@pytest.mark.parametrize("schema", SCHEMAS.values(), ids=SCHEMAS)
def test_a_reply_that_stops_is_valid(name, schema, model_of):
    replies = []
    for seed, temperature in enumerate([0, 1, 100]):
        replies += finished(ask(model_of(name), {"json": schema}, n=4, seed=seed, temperature=temperature))
    assert len(replies) >= 6
    assert len(set(replies)) > 1
    for text in replies:
        jsonschema.validate(json.loads(text), schema)
        assert not re.search(r"\s\s|[\n\t]", re.sub(r'"(\\.|[^"\\])*"', '""', text))


@pytest.mark.parametrize(("kind", "parser"), [("date", date), ("time", time), ("date-time", datetime)])
def test_dates_and_times_exist(kind, parser, model_of):
    pattern = {"date": "-02-29$", "time": r"^..:..:.0Z$", "date-time": "-02-29T..:..:.0Z$"}[kind]
    replies = finished(ask(model_of(NAME), {"json": {"type": "string", "format": kind, "pattern": pattern}}, n=24))
    assert len([parser.fromisoformat(json.loads(text)) for text in replies]) == 24


@pytest.mark.parametrize("name", [NAME, SENTENCEPIECE])
@pytest.mark.parametrize(
    ("form", "pattern"),
    [
        ({"regex": r"\d{3}/[a-cé]{1,2}"}, "[0-9]{3}/[a-cé]{1,2}"),
        ({"choice": ["yes", "yes, sir", "a|b", '"}', "да", ""]}, r'yes|yes, sir|a\|b|"}|да|'),
        ({"grammar": 'root ::= digit ("+" digit)?\ndigit ::= [0-9]'}, r"[0-9](\+[0-9])?"),
        ({"grammar": 'start: "stop=" /[ab]{2}/ // %json'}, "stop=[ab]{2}"),
        ({"json": json.dumps(DIGIT), "regex": None, "disable_any_whitespace": True}, "[0-9]"),
    ],
)
def test_other_forms(name, form, pattern, model_of):
    replies = finished(ask(model_of(name), form, n=8))
    assert len(replies) == 8
    assert len(set(replies)) > 1
    assert all(re.fullmatch(pattern, text) for text in replies)


@pytest.mark.parametrize(
    "fields",
    [
        {"top_k": 1},
        {"min_p": 1},
        {"top_p": 0.01},
        {"skip_special_tokens": False},
        {"repetition_penalty": 1e300, "frequency_penalty": 2},
        {"logit_bias": dict.fromkeys(range(100), -1e300)},
        {"best_of": 4},
    ],
)
def test_no_sampling_rule_breaks_the_form(fields, model_of):
    (text,) = finished(ask(model_of(NAME), {"json": FORM}, **fields))
    jsonschema.validate(json.loads(text), FORM)


def test_a_bias_cannot_bring_in_a_control_token_or_a_row_that_has_no_token(model_of):
    model = model_of(NAME)
    rows = model.manifest.settings["vocabulary"]
    bias = dict.fromkeys([*model.tokenizer.control_ids, *range(rows - 40, rows)], 100)
    reply = ask(model, {"json": FORM}, logit_bias=bias, logprobs=0)
    jsonschema.validate(json.loads(*finished(reply)), FORM)
    *tokens, end = reply["choices"][0]["logprobs"]["tokens"]
    assert all(token and "<|" not in token for token in tokens)
    assert end == "<|im_end|>"


def test_a_reply_that_runs_out_of_tokens_says_so(model_of):
    whole = ask(model_of(NAME), {"json": FORM})
    for most in range(1, whole["usage"]["completion_tokens"]):
        reply = ask(model_of(NAME), {"json": FORM}, max_tokens=most)
        assert (reply["choices"][0]["finish_reason"], reply["usage"]["completion_tokens"]) == ("length", most)
        assert texts(whole)[0].startswith(texts(reply)[0].rstrip("\ufffd"))


@pytest.mark.parametrize("target", TARGETS)
def test_forced_text_takes_one_step_and_is_scored_as_transformers_scores_it(target, model_of, source_of):
    model = model_of(NAME, "float32", target)
    form = {"regex": "[ab] the quick brown fox jumps [cd] over the lazy dog"}
    plain, scored = job(model, form), job(model, form, logprobs=0)
    (sequence,) = scored.groups[0].sequences
    plain_reply, plain_steps = finish(model.batch(), plain)
    scored_reply, scored_steps = finish(model.batch(), scored)
    assert plain_steps <= 3
    assert scored_steps <= 4  # The closing text is fed only to score it.
    assert texts(plain_reply) == texts(scored_reply)
    assert plain_reply["usage"]["completion_tokens"] == len(sequence.output) > 10

    theirs, _ = reference(source_of(NAME))
    with torch.no_grad():
        rows = theirs(torch.tensor([sequence.tokens])).logits[0, len(sequence.rules.prompt) - 1 : -1].log_softmax(-1)
    assert logprobs(scored_reply) == pytest.approx(rows[range(len(rows)), sequence.output].tolist(), abs=1e-4)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("cache_tokens", [4096, 230], ids=["roomy", "preempting"])
def test_batch_mates_change_no_reply(target, cache_tokens, model_of):
    model = model_of(NAME, "float32", target)

    def jobs():
        free = job(model, None, max_tokens=60, ignore_eos=True)
        return [job(model, {"json": FORM}, n=2), free, job(model, {"json": FORM}, seed=1, logprobs=0)]

    alone = [finish(model.batch(step_tokens=1), each)[0] for each in jobs()]
    batch = model.batch()
    batch._cache_tokens = cache_tokens
    replies, shapes = together(batch, jobs())
    assert list(map(texts, replies)) == list(map(texts, alone))
    assert [reply["usage"]["completion_tokens"] for reply in replies] == [
        reply["usage"]["completion_tokens"] for reply in alone
    ]
    assert logprobs(replies[2]) == pytest.approx(logprobs(alone[2]), abs=1e-4)
    first_common = next(index for index, (slots, _) in enumerate(shapes) if slots == 4)
    assert any(slots == 1 and tokens > 4 for slots, tokens in shapes[first_common:])


def test_a_form_reuses_a_prefix_and_leaves_a_sound_one(model_of):
    model, prompt = model_of(NAME), list(range(40, 70))
    first = job(model, {"json": FORM}, prompt=prompt, cache_salt="form")
    (sequence,) = first.groups[0].sequences
    finish(model.batch(), first)
    again, fresh = (
        finish(model.batch(), job(model, {"json": FORM}, prompt=sequence.tokens, logprobs=0, cache_salt=salt))[0]
        for salt in ("form", "other form")
    )
    assert cached(again) > len(prompt) + 10
    assert logprobs(again) == pytest.approx(logprobs(fresh), abs=1e-4)


def test_drafts_change_only_the_number_of_steps(model_of):
    model, form = model_of(NAME), {"regex": "[a-c]{80}"}
    fields = {"temperature": 0, "logit_bias": {model.tokenizer.text("a")[0]: 100}}
    (drafted, fewer), (plain, steps) = (
        finish(model.batch(draft_tokens=most), job(model, form, **fields)) for most in (7, 0)
    )
    assert finished(drafted) == finished(plain) == ["a" * 80]
    assert fewer < steps == 80


def test_a_grammar_that_fails_midway_fails_only_its_own_request(model_of):
    model = model_of(NAME)
    endless = {"grammar": 'start: /[ab]/ /[cd]/ /[ef]/ loop\nloop: "x" loop'}
    failing, sound = job(model, endless), job(model, {"json": FORM})
    (_, reply), _ = together(model.batch(), [failing, sound])
    assert failing.groups[0].error.param == "structured_outputs.grammar"
    assert finished(reply) == finished(ask(model, {"json": FORM}, max_tokens=100))
    with pytest.raises(RequestError, match="grammar cannot be enforced"):
        ask(model, endless)


def nested(levels):
    return {"type": "array", "items": nested(levels - 1)} if levels > 1 else DIGIT


@pytest.mark.parametrize(
    ("schema", "named"),
    [
        *[
            (record(a={keyword: value}), f"at '#/properties/a': '{keyword}'")
            for keyword, value in {
                **dict.fromkeys(["not", "if", "contains", "propertyNames", "unevaluatedProperties"], WORD),
                "uniqueItems": True,
                "dependentRequired": {},
                "maxlength": 3,
                "nullable": True,
                "$id": "a",
                "x-guidance": {"lenient": True},
                "format": "int32",
                "const": 2**53 + 1,
                "minProperties": 2,
                "minLength": "1",
                "required": True,
                "anyOf": {},
                "properties": [],
                "$ref": "#/$defs/none",
            }.items()
        ],
        ({"default": {"not": {}}, "$ref": "#/default"}, "'$ref'"),
        ({"oneOf": [{"type": "integer"}, {"type": "number"}]}, "oneOf"),
        ({"oneOf": [PETS["cat"], PETS["cat"]]}, "oneOf"),
        ({"type": "string", "pattern": "(?!a)"}, "look-around"),
        ({"type": "integer", "minimum": 3, "maximum": 2}, "minimum"),
        ({"$ref": "#"}, "no token"),
        (nested(json_schema.MAX_DEPTH + 1), "32 levels"),
        ({"enum": list(range(30_000))}, "at most 100000"),
        ({"const": "\ud800"}, "plain JSON"),
        ("{", "JSON text"),
    ],
)
def test_what_cannot_be_enforced_is_refused_by_name(schema, named, model_of):
    with pytest.raises(RequestError, match=re.escape(named)) as caught:
        ask(model_of(NAME), {"json": schema})
    assert caught.value.param == "structured_outputs.json"


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        *[
            ({name: value}, name)
            for name, value in {
                "stop": "}",
                "stop_token_ids": [5],
                "include_stop_str_in_output": True,
                "ignore_eos": True,
                "min_tokens": 2,
                "use_beam_search": True,
            }.items()
        ],
        ({"response_format": {"type": "json_object"}}, "structured_outputs"),
        ({"response_format": {"type": "json_schema"}}, "response_format.json_schema"),
        ({"structured_outputs": {"regex": "a", "choice": ["a"]}}, "structured_outputs"),
        ({"structured_outputs": {"regex": "a", "whitespace_pattern": " "}}, "structured_outputs.whitespace_pattern"),
        ({"structured_outputs": {"regex": "("}}, "structured_outputs.regex"),
        ({"structured_outputs": {"choice": []}}, "structured_outputs.choice"),
        ({"structured_outputs": {"choice": ["\ud800"]}}, "structured_outputs.choice"),
        ({"structured_outputs": {"grammar": "root ::= missing"}}, "structured_outputs.grammar"),
        ({"structured_outputs": {"grammar": "start: %json {}"}}, "structured_outputs.grammar"),
        ({"structured_outputs": {"grammar": "start[temperature=0]: /a/"}}, "structured_outputs.grammar"),
    ],
)
def test_fields_that_do_not_go_with_a_form_are_refused(fields, param, model_of):
    with pytest.raises(RequestError) as caught:
        job(model_of(NAME), {"json": FORM}, **fields)
    assert caught.value.param == param


def test_a_remote_reference_is_never_fetched(model_of):
    fetched = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            fetched.append(self.path)
            self.send_error(404)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        url = f"http://127.0.0.1:{server.server_port}/schema.json"
        try:
            with pytest.raises(RequestError, match=r"'\$ref'"):
                ask(model_of(NAME), {"json": {"$ref": url}})
            assert finished(ask(model_of(NAME), {"json": {"$schema": url, "$id": url, "const": 1}})) == ["1"]
        finally:
            server.shutdown()
    assert not fetched


def test_a_long_chain_of_rules_does_not_overflow_the_stack(model_of):
    chain = "".join(f"A{index}: A{index + 1}\n" for index in range(7000))
    assert finished(ask(model_of(NAME), {"grammar": f'start: A0\n{chain}A7000: "a"'})) == ["a"]


def test_grammar_cache_is_partitioned_by_salt(model_of):
    first, repeated, other = (
        job(model_of(NAME), {"choice": ["yes"]}, cache_salt=salt).groups[0].rules.grammar for salt in "aab"
    )
    assert (repeated is first, other is first) == (True, False)


def test_the_cache_keeps_the_grammars_that_were_used_last(model_of):
    def compiled(number):
        return job(model_of(NAME), {"choice": [str(number)]}).groups[0].rules.grammar

    kept, dropped = compiled(-1), compiled(-2)
    for number in range(grammar.CACHED_GRAMMARS):
        compiled(number)
        assert compiled(-1) is kept
    assert compiled(-2) is not dropped
