"""Tokens a second and the time to the first token, through HTTP, beside Transformers in float32 in process."""

import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from random import Random

import openai
import torch
import transformers

from benchmarks import harness
from tests.samples import SMOL
from tests.serving import serve

NEW_TOKENS, CLIENTS = 64, 4


def ours(server):
    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none")

    def generate(prompt, most):
        fields = {"temperature": 0, "max_tokens": most, "stream": True, "extra_body": {"ignore_eos": True}}
        list(client.completions.create(model="jev-latest", prompt=prompt, **fields))

    return generate


def with_transformers():
    model = transformers.AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32)
    return lambda prompt, most: model.generate(
        torch.tensor([prompt]), max_new_tokens=most, min_new_tokens=most, do_sample=False
    )


def with_genai(folder):
    import onnxruntime_genai as genai

    model = genai.Model(str(folder))

    def generate(prompt, most):
        params = genai.GeneratorParams(model)
        params.set_search_options(do_sample=False, min_length=len(prompt) + most, max_length=len(prompt) + most)
        generator = genai.Generator(model, params)
        generator.append_tokens(prompt)
        while not generator.is_done():
            generator.generate_next_token()

    return generate


def main():
    parser = harness.parser(__doc__, checkpoint=False)
    parser.add_argument("--genai", type=Path, nargs="*", default=[], help="folders from onnxruntime-genai's builder")
    flags, rng = parser.parse_args(), Random(0)
    harness.describe_machine(flags)
    torch.set_num_threads(flags.threads)
    transformers.logging.set_verbosity_error()
    rivals = {"Transformers": with_transformers(), **{path.name: with_genai(path) for path in flags.genai}}
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack, ThreadPoolExecutor(CLIENTS) as pool:
        servers = {}
        for precision in ("float32", "int8"):
            harness.export(SMOL, Path(scratch, precision), "--precision", precision)
            servers[precision] = stack.enter_context(serve(Path(scratch, precision), "--threads", flags.threads))
            rivals[precision] = ours(servers[precision])

        def race(rivals, length, most):
            timed = {name: partial(rival, most=most) for name, rival in rivals.items()}
            return harness.race(timed, lambda: rng.choices(range(100, 40_000), k=length), flags.runs)

        def together(rival, prompt, most):
            list(pool.map(lambda shift: rival([token + shift for token in prompt], most), range(CLIENTS)))

        crowds = {f"{name} crowd": partial(together, rivals[name]) for name in servers}
        short, long, whole = race(rivals, 40, 1), race(rivals, 400, 1), race(rivals | crowds, 40, NEW_TOKENS)
        print("| | Tokens a second | First token after 40 | After 400 | Four clients | RSS |")
        for name in rivals:
            cells = [
                f"{NEW_TOKENS / statistics.median(whole[name]):.1f}",
                *(harness.median_ms(t[name]) for t in (short, long)),
            ]
            for index, times in enumerate((whole, short, long) if name != "Transformers" else ()):
                cells[index] += f", {harness.speedup(times[name], times['Transformers']):.2f}x"
            if name in servers:
                cells.append(f"{CLIENTS * harness.speedup(whole[f'{name} crowd'], whole[name]):.2f}x")
                cells.append(f"{harness.peak_rss(servers[name].process.pid) / harness.GIB:.2f} GiB")
            print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
