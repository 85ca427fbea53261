"""Four kinds of work beside PyTorch on the same device. Both sides start from text, or from token ids for chat."""

import statistics
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

import sr_packs
from benchmarks import harness, workload
from benchmarks.cuda import peers
from tests.samples import probabilities
from tests.serving import serve

QUESTIONS = workload.questions(1)
STATE_TOKENS = 330  # With the prompt and the question, 435.
CLIENT_COUNT = 32
REQUESTS_PER_CLIENT = 8
TEXT_COUNT = 256
PROMPT_TOKENS = 32
GENERATED_TOKENS = 128


def report_speed(flags, dtypes, sources, packs):
    print(f"\n| Work | Peer | Peer's time | {' | '.join(f'{dtype} | Speed' for dtype in dtypes)} |")
    print("| --- | --- |" + " ---: |" * (1 + 2 * len(dtypes)))
    run = Comparison(flags, dtypes)
    difference = time_decisions(run, sources["d3-edge"], packs["d3-edge"])
    time_embeddings(run, sources["MiniLM"], packs["MiniLM"])
    time_generation(run, sources["SmolLM2-135M"], packs["SmolLM2-135M"])
    print(f"\nd3's probabilities in {dtypes[-1]} are within {difference:.1e} of the CPU's in float32.")


class Comparison:
    def __init__(self, flags, dtypes):
        self.flags = flags
        self.dtypes = dtypes
        self.device = str(flags.device)

    def scale_count(self, count):
        return max(count // 16, 1) if self.flags.tiny else count

    def load_models(self, pack):
        dtypes = {dtype: "auto" if dtype == "float32" else dtype for dtype in self.dtypes}
        load = partial(sr_packs.load, pack, device=self.device, threads=self.flags.threads)
        return {name: load(dtype=dtype) for name, dtype in dtypes.items()}

    def print_row(self, work, contenders, peer_contenders, create_input, run_count=None):
        """Against the fastest of `peer_contenders`. The first runs are discarded, since kernels load on first use."""
        run_count = min(run_count or self.flags.runs, self.flags.runs)
        peer_contenders = {name: partial(peers.run_with_defaults, run) for name, run in peer_contenders.items()}
        race = partial(harness.race, contenders | peer_contenders, create_input, pause_seconds=0)
        race(1)
        seconds = race(run_count)
        peer = min(peer_contenders, key=lambda name: statistics.median(seconds[name]))
        cells = [work, peer, format_median(seconds[peer])]
        for dtype in contenders:
            cells += [format_median(seconds[dtype]), f"{harness.speedup(seconds[dtype], seconds[peer]):.2f}x"]
        print(f"| {' | '.join(cells)} |", flush=True)


def format_median(seconds):
    return f"{statistics.median(seconds) * 1000:,.1f} ms"


def time_decisions(run, checkpoint, pack):
    """Returns the largest difference of a probability from the CPU's."""
    peer = peers.D3Peer(checkpoint, run.device)
    peer_name = "Transformers" + (", flash-linear-attention" if find_spec("fla") else "")
    tokenizer = Tokenizer.from_file(str(Path(checkpoint) / "tokenizer.json"))
    create_state = partial(workload.ticket, tokenizer, run.scale_count(STATE_TOKENS))
    models = run.load_models(pack)

    def ask_model(model, state):
        return model.system_one(state=state, questions=QUESTIONS)

    def ask_peer(states, batch_size=CLIENT_COUNT):
        for start in range(0, len(states), batch_size):
            peer.compute_logits(states[start : start + batch_size], QUESTIONS["team"])

    token_count = ask_model(models["float32"], create_state())["usage"]["input_tokens"]
    contenders = {dtype: partial(ask_model, model) for dtype, model in models.items()}
    work = f"d3-edge, one question of {token_count} tokens"
    run.print_row(work, contenders, {peer_name: lambda state: ask_peer([state])}, create_state)
    time_clients(run, pack, {f"{peer_name}, batches of {CLIENT_COUNT}": ask_peer}, create_state)

    compared_models = (models[run.dtypes[-1]], sr_packs.load(pack, device="cpu", threads=run.flags.threads))
    states = [create_state() for _ in range(min(run.flags.runs, 10))]
    actual, expected = ([probabilities(ask_model(model, state)) for state in states] for model in compared_models)
    return np.abs(np.subtract(actual, expected)).max()


def time_clients(run, pack, peer_contenders, create_state):
    client_count = run.scale_count(CLIENT_COUNT)
    request_count = client_count * REQUESTS_PER_CLIENT

    def send_share(post, states):
        for state in states:
            post({"state": state, "questions": QUESTIONS})

    def send_states(clients, states):
        list(pool.map(send_share, clients, (states[index::client_count] for index in range(client_count))))

    with ExitStack() as stack:
        pool = stack.enter_context(ThreadPoolExecutor(client_count))
        contenders = {}
        for dtype in run.dtypes:
            flags = ["--device", run.device, "--dtype", dtype, "--threads", run.flags.threads]
            url = stack.enter_context(serve(pack, *flags)).url

            def send_from_new_clients(states, url=url):
                send_states([harness.bare_client(url, "/v1/systemone") for _ in range(client_count)], states)

            contenders[dtype] = send_from_new_clients
        work = f"d3-edge, {request_count} such questions from {client_count} HTTP clients"
        run.print_row(work, contenders, peer_contenders, lambda: [create_state() for _ in range(request_count)], 5)


def time_embeddings(run, checkpoint, pack):
    text_count = run.scale_count(TEXT_COUNT)
    peer = peers.load_embedder(checkpoint, run.device)
    run.print_row(
        f"MiniLM, {text_count} texts",
        {dtype: model.embed for dtype, model in run.load_models(pack).items()},
        {f"sentence-transformers, batches of {size}": partial(peer.encode, batch_size=size) for size in (32, 256)},
        lambda: workload.prose(text_count, lambda: min(3 + int(workload.RNG.expovariate(1 / 36)), 130)),
    )


def time_generation(run, checkpoint, pack):
    token_count = run.scale_count(GENERATED_TOKENS)
    params = sr_packs.SamplingParams(max_tokens=token_count, ignore_eos=True)
    run.print_row(
        f"SmolLM2-135M, sampling {token_count} tokens",
        {dtype: partial(model.generate, params=params) for dtype, model in run.load_models(pack).items()},
        {"Transformers": partial(peers.load_generator(checkpoint, run.device), token_count=token_count)},
        lambda: workload.RNG.choices(range(1000), k=PROMPT_TOKENS),
        3,
    )
