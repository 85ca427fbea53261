"""Continuous batching: which sequence groups hold slots of the KV cache, and whether a step prefills or decodes."""

import time
from collections import abc
from itertools import takewhile

import numpy as np

from sr_packs.chat.drafter import DRAFT_TOKENS, Drafter
from sr_packs.chat.kv_cache import KVCache, SavedSlot, Source
from sr_packs.chat.prefix_cache import PrefixCache
from sr_packs.chat.sequence import Sequence
from sr_packs.chat.sequence_group import Delta, Sampling, SequenceGroup

_CAPACITY_STEP = 128  # The cache is copied when it grows, so it grows by this many tokens at a time.
_SCORED_AT_ONCE = 64  # Each scored token needs logits for the whole vocabulary.
# The attention kernel for one token rounds differently from that for several, and int8 amplifies the difference.
# No chunk of a prompt is shorter than this, so a prompt's logits do not depend on how much of it was cached.
_MIN_CHUNK_TOKENS = 2


class Batch:
    """Runs the decoder, a step at a time, for the sequence groups that share one KV cache of bounded size."""

    def __init__(
        self,
        cache: KVCache,
        cache_tokens: int,
        max_slots: int,
        step_tokens: int,
        prefixes: PrefixCache | None = None,
        draft_tokens: int = DRAFT_TOKENS,
    ) -> None:
        """`prefixes` gets the part of `cache_tokens` that the slots leave free."""
        self._cache = cache
        self._cache_tokens = cache_tokens
        self._max_slots = max_slots
        self._step_tokens = step_tokens
        self._prefixes = prefixes or PrefixCache()
        self._draft_tokens = min(draft_tokens, step_tokens - 1)
        self._drafter: Drafter | None = None
        self._slots: dict[Sequence, int] = {}
        self._first_sequences: dict[SequenceGroup, Sequence] = {}  # Whose slot is saved when a group leaves.
        self._last_step_was_prefill = False
        self._had_a_turn: set[Sequence] = set()
        self.running: abc.Sequence[SequenceGroup] = ()  # The groups that hold slots.
        self.last_shape = (0, 0)  # How many slots and tokens the latest step ran.

    def step(self, groups: abc.Sequence[SequenceGroup]) -> list[Delta]:
        """One run of the decoder, for groups that are listed oldest first.

        A step either prefills a chunk of one prompt, or decodes a token for every sequence that is ready, or
        feeds one sequence the text that its grammar forces.

        A group that is left out loses its slots, and if it comes back, what the prefix cache
        lacks is prefilled again.
        """
        self.running = self._admit([group for group in groups if group.sequences])
        self._assign_slots()

        # A decode runs over adjacent slots from the first, so it stops at the first group that needs a prefill.
        decodable = list(takewhile(_can_decode, self.running))
        waiting = self.running[len(decodable) :]
        if self._should_prefill(decodable, waiting):
            self._last_step_was_prefill = True
            return self._prefill(waiting[0])
        self._last_step_was_prefill = False
        return self._decode(decodable)

    def release(self) -> None:
        """Give up every slot, and leave what they hold to the prefix cache."""
        self.running = ()
        self._assign_slots()

    def _should_prefill(self, decodable: abc.Sequence[SequenceGroup], waiting: abc.Sequence[SequenceGroup]) -> bool:
        if not waiting:
            return False
        if not decodable:
            return True
        # When both are due they take turns, so that a long prompt does not stall the replies under way.
        return not self._last_step_was_prefill

    def _admit(self, groups: abc.Sequence[SequenceGroup]) -> abc.Sequence[SequenceGroup]:
        """The oldest groups that fit the cache together. The first always runs."""
        slots = 0
        longest = 0
        for admitted, group in enumerate(groups):
            slots += group.width
            longest = max(longest, *(sequence.length for sequence in group.sequences))
            fits = slots <= self._max_slots and slots * longest <= self._cache_tokens
            if admitted and not fits:
                return groups[:admitted]
        return groups

    def _assign_slots(self) -> None:
        """Put the running sequences in slots, in order. A fork starts with a copy of its parent's slot."""
        first_sequences = {group: group.sequences[0] for group in self.running}
        for group, sequence in self._first_sequences.items():
            if group not in first_sequences and sequence.cached:
                self._save_prefix(sequence)
        self._first_sequences = first_sequences

        sequences = [sequence for group in self.running for sequence in group.sequences]
        longest = max((sequence.length for sequence in sequences), default=0)
        capacity = min(_rounded_up(longest), self._cache_tokens // max(len(sequences), 1))
        room = self._cache_tokens - len(sequences) * capacity
        sources: list[Source] = []
        for group in self.running:
            for sequence in group.sequences:
                slot = self._slots.get(sequence.parent or sequence)
                sources.append(self._take_prefix(group, sequence, capacity, room) if slot is None else slot)
                sequence.parent = None
        self._prefixes.evict(room)
        self._cache.arrange(sources, capacity)
        self._slots = {sequence: slot for slot, sequence in enumerate(sequences)}

    def _save_prefix(self, sequence: Sequence) -> None:
        cache = self._cache
        if cache.slots == 1:
            saved = cache.remove_only_slot(sequence.cached)
        else:
            capacity = min(_rounded_up(sequence.cached), cache.capacity)
            room = self._cache_tokens - cache.slots * cache.capacity - capacity
            if room < 0:
                return
            self._prefixes.evict(room)
            saved = cache.copy_slot(self._slots[sequence], sequence.cached, capacity)
        self._prefixes.put(sequence.rules.cache_salt, sequence.tokens[: sequence.cached], saved)

    def _take_prefix(self, group: SequenceGroup, sequence: Sequence, capacity: int, room: int) -> SavedSlot | None:
        # No logits are saved, so the last tokens must run, and so must each one whose successor is yet to be scored.
        recomputed_count = 1 if sequence.output else _MIN_CHUNK_TOKENS
        reusable = len(group.prompt_scores) if group.scores_prompt else max(sequence.length - recomputed_count, 0)
        saved = self._prefixes.take(sequence.rules.cache_salt, sequence.tokens[:reusable], capacity, room)
        sequence.cached = saved.length if saved else 0
        if group.started is None:
            group.cached_tokens = sequence.cached
        return saved

    def _prefill(self, group: SequenceGroup) -> list[Delta]:
        if group.started is None:
            group.started = time.monotonic()
        sequence = next(sequence for sequence in group.sequences if not sequence.can_decode)
        start = sequence.cached
        tokens = sequence.uncached(self._chunk_size(group, sequence))
        first_picked = 0 if group.scores_prompt else len(tokens) - 1
        picked = np.arange(first_picked, len(tokens))

        logits = self._cache.extend(self._slots[sequence], np.array([tokens]), np.array([start]), picked)
        sequence.cached += len(tokens)
        self.last_shape = (1, len(tokens))
        group.score_prompt(start + first_picked, logits)
        if sequence.uncached_count:
            return []
        return group.advance(logits[-1:])

    def _chunk_size(self, group: SequenceGroup, sequence: Sequence) -> int:
        remaining = sequence.uncached_count
        if sequence.output:
            # It lost its slot midway. Its last token is left for a decode, with the rest of its group.
            remaining -= 1
        if group.scores_prompt:
            remaining = min(remaining, _SCORED_AT_ONCE)
        if remaining > self._step_tokens > _MIN_CHUNK_TOKENS:
            remaining -= _MIN_CHUNK_TOKENS
        return min(remaining, self._step_tokens)

    def _decode(self, groups: abc.Sequence[SequenceGroup]) -> list[Delta]:
        sequences = [sequence for group in groups for sequence in group.sequences]
        self.last_shape = (len(sequences), len(sequences))
        if not sequences:
            return []
        # The decoder takes several tokens for one slot only. Beams are replaced at every token, so they get no draft.
        if len(sequences) == 1 and isinstance(group := groups[0], Sampling):
            (sequence,) = sequences
            return self._verify(group, sequence, self._forced(group, sequence) or self._draft(sequence))
        if turn := self._forced_turn(groups):
            group, sequence = turn
            self._had_a_turn.add(sequence)
            return self._verify(group, sequence, self._forced(group, sequence))
        self._had_a_turn.clear()
        tokens = np.array([sequence.output[-1:] for sequence in sequences])
        starts = np.array([sequence.cached for sequence in sequences])
        logits = self._cache.extend(0, tokens, starts, np.arange(len(sequences)))
        for sequence in sequences:
            sequence.cached += 1

        deltas = []
        for group in groups:
            first_slot = self._slots[group.sequences[0]]
            deltas += group.advance(logits[first_slot : first_slot + len(group.sequences)])
        return deltas

    def _forced_turn(self, groups: abc.Sequence[SequenceGroup]) -> tuple[Sampling, Sequence] | None:
        """A sequence with forced text. Each gets one turn at most between two common steps, so that none starves."""
        for group in groups:
            if isinstance(group, Sampling):
                for sequence in group.sequences:
                    if sequence not in self._had_a_turn and self._forced(group, sequence):
                        return group, sequence
        return None

    def _forced(self, group: Sampling, sequence: Sequence) -> list[int]:
        most = min(self._step_tokens - 1, self._room(sequence))
        if group.scores_tokens:
            most = min(most, _SCORED_AT_ONCE)
        return sequence.forced[:most]

    def _room(self, sequence: Sequence) -> int:
        """How many tokens may be fed after its last one."""
        reply_room = sequence.rules.max_tokens - len(sequence.output) - 1
        slot_room = self._cache.capacity - sequence.length
        return min(reply_room, slot_room)

    def _draft(self, sequence: Sequence) -> list[int]:
        if self._drafter is None or self._drafter.sequence is not sequence:
            self._drafter = Drafter(sequence)
        draft = self._drafter.draft(min(self._draft_tokens, self._room(sequence)))
        return sequence.matcher.allowed_start(draft) if draft and sequence.matcher else draft

    def _verify(self, group: Sampling, sequence: Sequence, draft: list[int]) -> list[Delta]:
        """Decode one sequence, and go on for as long as the tokens that it draws are those of `draft`.

        Each token is drawn from its own logits by the usual rules, so a draft changes only the number of steps.
        Forced text is a draft that is sure to be right.
        """
        tokens = np.array([[sequence.output[-1], *draft]])
        self.last_shape = (1, tokens.size)
        unscored = len(draft) if sequence.forced and not group.scores_tokens else 0
        picked = np.arange(unscored, tokens.size)
        logits = self._cache.extend(self._slots[sequence], tokens, np.array([sequence.cached]), picked)
        deltas = []
        for row, drafted in zip([*[None] * unscored, *logits], [*draft, None], strict=True):
            sequence.cached += 1
            deltas += group.advance_each({sequence: row})
            if group.error or sequence.finished or sequence.output[-1] != drafted:
                break
        return deltas


def _rounded_up(length: int) -> int:
    return length + -length % _CAPACITY_STEP


def _can_decode(group: SequenceGroup) -> bool:
    return all(sequence.can_decode for sequence in group.sequences)
