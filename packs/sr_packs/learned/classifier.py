"""A classifier learned from labels. Its n-grams answer when they are sure, and otherwise the encoder runs too."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
from msgspec import Struct

from sr_packs.activations import softmax
from sr_packs.encoders.classifier import Classifier
from sr_packs.encoders.job import Fields, Item, ItemError
from sr_packs.encoders.requests import ClassifyInput, ClassifyOptions
from sr_packs.encoders.truncation import EncoderRow, Fitter
from sr_packs.learned.heads import LinearHead, unit
from sr_packs.learned.model import LearnedModel, LearnedSettings
from sr_packs.learned.ngrams import Ngrams, Sparse
from sr_packs.manifest import Manifest
from sr_packs.model import LoadOptions
from sr_providers import Array, Runtime

FAMILY = "learned_labels"


class FirstTier(Struct, frozen=True):
    """When the n-grams answer alone."""

    scale: float  # From their scores to calibrated logits.
    min_probability: float
    coverages: list[float]  # Quantiles, over held-out texts.


class Calibration(Struct, frozen=True):
    """What was measured on texts that were held out of the fit."""

    vector_scale: float
    ngram_scale: float
    likenesses: list[float]  # Quantiles.
    unfamiliar_share: float
    first_tier: FirstTier | None = None


class LabelSettings(LearnedSettings, frozen=True, kw_only=True):
    calibration: Calibration


class LabelHeads:
    """The fitted arrays. Fitting scores its held-out texts with this same code."""

    def __init__(self, arrays: Mapping[str, Array]) -> None:
        self.arrays = arrays
        self.ngrams = Ngrams.read(arrays)
        self.by_ngrams = LinearHead.read(arrays, "by_ngrams")
        self._whitening = LinearHead.read(arrays, "whitening")
        self._by_vector = LinearHead.read(arrays, "by_vector")

    def read(self, vectors: Array) -> tuple[Array, Array]:
        """Each unit vector's score for each label, and its likeness to what was learned."""
        scores = self._by_vector(unit(self._whitening(vectors)))
        # Probability alone misses a stranger when there are few labels, and distance alone when there are many.
        nearness = (vectors @ self.arrays["centres"].T).max(axis=-1)
        return scores, nearness * softmax(scores).max(axis=-1)


class LearnedClassifier(LearnedModel, Classifier):
    """As any classifier. Each result also has `familiarity`, `unfamiliar` and `answered_by`."""

    settings_type = LabelSettings

    def __init__(self, folder: Path, manifest: Manifest, runtime: Runtime, options: LoadOptions) -> None:
        super().__init__(folder, manifest, runtime, options)
        self._calibration = cast(LabelSettings, self.settings).calibration
        self._heads = LabelHeads(self.arrays)

    def describe(self) -> Fields:
        card = super().describe()
        card["heads"][0]["inputs"] = ["text"]
        return card

    def probe(self, request: Mapping[str, Any]) -> list[float]:
        row = self.fitter(None, None).row(self.tokenizer.text(request["text"]))
        found = self._ngrams_of(row)
        (output,) = self.forward([row])
        logits, likeness = self._by_both([output], [found])
        numbers = [unit(output)[:64], softmax(logits[0]), likeness, softmax(self._heads.by_ngrams.of_ngrams(found))]
        return [*np.concatenate(numbers).tolist(), found.coverage]

    def _item(self, fitter: Fitter, options: ClassifyOptions, value: str | ClassifyInput) -> Item:
        if not isinstance(value, str) and value.text_pair is not None:
            raise ItemError("it has a text_pair, and this model learned single texts; send {text}")
        item = super()._item(fitter, options, value)
        rows = cast(Sequence[EncoderRow], item.rows)
        found = [self._ngrams_of(row) for row in rows]
        if len(rows) == 1 and (sure := self._by_first_tier(found[0])):
            sure_logits, verdict = sure
            return Item([], item.report, lambda _: item.read([sure_logits]) | verdict)

        def read(outputs: list[Array]) -> Fields:
            logits, likeness = self._by_both(outputs, found)
            familiarity = _share_up_to(self._calibration.likenesses, likeness.max())
            return item.read(list(logits)) | self._verdict("encoder", familiarity)

        return Item(rows, item.report, read)

    def _ngrams_of(self, row: EncoderRow) -> Sparse:
        frame = self.tokenizer.frames[0]
        return self._heads.ngrams.of(row.ids[frame.last_part(row.tokens, row.tokens - frame.size)])

    def _by_first_tier(self, found: Sparse) -> tuple[Array, Fields] | None:
        tier = self._calibration.first_tier
        if tier is None:
            return None
        familiarity = _share_up_to(tier.coverages, found.coverage)
        if not familiarity or familiarity < self._calibration.unfamiliar_share:
            return None
        logits = tier.scale * self._heads.by_ngrams.of_ngrams(found)
        if 1 / np.exp(logits - logits.max()).sum() < tier.min_probability:
            return None
        return logits, self._verdict("ngrams", familiarity)

    def _by_both(self, outputs: Sequence[Array], found: Sequence[Sparse]) -> tuple[Array, Array]:
        """Each window's calibrated logits, and its likeness."""
        vector_scores, likeness = self._heads.read(unit(np.stack(outputs)))
        ngram_scores = np.stack([self._heads.by_ngrams.of_ngrams(each) for each in found])
        return self._calibration.vector_scale * vector_scores + self._calibration.ngram_scale * ngram_scores, likeness

    def _verdict(self, tier: str, familiarity: float) -> Fields:
        unfamiliar = familiarity < self._calibration.unfamiliar_share
        return {"familiarity": familiarity, "unfamiliar": unfamiliar, "answered_by": tier}


def _share_up_to(quantiles: Sequence[float], value: float) -> float:
    return bisect_right(quantiles, value) / len(quantiles)
