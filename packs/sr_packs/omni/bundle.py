"""A bundle that upstream's tool made, read as if it were a pack. Nothing in it is changed."""

import hashlib
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from sr_packs.decisions.questions import canonical
from sr_packs.encoders.settings import Pooling
from sr_packs.errors import PackError
from sr_packs.manifest import BUNDLE_FILE, BYTES_A_CHANNEL, Limits, Manifest, Source, WorkingMemory
from sr_packs.omni.settings import FAMILY, GRAPHS, AudioLimits, ImageProcessor, OmniSettings, text_head

# By variant: its text tower's width and vocabulary, and its parameters. A bundle states none of them.
_SIZES = {"nano": (384, 30_522, 163_771_288), "mini": (1024, 151_669, 1_361_475_288)}


class _Source(Struct):
    repo_id: str
    revision: str


class _Embedding(Struct):
    dimension: int
    normalization: Literal["l2"]
    text_pooling: Literal["cls", "last_token_full_l2_prefix_l2"]


class _File(Struct):
    file: str


class _Parity(_File):
    passed: bool


class _Text(Struct):
    strip_whitespace: bool
    instruction_api: Literal["qwen_optional_instruction_v1"] | None = None


class _Resampling(Struct, frozen=True):
    method: Literal["sinc_interp_hann"]
    lowpass_filter_width: Literal[6]


class _Audio(AudioLimits, frozen=True, kw_only=True):
    file: str
    resample: _Resampling


class _Processors(Struct):
    text: _Text
    image: ImageProcessor
    audio: _Audio


class _Bundle(Struct, forbid_unknown_fields=True):
    format_version: Literal[1]
    adapter: Literal["vela_omni"]
    variant: Literal["nano", "mini"]
    source: _Source
    tokenizer: str
    max_text_length: int
    embedding: _Embedding
    graphs: dict[str, _File]
    processors: _Processors
    reference_parity: _Parity
    files: dict[str, str]


def read(folder: Path) -> Manifest:
    try:
        bundle = msgspec.json.decode((folder / BUNDLE_FILE).read_bytes(), type=_Bundle)
        _check(bundle, folder)
    except (OSError, ValueError) as error:
        raise PackError(
            f"{folder / BUNDLE_FILE} cannot be served ({error}); make the bundle again, or use sr-export"
        ) from error
    (width, vocabulary, parameters) = _SIZES[bundle.variant]
    processors = bundle.processors
    pooling: Pooling = "cls" if bundle.embedding.text_pooling == "cls" else "last"
    settings = OmniSettings(
        head=text_head(bundle.embedding.dimension, "last" if processors.text.instruction_api else "cls"),
        pooling=pooling,
        exits=[0],
        vocabulary=vocabulary,
        strip_whitespace=processors.text.strip_whitespace,
        image=processors.image,
        audio=processors.audio,
        spectra_file=processors.audio.file,
    )
    return Manifest(
        name=Path(bundle.source.repo_id).name,
        family=FAMILY,
        surfaces=["embeddings"],
        source=Source(repo=bundle.source.repo_id, revision=bundle.source.revision),
        model_sha256=hashlib.sha256(canonical(bundle.files).encode()).hexdigest(),
        licence=None,
        parameters=parameters,
        precision="float32",
        target="portable",
        operators=[],
        limits=Limits(bundle.max_text_length, bundle.max_text_length),
        working_memory=WorkingMemory(BYTES_A_CHANNEL * width, 0),
        graphs={name: bundle.graphs[name].file for name in GRAPHS},
        tokenizer=bundle.tokenizer,
        settings=msgspec.to_builtins(settings),
        files=bundle.files,
    )


def _check(bundle: _Bundle, folder: Path) -> None:
    if not bundle.reference_parity.passed or (folder / "vela_omni_manifest.pending.json").exists():
        raise ValueError("its export did not finish, or did not pass its checks")
    if bundle.graphs.keys() != set(GRAPHS):
        raise ValueError(f"its graphs are not {', '.join(GRAPHS)}")
    for name in (bundle.tokenizer, bundle.processors.audio.file, *(graph.file for graph in bundle.graphs.values())):
        if name not in bundle.files:
            raise ValueError(f"{name} has no digest")
    for name in bundle.files:
        if Path(name).anchor or ".." in Path(name).parts:
            raise ValueError(f"{name} is outside it")
