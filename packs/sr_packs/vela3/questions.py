"""Reading a question, and finding the network that answers it."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from sr_packs.decisions.questions import (
    MAX_OPTIONS,
    Question,
    QuestionShapeError,
    criteria_from_choices,
    read_content,
    read_question,
)
from sr_packs.errors import QuestionError, brief
from sr_packs.packing import Span
from sr_packs.vela3.parts import Parts
from sr_packs.vela3.settings import BACKBONE, Bucket, Calibration, Package, Trained, Vela3Settings

TYPES = ("choice", "noul", "span")
PRESETS = ("pii", "halu")

_HOW_TO_READ = ("over", "overflow", "threshold", "head")
_LABELLED_FIELDS = ("type", "instructions", "preset", "require_full_input", "criteria", "labels")
_EVIDENCE = re.compile(r"\b(?:evidence|support(?:s|ing|ed)?|cite[sd]?|citations?)\b")
_RELATION = re.compile(
    r"\bspans? (?:are|is) the .+ (?:of|for)\b|\brelat(?:ed|ion|ions|es|ing)?\b|\b(?:head|tail)\b|\bstands? in\b"
    r"|\bwith respect to\b|\bcounterpart\b|\bsuch that\b|\brole of\b"
)


@dataclass(frozen=True)
class SpanRoute:
    """The adapter that answers a span question, and how its logits are calibrated."""

    file: str
    buckets: list[Bucket]  # Thresholds by the length of what is read.
    temperature: float = 1.0
    max_len: int | None = None
    descriptions: Mapping[str, str | None] | None = None

    def threshold(self, tokens: int) -> float:
        for bucket in self.buckets:
            if tokens <= bucket.max_tokens:
                return bucket.threshold
        return self.buckets[-1].threshold


@dataclass(frozen=True)
class Routed(Question):
    """A question, with the networks that answer it and the parts of the state that it reads."""

    files: tuple[str, ...] = (BACKBONE,)
    over: tuple[str, ...] = ()  # The parts that it reads. None, for a plain question.
    stretch: Span | None = None
    truncates: bool = False
    threshold: float | None = None
    abstains: bool = False
    route: SpanRoute | None = None
    sharing: object = None  # Trained questions for which this is equal share a row.

    @property
    def logit_count(self) -> int:
        """One for each option, and one more if the network may abstain."""
        return len(self.options) + 1 if self.abstains else len(self.options)

    @property
    def wording(self) -> str:
        return "" if self.instructions is None else compact(self.instructions)

    @property
    def option_texts(self) -> list[str]:
        if self.type == "noul":
            return ["no", "yes"]
        return [f"{name}: {compact(text)}" if text else name for name, text in self.options.items()]


def compact(content: object) -> str:
    return content if isinstance(content, str) else json.dumps(content, ensure_ascii=False, separators=(",", ":"))


def read(fields: Any, parts: Parts, settings: Vela3Settings) -> Routed:
    if not isinstance(fields, Mapping):
        raise QuestionShapeError(f"{brief(fields)} is not a question; send an object with a type")
    read_options = {name: fields[name] for name in _HOW_TO_READ if fields.get(name) is not None}
    question_fields = {name: value for name, value in fields.items() if name not in _HOW_TO_READ}
    if question_fields.get("preset") in PRESETS and (
        schema := settings.package.span.schemas.get(question_fields["preset"])
    ):
        whole = question_fields.get("require_full_input", False)
        question_fields = {
            "type": "span",
            "instructions": schema.question,
            "criteria": schema.labels,
            "require_full_input": whole,
        }
    kind = question_fields.get("type")
    wording = question_fields.get("instructions")
    trained = None
    if isinstance(wording, str) and kind in ("choice", "set"):
        trained = settings.trained.get(" ".join(wording.split()))
    if trained and trained.type != kind:
        raise QuestionError(f"this wording is trained as a {trained.type}; ask it as one")
    if kind == "set" and not trained:
        raise QuestionError(
            "this model answers a set only in a trained wording; ask a noul a label", reason="type_unsupported"
        )
    if trained and all(question_fields.get(name) is None for name in ("criteria", "choices", "labels")):
        if not trained.options:
            raise QuestionError("this trained wording brings no options of its own; give criteria")
        question_fields["criteria"] = {name: text or None for name, text in trained.options.items()}
    unrouted = _labelled(question_fields) if kind in ("set", "span") else read_question(question_fields, types=TYPES)
    question = _with_reading(unrouted, read_options)

    if kind != "span" and not trained:
        if "over" in read_options or (kind == "noul" and any(question.options.values())):
            raise QuestionError("a plain question takes no over, and a noul no criteria; leave them out")
        return question
    if not parts.texts or not all(text.strip() for text in parts.texts.values()):
        raise QuestionError("the state is empty or has a blank part; send text in each")
    if trained:
        return _as_trained(question, trained, read_options.get("over"), parts, settings.package)
    return _as_span(question, read_options.get("over"), parts, settings.package)


def _as_trained(question: Routed, trained: Trained, named: object, parts: Parts, package: Package) -> Routed:
    over = parts.named(named) or (parts.default(trained.over),)
    task_adapter = trained.id if package.task_adapter(trained.id) else None
    return replace(
        question,
        options=_described(question, trained.options),
        files=tuple(package.router_files(trained.id)),
        over=over,
        abstains=trained.abstain,
        sharing=(over, question.truncates, task_adapter),
    )


def _as_span(question: Routed, named: object, parts: Parts, package: Package) -> Routed:
    over = parts.named(named) or (parts.default("answer"),)
    if len(over) > 1:
        raise QuestionError(f"over is {brief(named)}, which lie in {' and '.join(over)}; give a span one part to read")
    # A list means the whole part, even if it holds a single key.
    stretch = parts.find(named)[1] if isinstance(named, str) else None
    route = route_span(package, question)
    options = _described(question, route.descriptions or {})
    return replace(question, options=options, files=(route.file,), over=over, stretch=stretch, route=route)


def route_span(package: Package, question: Question) -> SpanRoute:
    span = package.span
    names = set(question.options)
    wording = " ".join(compact(question.instructions or span.default_question).split()).lower()
    for label_set, labels in span.router_label_sets.items():
        if names <= set(labels):
            return _route_label_set(package, label_set)
    evidence = span.evidence
    evidence_labels = {label.lower() for label in evidence.labels} if evidence else set()
    if {name.strip().lower() for name in names} <= evidence_labels or _EVIDENCE.search(wording):
        if evidence:
            return SpanRoute(
                evidence.adapter, evidence.buckets or _always(evidence.threshold), max_len=evidence.max_len
            )
    elif _RELATION.search(wording):
        if span.relation and "relation" in span.task_adapters:
            threshold = span.relation.threshold_pair if len(names) == 1 else span.relation.threshold_multi
            return SpanRoute(span.task_adapters["relation"], _always(threshold))
    elif span.entity_route != "ner" or any(question.options.values()):
        return SpanRoute(package.adapters.span.file, _always(span.threshold))
    elif span.ner and "ner" in span.task_adapters:
        return SpanRoute(span.task_adapters["ner"], _always(span.ner.threshold))
    # Another adapter would answer, but differently.
    raise QuestionError("this model lacks the adapter for such a span question; reword it", reason="type_unsupported")


def _route_label_set(package: Package, label_set: str) -> SpanRoute:
    """The route for labels that the model was trained on. A set's adapter overrides the general calibration."""
    span = package.span
    file = package.adapters.span.file
    calibration: Calibration = span
    if span.set_adapter and label_set in span.set_adapter.label_sets:
        file = span.set_adapter.file
        calibration = span.set_adapter
    threshold = (span.thresholds_by_set | calibration.thresholds_by_set).get(label_set, span.threshold)
    buckets = _always(threshold)
    if label_set == "pii":
        buckets = calibration.pii_buckets or span.pii_buckets or buckets
    temperature = calibration.router_set_temperature or span.router_set_temperature or 1.0
    descriptions = span.schemas[label_set].labels if label_set in span.schemas else None
    return SpanRoute(file, buckets, temperature, descriptions=descriptions)


def _always(threshold: float) -> list[Bucket]:
    return [Bucket(0, threshold)]


def _described(question: Question, known: Mapping[str, str | None]) -> dict[str, Any]:
    return {name: text or known.get(name) for name, text in question.options.items()}


def _labelled(fields: Mapping[str, Any]) -> Question:
    if unknown := fields.keys() - _LABELLED_FIELDS:
        name = next(iter(unknown))
        raise QuestionShapeError(f"a {fields['type']} has no field {brief(name)}; it takes criteria or labels")
    criteria = fields.get("criteria")
    listed = fields.get("labels")
    if listed is not None and criteria is not None:
        raise QuestionError("both criteria and labels are given; keep one")
    if listed is not None:
        criteria = criteria_from_choices(listed)
    elif isinstance(criteria, list):
        criteria = criteria_from_choices([{"key": name} for name in criteria])
    if not isinstance(criteria, Mapping) or not 1 <= len(criteria) <= MAX_OPTIONS:
        raise QuestionError(f"criteria is {brief(criteria)}; send an object of 1 to {MAX_OPTIONS} labels")
    whole = fields.get("require_full_input", False)
    if not isinstance(whole, bool):
        raise QuestionError(f"require_full_input is {brief(whole)}; use true or false")
    options = {
        str(read_content(name, "a label")): read_content(text or None, "a description")
        for name, text in criteria.items()
    }
    return Question(fields["type"], read_content(fields.get("instructions"), "instructions"), options, whole)


def _with_reading(question: Question, read_options: Mapping[str, Any]) -> Routed:
    overflow = read_options.get("overflow", "window")
    threshold = read_options.get("threshold")
    labelled = question.type in ("set", "span")
    if overflow not in ("window", "truncate") or (overflow == "truncate" and question.require_full_input):
        raise QuestionError(f"overflow is {brief(overflow)}; use window, or truncate without require_full_input")
    if threshold is not None and not (labelled and type(threshold) in (int, float) and 0 <= threshold <= 1):
        raise QuestionError(f"threshold is {brief(threshold)}; give a set or a span one from 0 to 1")
    if "head" in read_options and (read_options["head"], question.type) != ("router", "span"):
        raise QuestionError(f"head is {brief(read_options['head'])}; this model has only the span head named router")
    return Routed(**vars(question), truncates=overflow == "truncate", threshold=threshold)
