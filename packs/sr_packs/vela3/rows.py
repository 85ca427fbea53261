"""Laying questions and a state's parts out in rows, with windows where what is read is too long."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from sr_packs import packing
from sr_packs.model import key_of
from sr_packs.packing import Span
from sr_packs.tokenizer import Tokenizer
from sr_packs.vela3.questions import Routed


@dataclass(frozen=True)
class Vela3Row:
    """A sequence of questions and then the state's parts, with the places at which its logits are read."""

    file: str  # Which network reads it.
    ids: list[int]
    marks: list[int]  # Where its options, or its labels, stand.
    askers: list[int]  # Where each option's question stands. Empty for spans.
    pool: Span = (0, 0)
    words: list[int] = field(default_factory=list)

    @property
    def tokens(self) -> int:
        return len(self.ids)

    @property
    def key(self) -> bytes:
        return key_of(self.file, self.ids, self.marks, self.pool, self.words)


def schema_of(questions: Sequence[Routed], tokenizer: Tokenizer, markers: Mapping[str, int], limit: int) -> Vela3Row:
    """A row's start, up to its parts. It is longer than `limit` if the questions alone are."""
    ids = [markers["BOS"]]
    marks = []
    askers = []

    def add(marker: str, text: str = "") -> int:
        place = len(ids)
        if place > limit:  # The row is already too long, so more tokenizing would be wasted.
            text = ""
        reading = tokenizer.read(text, limit)
        ids.append(markers[marker])
        ids.extend(reading.ids)
        if not reading.whole:  # Stands in for the unread text, so that the row counts as too long.
            ids.extend([0] * limit)
        return place

    for question in questions:
        if question.type == "span":
            marks += [add("[E]", text) for text in question.option_texts]
            continue
        asker = add("[Q]", question.wording)
        option_marks = [add("[O]", text) for text in question.option_texts]
        if question.abstains:
            option_marks.append(add("[ABS]"))
        marks += option_marks
        askers += [asker] * len(option_marks)
    add("[SEP_SCHEMA]")
    return Vela3Row("", ids, marks, askers)


def fit(lengths: Mapping[str, int], read: Collection[str], room: int) -> dict[str, int] | None:
    """How much of each part stays: the first unread part gives way, and then those that are read."""
    kept = dict(lengths)
    unread = [part for part in lengths if part not in read]
    read_in_order = [part for part in lengths if part in read]
    for part in unread[:1] + read_in_order:
        excess = sum(kept.values()) - room
        shortened = max(kept[part] - excess, 1)
        kept[part] = min(kept[part], shortened)
    return kept if sum(kept.values()) <= room else None


def windows(total: int, width: int, overlap: int) -> list[Span]:
    return packing.windows(total, width, min(overlap, width // 4))


def with_parts(
    schema: Vela3Row, parts: Mapping[str, list[int]], read: Sequence[str], markers: Mapping[str, int]
) -> Vela3Row:
    ids = list(schema.ids)
    places = {}
    for part, part_ids in parts.items():
        places[part] = len(ids), len(ids) + 1 + len(part_ids)
        ids += [markers[f"[SEG_{part}]"], *part_ids]
    return replace(schema, ids=[*ids, markers["EOS"]], pool=(places[read[0]][0], places[read[-1]][1]))
