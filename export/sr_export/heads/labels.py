"""A classifier's labels and operating point. One with a single label is a reranker."""

import re
from typing import Annotated, Any

import msgspec

from sr_export.checkpoint import Checkpoint
from sr_export.checkpoint.schema import Size, require
from sr_export.errors import ExportError
from sr_export.heads import modules
from sr_packs.encoders.classifier import SUPPORTED
from sr_packs.encoders.settings import Labels, Relevance, Window
from sr_packs.errors import brief
from sr_packs.manifest import sha256

_OPERATING_POINT = "operating_point.json"

Probability = Annotated[float, msgspec.Meta(ge=0, le=1)]


class _Config(msgspec.Struct):
    architectures: list[str] | None = None
    id2label: dict[str, str] = {}
    num_labels: Size = 2
    problem_type: str | None = None
    # What a cross-encoder does to its logit, in the library's two formats.
    sentence_transformers: dict[str, Any] = {}
    sbert_ce_default_activation_function: str | None = None

    def __post_init__(self) -> None:
        # Transformers leaves its default names out of the file.
        self.id2label = self.id2label or {str(index): f"LABEL_{index}" for index in range(self.num_labels)}


class _InputPolicy(msgspec.Struct):
    window_tokens_including_special_tokens: Size
    overlap_content_tokens: Annotated[int, msgspec.Meta(ge=0)]
    max_document_tokens_including_special_tokens: Size


class _ScoresPoint(msgspec.Struct):
    labels: list[str]
    thresholds: list[Probability]
    comparison: str = ">="
    input_policy: _InputPolicy | None = None


class _GroundedPoint(msgspec.Struct):
    input_pair: tuple[str, str]
    token_threshold: Probability
    comparison: str = ">"
    threshold_comparison: str | None = None
    max_input_tokens: Size | None = None


def read_class_name(checkpoint: Checkpoint) -> str:
    """The class that saved the checkpoint, such as BertForTokenClassification."""
    return (checkpoint.read_json("config.json", _Config).architectures or [""])[0]


def is_classifier(checkpoint: Checkpoint) -> bool:
    if any(module.class_name == "Pooling" for module in modules.read_modules(checkpoint)):
        return False  # sentence-transformers embeds with it, whichever class saved it.
    return read_class_name(checkpoint).endswith(("ForSequenceClassification", "ForTokenClassification"))


def is_pooled(head: Labels | Relevance) -> bool:
    return isinstance(head, Relevance) or head.kind in ("sequence", "scores")


def read_head(checkpoint: Checkpoint, width: int) -> tuple[Labels | Relevance, int | None]:
    """The head, and the length limit from its operating point, if any."""
    config = checkpoint.read_json("config.json", _Config)
    labels = [config.id2label.get(str(index), "") for index in range(len(config.id2label))]
    are_distinct = len(set(labels)) == len(labels)
    if not (labels and all(labels) and are_distinct):
        raise ExportError(f"id2label is {brief(config.id2label)}; give each index from 0 a distinct name")
    if read_class_name(checkpoint).endswith("ForTokenClassification"):
        if checkpoint.find_file(_OPERATING_POINT):
            return _read_grounded_head(checkpoint, labels)
        return _build_token_head(labels), None
    if config.problem_type == "multi_label_classification":
        return _read_scores_head(checkpoint, labels), None
    if len(labels) == 1:
        _check_score_activation(checkpoint, config)
        return Relevance([width]), None
    require("problem_type", config.problem_type, None, "single_label_classification")
    return Labels("sequence", labels), None


def _check_score_activation(checkpoint: Checkpoint, config: _Config) -> None:
    """A reranker returns its logit and that logit's sigmoid, so one of the two must be the reference's score."""
    activation = (
        modules.read_model_config(checkpoint).activation_fn
        or config.sentence_transformers.get("activation_fn")
        or config.sbert_ce_default_activation_function
        or "Sigmoid"
    )
    require("a cross-encoder's activation_fn", str(activation).rpartition(".")[2], "Identity", "Sigmoid")


def _build_token_head(labels: list[str]) -> Labels:
    for label in labels:
        if not re.fullmatch("O|[BI]-.+", label):
            raise ExportError(
                f"the tag {label!r} would make no span; a config.json beside the weights needs an id2label "
                "whose tags are O, B-X and I-X"
            )
    return Labels("token", labels)


def _read_scores_head(checkpoint: Checkpoint, labels: list[str]) -> Labels:
    if not checkpoint.find_file(_OPERATING_POINT):
        return Labels("scores", labels)
    operating_point = checkpoint.read_json(_OPERATING_POINT, _ScoresPoint)
    if operating_point.labels != labels or len(operating_point.thresholds) != len(labels):
        raise ExportError(f"{_OPERATING_POINT} needs a threshold for each of {labels}, in that order; check the file")
    policy = operating_point.input_policy
    return Labels(
        "scores",
        labels,
        operating_point_sha256=sha256(checkpoint.require_file(_OPERATING_POINT)),
        thresholds=operating_point.thresholds,
        inclusive=_is_inclusive(operating_point.comparison),
        window=Window(policy.window_tokens_including_special_tokens, policy.overlap_content_tokens) if policy else None,
        scan_tokens=policy.max_document_tokens_including_special_tokens if policy else None,
    )


def _read_grounded_head(checkpoint: Checkpoint, labels: list[str]) -> tuple[Labels, int | None]:
    operating_point = checkpoint.read_json(_OPERATING_POINT, _GroundedPoint)
    prompt = operating_point.input_pair[0]
    if len(labels) != 2 or SUPPORTED not in labels:
        raise ExportError(f"the labels are {labels}; a grounded head needs {SUPPORTED!r} and one other")
    if "{context}" not in prompt or re.search("[{}]", re.sub(r"\{(question|context)\}", "", prompt)):
        raise ExportError(f"input_pair starts with {brief(prompt)}; it needs {{context}}, and may have {{question}}")
    head = Labels(
        "grounded",
        labels,
        operating_point_sha256=sha256(checkpoint.require_file(_OPERATING_POINT)),
        thresholds=[operating_point.token_threshold],
        inclusive=_is_inclusive(operating_point.threshold_comparison or operating_point.comparison),
        prompt=prompt,
    )
    return head, operating_point.max_input_tokens


def _is_inclusive(comparison: str) -> bool:
    sign = comparison.removeprefix("score ").removesuffix(" threshold")
    require("comparison", sign, ">=", ">", "greater_or_equal", "strictly_greater")
    return sign in (">=", "greater_or_equal")
