"""From each token's probabilities to spans of text. Offsets are code points."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

import numpy as np

from sr_packs.encoders.job import Fields
from sr_packs.packing import Span
from sr_providers import Array

# A label, its tokens, and its probability.
Run = tuple[str, Span, float]


def stitch(windows: Sequence[Span], outputs: Sequence[Array]) -> Array:
    """Each token's output from the window in which it is farthest from an edge; on a tie, the earlier one."""
    stitched = np.zeros((windows[-1][1], outputs[0].shape[1]), outputs[0].dtype)
    margins = np.full(len(stitched), -1)
    for (start, end), output in zip(windows, outputs, strict=True):
        places = np.arange(end - start)
        margin = np.minimum(places, places[::-1])
        better = margin > margins[start:end]
        stitched[start:end][better] = output[better]
        margins[start:end][better] = margin[better]
    return stitched


def tagged_runs(probabilities: Array, tags: Sequence[str]) -> Iterator[Run]:
    """`B-X` starts an entity, `I-X` goes on with an X or else starts one, and any other tag ends it."""
    certainty = probabilities.max(axis=1)
    best_tags = [tags[best] for best in probabilities.argmax(axis=1)]
    label = None
    start = 0
    for index, tag in enumerate([*best_tags, "O"]):  # The added tag ends an entity that reaches the last token.
        if label is not None:
            if tag == f"I-{label}":
                continue
            yield label, (start, index), float(certainty[start:index].mean())
        label = tag[2:] if tag.startswith(("B-", "I-")) else None
        start = index


def doubted_spans(scores: Array, passes: Array, label: str, text: str, offsets: Sequence[Span]) -> list[Fields]:
    """A grounded head's: each run of passing tokens, with the whitespace that its tokens hold, as upstream gives it."""
    # A token that covers no text neither extends a run nor ends it.
    covering = [index for index, (start, end) in enumerate(offsets) if start < end]
    spans = []
    for passing, run in groupby(covering, passes.__getitem__):
        if passing:
            tokens = list(run)
            place = (offsets[tokens[0]][0], offsets[tokens[-1]][1])
            spans.append(_span(label, text, place, float(scores[tokens].max())))
    return spans


def in_text(runs: Iterable[Run], text: str, offsets: Sequence[Span]) -> list[Fields]:
    """A tagger's spans, with no whitespace at their edges. `offsets` are those of its tokens, or its words."""
    spans = []
    covered = 0
    for label, (first, last), probability in runs:
        # The bytes of one character can be several tokens. It goes to the first span that claims it.
        start = max(offsets[first][0], covered)
        end = offsets[last - 1][1]
        if found := text[start:end].strip():
            start = text.index(found, start)
            covered = start + len(found)
            spans.append(_span(label, text, (start, covered), probability))
    return spans


def _span(label: str, text: str, place: Span, probability: float) -> Fields:
    start, end = place
    return {"label": label, "start": start, "end": end, "text": text[start:end], "probability": probability}
