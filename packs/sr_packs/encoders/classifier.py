"""Classifiers: one label, a score for each label, or spans."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal, cast

import msgspec
import numpy as np

from sr_packs.activations import sigmoid, softmax
from sr_packs.encoders import spans
from sr_packs.encoders.job import Fields, Item, ItemError, Job, read_items
from sr_packs.encoders.model import EncoderModel
from sr_packs.encoders.requests import ClassifyInput, ClassifyOptions, ClassifyRequest
from sr_packs.encoders.settings import Labels, Window
from sr_packs.encoders.truncation import EncoderRow, Fitter
from sr_packs.encoders.words import WordPieces
from sr_packs.errors import RequestError, brief
from sr_packs.manifest import Manifest
from sr_packs.model import LoadOptions, check_characters, check_tokens, usage
from sr_packs.packing import Span
from sr_packs.tokenizer import Reading
from sr_providers import Array, Runtime

SUPPORTED = "supported"  # A grounded head's label for what the context bears out.

_HEAD_NAME = "default"
_SCAN_TOKENS = 32768
_REDUCTION_BY_KIND = {"sequence": "max", "scores": "max", "token": "span_union", "grounded": None}
_FORMS = {"text": ("text",), "pair": ("text", "text_pair")}
_FORMS_BY_KIND = {"sequence": ["text", "pair"], "scores": ["text", "pair"], "token": ["text"], "grounded": ["grounded"]}


class Classifier(EncoderModel):
    """A model that labels text. Get one from `sr_packs.load`; `classify` is its public method."""

    request_type = ClassifyRequest

    def __init__(self, folder: Path, manifest: Manifest, runtime: Runtime, options: LoadOptions) -> None:
        super().__init__(folder, manifest, runtime, options)
        self._word_pieces = WordPieces.of(folder / manifest.tokenizer) if self.head.kind == "token" else None

    def classify(
        self,
        input: str | Mapping[str, str] | Sequence[str | Mapping[str, str]],
        *,
        overflow: Literal["reject", "truncate", "window"] | None = None,
        max_tokens: int | None = None,
        window: Mapping[str, int] | None = None,
        threshold: float | None = None,
        return_tokens: bool = False,
    ) -> dict[str, Any]:
        """Arguments and result are those of `POST /v1/classify`. Raises `RequestError` if any input fails."""
        reading = {"overflow": overflow, "max_tokens": max_tokens, "window": window}
        return self.answer(
            {"input": input, "options": reading | {"threshold": threshold, "return_tokens": return_tokens}}
        )

    @property
    def head(self) -> Labels:
        return cast(Labels, self.settings.head)

    @property
    def _scan_tokens(self) -> int:
        return _get_scan_tokens(self.head, self.max_input_tokens)

    @property
    def _kind(self) -> str:
        return _get_kind(self.head)

    @property
    def _overflow(self) -> str:
        return _get_overflow(self.head)

    def describe(self) -> Fields:
        card = super().describe()
        card["limits"] |= describe_scan_limit(self.head, self.manifest.surfaces, self.max_input_tokens)
        return card | {"heads": [describe_head(self.head)]}

    def job(self, request: ClassifyRequest) -> Job:
        options = request.options
        if request.head not in (None, _HEAD_NAME):
            raise RequestError(f"there is no head {brief(request.head)}; ask for {_HEAD_NAME!r}", param="head")
        if self._kind != "token" and (options.threshold is not None or options.return_tokens):
            raise RequestError(f"a {self._kind} head finds no spans; leave out threshold and return_tokens")
        overflow = options.overflow or self._overflow
        fitter = self.fitter(options.max_tokens, overflow, most=self._scan_tokens if overflow == "window" else None)
        options = msgspec.structs.replace(options, window=self._window(options.window, fitter))
        inputs = request.input if isinstance(request.input, list) else [request.input]
        texts = (text for value in inputs for text in _texts(value).values())
        check_characters(map(len, texts), fitter.limit)
        return Job(read_items(inputs, partial(self._item, fitter, options)), self._reply, {"head": _HEAD_NAME})

    def _reply(self, outcomes: list[Fields | ItemError], tokens: int) -> Fields:
        results = [
            {"index": index, "error": outcome.code} if isinstance(outcome, ItemError) else outcome
            for index, outcome in enumerate(outcomes)
        ]
        head = {"head": _HEAD_NAME, "kind": self._kind, "labels": list(self.head.labels)}
        return head | {"results": results, "usage": usage(tokens)}

    def _window(self, asked: Window | None, fitter: Fitter) -> Window | None:
        if fitter.overflow != "window":
            if asked:
                raise RequestError(f"a window is given, but overflow is {fitter.overflow}; set overflow to window")
            return None
        if self.head.kind == "grounded":
            raise RequestError("a grounded head cannot read in windows; set overflow to reject or truncate")
        window = asked or self.head.window
        most = min(fitter.limit, self.max_input_tokens)
        if window is None:
            raise RequestError(
                f'overflow is window; add a window, such as {{"tokens": {most}, "overlap": {most // 4}}}'
            )
        if window.tokens > most:
            raise RequestError(f"the window has {window.tokens} tokens; give one of at most {most}")
        width = window.tokens - self.tokenizer.frames[0].size
        if window.overlap >= width:
            raise RequestError(
                f"a window of {window.tokens} tokens has room for {max(width, 0)} of the text's, and the overlap "
                f"is {window.overlap}; widen the window or lower the overlap"
            )
        return window

    def _item(self, fitter: Fitter, options: ClassifyOptions, value: str | ClassifyInput) -> Item:
        texts = _texts(value)
        if self.head.kind == "grounded":
            return self._grounded_item(fitter, options, texts)
        form_names = ["text"] if options.window else _FORMS_BY_KIND[self.head.kind]
        forms = [_FORMS[name] for name in form_names]
        if tuple(texts) not in forms:
            wanted = " or ".join(f"{{{', '.join(form)}}}" for form in forms)
            raise _wrong_form(texts, wanted)
        if self.head.kind == "token":
            return self._token_item(fitter, options, texts["text"])
        readings = list(map(fitter.read, texts.values()))
        if not options.window:
            row, report = fitter.fit(*readings)
            return Item([row], report, partial(self._labels, None))
        windows = fitter.windows(readings[0], options.window)
        rows = _window_rows(fitter, readings[0].ids, windows)
        return Item(rows, fitter.report(readings) | {"windows": len(rows)}, partial(self._labels, windows))

    def _labels(self, windows: list[Span] | None, outputs: list[Array]) -> Fields:
        head = self.head
        exclusive = head.kind == "sequence"  # Exactly one label holds. Otherwise each is scored by itself.
        logits = np.stack(outputs)
        by_window = softmax(logits) if exclusive else sigmoid(logits)
        values = by_window.max(axis=0)
        name = "probabilities" if exclusive else "scores"
        fields: Fields = {}
        if exclusive:
            fields["label"] = head.labels[values.argmax()]
        fields[name] = values.tolist()
        if head.thresholds:
            fields["selected"] = [head.labels[i] for i in np.flatnonzero(self._passes(values, head.thresholds))]
        if windows:
            each = zip(windows, by_window.tolist(), strict=True)
            fields["windows"] = [{"start": start, "end": end, name: found} for (start, end), found in each]
        return fields

    def _token_item(self, fitter: Fitter, options: ClassifyOptions, text: str) -> Item:
        whole = fitter.read(text, offsets=True)
        legible = self._word_pieces.legible(text, whole) if self._word_pieces else text
        if legible != text:
            whole = fitter.read(legible, offsets=True)
        reading = fitter.prefix(legible, whole)
        windows = fitter.windows(reading, options.window) if options.window else [(0, len(reading.ids))]
        frame = fitter.frame([text])
        report = fitter.report([whole], frame.size + len(reading.ids))

        def read(outputs: list[Array]) -> Fields:
            inside = [
                output[frame.last_part(len(output), end - start)]
                for output, (start, end) in zip(outputs, windows, strict=True)
            ]
            probabilities = softmax(spans.stitch(windows, inside))
            found = self._tagged_spans(text, reading, probabilities)
            kept = [span for span in found if span["probability"] >= (options.threshold or 0)]
            return {"spans": kept} | _tokens(options, reading.offsets, probabilities)

        rows = _window_rows(fitter, reading.ids, windows)
        if options.window:
            report["windows"] = len(rows)
        return Item(rows, report, read)

    def _tagged_spans(self, text: str, reading: Reading, probabilities: Array) -> list[Fields]:
        places = reading.offsets
        if self._word_pieces:
            firsts, places = self._word_pieces.words(text, reading)
            probabilities = probabilities[firsts]
        return spans.in_text(spans.tagged_runs(probabilities, self.head.labels), text, places)

    def _grounded_item(self, fitter: Fitter, options: ClassifyOptions, texts: Mapping[str, str]) -> Item:
        if "answer" not in texts or not texts.keys() <= {"context", "question", "answer"}:
            raise _wrong_form(texts, "{context, question, answer}, of which only the answer is needed")
        if not texts["answer"]:
            raise ItemError("the answer is empty; send some")
        # In one pass, so that braces in the user's text stay text.
        filled = re.sub(r"\{(question|context)\}", lambda name: texts.get(name[1], ""), self.head.prompt)
        prompt = fitter.read(filled) if filled else Reading([])
        answer = fitter.read(texts["answer"], offsets=True)
        room = fitter.room(prompt, answer) - len(answer.ids)
        if room < min(len(prompt.ids), 1) or not answer.whole:  # The answer is never cut.
            raise fitter.too_long([prompt, answer])
        row = fitter.row(prompt.ids[:room], answer.ids)

        def read(outputs: list[Array]) -> Fields:
            answer_place = fitter.frame([prompt, answer]).last_part(row.tokens, len(answer.ids))
            probabilities = softmax(outputs[0][answer_place])
            doubted = 1 - self.head.labels.index(SUPPORTED)
            scores = probabilities[:, doubted]
            passes = self._passes(scores, self.head.thresholds if options.threshold is None else options.threshold)
            found = spans.doubted_spans(scores, passes, self.head.labels[doubted], texts["answer"], answer.offsets)
            return {"spans": found} | _tokens(options, answer.offsets, probabilities)

        return Item([row], fitter.report([prompt, answer], row.tokens), read)

    def _passes(self, values: Array, thresholds: Any) -> Array:
        return np.asarray(values >= thresholds if self.head.inclusive else values > thresholds)


def describe_head(head: Labels) -> Fields:
    """The head's entry in the model card."""
    grounded = head.kind == "grounded"
    return {
        "name": _HEAD_NAME,
        "kind": _get_kind(head),
        "labels": head.labels,
        "inputs": _FORMS_BY_KIND[head.kind],
        "overflow": _get_overflow(head),
        "window": msgspec.to_builtins(head.window),
        "reduction": _REDUCTION_BY_KIND[head.kind],
        "default_threshold": head.thresholds[0] if grounded and head.thresholds else None,
        "thresholds": None if grounded else head.thresholds,
        "operating_point_sha256": head.operating_point_sha256,
    }


def describe_scan_limit(head: Labels, surfaces: Sequence[str], max_input_tokens: int) -> dict[str, int]:
    """The head's entry in the card's `limits`, if it has one."""
    # On a model that answers questions, this limit would make the Router send them a scan budget.
    if head.kind == "grounded" or "decisions" in surfaces:
        return {}
    return {"max_scan_tokens": _get_scan_tokens(head, max_input_tokens)}


def _get_scan_tokens(head: Labels, max_input_tokens: int) -> int:
    return head.scan_tokens or max(_SCAN_TOKENS, max_input_tokens)


def _get_kind(head: Labels) -> str:
    return "token" if head.kind == "grounded" else head.kind


def _get_overflow(head: Labels) -> str:
    return "window" if head.window else "reject"


def _texts(value: str | ClassifyInput) -> dict[str, str]:
    fields = {"text": value} if isinstance(value, str) else msgspec.structs.asdict(value)
    return {name: text for name, text in fields.items() if text is not None}


def _wrong_form(texts: Mapping[str, str], wanted: str) -> ItemError:
    return ItemError(f"it has {{{', '.join(texts)}}}; send {wanted}")


def _window_rows(fitter: Fitter, ids: list[int], windows: Sequence[Span]) -> list[EncoderRow]:
    check_tokens(sum(end - start for start, end in windows), "lower the overlap of its windows")
    return [fitter.row(ids[start:end]) for start, end in windows]


def _tokens(options: ClassifyOptions, offsets: Iterable[Span], probabilities: Array) -> Fields:
    if not options.return_tokens:
        return {}
    each = zip(offsets, probabilities.tolist(), strict=True)
    return {"tokens": [{"start": start, "end": end, "probabilities": found} for (start, end), found in each]}
