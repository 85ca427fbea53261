"""Checking what a config asks of each model before its worker starts, so that `--dry-run` reports the same errors."""

from collections.abc import Iterable
from pathlib import Path

import msgspec

from sr_packs import store
from sr_packs.decisions.model import DecisionModel
from sr_packs.encoders.classifier import describe_head, describe_scan_limit
from sr_packs.encoders.model import EncoderModel
from sr_packs.encoders.settings import Labels, Vectors
from sr_packs.errors import PackError
from sr_packs.loading import class_of
from sr_packs.manifest import Manifest
from sr_router.deployments.plan import DeploymentPlan
from sr_router.schema.problems import Problems
from sr_service.config.model_plan import ModelPlan
from sr_service.engine.model_cards import Card

# Before the starter is exported, its hub id already tells what it can do.
_STARTER_PREFIX = "google/flan-t5-"
_STARTER_CARD: Card = {"family": "t5_decision", "surfaces": ["decisions"], "limits": {}}

# With either of these files, the exporter may make another kind of head than `config.json` suggests.
_HEAD_OVERRIDE_FILES = ("modules.json", "operating_point.json")


class _CheckpointConfig(msgspec.Struct):
    architectures: list[str]
    id2label: dict[int, str]


def check_packs(deployments: Iterable[DeploymentPlan], problems: Problems) -> None:
    """An attached model, or a hub model that is not exported yet, is checked when its worker reports its card."""
    for deployment in deployments:
        model = next((worker.plan.models[0] for worker in deployment.managed if worker), None)
        try:
            if card := model and predict_card(model):
                problems.errors += deployment.incompatibilities(card, problems)
        except (PackError, msgspec.ValidationError) as error:
            problems.error(deployment.config.at("artifact"), str(error))


def predict_card(model: ModelPlan) -> Card | None:
    """The fields of the worker's card that requirements read. Raises `PackError` if the manifest is damaged."""
    source = model.source
    if source.pack is None:
        if source.repo:
            return _STARTER_CARD if source.repo.startswith(_STARTER_PREFIX) else None
        return _predict_classifier_card(Path(source.argument).expanduser())
    manifest = source.manifest or store.read_manifest(source.pack)
    return _build_card(manifest, model.load.max_model_len or manifest.limits.default_input_tokens)


def _predict_classifier_card(checkpoint: Path) -> Card | None:
    """`None` unless the checkpoint is plainly a classifier. The exporter reports what is wrong with its files."""
    try:
        config = msgspec.json.decode((checkpoint / "config.json").read_bytes(), type=_CheckpointConfig)
    except (OSError, msgspec.DecodeError):
        return None
    architecture = "".join(config.architectures[:1])
    labels = [label for _, label in sorted(config.id2label.items())]
    head = Labels("token" if architecture.endswith("ForTokenClassification") else "sequence", labels)
    is_classifier = head.kind == "token" or (architecture.endswith("ForSequenceClassification") and len(labels) > 1)
    if not is_classifier or head.entailment is not None:
        return None
    if any((checkpoint / name).exists() for name in _HEAD_OVERRIDE_FILES):
        return None
    return {"surfaces": ["classify"], "heads": [describe_head(head)], "limits": {}}


def _build_card(manifest: Manifest, max_input_tokens: int) -> Card:
    model_class = class_of(manifest)
    limits = {"max_input_tokens": max_input_tokens}
    card: Card = {"family": manifest.family, "surfaces": manifest.surfaces, "limits": limits}
    if issubclass(model_class, DecisionModel):
        card["question_types"] = model_class.question_types
        limits["max_options"] = manifest.limits.max_options
    if issubclass(model_class, EncoderModel):
        head = msgspec.convert(manifest.settings, model_class.settings_type).head
        if isinstance(head, Labels):
            card["heads"] = [describe_head(head)]
            limits |= describe_scan_limit(head, manifest.surfaces, max_input_tokens)
        elif isinstance(head, Vectors):
            card["embedding"] = {"dimensions": head.dimensions}
    return card
