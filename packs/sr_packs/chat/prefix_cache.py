"""The keys and values of finished sequences, kept for later prompts that start with the same tokens."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sr_packs.chat.kv_cache import SavedSlot
from sr_providers import Array


@dataclass(eq=False)
class _Entry:
    salt: str | None
    tokens: Array
    slot: SavedSlot

    def shared_length(self, salt: str | None, tokens: Array) -> int:
        """How many leading tokens are the same. Nothing is shared between salts."""
        if salt != self.salt:
            return 0
        length = min(len(tokens), len(self.tokens))
        differences = np.flatnonzero(tokens[:length] != self.tokens[:length])
        return int(differences[0]) if len(differences) else length


class PrefixCache:
    """Saved slots, of which the least recently used is evicted first. The caller says how much room there is."""

    def __init__(self) -> None:
        self._entries: list[_Entry] = []  # The least recently used first.
        self._lock = threading.RLock()  # In Python, several threads may generate with one model.

    @property
    def size(self) -> int:
        """The memory that it holds, in tokens."""
        with self._lock:
            return sum(entry.slot.capacity for entry in self._entries)

    def put(self, salt: str | None, tokens: Sequence[int], slot: SavedSlot) -> None:
        new = _Entry(salt, np.array(tokens), slot)
        with self._lock:
            # An entry that the new one starts with has nothing more to offer.
            others = [old for old in self._entries if old.shared_length(salt, new.tokens) < len(old.tokens)]
            self._entries = [*others, new]

    def take(self, salt: str | None, tokens: Sequence[int], capacity: int, room: int) -> SavedSlot | None:
        """The longest saved start of `tokens`, which the caller may write to.

        A copy is made with `capacity`, after evicting what does not fit in `room`.
        """
        wanted = np.array(tokens)
        with self._lock:
            lengths = {entry: entry.shared_length(salt, wanted) for entry in self._entries}
            if not any(lengths.values()):
                return None
            entry = max(lengths, key=lengths.__getitem__)
            length = lengths[entry]
            self._entries.remove(entry)
            # A conversation's next turn needs no copy, because it will save all of these tokens again.
            if length == len(entry.tokens) or entry.slot.capacity > room:
                return SavedSlot(entry.slot.tensors, length, entry.slot.capacity)
            # Sharing a template's first tokens is no sign that the rest of an entry will be wanted again.
            is_used = 2 * length >= len(entry.tokens)
            self._entries.insert(len(self._entries) if is_used else list(lengths).index(entry), entry)
            self.evict(room)
            return entry.slot.copy(length, capacity)

    def evict(self, room: int) -> None:
        """Hold at most `room` tokens."""
        with self._lock:
            excess = self.size - room
            while excess > 0 and self._entries:
                excess -= self._entries.pop(0).slot.capacity
