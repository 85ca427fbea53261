"""What a schema costs and saves on SmolLM2-135M-Instruct, each beside free text."""

import statistics
import tempfile
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise
from pathlib import Path

import sr_packs
from benchmarks import harness
from tests.samples import SMOL
from tests.serving import serve

STEPS = 64
STORY = "Write a long story about a robot."
TICKET = (
    "Fill in the support ticket as JSON.\n\nMaria Okafor of Leeds wrote that order 48213 arrived broken. "
    "She paid 59 pounds, and wants her money back this week."
)


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


NAME = {"type": "string", "maxLength": 40}
FORM = record(
    customer_name=NAME,
    city=NAME,
    order_number={"type": "integer", "minimum": 0, "maximum": 99999},
    amount_paid={"type": "integer", "minimum": 0, "maximum": 9999},
    category={"enum": ["damaged_item", "late_delivery", "billing_question"]},
    wants_refund={"type": "boolean"},
)
# In these, each step draws one token, and none is forced.
UNFORCED = {
    "A long string": {"json": {"type": "string", "minLength": 2000}},
    "A regex of words": {"regex": "([A-Za-z]+[ ,.]+){500}"},
    "A list of numbers": {"grammar": "start: /[0-9, ]{500}/"},
}


def body(text, **fields):
    return {"messages": [{"role": "user", "content": text}], "seed": 0} | fields


class Generation:
    """Requests in one batch, whose steps after the prompts are timed. It drafts nothing."""

    def __init__(self, model, bodies):
        self.groups = [group for each in bodies for group in model.job(each, chat=True).groups]
        self.sequences = [group.sequences[0] for group in self.groups]
        self.batch = model.batch(draft_tokens=0)

    def step(self):
        started = time.perf_counter()
        self.batch.step(self.groups)
        return time.perf_counter() - started

    def finish(self):
        """The steps that it took."""
        steps = 0
        while any(group.sequences for group in self.groups):
            self.step()
            steps += 1
        return steps


def step_cost(model, runs):
    print("| Form | Temperature | A free step | A bound step | Ratio |")
    for name, form in UNFORCED.items():
        for temperature in (0, 0.8):
            free, bound = [], []
            for seed in range(runs):
                fields = {"temperature": temperature, "max_tokens": STEPS + 1, "seed": seed}
                pair = [
                    Generation(model, [body(STORY, **fields, **extra)])
                    for extra in ({"ignore_eos": True}, {"structured_outputs": form})
                ]
                # They take turns, so that noise hits both alike. The first step reads the prompt.
                times = [[each.step() for each in pair] for _ in range(STEPS + 1)][1:]
                free.append(statistics.mean(step for step, _ in times))
                bound.append(statistics.mean(step for _, step in times))
            medians = " | ".join(f"{statistics.median(times) * 1000:.2f} ms" for times in (free, bound))
            print(f"| {name} | {temperature} | {medians} | {harness.speedup(free, bound):.3f} |")


def forms(model, runs):
    print("| Forms at once | Tokens | Steps | Free text's steps | Time | Free text's time | Speed-up |")
    for count in (1, 2, 4, 8):
        bound = [body(TICKET, temperature=0.7, seed=seed, structured_outputs={"json": FORM}) for seed in range(count)]
        first = Generation(model, bound)
        first.finish()
        first.batch.release()  # So that each timed run finds its prompt in the prefix cache.
        lengths = [len(sequence.output) for sequence in first.sequences]
        free = [body(TICKET, temperature=0.7, max_tokens=length, ignore_eos=True) for length in lengths]
        steps = {}

        def run(_, name, bodies, steps=steps):
            generation = Generation(model, bodies)
            steps[name] = generation.finish()
            generation.batch.release()

        rivals = {name: partial(run, name=name, bodies=bodies) for name, bodies in (("bound", bound), ("free", free))}
        times = harness.race(rivals, lambda: None, runs)
        print(
            f"| {count} | {sum(lengths)} | {steps['bound']} | {steps['free']} | {harness.median_ms(times['bound'])} "
            f"| {harness.median_ms(times['free'])} | {harness.speedup(times['bound'], times['free']):.2f}x |"
        )


def large_schema():
    """A new one each time, near the size limit. Bounded numbers are the slowest part to compile."""
    bounded = [{"type": "number", "minimum": -1.37 * index, "maximum": 991.3 * index} for index in range(800)]
    return record(**{uuid.uuid4().hex[:8]: schema for schema in bounded})


def gaps_while_compiling(pack, threads, runs):
    """The pauses of one stream on a real worker, before another request sends a new schema and while it compiles."""
    with serve(pack, "--threads", threads) as server, ThreadPoolExecutor(1) as pool:

        def compile_one():
            # Its max_tokens cannot be met. That is found after compiling, so the request takes no step of the model.
            fields = body("Hi", max_tokens=10**6, structured_outputs={"json": large_schema()})
            started = time.perf_counter()
            assert server.http.post("/v1/chat/completions", json=fields).json()["error"]["param"] == "max_tokens"
            return started, time.perf_counter()

        usual, during, compiles = [], [], []
        for _ in range(runs):
            arrivals = []
            fields = body(STORY, max_tokens=1000, ignore_eos=True, stream=True, logprobs=True)
            with server.http.stream("POST", "/v1/chat/completions", json=fields) as reply:
                for _ in filter(None, reply.iter_lines()):
                    arrivals.append(time.perf_counter())
                    if len(arrivals) == STEPS:
                        compiling = pool.submit(compile_one)
                    if len(arrivals) > STEPS and compiling.done():
                        break
            started, ended = compiling.result()
            compiles.append(ended - started)
            for before, after in pairwise(arrivals):
                (usual if after < started else during).append(after - before)
    print(f"A schema of 800 bounded numbers compiles in {harness.median_ms(compiles)}.")
    for name, gaps in (("Before", usual), ("Meanwhile", during)):
        print(f"{name}, a stream's gaps are {harness.median_ms(gaps)}, and at most {max(gaps) * 1000:.0f} ms.")


def main():
    parser = harness.parser(__doc__, checkpoint=False)
    parser.add_argument("--precision", default="int8")
    parser.add_argument("--pack", type=Path, help="a chat pack to measure, in place of a new export")
    flags = parser.parse_args()
    harness.describe_machine(flags, "llguidance")
    with tempfile.TemporaryDirectory() as scratch:
        pack = flags.pack or Path(scratch, "pack")
        if not flags.pack:
            harness.export(SMOL, pack, "--precision", flags.precision)
        model = sr_packs.load(pack, threads=flags.threads)
        step_cost(model, flags.runs)
        forms(model, flags.runs)
        gaps_while_compiling(pack, flags.threads, flags.runs)


if __name__ == "__main__":
    main()
