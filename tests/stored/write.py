"""Stores a tiny pack of each kind that needs the newest format. Run it once a version, and keep the old files."""

import tarfile
import tempfile
from pathlib import Path

import transformers
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from sr_export.pipeline import ExportOptions, export
from sr_packs.manifest import FORMAT_VERSION
from tests.samples import edit_json
from tests.standins import chat, d3, encoders, omni


def t5(folder):
    folder.mkdir()
    size = d3.write_tokenizer(folder, [], None).get_vocab_size()
    encoders.write_json(folder / "tokenizer_config.json", {"tokenizer_class": "PreTrainedTokenizerFast"})
    sizes = {"vocab_size": size, "d_model": 16, "d_kv": 8, "d_ff": 16, "num_heads": 2, "num_layers": 1}
    config = transformers.T5Config(feed_forward_proj="gated-gelu", **sizes)
    transformers.T5ForConditionalGeneration(config).save_pretrained(folder)
    return folder


WRITERS = {
    "d3": d3.write_checkpoint,
    "t5": t5,
    "omni": lambda folder: omni.Omni(folder, "nano").folder,
    "chat": chat.WRITERS["qwen3-chat"],
    **{name: encoders.WRITERS[name] for name in ("vela3", "pii", "nli", "embedding", "reranker")},
}
PACKS = {1: [(name, "float32") for name in WRITERS], 2: [("chat", "int4")]}  # By format version.


def coarsen(checkpoint):
    """Matrices of a few values compress well."""
    (checkpoint / "SHA256SUMS").unlink(missing_ok=True)
    for file in checkpoint.glob("*.safetensors"):
        if file.stat().st_size < 100:  # A stand-in's decoy.
            continue
        tensors, metadata = load_file(file), safe_open(file, "pt").metadata()
        matrices = {
            name: t.sign() * t.abs().mean() for name, t in tensors.items() if t.ndim > 1 and t.is_floating_point()
        }
        save_file({name: t.clone() for name, t in (tensors | matrices).items()}, file, metadata)
    return checkpoint


if __name__ == "__main__":
    target = Path(__file__).with_name(f"format-{FORMAT_VERSION}.tar.xz")
    with tempfile.TemporaryDirectory() as scratch, tarfile.open(target, "x:xz") as archive:
        for name, precision in PACKS[FORMAT_VERSION]:
            options = ExportOptions(
                Path(scratch, "packs", name), precision=precision, accept_drift=precision != "float32"
            )
            pack = export(str(coarsen(WRITERS[name](Path(scratch, name)))), options)
            edit_json(pack / "pack.json", lambda fields: fields.update(source={}))
            archive.add(pack, name)
