"""Embedders beside fastembed and Transformers: `python -m benchmarks.encoders`. Needs `pip install fastembed`."""

import statistics
import tempfile
from functools import partial
from pathlib import Path

import torch
import transformers
from fastembed import TextEmbedding
from fastembed.common.model_description import ModelSource, PoolingType
from huggingface_hub import hf_hub_download

import sr_packs
from benchmarks import harness, workload
from tests.serving import serve

MINILM, MODERNBERT = "sentence-transformers/all-MiniLM-L6-v2", "answerdotai/ModernBERT-base"
PUBLISHED_GRAPH = "Xenova/all-MiniLM-L6-v2"
SINGLES = 50  # Short texts in one timed run, a call each.


def mixed(count):
    """Most are a sentence or two, and a few a paragraph."""
    return workload.prose(count, lambda: min(3 + int(workload.RNG.expovariate(1 / 36)), 130))


def fastembed(threads):
    source = ModelSource(hf=PUBLISHED_GRAPH)
    TextEmbedding.add_custom_model("peer", PoolingType.MEAN, normalization=True, sources=source, dim=384)
    files = ("onnx/model.onnx", "config.json", "tokenizer_config.json", "special_tokens_map.json", "tokenizer.json")
    folder = Path([hf_hub_download(PUBLISHED_GRAPH, name) for name in files][-1]).parent
    model = TextEmbedding("peer", threads=threads, specific_model_path=str(folder))
    return {
        "fastembed": lambda given: list(model.embed(given)),
        # Its best case: the caller sorts, so that there is little padding.
        "fastembed, sorted": lambda given: list(model.embed(sorted(given, key=len), batch_size=8)),
    }


def pytorch(repo):
    tokenizer, model = transformers.AutoTokenizer.from_pretrained(repo), transformers.AutoModel.from_pretrained(repo)

    @torch.inference_mode()
    def embed(given):
        given = sorted(given, key=len)
        for start in range(0, len(given), 8):
            inputs = tokenizer(given[start : start + 8], padding=True, return_tensors="pt")
            mask = inputs.attention_mask[..., None]
            ((model(**inputs).last_hidden_state * mask).sum(1) / mask.sum(1)).tolist()

    return {"Transformers": embed}


def over_http(server):
    post = harness.bare_client(server.url, "/v1/embeddings")
    return lambda given: post({"input": given})


def one_by_one(embed, given):
    for text in given:
        embed([text])


def report(title, seconds, calls=1):
    peers = [name for name in seconds if not name.startswith(("float32", "int8"))]
    print(
        f"\n| {title} | ms | {' | '.join(f'Against {peer}' for peer in peers)} |\n| --- |{' ---: |' * (len(peers) + 1)}"
    )
    for name, times in seconds.items():
        ratios = " | ".join(f"{harness.speedup(times, seconds[peer]):.2f}x" for peer in peers)
        print(f"| {name} | {statistics.median(times) * 1000 / calls:,.2f} | {ratios} |", flush=True)


def compare(repo, count, peers, flags, scratch):
    name, models = Path(repo).name, {}
    for precision in ("float32", "int8"):
        harness.export(
            repo, scratch / name / precision, f"--precision={precision}", *["--accept-drift"] * (precision == "int8")
        )
        models[precision] = sr_packs.load(scratch / name / precision, threads=flags.threads)
    rivals = peers | {precision: model.embed for precision, model in models.items()}

    sample = mixed(count)
    replies = [model.embed(sample) for model in models.values()]
    exact, quantized = (torch.tensor([item["embedding"] for item in reply["data"]]) for reply in replies)
    print(f"\n{name}: int8's mean cosine to float32 is {torch.cosine_similarity(exact, quantized).mean():.4f}")
    title = f"{count} texts, about {replies[0]['usage']['total_tokens']:,} tokens"
    report(title, harness.race(rivals, partial(mixed, count), flags.runs))

    rivals.pop("fastembed, sorted", None)
    with serve(scratch / name / "float32", "--threads", flags.threads, "--result-cache-entries", 0) as server:
        singly = {
            rival: partial(one_by_one, embed)
            for rival, embed in (rivals | {"float32, HTTP": over_http(server)}).items()
        }
        seconds = harness.race(singly, partial(workload.prose, SINGLES, lambda: 8), flags.runs)
    report("One text of 8 words", seconds, SINGLES)
    print(f"HTTP adds {harness.speedup(seconds['float32'], seconds['float32, HTTP']) - 1:.0%}")


def main():
    parser = harness.parser(__doc__, checkpoint=False)
    parser.add_argument("--only", choices=("minilm", "modernbert"))
    flags = parser.parse_args()
    torch.set_num_threads(flags.threads)
    transformers.logging.set_verbosity_error()
    harness.describe_machine(flags)
    with tempfile.TemporaryDirectory(prefix="sr-onnx-benchmark-") as scratch:
        if flags.only != "modernbert":
            compare(MINILM, 256, fastembed(flags.threads) | pytorch(MINILM), flags, Path(scratch))
        if flags.only != "minilm":
            compare(MODERNBERT, 64, pytorch(MODERNBERT), flags, Path(scratch))


if __name__ == "__main__":
    main()
