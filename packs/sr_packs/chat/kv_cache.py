"""The keys and values of the sequences in flight, one slot each, and the decoder's runs that read and extend them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sr_packs.chat.settings import ChatSettings
from sr_packs.embedding_table import EmbeddingTable
from sr_providers import Array, Graph, Tensor, buckets
from sr_providers.executor import HOST, BoundRun


@dataclass
class SavedSlot:
    """One slot outside the cache, as tensors of [1, heads, capacity, width] that hold `length` tokens."""

    tensors: dict[str, Tensor]
    length: int
    capacity: int

    def copy(self, length: int, capacity: int) -> "SavedSlot":
        """Its first `length` tokens, in new tensors."""
        tensors = {name: _copy_slot(tensor, length, capacity) for name, tensor in self.tensors.items()}
        return SavedSlot(tensors, length, capacity)


def _copy_slot(slot: Tensor, length: int, capacity: int) -> Tensor:
    _, head_count, _, head_dim = slot.shape
    copy = slot.create_zeros((1, head_count, capacity, head_dim))
    copy.copy_from(slot, length)
    return copy


Source = int | SavedSlot | None


class KVCache:
    """Every layer's keys and values, as tensors of [slots, heads, capacity, width] on the decoder's device."""

    def __init__(self, decoder: Graph, embeddings: EmbeddingTable, settings: ChatSettings) -> None:
        self._decoder = decoder
        self._embeddings = embeddings
        # The portable target's decoder takes all slots end to end, with the heads side by side. It returns
        # the new keys and values instead of writing them, so its cache is in host memory.
        self._packed = "placing" in decoder.input_shapes
        self._executor = HOST if self._packed else decoder.executor
        if self._packed:
            self._heads = 1
            self._width = settings.key_heads * settings.head_width
        else:
            self._heads = settings.key_heads
            self._width = settings.head_width
        names = (f"{kind}_{layer}" for layer in range(settings.layers) for kind in ("keys", "values"))
        self.slots = self.capacity = 0
        self._tensors = {name: self._empty() for name in names}
        # Binding every layer's tensors anew would slow each step, so a run is kept for each range of slots.
        self._bound_runs: dict[tuple[int, int], BoundRun] = {}

    def arrange(self, sources: Sequence[Source], capacity: int) -> None:
        """Give each slot what the slot `sources[slot]` holds now, or a saved slot, which is used up, or nothing."""
        resized = (len(sources), capacity) != (self.slots, self.capacity)
        moved = {slot: source for slot, source in enumerate(sources) if resized or source != slot}
        if not (resized or moved):
            return
        self._bound_runs.clear()
        kept = min(capacity, self.capacity)
        self.slots = len(sources)
        self.capacity = capacity
        if len(sources) == 1 and isinstance(saved := sources[0], SavedSlot) and saved.capacity == capacity:
            self._tensors = saved.tensors
            return
        for name, old in self._tensors.items():  # One at a time, so that two whole caches are never held.
            contents = {}
            for slot, source in moved.items():
                if isinstance(source, SavedSlot):
                    contents[slot] = source.tensors.pop(name), source.length
                elif source is not None:
                    view = old[source : source + 1]
                    # Within one tensor, a slot may be overwritten before it is read.
                    contents[slot] = view if resized else _copy_slot(view, kept, kept), kept
            self._tensors[name] = new = self._empty() if resized else old
            for slot, (tensor, length) in contents.items():
                new[slot : slot + 1].copy_from(tensor, length)

    def copy_slot(self, slot: int, length: int, capacity: int) -> SavedSlot:
        return SavedSlot(self._views(slot, 1), length, self.capacity).copy(length, capacity)

    def remove_only_slot(self, length: int) -> SavedSlot:
        """Hand over the tensors themselves, which spares a copy."""
        saved = SavedSlot(dict(self._tensors), length, self.capacity)
        self.arrange([], 0)
        return saved

    def extend(self, slot: int, tokens: Array, starts: Array, picked: Array) -> Array:
        """Add `tokens[i]` to slot `slot + i`, which holds `starts[i]`. Gives the logits after the picked tokens.

        Either each slot has one token, or there is one slot. `picked` counts through all of them.
        Whatever a slot holds beyond `starts[i]` is ignored, so a caller takes tokens back by starting earlier.
        """
        slots, count = tokens.shape
        if self._decoder.bucketed and count > buckets.SMALLEST:
            return self._extend_in_parts(slot, tokens, starts, picked)
        positions = (starts[:, None] + np.arange(count)).ravel()
        inputs = {"embeddings": self._embeddings[tokens.ravel()], "positions": positions, "picked": picked}
        if self._packed:
            return self._run_packed(inputs, self._views(slot, slots), slots, count)
        # This decoder writes the new keys and values into the tensors itself.
        ends = (starts + count).astype(np.int32)
        lengths = {"last": ends - 1, "longest": np.array(ends.max())}
        if (slot, slots) not in self._bound_runs:
            self._bound_runs[slot, slots] = self._decoder.bind(self._views(slot, slots))
        return self._bound_runs[slot, slots](inputs | lengths)["logits"]

    def _extend_in_parts(self, slot: int, tokens: Array, starts: Array, picked: Array) -> Array:
        """Feed a prompt in parts of the shape that a decode has, so that only the cache's size makes new shapes."""
        logits = []
        for first in range(0, tokens.shape[1], buckets.SMALLEST):
            part = tokens[:, first : first + buckets.SMALLEST]
            within = picked[(first <= picked) & (picked < first + buckets.SMALLEST)] - first
            logits.append(self.extend(slot, part, starts + first, within))
        return np.concatenate(logits)

    def _run_packed(self, inputs: dict[str, Array], tensors: dict[str, Tensor], slots: int, count: int) -> Array:
        """Run the portable decoder on `count` tokens a slot, and store the keys and values that it returns."""
        arrays = {name: tensor.to_array().reshape(-1, self._width) for name, tensor in tensors.items()}
        queries = np.arange(slots * count)
        slot_starts = np.arange(slots).repeat(count) * self.capacity
        rows = slot_starts + inputs["positions"]
        placing = np.zeros((slots * self.capacity, len(queries)), np.float32)
        placing[rows, queries] = 1
        blocks = np.stack([queries, queries + 1, slot_starts, rows + 1], axis=1)
        for array in arrays.values():  # The decoder adds the new rows to what is there.
            array[rows] = 0
        outputs = self._decoder.run(inputs | arrays | {"placing": placing, "blocks": blocks})
        for name, array in arrays.items():
            array[rows] = outputs[f"new_{name}"]
        return outputs["logits"]

    def _views(self, slot: int, slots: int) -> dict[str, Tensor]:
        return {name: tensor[slot : slot + slots] for name, tensor in self._tensors.items()}

    def _empty(self) -> Tensor:
        return self._executor.create_zeros((self.slots, self._heads, self.capacity, self._width))
