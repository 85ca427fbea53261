"""A stand-in of vela3-fast's size beside a plain PyTorch forward pass: `python -m benchmarks.vela3`."""

import tempfile
from pathlib import Path

import torch

from benchmarks import harness, workload
from tests.serving import serve
from tests.standins import vela3

PLAIN = {"type": "noul", "instructions": "Late?"}
PII = [piece for name, text in vela3.PII.items() for piece in ("[E]", f"{name}: {text}")]
# A question, its adapter, and the start of its row.
CASES = {
    "Plain noul": (PLAIN, None, ("[Q]", "Late?", "[O]", "no", "[O]", "yes")),
    "Router choice": (
        {"type": "choice", "instructions": vela3.ATTACK},
        "router",
        ("[Q]", vela3.ATTACK, "[O]", "benign", "[O]", "jailbreak: late", "[ABS]"),
    ),
    "PII spans": ({"preset": "pii"}, "span_sets", ("[Q]", "Where is pii?", *PII)),
}
FOR_THE_OTHER_ADAPTERS = [
    *({"type": "choice", "instructions": wording} for wording in (vela3.DOMAIN, vela3.FACTS, vela3.FEEDBACK)),
    *({"type": "span", "instructions": wording, "criteria": ["x"]} for wording in ("Evidence?", "Related?", "Names?")),
    {"type": "span", "instructions": "Names?", "criteria": {"x": "described"}},
]


def compare(title, reference, post, runs):
    question, adapter, start = CASES[title]

    def peer(text):
        ids = reference.row(*start, "[SEP_SCHEMA]", "[SEG_user]", text)
        if "preset" in question:
            return reference.word_logits(adapter, ids, slice(reference.where(ids, "[SEG_user]")[0], None))
        return reference.option_logits(adapter, ids, (reference.where(ids, "[SEG_user]")[0], len(ids) - 1))

    rivals = {"ours": lambda text: post({"state": text, "questions": {"q": question}}), "peer": peer}
    seconds = harness.race(rivals, lambda: workload.prose(1, lambda: 30)[0], runs)
    reference.tensors.cache_clear()
    times = " | ".join(harness.median_ms(seconds[name]) for name in ("peer", "ours"))
    return f"| {title} | {times} | {harness.speedup(seconds['ours'], seconds['peer']):.2f}x |"


def main():
    flags = harness.parser(__doc__, checkpoint=False).parse_args()
    harness.describe_machine(flags)
    torch.set_num_threads(flags.threads)
    with tempfile.TemporaryDirectory(prefix="sr-onnx-benchmark-") as scratch, torch.inference_mode():
        folder, pack = vela3.write_checkpoint(Path(scratch, "vela3-fast"), vela3.FULL), Path(scratch, "pack")
        size, peak = sum(file.stat().st_size for file in folder.iterdir()), harness.export(folder, pack)
        print(f"The checkpoint has {size / harness.GIB:.2f} GiB, and its export peaks at {peak / harness.GIB:.2f} GiB")
        with serve(pack, "--threads", flags.threads) as server:
            reference, post = vela3.Reference(folder), harness.bare_client(server.url, "/v1/systemone")
            print("| Question | PyTorch | sr-onnx | Speed | RSS so far |\n| --- | ---: | ---: | ---: | ---: |")
            for title in CASES:
                row = compare(title, reference, post, flags.runs)
                print(f"{row} {harness.peak_rss(server.process.pid) / harness.GIB:.2f} GiB |", flush=True)
            post({"state": "One order.", "questions": dict(enumerate(FOR_THE_OTHER_ADAPTERS))})
            graphs = server.http.get("/v1/models").json()["data"][0]["placement"]
            adapters, rss = sum(name.startswith("adapter") for name in graphs), harness.peak_rss(server.process.pid)
            print(f"With {adapters} adapters open, RSS peaks at {rss / harness.GIB:.2f} GiB")


if __name__ == "__main__":
    main()
