"""One request's questions: grouped into rows, and from the rows' logits to answers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import takewhile
from typing import Any

import numpy as np

from sr_packs.activations import sigmoid, softmax
from sr_packs.decisions.answers import answer, require_finite
from sr_packs.decisions.job import DecisionJob, Sections
from sr_packs.errors import QuestionError
from sr_packs.packing import Span
from sr_packs.tokenizer import Reading, Tokenizer
from sr_packs.vela3 import rows, words
from sr_packs.vela3.parts import Parts
from sr_packs.vela3.questions import Routed, SpanRoute
from sr_packs.vela3.rows import Vela3Row
from sr_packs.vela3.settings import Vela3Settings
from sr_providers import Array


class RowPlanner:
    """Lays one state and its questions out in rows. Each text of the state is tokenized only once."""

    def __init__(
        self, settings: Vela3Settings, tokenizer: Tokenizer, plain: str, parts: Parts, longest: int, scan: int
    ) -> None:
        """`plain` is the state as a plain question reads it."""
        self._settings = settings
        self._tokenizer = tokenizer
        self._plain = plain
        self._parts = parts
        self._longest = longest
        self._scan = scan
        self._reading = cache(partial(tokenizer.read, limit=max(longest, scan), offsets=True))

    def add(self, job: DecisionJob, group: Mapping[str, Routed]) -> list[Vela3Row]:
        """Add to the job questions that share their rows. Raises `QuestionError` if they all fail."""
        first = next(iter(group.values()))
        window_rows, windows, loses_text = self._lay_out(list(group.values()))
        if first.route:
            window_rows, read = self._mark_words(first, first.route, window_rows, windows)
        else:
            read = partial(_option_sections, group, len(first.files), self._settings.package.router.set_threshold)
        all_rows = [replace(row, file=file) for file in first.files for row in window_rows]
        job.add(list(group), all_rows, read)
        for key, question in group.items():
            if loses_text and question.require_full_input:
                message = "a part of the state does not fit beside the question; shorten it"
                job.withdraw(key, QuestionError(message, code="max_length_exceeded", reason="require_full_input"))
        return all_rows

    def _mark_words(
        self, question: Routed, route: SpanRoute, window_rows: list[Vela3Row], windows: list[Span]
    ) -> tuple[list[Vela3Row], Callable[[str, list[Array]], Sections]]:
        """A span question's rows with the first token of each word marked, and what reads their outputs."""
        text = self._parts.texts[question.over[0]]
        offsets = self._reading(text).offsets
        places, first_tokens = words.split(text, offsets[: windows[-1][1]])
        marked_rows = []
        words_by_window = []
        for row, (start, end) in zip(window_rows, windows, strict=True):
            inside = [word for word, token in enumerate(first_tokens) if start <= token < end]
            text_start = row.pool[0] + 1  # After the part's marker.
            marked_rows.append(replace(row, words=[text_start + first_tokens[word] - start for word in inside]))
            words_by_window.append(inside)
        threshold = route.threshold(len(offsets))
        return marked_rows, partial(_span_sections, question, text, places, words_by_window, threshold)

    def _lay_out(self, questions: Sequence[Routed]) -> tuple[list[Vela3Row], list[Span], bool]:
        """The rows, the window of the read part in each, and whether any text is in none of them."""
        first = questions[0]
        window = self._settings.package.span.window
        markers = self._settings.markers
        read = first.over or ("user",)
        texts = self._parts.texts if first.over else {"user": self._plain}
        limit = self._row_limit(first)
        schema = rows.schema_of(questions, self._tokenizer, markers, limit)
        room = limit - schema.tokens - len(texts) - 1
        readings: dict[str, Reading] = {part: self._reading(text) for part, text in texts.items()}
        lengths = {part: len(reading.ids) for part, reading in readings.items()}
        kept = self._kept_lengths(first, readings, read, room)

        main = read[0]
        scans = len(read) == 1 and not first.truncates and kept[main] < lengths[main]
        spans = rows.windows(lengths[main], kept[main], window.overlap) if scans else [(0, kept[main])]
        window_rows = []
        seen = dict.fromkeys(texts, 0) | {main: spans[-1][1]}
        for start, end in spans:
            counts = kept
            if scans:  # A short last window leaves more room for the other parts.
                counts = rows.fit(lengths | {main: end - start}, read, room) or kept
            ids = {part: reading.ids[: counts[part]] for part, reading in readings.items()}
            ids[main] = readings[main].ids[start : start + counts[main]]
            window_rows.append(rows.with_parts(schema, ids, read, markers))
            seen = {part: max(count, counts[part]) for part, count in seen.items()}
        loses_text = seen != lengths or not all(reading.whole for reading in readings.values())
        return window_rows, spans, loses_text

    def _kept_lengths(
        self, question: Routed, readings: Mapping[str, Reading], read: Sequence[str], room: int
    ) -> dict[str, int]:
        """How many tokens of each part fit a row. Raises `QuestionError` if the question cannot do with that."""
        lengths = {part: len(reading.ids) for part, reading in readings.items()}
        over_budget = any(lengths[part] > self._scan or not readings[part].whole for part in read)
        if question.over and over_budget and not question.truncates:
            message = f"what it reads is over {self._scan} tokens; shorten it, or set overflow to truncate"
            raise QuestionError(message, code="scan_budget_exceeded", reason="scan_budget")

        offered = dict(lengths)
        if question.truncates:
            # This matters only on the evidence route, whose rows are longer than a window.
            window_tokens = self._settings.package.span.window.max_len
            offered |= {part: min(length, window_tokens) for part, length in lengths.items() if part not in read}
        kept = rows.fit(offered, read, room)
        may_cut = question.over or question.truncates
        if kept is not None and (may_cut or (kept == lengths and readings["user"].whole)):
            return kept
        reason = "require_full_input" if question.require_full_input else "question_tokens"
        message = f"the input is over {self._row_limit(question)} tokens; shorten it"
        raise QuestionError(message, code="max_length_exceeded", reason=reason)

    def _row_limit(self, question: Routed) -> int:
        if not question.over:
            return self._longest
        if question.route and question.route.max_len:
            return min(self._longest, question.route.max_len)
        return min(self._longest, self._settings.package.span.window.max_len)


def _option_sections(
    group: Mapping[str, Routed], networks: int, set_threshold: float, key: str, outputs: list[Array]
) -> Sections:
    """A choice's, a noul's or a set's part of the reply. `outputs` has each network's logits for each window."""
    question = group[key]
    earlier = takewhile(lambda name: name != key, group)
    start = sum(group[name].logit_count for name in earlier)
    by_window = np.stack(outputs).reshape(networks, -1, len(outputs[0])).mean(axis=0)
    logits = require_finite(by_window[:, start : start + question.logit_count])
    option_count = len(question.options)

    if question.type != "set":
        mean = logits.mean(axis=0)
        fields = answer(question, mean[:option_count])
        if question.abstains:
            fields["abstain_probability"] = float(softmax(mean)[-1])
        return {"answers": {key: fields}}

    threshold = set_threshold if question.threshold is None else question.threshold
    probabilities = sigmoid(logits.max(axis=0)[:option_count]).tolist()
    by_label = dict(zip(question.options, probabilities, strict=True))
    selected = [label for label, probability in by_label.items() if probability > threshold]
    chosen = {"selected": selected, "probabilities": by_label}
    nouls = {f"{key}.{label}": _noul(question, probability) for label, probability in by_label.items()}
    return {"answers": nouls, "sets": {key: chosen | _coverage(question)}, "thresholds": {key: threshold}}


def _span_sections(
    question: Routed,
    text: str,
    places: list[Span],
    words_by_window: list[list[int]],
    threshold: float,
    key: str,
    outputs: list[Array],
) -> Sections:
    """A span question's part of the reply. A word that lies in several windows gets their mean logits."""
    assert question.route
    sums = np.zeros((len(places), len(question.options)))
    counts = np.zeros((len(places), 1))
    for inside, logits in zip(words_by_window, outputs, strict=True):
        sums[inside] += require_finite(logits)
        counts[inside] += 1
    probabilities = sigmoid(sums / counts / question.route.temperature).astype(np.float32)
    asked = threshold if question.threshold is None else question.threshold
    found = words.decode(text, places, probabilities, list(question.options), min(asked, threshold), question.stretch)
    if asked > threshold:  # A stricter threshold drops whole spans, and never splits or shortens one.
        found = [span for span in found if span["probability"] >= asked]
    first, last = question.stretch or (0, len(text))
    within = [index for index, (start, end) in enumerate(places) if start < last and end > first]
    noul = _noul(question, float(probabilities[within].max(initial=0)))
    return {"answers": {key: noul}, "spans": {key: found}, "thresholds": {key: asked}}


def _noul(question: Routed, probability: float) -> dict[str, Any]:
    return {"type": "noul", "noul": probability} | _coverage(question)


def _coverage(question: Routed) -> dict[str, Any]:
    return {"input_coverage": "complete"} if question.require_full_input else {}
