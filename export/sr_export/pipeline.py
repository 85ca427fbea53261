"""One export, from a checkpoint to a verified pack in its output directory."""

import logging
import math
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec

from sr_commands.progress import working_on
from sr_export import reference
from sr_export.architectures import FLOAT32_ONLY, WITHOUT_REFERENCE, chat, select_builder
from sr_export.checkpoint import Checkpoint
from sr_export.errors import ExportError
from sr_export.graph import portable
from sr_export.pack_writer import PackWriter
from sr_export.quantization import calibration, drift, evaluation_set
from sr_export.quantization.activations import Activations
from sr_export.quantization.calibration import Calibration
from sr_export.quantization.evaluation_set import EvaluationSet
from sr_export.staging import release_files, staged
from sr_packs import store
from sr_packs.encoders.model import TRACED
from sr_packs.errors import RequestError
from sr_packs.loading import class_of
from sr_packs.manifest import (
    BYTES_A_CHANNEL,
    Drift,
    KnownAnswer,
    Limits,
    Manifest,
    Precision,
    Target,
    WorkingMemory,
    format_version_for,
    sha256,
)
from sr_packs.model import LoadOptions, Model
from sr_providers import Runtime

log = logging.getLogger(__name__)

_NOTICE_FILES = ("LICENSE", "NOTICE")
_FLOAT_TOLERANCE = 1e-3
# Another CPU's float rounding moves some activations to the next integer, which changes the quantization noise.
_INT8_TOLERANCE = 0.1


@dataclass(frozen=True)
class ExportOptions:
    output: Path | None = None
    revision: str | None = None
    precision: Precision = "float32"
    target: Target = "cpu"
    accept_drift: bool = False
    panel: Path | None = None
    text_only: bool = False
    against_reference: bool = False
    calibration: Path | str | None = None  # A file of texts, or "none". The default is the built-in text.


def export(location: str, options: ExportOptions) -> Path:
    if options.precision == "float32" and (options.accept_drift or options.panel):
        raise ExportError("--accept-drift and --panel are about quantization; add --precision int8, or leave them out")
    if options.precision == "float32" and options.calibration not in (None, calibration.NONE):
        raise ExportError("--calibration is about quantization; add --precision int8, or leave it out")
    if options.precision == "int4" and options.target == "portable":
        raise ExportError("int4 needs an operator that --target portable lacks; use --target cpu or --precision int8")
    if options.against_reference:
        reference.require_installed()
    custom_set = evaluation_set.read_evaluation_set(options.panel) if options.panel else None
    texts = _load_calibration(options, custom_set)
    checkpoint = Checkpoint(location, options.revision)
    builder = select_builder(checkpoint)
    if options.precision != "float32" and builder in FLOAT32_ONLY:
        raise ExportError(f"{checkpoint} {FLOAT32_ONLY[builder]}, which gives only float32; leave out --precision")
    if options.precision == "int4" and builder is not chat.build:
        raise ExportError(f"--precision int4 is for chat models, and {checkpoint} is not one; use --precision int8")
    if options.against_reference and checkpoint.adapter:
        reference.require_installed("peft")
    if options.against_reference and builder in WITHOUT_REFERENCE:
        raise ExportError(f"Transformers has no class for {checkpoint}; leave out --against-reference")
    target = (options.output or store.place_for(checkpoint.source.location)).expanduser().resolve()
    try:
        with staged(target) as directory:
            log.info("Exporting %s", checkpoint)
            _write_pack(checkpoint, directory, options, custom_set, texts)
    except OSError as error:
        raise ExportError(
            f"cannot write the pack to {target}: {error.strerror or error}; "
            "free disk space there, or choose another directory with --output or SR_PACKS"
        ) from error
    if checkpoint.assumed_absent:
        log.warning(
            "HF_HUB_OFFLINE is set, so %s was exported as if it had none of these files, which the cache lacks: %s",
            checkpoint,
            ", ".join(checkpoint.assumed_absent),
        )
    return target


def _load_calibration(options: ExportOptions, custom_set: EvaluationSet | None) -> Calibration | None:
    if options.precision == "float32" or options.calibration == calibration.NONE:
        return None
    source = options.calibration
    texts = calibration.load_default_texts() if source is None else calibration.read_calibration(Path(source))
    calibration.require_disjoint(texts, custom_set)
    return texts


def _write_pack(
    checkpoint: Checkpoint, path: Path, options: ExportOptions, dataset: EvaluationSet | None, texts: Calibration | None
) -> None:
    model = _build_model(checkpoint, PackWriter(path, "float32", options.target, options.text_only))
    # Tracing can freeze its sample's shape or branches into the graph.
    if options.against_reference or TRACED in model.manifest.graphs:
        with working_on("Comparing with Transformers"):
            reference.compare_with_reference(checkpoint, model)
    measurement = None
    if options.precision != "float32":
        dataset = dataset or evaluation_set.build_default_set(model)
        timeout = drift.ACCEPT_DRIFT_TIMEOUT_SECONDS if options.accept_drift else math.inf
        expected = drift.predict(model, dataset, timeout=timeout)
        del model  # One build at a time, in memory and on disk.
        _remove_files(path)
        model = _build_quantized(checkpoint, path, options, texts)
        quantized = drift.predict(model, dataset, baseline=expected)
        measurement = drift.measure_drift(model, dataset, expected, quantized)
        if not options.accept_drift:
            drift.check_drift(measurement, options.precision)
    with working_on("Recording golden outputs"):
        golden_outputs = _record_golden_outputs(model, measurement)
    manifest = msgspec.structs.replace(model.manifest, known_answers=golden_outputs, drift=measurement)
    manifest.write(path)


def _build_quantized(checkpoint: Checkpoint, path: Path, options: ExportOptions, texts: Calibration | None) -> Model:
    if texts is None:
        return _build_model(checkpoint, PackWriter(path, options.precision, options.target, options.text_only))
    # In the pack's directory: the system's temporary directory may be small, or in memory.
    with TemporaryDirectory(dir=path) as temp_directory:
        activations = Activations(Path(temp_directory))
        # The texts never reach a vision tower, so this build leaves it out.
        writer = PackWriter(path, options.precision, options.target, True, activations.record_inputs)
        calibration.run_calibration(_build_model(checkpoint, writer, activations.create_runtime), texts, activations)
        _remove_files(path)
        writer = PackWriter(path, options.precision, options.target, options.text_only, activations.apply_gptq)
        return _build_model(checkpoint, writer)


def _list_files(directory: Path) -> list[Path]:
    return sorted(path for path in directory.iterdir() if path.is_file())


def _hash_files(directory: Path) -> dict[str, str]:
    with working_on("Hashing the pack"):
        return {path.name: sha256(path) for path in _list_files(directory)}


def _remove_files(directory: Path) -> None:
    release_files()
    for path in _list_files(directory):
        path.unlink()


def _build_model(checkpoint: Checkpoint, writer: PackWriter, create_runtime: Callable[[], Runtime] = Runtime) -> Model:
    result = select_builder(checkpoint)(checkpoint, writer)
    for name in _NOTICE_FILES:
        if notice := checkpoint.find_file(name):
            shutil.copyfile(notice, writer.directory / notice.name)
    limits = result.limits
    quadratic_memory = result.quadratic_memory or writer.target == "portable"
    # A pair of tokens takes two float32 scores for each head of 64 channels.
    pair_bytes = writer.hidden_size // 8 if quadratic_memory else 0
    if writer.target == "portable":
        max_tokens = min(limits.max_input_tokens, portable.MAX_TOKENS)
        limits = Limits(min(limits.default_input_tokens, max_tokens), max_tokens, limits.max_options)
    manifest = Manifest(
        format_version=format_version_for(writer.precision),
        name=Path(checkpoint.source.location).name,
        family=result.family,
        surfaces=result.surfaces,
        source=checkpoint.source,
        model_sha256=checkpoint.compute_model_sha256(result.identity_format),
        licence=checkpoint.licence,
        parameters=result.parameters,
        precision=writer.precision,
        target=writer.target,
        operators=sorted(writer.operators),
        limits=limits,
        working_memory=WorkingMemory(BYTES_A_CHANNEL * writer.hidden_size, pair_bytes, result.cache_bytes_per_token),
        graphs=writer.graphs,
        settings=msgspec.to_builtins(result.settings),
        files=_hash_files(writer.directory),
    )
    with working_on("Opening the graphs"):
        return class_of(manifest)(writer.directory, manifest, create_runtime(), LoadOptions(limits.max_input_tokens))


def _record_golden_outputs(model: Model, measurement: Drift | None) -> list[KnownAnswer]:
    """The outputs that the pack must reproduce, wherever it is loaded, before it is ready."""

    def make_golden_output(values: list[float], **origin: Any) -> KnownAnswer:
        if not all(map(math.isfinite, values)):
            raise ExportError("the new pack produces outputs that are not finite; check the checkpoint's weights")
        scale = max(1, *map(abs, values))
        tolerance = max(_INT8_TOLERANCE * scale, measurement.max_shift) if measurement else _FLOAT_TOLERANCE * scale
        return KnownAnswer(values, tolerance, **origin)

    golden_outputs = []
    try:
        if request := model.known_request:
            golden_outputs.append(make_golden_output(model.probe(request), request=request))
    except RequestError as error:
        raise ExportError(f"the new pack cannot answer a short request: {error}") from error
    for name in model.later_graphs(model.manifest):
        path = model.folder / model.manifest.graphs[name]
        # The graph is released after its probe, so that only one is in memory at a time.
        values = model.probe_graph(name, model.runtime.open(path))
        golden_outputs.append(make_golden_output(values, graph=name))
    return golden_outputs
