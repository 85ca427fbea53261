"""What masking finds, harms and costs, through a real front end: `python -m benchmarks.masking`."""

import argparse
import csv
import json
import random
import re
import statistics
import sysconfig
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path
from pydoc_data.topics import topics
from urllib.parse import quote

import httpx
from faker import Faker

from benchmarks import harness
from tests.fronting import chat_backend, front_end
from tests.masking import masking_config

LOCALES = ("en_US", "en_GB", "de_DE", "fr_FR", "es_ES", "it_IT", "nl_NL", "pt_BR", "en_IN", "ja_JP", "zh_CN")
IBAN_LOCALES = LOCALES[1:7]
PLAIN = ("Here you go: {}. Thanks!", "Please update the record to {} today", "Ada Lovelace, {}, London")
CUED = ("Call me on {} after six.", "Phone: {}", "You can reach my sister at {}.", "{} is my mobile")
FULL_WIDTH = {code: code + 0xFEE0 for code in range(0x21, 0x7F)}
SPELLINGS = (str, str, str, quote, lambda text: text.translate(FULL_WIDTH), lambda text: text.replace(" ", "\xa0"))
BATCH = 100


def kinds(fake, chance):
    """Each kind's source of values, its sentences, and the model whose rule reads them."""

    def local(provider, locales=LOCALES):
        return getattr(fake[chance.choice(locales)], provider)()

    def grouped(text, gaps):
        return chance.choice(gaps).join(text[start : start + 4] for start in range(0, len(text), 4))

    american = fake["en_US"]
    return {
        "Cards": (lambda: grouped(american.credit_card_number(), ["", " ", "-", "."]), PLAIN, "auto"),
        "E-mail addresses": (lambda: local("email"), PLAIN, "auto"),
        "IBANs": (lambda: grouped(local("iban", IBAN_LOCALES), ["", " "]), PLAIN, "auto"),
        "IP addresses": (lambda: chance.choice([american.ipv4, american.ipv6])(), PLAIN, "auto"),
        "SSNs": (lambda: american.ssn().replace("-", chance.choice("-- .")), PLAIN, "auto"),
        "Phones, with a cue word": (lambda: local("phone_number"), CUED, "auto"),
        "Phones, no cue, their regions listed": (lambda: local("phone_number"), PLAIN, "regions"),
        "Phones, no cue, default regions": (lambda: local("phone_number"), PLAIN, "auto"),
    }


def log_line(fake, chance):
    when = datetime.fromtimestamp(chance.uniform(1.5e9, 1.8e9), UTC)
    number = chance.randrange(10 ** chance.randint(3, 12))
    return chance.choice(
        [
            f"{when:%Y-%m-%d %H:%M:%S},{chance.randrange(1000):03} INFO request {fake.uuid4()} took {number} ns",
            f'{when:%d/%b/%Y:%H:%M:%S} +0000 "GET /{fake.uri_path()}" 200 {number} "{fake.user_agent()}"',
            json.dumps({"ts": int(when.timestamp() * 1000), "id": chance.getrandbits(63), "loss": chance.random()}),
            f"applied {when:%Y%m%d%H%M%S}_{fake.word()}.sql at commit {fake.sha1()}",
            f"[{chance.random() * 1e5:.6f}] eth0 {fake.mac_address()} rx {number} tx {chance.getrandbits(32)}",
            f"rpc call {fake.word()} returned {number} rows at {fake.latitude()}, {fake.longitude()}",
        ]
    )


def clean_texts(fake, chance, flags):
    def sample(texts):
        texts = [text for text in texts if text.strip()]
        return chance.sample(texts, min(len(texts), 4 * flags.samples))

    modules = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    code = [line for module in modules for line in module.read_text(errors="replace").splitlines()]
    texts = {
        "Prose (Python's manual)": sample("\n\n".join(topics.values()).split("\n\n")),
        "Code (Python's library, 10 lines each)": sample("\n".join(code[i : i + 10]) for i in range(0, len(code), 10)),
        "Logs (generated)": [log_line(fake["en_US"], chance) for _ in range(4 * flags.samples)],
    }
    for file in flags.clean:
        with file.open() as rows:
            texts[file.parent.name] = [row["text"] for row in csv.DictReader(rows)]
    return texts


def accuracy(flags, backend, front):
    def masked(texts, model="auto"):
        for start in range(0, len(texts), BATCH):
            messages = [{"role": "user", "content": text} for text in texts[start : start + BATCH]]
            front.chat(messages, model).raise_for_status()
            yield from (message["content"] for message in backend.last.body["messages"])

    Faker.seed(flags.seed)
    fake, chance = Faker(LOCALES), random.Random(flags.seed)
    for kind, (value, sentences, model) in kinds(fake, chance).items():
        frames = chance.choices(sentences, k=flags.samples)
        frames = [json.dumps({"note": frame}) if index % 4 == 0 else frame for index, frame in enumerate(frames)]
        values = [chance.choice(SPELLINGS)(value()) for _ in frames]
        texts = [
            frame.replace("{}", json.dumps(value)[1:-1] if frame.endswith('"}') else value)
            for frame, value in zip(frames, values, strict=True)
        ]
        results = zip(frames, texts, masked(texts, model), strict=True)
        missed = [(text, result) for frame, text, result in results if not is_hidden(frame, result)]
        print(f"{kind}: {1 - len(missed) / len(texts):.1%} of {len(texts)} masked whole")
        show(missed, flags)
    for kind, texts in clean_texts(fake, chance, flags).items():
        changed = [(text, result) for text, result in zip(texts, masked(texts), strict=True) if text != result]
        print(f"{kind}: {len(changed) / len(texts):.2%} of {len(texts)} changed")
        show(changed, flags)


def is_hidden(frame, result):
    """Whether one placeholder, and nothing else, stands where the value was."""
    before, after = frame.split("{}")
    left = result.removeprefix(before).removesuffix(after)
    return left.startswith("[") and left.endswith("]") and left.count("[") == 1


def show(pairs, flags):
    for text, result in pairs[: flags.show]:
        print(f"    {text!r} -> {result!r}")


def cost(addresses, backend):
    """In a front end of its own, so that the peak of memory is this request's."""
    rows = [{"id": row, "name": "José", "mail": f"user{row}@example.org"} for row in range(addresses)]
    text = json.dumps(rows)
    body = json.dumps({"model": "auto", "messages": [{"role": "tool", "content": text}]}).encode()
    with front_end(masking_config(backend)) as front, ThreadPoolExecutor(1) as caller, httpx.Client() as prober:
        front.chat("Warm up with ada@example.org")
        health = f"{front.url}/health"
        idle = harness.peak_rss(front.process.pid)
        started = time.perf_counter()
        reply = caller.submit(front.http.post, "/v1/chat/completions", content=body)
        waits = []
        while not reply.done():
            waits.append(prober.get(health).raise_for_status().elapsed.total_seconds())
            time.sleep(0.01)
        seconds = time.perf_counter() - started
        reply.result().raise_for_status()
        assert b"@" not in backend.last.raw
        grown = (harness.peak_rss(front.process.pid) - idle) / 2**20
    print(
        f"{addresses:,} addresses in {len(text) / 1e6:.1f} MB: {seconds:.2f} s, {grown:.0f} MiB more, "
        f"slowest /health {max(waits) * 1000:.0f} ms"
    )


def make_turn(fake, sentence_count):
    """A user's message with a name, an address and a phone number, and the assistant's response."""
    details = f"I am {fake.first_name()} {fake.last_name()}. Write to {fake.email()} or call {fake.phone_number()}."
    return [
        {"role": "user", "content": f"{fake.paragraph(sentence_count, variable_nb_sentences=False)} {details}"},
        {"role": "assistant", "content": fake.paragraph(2 * sentence_count, variable_nb_sentences=False)},
    ]


def time_request(front, messages, model):
    """In milliseconds: from the body's arrival until it is routed and masked, and the whole request."""
    response = front.chat(messages, model, headers={"x-vsr-debug": "true"}).raise_for_status()
    routing_ms = float(re.search(r"routing_latency_ms=([\d.]+)", response.headers["x-vsr-trace"])[1])
    return routing_ms, response.elapsed.total_seconds() * 1000


def measure_turns(flags, backend, model):
    """A turn's guard time is its routing time, less that of the same request to a named model, which has no guard."""
    config = masking_config(backend)
    if model != "patterns":
        config["recipes"][0]["signals"]["pii"][0] |= {
            "predicate": {"gte": 0.5},
            "ignore_labels": ["LOC", "ORG", "MISC"],
        }
        config["global"]["model_catalog"] = {"bindings": {"pii": "ner"}, "deployments": {"ner": {"artifact": model}}}
    config["global"]["router"] = {"headers": {"debug": "any"}}
    Faker.seed(flags.seed)
    fake = Faker("en_US")
    guard_ms, request_ms = defaultdict(list), defaultdict(list)
    with front_end(config) as front:
        front.chat(make_turn(fake, flags.sentences)[:1]).raise_for_status()
        for _ in range(flags.conversations):
            # Every conversation has its own system prompt, so turn 1 has as much new text as a later turn.
            messages = [make_turn(fake, flags.sentences)[1] | {"role": "system"}]
            for turn in range(1, flags.turns + 1):
                user_message, assistant_message = make_turn(fake, flags.sentences)
                unguarded_ms, _ = time_request(front, [*messages, user_message], "m")
                routing_ms, total_ms = time_request(front, [*messages, user_message], "auto")
                assert b"@" not in backend.last.raw
                guard_ms[turn].append(routing_ms - unguarded_ms)
                request_ms[turn].append(total_ms)
                messages += [user_message, assistant_message]
    for name, times in (("guard time", guard_ms), ("whole request", request_ms)):
        first, last = (statistics.median(times[turn]) for turn in (1, flags.turns))
        print(f"{model}, {name}: turn 1 {first:.2f} ms, turn {flags.turns} {last:.2f} ms, ratio {last / first:.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["accuracy", "cost", "turns"])
    parser.add_argument("--models", nargs="+", default=["dslim/bert-base-NER", "patterns"], help="for turns")
    parser.add_argument("--turns", type=int, default=50)
    parser.add_argument("--conversations", type=int, default=7)
    parser.add_argument("--sentences", type=int, default=10, help="in a user's message; a response has twice as many")
    parser.add_argument("--samples", type=int, default=500, help="values of each kind")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--clean", type=Path, nargs="*", default=[], help="CSV files with a `text` column")
    parser.add_argument("--show", type=int, default=0, help="mistakes to print for each kind")
    parser.add_argument("--addresses", type=int, nargs="+", default=[3000, 30_000])
    flags = parser.parse_args()
    with chat_backend() as backend:
        if flags.only in (None, "accuracy"):
            regions = [locale[-2:] for locale in LOCALES]
            with front_end(masking_config(backend, regions=regions)) as front:
                accuracy(flags, backend, front)
        if flags.only in (None, "cost"):
            for addresses in flags.addresses:
                cost(addresses, backend)
        if flags.only in (None, "turns"):
            for model in flags.models:
                measure_turns(flags, backend, model)


if __name__ == "__main__":
    main()
