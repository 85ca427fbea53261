"""d3-edge through HTTP, beside Transformers in float32: `python -m benchmarks.d3`."""

import json
import statistics
import subprocess
import sys
from contextlib import ExitStack
from functools import partial

import torch
from tokenizers import Tokenizer

import sr_packs
from benchmarks import arithmetic, harness, workload
from benchmarks.harness import GIB, median_ms, speedup
from sr_export.reference.d3 import Reference
from sr_packs.decisions.questions import read_question
from sr_packs.media import images, video
from sr_packs.media.sources import gather
from tests.serving import serve

TICKET_TOKENS = 330
EXPORT_FLAGS = {"float32": [], "int8": ["--precision", "int8", "--accept-drift"]}
# Name, questions, subject, and the share of the runs that it gets. Text comes first: peak RSS is cumulative.
REQUESTS = (
    ("1 question, ticket", 1, "ticket", 1),
    ("3 questions, ticket", 3, "ticket", 1),
    ("16 questions, ticket", 16, "ticket", 1 / 3),
    ("1 question, 640x480 image", 1, "image", 1),
    ("8 questions, 640x480 image", 8, "image", 1 / 3),
    ("1 question, 10-second clip", 1, "clip", 1 / 3),
)
# Ends abruptly, so that tearing the interpreter down is not timed.
COLD_PEER = """
import json, os, pathlib, sys, torch
from sr_export.reference.d3 import Reference, Question
torch.set_num_threads(int(sys.argv[2]))
Reference(pathlib.Path(sys.argv[1])).compute_probabilities(sys.argv[3], [Question(*json.loads(sys.argv[4]))])
os._exit(0)
"""


def new_request(tokenizer, questions, subject):
    request = {"state": workload.ticket(tokenizer, TICKET_TOKENS if subject == "ticket" else 12)}
    if subject == "image":
        request["images"] = [workload.photo(640, 480)]
    elif subject == "clip":
        request["videos"] = [workload.clip(10)]
    return request | {"questions": workload.questions(questions)}


def ask_server(server, request):
    server.http.post("/v1/systemone", json=request).raise_for_status()


def ask_peer(peer, request):
    media = gather(request.get("images"), request.get("videos"))
    clips = [video.open_video(data, 32) for data in media.videos]
    peer.compute_probabilities(
        request["state"],
        [read_question(fields) for fields in request["questions"].values()],
        images=[images.open_image(data) for data in media.images],
        videos=[list(clip.frames()) for clip in clips],
        times=[clip.times for clip in clips],
    )


def first_answer(flags, checkpoint, pack, tokenizer):
    def ours(request):
        with serve(pack, "--threads", flags.threads) as server:
            ask_server(server, request)
            server.process.kill()

    def peer(request):
        question = json.dumps(list(vars(read_question(request["questions"]["team"])).values()))
        arguments = [checkpoint, str(flags.threads), request["state"], question]
        subprocess.run([sys.executable, "-c", COLD_PEER, *arguments], check=True)

    seconds = harness.race(
        {"ours": ours, "peer": peer}, partial(new_request, tokenizer, 1, "ticket"), min(flags.runs, 5)
    )
    share = 1 / speedup(seconds["ours"], seconds["peer"])
    print(
        f"First answer: {median_ms(seconds['ours'])}, {share:.2f} of PyTorch's {median_ms(seconds['peer'])}", flush=True
    )


def requests(flags, scratch, checkpoint, servers, tokenizer):
    counter = sr_packs.load(scratch / "int8", threads=flags.threads)
    rivals = {"peer": partial(ask_peer, Reference(checkpoint))}
    for precision, server in servers.items():
        rivals[precision] = partial(ask_server, server)
        rivals[precision, "products"] = arithmetic.Products(precision, counter.runtime, scratch)

    print("| Request | Transformers | float32 | Speed | Of peak | RSS | int8 | Speed | Of peak | RSS |")
    print("| --- |" + " ---: |" * 9)
    for name, questions, subject, share in REQUESTS:
        make = partial(new_request, tokenizer, questions, subject)
        seconds = harness.race(rivals, make, max(1, round(flags.runs * share)), warm_up=share == 1)
        rates = {p: arithmetic.Products.operations / statistics.median(seconds[p, "products"]) for p in servers}
        linear, attention = arithmetic.operations(checkpoint, counter, make())
        cells = [name, median_ms(seconds["peer"])]
        for precision, server in servers.items():
            ideal = linear / rates[precision] + attention / rates["float32"]
            cells += [
                median_ms(seconds[precision]),
                f"{speedup(seconds[precision], seconds['peer']):.2f}x",
                f"{ideal / statistics.median(seconds[precision]):.0%} of {rates[precision] / 1e9:.0f}",
                f"{harness.peak_rss(server.process.pid) / GIB:.2f} GiB",
            ]
        print(f"| {' | '.join(cells)} |", flush=True)


def main():
    flags = harness.parser(__doc__).parse_args()
    torch.set_num_threads(flags.threads)
    with harness.workspace(flags) as (scratch, checkpoint), ExitStack() as stack:
        tokenizer = Tokenizer.from_file(str(checkpoint / "tokenizer.json"))
        for precision, extra in EXPORT_FLAGS.items():
            peak = harness.export(checkpoint, scratch / precision, *extra)
            print(f"Export in {precision}: peak RSS {peak / GIB:.2f} GiB", flush=True)
        first_answer(flags, checkpoint, scratch / "float32", tokenizer)
        servers = {p: stack.enter_context(serve(scratch / p, "--threads", flags.threads)) for p in EXPORT_FLAGS}
        requests(flags, scratch, checkpoint, servers, tokenizer)


if __name__ == "__main__":
    main()
