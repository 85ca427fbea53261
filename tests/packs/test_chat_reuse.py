"""Prefix reuse and drafted tokens, against Transformers and against the same graphs with the feature off."""

from random import Random
from uuid import uuid4

import pytest
import torch

import sr_packs
from sr_packs import PackError, RequestError, SamplingParams
from sr_packs.chat.batch import Batch
from sr_packs.chat.drafter import Drafter
from sr_packs.chat.prefix_cache import PrefixCache
from tests.packs.test_chat import TARGETS, reference, texts

NAME = "qwen3-chat"
GREEDY = SamplingParams(temperature=0, max_tokens=6, ignore_eos=True, logprobs=0)


def ids(seed, count):
    return Random(seed).choices(range(256), k=count)


def cached(reply):
    return reply["usage"]["prompt_tokens_details"]["cached_tokens"]


def logprobs(reply):
    return [value for choice in reply["choices"] for value in choice["logprobs"]["token_logprobs"]]


def finish(batch, job):
    """The job's reply, and how many steps it took."""
    steps = []
    while any(group.sequences for group in job.groups):
        steps.append(batch.step(job.groups))
    batch.release()
    return job.whole("", [delta for step in steps for delta in step]), len(steps)


@pytest.mark.parametrize("target", TARGETS)
def test_interleaved_conversations_reuse_their_history_and_answer_as_transformers(target, source_of, pack_of):
    model, (theirs, _) = sr_packs.load(pack_of(NAME, "float32", target), threads=1), reference(source_of(NAME))
    histories = [[1, *ids(0, 110)], [2, *ids(1, 20)]]
    reusable = [0, 0]
    for turn in range(3):
        for index, prompt in enumerate(histories):
            options = {"output_logits": True, "return_dict_in_generate": True, "eos_token_id": None}
            expected = theirs.generate(torch.tensor([prompt]), max_new_tokens=6, do_sample=False, **options)
            reply = model.generate(prompt, GREEDY)
            assert cached(reply) == reusable[index]
            likeliest = torch.cat(expected.logits).log_softmax(-1).max(-1).values
            assert logprobs(reply) == pytest.approx(likeliest.tolist(), abs=1e-4)
            reusable[index] = len(prompt) + 5  # A reply's last token never goes through the decoder.
            histories[index] = expected.sequences[0].tolist() + ids(turn, 9)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("fields", "echo", "reused"),
    [
        ({}, False, 30),
        ({"n": 3}, False, 30),
        ({"n": 3, "use_beam_search": True}, False, 30),
        ({"prompt_logprobs": 0}, False, 0),
        ({}, True, 0),
    ],
)
def test_a_prompt_that_branches_off_gets_the_reply_of_an_empty_cache(target, fields, echo, reused, model_of):
    model, salt = model_of(NAME, "float32", target), uuid4().hex
    params = SamplingParams(seed=1, max_tokens=8, logprobs=0, ignore_eos=True, **fields)
    trunk, branch = [*ids(0, 30), 1, *ids(1, 20)], [*ids(0, 30), 2, *ids(2, 5)]
    first = model.generate(trunk, params, echo=echo, cache_salt=salt)
    warm, cold = (model.generate(branch, params, echo=echo, cache_salt=each) for each in (salt, uuid4().hex))
    assert (cached(warm), cached(cold), texts(warm)) == (reused, 0, texts(cold))
    assert logprobs(warm) == pytest.approx(logprobs(cold), abs=1e-4)
    assert len(warm["choices"][0].get("prompt_logprobs", branch)) == len(branch)
    again = model.generate(trunk, params, echo=echo, cache_salt=salt)
    assert (cached(again), texts(again)) == (len(trunk) - 2 if reused else 0, texts(first))


@pytest.mark.parametrize("prompt_tokens", [3, 40, 513])
def test_repeated_prompt_gets_identical_int8_logprobs(prompt_tokens, model_of):
    model, salt = model_of(NAME, "int8"), uuid4().hex
    first, second = (model.generate(ids(0, prompt_tokens), GREEDY, cache_salt=salt) for _ in range(2))
    assert (cached(first), cached(second)) == (0, prompt_tokens - 2)
    assert logprobs(first) == logprobs(second)


def test_only_the_same_salt_shares_a_prefix(model_of):
    model, talk = model_of(NAME), [{"role": "user", "content": "Is the parcel late?"}]
    model.chat(talk, GREEDY)
    salts = ["one tenant", "another", "one tenant"]
    replies = [model.chat(talk, GREEDY, cache_salt=salt) for salt in salts]
    assert list(map(cached, replies)) == [0, 0, replies[0]["usage"]["prompt_tokens"] - 2]
    model.generate([255, 254, 253], GREEDY, cache_salt="one tenant")
    assert cached(model.generate([255, 254, 253], GREEDY)) == 0
    for salt in ("", 3, "x" * 1025):
        with pytest.raises(RequestError, match="cache_salt"):
            model.chat(talk, GREEDY, cache_salt=salt)


def test_the_least_recently_used_prefix_makes_room(pack_of):
    model = sr_packs.load(pack_of(NAME), threads=1, max_cache_tokens=3 * 128)
    prompts = {name: [ord(name), *ids(0, 99)] for name in "abcd"}
    assert [cached(model.generate(prompts[name], GREEDY)) for name in "abacab"] == [0, 0, 98, 0, 98, 0]


def test_a_history_that_fills_the_cache_is_still_reused(pack_of):
    model = sr_packs.load(pack_of(NAME), threads=1, max_cache_tokens=100)
    assert [cached(model.generate(ids(0, count), GREEDY)) for count in (80, 70)] == [0, 68]
    with pytest.raises(RequestError, match="max-cache-tokens"):
        model.generate(ids(0, 95), GREEDY)


@pytest.mark.parametrize(("name", "tokens"), [(NAME, 0), ("domain", 100)])
def test_load_refuses_a_cache_size_that_cannot_apply(name, tokens, pack_of):
    with pytest.raises(PackError, match="max_cache_tokens"):
        sr_packs.load(pack_of(name), max_cache_tokens=tokens)


@pytest.mark.parametrize("target", TARGETS)
def test_overlapping_requests_share_prefixes_within_the_budget(target, model_of):
    model, rng = model_of(NAME, "float32", target), Random(0)
    cache, prefixes = model._cache(), PrefixCache()
    batch, bodies, jobs, deltas = Batch(cache, 700, 4, 64, prefixes), [], [], []
    while len(jobs) < 30 or any(job.groups[0].sequences for job in jobs):
        if len(jobs) < 30 and rng.random() < 0.15:
            prompt = ids(rng.randrange(3), rng.randrange(1, 160)) + ids(len(jobs), 3)
            bodies.append({"prompt": prompt, "n": rng.randint(1, 2), "seed": 0, "max_tokens": 7, "logprobs": 0})
            jobs.append(model.job(bodies[-1], chat=False))
        deltas += batch.step([job.groups[0] for job in jobs if rng.random() < 0.97])  # Some leave for a step.
        assert cache.slots * cache.capacity + prefixes.size <= 700
    replies = [job.whole("", [delta for delta in deltas if delta.group in job.groups]) for job in jobs]
    assert sum(cached(reply) > 0 for reply in replies) >= 10
    for body, reply in zip(bodies, replies, strict=True):
        alone, _ = finish(model.batch(draft_tokens=0), model.job(body | {"cache_salt": uuid4().hex}, chat=False))
        assert texts(reply) == texts(alone)
        assert logprobs(reply) == pytest.approx(logprobs(alone), abs=1e-4)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    "fields",
    [
        {"temperature": 0},
        {"temperature": 1},
        {"temperature": 0.7, "top_p": 0.9, "repetition_penalty": 1.01, "frequency_penalty": 0.01},
        {"temperature": 1, "stop": "aaaaaaaaab", "min_tokens": 30},
        {"temperature": 1, "stop_token_ids": "b", "min_tokens": 30},
    ],
)
def test_drafts_change_only_the_number_of_steps(target, fields, model_of):
    model = model_of(NAME, "float32", target)
    (a,), (b,) = (model.tokenizer.prompt(letter, 1) for letter in "ab")
    if "stop_token_ids" in fields:
        fields = fields | {"stop_token_ids": [b]}
    # Mostly one letter and sometimes another, so that drafts are both accepted and rejected.
    body = {"prompt": [a, a, a, b] * 25, "logit_bias": {a: 22, b: 20}, "max_tokens": 60, "logprobs": 2, "seed": 4}
    (drafted, fewer), (plain, steps) = (
        finish(model.batch(draft_tokens=most), model.job(body | fields | {"cache_salt": uuid4().hex}, chat=False))
        for most in (7, 0)
    )
    assert fewer < 0.8 * steps
    assert (texts(drafted), drafted["usage"]) == (texts(plain), plain["usage"])
    for key in ("finish_reason", "stop_reason"):
        assert drafted["choices"][0][key] == plain["choices"][0][key]
    assert logprobs(drafted) == pytest.approx(logprobs(plain), abs=1e-4)


def test_drafting_stops_while_it_is_wrong_and_resumes_when_the_text_repeats(model_of):
    start = [1, 2, 3, 4, 5, 6]
    job = model_of(NAME).job({"prompt": [*start, 7, 8, 9, *start]}, chat=False)
    (sequence,) = job.groups[0].sequences
    drafter = Drafter(sequence)
    assert drafter.draft(3) == [7, 8, 9]
    for surprise in range(100, 120):
        sequence.output += [surprise, *start]
    assert drafter.draft(3) == []
    sequence.output += [*range(200, 230), *range(200, 225)]
    assert drafter.draft(3) == [225, 226, 227]
