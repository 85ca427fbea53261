"""What prefix reuse and drafted tokens gain on SmolLM2-135M-Instruct in process, each beside the feature off."""

import tempfile
import time
import uuid
from functools import partial
from pathlib import Path

import sr_packs
from benchmarks import harness
from sr_packs.chat.drafter import DRAFT_TOKENS
from tests.samples import SMOL

HISTORY_TOKENS, NEW_TOKENS = 600, 96
NOTICE = (
    "The town library will close for repairs on Monday, 3 March, and will open again on Friday, 28 March. "
    "During that time, readers can return books at the post office on Mill Street. Maria Okafor, the head librarian, "
    "said that the roof has leaked since the storm in October. The work will cost 48,000 pounds, and will be done by "
    "Harding and Sons. No fines will be charged while the building is closed."
)
CODE = (
    "def total_price(items, tax_rate):\n    total = 0\n    for item in items:\n        if item.in_stock:\n"
    "            total += item.price * item.quantity\n    tax = total * tax_rate\n    return round(total + tax, 2)"
)
# Each task's text and temperature.
TASKS = {
    "Rewriting: spelling": (f"Fix the spelling in this text:\n\n{NOTICE.replace('library', 'libary')}", 0),
    "Rewriting: code": (f"Rename the function to order_total:\n\n```python\n{CODE}\n```", 0),
    "Rewriting: tone": (f"Rewrite this text to be more formal:\n\n{NOTICE}", 0),
    "Extraction: sentences": (f"{NOTICE}\n\nCopy the sentences of this text that have a date or a cost.", 0),
    "Extraction: facts": (f"Extract the facts from this text as a list:\n\n{NOTICE}", 0),
    "Elsewhere: a story": ("Write a long story about a robot.", 0),
    "Elsewhere: an explanation": ("Explain why the sky is blue.", 0),
    "Elsewhere: a sampled story": ("Write a long story about a robot.", 0.8),
}


def user(text):
    return {"role": "user", "content": text}


def next_turn(model, runs):
    """The time to the first token of a second turn, with the first turn's salt and with another."""
    text = NOTICE
    while len(model.prompts({"messages": [user(text)]})[0]) < HISTORY_TOKENS - 16:
        text += " " + NOTICE.split()[len(text.split()) % len(NOTICE.split())]
    usage = {}

    def first_turn():
        salt = uuid.uuid4().hex
        reply = model.chat([user(text)], sr_packs.SamplingParams(temperature=0, max_tokens=16), cache_salt=salt)
        return [user(text), reply["choices"][0]["message"], user("When does the library open again?")], salt

    def second_turn(given, reuses):
        messages, salt = given
        params = sr_packs.SamplingParams(temperature=0, max_tokens=1)
        usage[reuses] = model.chat(messages, params, cache_salt=salt if reuses else uuid.uuid4().hex)["usage"]

    times = harness.race({on: partial(second_turn, reuses=on) for on in (True, False)}, first_turn, runs)
    print(
        f"First token, {usage[True]['prompt_tokens_details']['cached_tokens']} of {usage[True]['prompt_tokens']} "
        f"tokens reused: {harness.median_ms(times[True])} against {harness.median_ms(times[False])}, "
        f"{harness.speedup(times[True], times[False]):.1f}x"
    )


class Generation:
    """One reply, whose steps after the first token are counted and timed."""

    def __init__(self, model, text, temperature, draft_tokens):
        body = {"messages": [user(text)], "temperature": temperature, "seed": 0, "max_tokens": NEW_TOKENS}
        self.groups = model.job(body, chat=True).groups
        self.batch = model.batch(draft_tokens=draft_tokens)
        (self.sequence,) = self.groups[0].sequences
        self.seconds = self.steps = 0
        while not self.sequence.output:
            self.batch.step(self.groups)

    def step(self):
        started = time.perf_counter()
        self.batch.step(self.groups)
        self.seconds += time.perf_counter() - started
        self.steps += 1

    @property
    def rate(self):
        return (len(self.sequence.output) - 1) / self.seconds


def drafting(model, runs):
    print("| Task | Tokens a second | Tokens a step | Speed-up | Same text |")
    for name, (text, temperature) in TASKS.items():
        times = {"drafted": [], "plain": []}
        for _ in range(runs):
            drafted, plain = (Generation(model, text, temperature, most) for most in (DRAFT_TOKENS, 0))
            # Whichever is behind takes the next step, so that noise hits both alike.
            while unfinished := [each for each in (drafted, plain) if not each.sequence.finished]:
                min(unfinished, key=lambda each: len(each.sequence.output)).step()
            times["drafted"].append(1 / drafted.rate)
            times["plain"].append(1 / plain.rate)
        per_step = (len(drafted.sequence.output) - 1) / drafted.steps
        speedup = harness.speedup(times["drafted"], times["plain"])
        same = "yes" if drafted.sequence.output == plain.sequence.output else "no"
        print(f"| {name} | {drafted.rate:.0f} | {per_step:.2f} | {speedup:.2f}x | {same} |")


def main():
    parser = harness.parser(__doc__, checkpoint=False)
    parser.add_argument("--precision", default="int8")
    parser.add_argument("--pack", type=Path, help="a chat pack to measure, in place of a new export")
    flags = parser.parse_args()
    harness.describe_machine(flags)
    with tempfile.TemporaryDirectory() as scratch:
        pack = flags.pack or Path(scratch, "pack")
        if not flags.pack:
            harness.export(SMOL, pack, "--precision", flags.precision)
        model = sr_packs.load(pack, threads=flags.threads)
        next_turn(model, flags.runs)
        drafting(model, flags.runs)


if __name__ == "__main__":
    main()
