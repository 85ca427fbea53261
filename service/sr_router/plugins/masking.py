"""Swap the spans of a `pii` rule for placeholders such as [PERSON_0]."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sr_router.chat.passages import TextRef
from sr_router.errors import RouterError
from sr_router.plugins.json_places import JsonPlaces
from sr_router.plugins.plugin import Outgoing, Plugin
from sr_router.plugins.repeated_values import LabelledRange, ValueIndex, hash_value
from sr_router.schema.section import Name
from sr_router.signals import long_text
from sr_router.signals.guards import Guard
from sr_router.signals.rule import Span
from sr_router.signals.scan_cache import CacheScope

# OpenAI refuses a message whose name is longer, or has other characters.
_LONGEST_NAME = 64
_NOT_IN_A_NAME = re.compile("[^A-Za-z0-9_-]+")
_CACHED_TEXT_SPEEDUP = 100  # A text that is in the cache is masked about this many times faster.

_Numbers = dict[str, dict[int, int]]  # By label and value hash: the same value gets the same placeholder throughout.


class _Edit(NamedTuple):
    """A range to overwrite with a placeholder. It holds no text, so it may be cached."""

    start: int
    end: int
    quote: str
    label: str
    value_hash: int


class Masking(Plugin, kw_only=True):
    signal: Name
    entity_types: list[Name] = []  # Empty is all.

    async def apply(self, outgoing: Outgoing) -> None:
        evaluator = outgoing.evaluator
        rule = evaluator.rules["pii", self.signal]
        assert isinstance(rule, Guard)
        result = await evaluator.whole_request(("pii", self.signal))
        # What was not read cannot be masked, so it is not sent.
        if result.unread:
            message = "the request cannot be read whole for masking; send a shorter text"
            raise RouterError(400, "context_length_exceeded", message)
        if result.error and rule.on_unknown != "no_match":
            raise RouterError(503, "decision_unresolved", "personal data cannot be masked just now; try again shortly")
        spans = [span for span in result.spans if not self.entity_types or span.label in self.entity_types]
        outgoing.trace["masked"] = 0
        if spans:
            texts = rule.with_all_messages().select_texts(outgoing.request)
            values = ValueIndex(_group_ranges(texts, spans), evaluator.cache.narrow("values"))
            size = values.count_uncached_characters() + sum(len(each.text) for each in texts) // _CACHED_TEXT_SPEEDUP
            cache = evaluator.cache.narrow("edits")
            outgoing.trace["masked"] = await long_text.run(lambda: _mask_texts(values, cache), size)
            outgoing.request.commit_rewrites()


def _group_ranges(texts: Sequence[TextRef], spans: Sequence[Span]) -> dict[TextRef, list[LabelledRange]]:
    ranges: dict[TextRef, list[LabelledRange]] = {passage: [] for passage in texts}
    for passage, start, end, label, _ in spans:
        ranges[passage].append((start, end, label))
    return ranges


def _mask_texts(values: ValueIndex, cache: CacheScope) -> int:
    """Mask the ranges of `values` and every other occurrence of their text. Returns the number of replacements."""
    cache_keys = values.build()
    cached: dict[object, list[_Edit]] = cache.get_many(cache_keys.values())
    numbers: _Numbers = defaultdict(dict)
    edit_count = 0
    for passage, key in cache_keys.items():
        if key not in cached:
            cached[key] = _plan_edits(passage, [*values.ranges[passage], *values.find_occurrences(passage)])
            cache.put(key, cached[key])
        if edits := cached[key]:
            if not passage.is_maskable:
                raise _make_unmaskable_error(passage, edits[0].label)
            passage.rewrite(_apply_edits(passage, edits, numbers))
            edit_count += len(edits)
    return edit_count


def _make_unmaskable_error(passage: TextRef, label: str) -> RouterError:
    location = passage.field or f"the message at index {passage.turn}"
    message = (
        f"{location} has personal data ({label}) in an identifier, key, URL or schema, "
        "where a placeholder would change the request's meaning; remove it"
    )
    return RouterError(400, "pii_not_maskable", message, passage.field)


def _plan_edits(passage: TextRef, ranges: Sequence[LabelledRange]) -> list[_Edit]:
    if not ranges:
        return []
    places = JsonPlaces(passage.text, passage.is_json)
    edits = []
    done = 0
    for start, end, label in _merge_ranges(ranges):
        value_hash = hash_value(passage.text[start:end], label)
        for place in places.within(max(start, done), end):
            if place.start >= done:  # One JSON number can hold two spans, and the first has replaced all of it.
                edits.append(_Edit(*place, label, value_hash))
            done = max(done, place.end)
    return edits


def _apply_edits(passage: TextRef, edits: Sequence[_Edit], numbers: _Numbers) -> str:
    text, is_name = passage.text, passage.is_name
    pieces: list[str] = []
    done = 0
    for start, end, quote, label, value_hash in edits:
        known = numbers[label]
        number = known.setdefault(value_hash, len(known))
        pieces += (text[done:start], f"{label}_{number}" if is_name else f"{quote}[{label}_{number}]{quote}")
        done = end
    pieces.append(text[done:])
    masked = "".join(pieces)
    return _NOT_IN_A_NAME.sub("_", masked[:_LONGEST_NAME]) if is_name else masked


def _merge_ranges(ranges: Sequence[LabelledRange]) -> Iterator[LabelledRange]:
    """The ranges in order. One that overlaps the last widens it. Of equal ones, the first gives the label."""
    (start, end, label), *rest = sorted(ranges, key=lambda each: (each[0], -each[1]))
    for next_start, next_end, next_label in rest:
        if next_start >= end:
            yield start, end, label
            start, label = next_start, next_label
        end = max(end, next_end)
    yield start, end, label
