"""From a name to a model that has proved itself on this machine."""

import logging
import os
import weakref
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import msgspec

from sr_packs import device_selection, store
from sr_packs.chat.model import Generator
from sr_packs.d3.model import D3Model
from sr_packs.encoders.classifier import Classifier
from sr_packs.encoders.embedder import Embedder
from sr_packs.encoders.nli import NliModel
from sr_packs.encoders.reranker import Reranker
from sr_packs.errors import PackError
from sr_packs.in_use import Hold
from sr_packs.learned.classifier import LearnedClassifier
from sr_packs.learned.student import Student
from sr_packs.manifest import Manifest
from sr_packs.model import LoadOptions, Model
from sr_packs.omni.model import OmniModel
from sr_packs.suggestions import nearest_pack
from sr_packs.t5.model import T5Model
from sr_packs.vela3.model import Vela3Model
from sr_providers import CPU, ProviderError, Runtime, usable_cores

if TYPE_CHECKING:
    from sr_providers.compile_cache import CacheEntry

log = logging.getLogger(__name__)

# By family and surfaces.
_CLASSES: dict[tuple[str, ...], type[Model]] = {
    ("causal_lm", "generate"): Generator,
    ("decision3", "decisions"): D3Model,
    ("t5_decision", "decisions"): T5Model,
    ("multimodal_embedding", "embeddings"): OmniModel,
    ("vela3", "decisions"): Vela3Model,
    ("task_heads", "classify"): Classifier,
    ("task_heads", "classify", "decisions"): NliModel,
    ("task_heads", "embeddings"): Embedder,
    ("task_heads", "rerank"): Reranker,
    ("learned_labels", "classify"): LearnedClassifier,
    ("student", "student"): Student,
}


def load(
    name_or_path: str | os.PathLike[str],
    *,
    threads: int | None = None,
    device: str = "auto",
    dtype: Literal["auto", "float16"] = "auto",
    max_model_len: int | None = None,
    max_image_pixels: int | None = None,
    max_video_frames: int | None = None,
    max_cache_tokens: int | None = None,
    min_device_share: float = LoadOptions.min_device_share,
    compile_cache_gib: float = LoadOptions.compile_cache_gib,
) -> Any:
    """Open a pack folder, or a pack in the store by its name or by the source it was exported from.

    The result is a `DecisionModel`, a `Classifier` (an NLI model is both), an `Embedder`, a `Reranker` or a
    `Generator`.
    Raises `PackError` if the pack is missing or damaged, or does not reproduce its known answers.
    """
    folder = store.find(name_or_path)
    if folder is None:
        names = ", ".join(pack.name for pack in store.packs()) or "nothing"
        raise PackError(
            f"there is no pack for {os.fspath(name_or_path)!r}{nearest_pack(os.fspath(name_or_path))}; "
            f"the store ({store.root()}) holds {names}. Run sr-export on the model first"
        )
    if threads is not None and threads < 1:
        raise PackError(f"threads is {threads}; give 1 or more, or leave it out to use every core")
    if max_cache_tokens is not None and max_cache_tokens < 1:
        raise PackError(f"max_cache_tokens is {max_cache_tokens}; give 1 or more, or leave it out")
    if not 0 <= min_device_share <= 1:
        raise PackError(f"min_device_share is {min_device_share}; give a share from 0 to 1")
    if not compile_cache_gib >= 0:
        raise PackError(f"compile_cache_gib is {compile_cache_gib}; give 0, which keeps nothing, or more")
    if dtype not in ("auto", "float16"):
        raise PackError(f"dtype is {dtype!r}; give 'float16', or 'auto' for the pack's precision")
    float16 = dtype == "float16"
    try:
        devices = device_selection.candidates(device, store.read_manifest(folder), float16).devices
    except ProviderError as error:
        raise PackError(str(error)) from error
    options = LoadOptions(
        max_model_len,
        max_image_pixels,
        max_video_frames,
        max_cache_tokens=max_cache_tokens,
        min_device_share=min_device_share,
        compile_cache_gib=compile_cache_gib,
    )
    runtimes = [Runtime(each, threads or usable_cores()[0], float16=float16) for each in devices]
    model, _ = load_on_first(folder, runtimes, options)
    if options.limits_media and not model.media_limits:
        raise PackError(
            f"{model.manifest.name} has no media limits to set; leave out max_image_pixels and max_video_frames"
        )
    if max_cache_tokens and not isinstance(model, Generator):
        raise PackError(f"{model.manifest.name} generates no text, so it has no KV cache; leave out max_cache_tokens")
    return model


def class_of(manifest: Manifest) -> type[Model]:
    if found := _CLASSES.get((manifest.family, *manifest.surfaces)):
        return found
    raise PackError(f"{manifest.name} is of the family {manifest.family!r}, which needs a newer sr-onnx")


def load_on_first(folder: Path, runtimes: Sequence[Runtime], options: LoadOptions) -> tuple[Model, list[str]]:
    """The model on the first device that reproduces its known answers, and why each before it did not."""
    failures: list[str] = []
    for runtime in runtimes[:-1]:
        try:
            return load_folder(folder, runtime, options), failures
        except PackError as error:
            log.warning("Passing over %s: %s", runtime.device, error)
            failures.append(f"{runtime.device} failed: {error}")
    return load_folder(folder, runtimes[-1], options), failures


def load_folder(folder: Path, runtime: Runtime, options: LoadOptions) -> Model:
    manifest = store.read_manifest(folder)
    cache = _compile_cache(manifest, runtime, options)
    runtime = replace(runtime, min_device_share=options.min_device_share, compile_cache=cache)
    try:
        return _load_and_prove(folder, manifest, runtime, options)
    except PackError as error:
        if cache is None:
            raise
        disk_was_full = cache.is_disk_full()
        was_discarded = cache.discard()
        if not (cache.found or disk_was_full):
            raise
        log.warning("Compiling %s anew, in case the cache of programs caused this: %s", folder, error)
    cache = _compile_cache(manifest, runtime, options) if was_discarded and not disk_was_full else None
    return _load_and_prove(folder, manifest, replace(runtime, compile_cache=cache), options)


def _compile_cache(manifest: Manifest, runtime: Runtime, options: LoadOptions) -> "CacheEntry | None":
    device = runtime.device
    if not (device.provider.with_cache and options.compile_cache_gib):
        return None
    if obstacle := device.provider.cache_obstacle(device.unit):
        log.info("Compiled programs are not kept on %s: %s", device, obstacle)
        return None
    from sr_providers.compile_cache import CacheEntry, warn_not_kept  # A start on the CPU does without its imports.

    root = Path(options.compile_cache_dir or store.compiled_programs()).expanduser().absolute()
    try:
        return CacheEntry(root, options.compile_cache_gib * 2**30, manifest.files_digest, device, runtime.float16)
    except OSError as error:
        warn_not_kept(root, error.strerror or str(error))
        return None


def _load_and_prove(folder: Path, manifest: Manifest, runtime: Runtime, options: LoadOptions) -> Model:
    family = class_of(manifest)
    hold = Hold(folder)
    later = {file for name in family.later_graphs(manifest) for file in manifest.files_of(name)}
    with ThreadPoolExecutor(1) as pool:  # Hashing takes about as long as opening, so the two overlap.
        verified = pool.submit(manifest.verify_files, folder, sorted(manifest.files.keys() - later))
        try:
            model = family(folder, manifest, runtime, options)
        except msgspec.ValidationError as error:
            raise PackError(f"the settings of {folder} cannot be read ({error}); export the model again") from error
        except ProviderError as error:
            raise PackError(str(error)) from error
        finally:
            verified.result()  # A damaged file explains a failure to open better than the failure does.
    weakref.finalize(model, hold.release)  # Some graphs are opened late, so the pack must stay while the model does.
    model.check_known_answers()
    if runtime.device != CPU:  # An accelerator has proved nothing until every graph has run on it.
        for name in manifest.graphs:
            model.graph(name)
            log.info("%s, graph %s: %s", manifest.name, name, model.describe_placement(name))
    if runtime.device.bucketed and options.warm_up_tokens:
        log.info("Warming %s up for lengths of up to %d tokens", manifest.name, options.warm_up_tokens)
        model.warm_up(options.warm_up_tokens)
    if cache := runtime.compile_cache:
        log.info(
            "%s, compiled programs: %d found in %s, %d new", manifest.name, cache.found, cache.folder, cache.written
        )
    return model
