"""One prompt's replies: drawn token by token, or found by beam search. It starts as one sequence, and forks."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from sr_packs.chat import sampler
from sr_packs.chat.detokenizer import Detokenizer
from sr_packs.chat.grammar import GrammarError
from sr_packs.chat.params import stops_of, width_of
from sr_packs.chat.sequence import Piece, Rules, Scored, Sequence
from sr_providers import Array


@dataclass(frozen=True)
class Delta:
    """More of one reply."""

    group: "SequenceGroup"
    reply: int
    pieces: list[Piece]


class SequenceGroup(ABC):
    """The sequences that continue one prompt. They share its prefill, and enter and leave a batch together."""

    def __init__(self, rules: Rules, prompt_logprobs: int | None) -> None:
        params = rules.params
        self.rules = rules
        self.width = width_of(params)
        self.prompt_logprobs = prompt_logprobs
        self.prompt_scores: list[Scored] = []  # From its second token on.
        self.cached_tokens = 0  # How much of its prompt came from the prefix cache.
        self.started: float | None = None  # When its first step began, by `time.monotonic`.
        detokenizer = Detokenizer(stops_of(params), params.include_stop_str_in_output)
        first = Sequence(rules, detokenizer, rules.grammar.matcher() if rules.grammar else None)
        self.sequences = [first]  # The unfinished ones. The group is done when none is left.
        self.error: GrammarError | None = None  # Why it is done early. The rest of its batch goes on.

    @property
    def scores_prompt(self) -> bool:
        return self.prompt_logprobs is not None and len(self.prompt_scores) < len(self.rules.prompt) - 1

    def score_prompt(self, start: int, logits: Array) -> None:
        """`logits` are those after each of the prompt's tokens from `start`."""
        for position, row in enumerate(logits, start):
            if position == len(self.prompt_scores) and self.scores_prompt:
                following = self.rules.prompt[position + 1]
                self.prompt_scores.append(Scored.of(following, sampler.log_softmax(row), self.prompt_logprobs or 0))

    @abstractmethod
    def advance(self, logits: Array) -> list[Delta]:
        """Add a token to each sequence, from its row of logits."""

    def _adjusted(self, scores: Array, sequence: Sequence) -> Array:
        return sampler.adjusted(scores, self.rules.params, self.rules.prompt, sequence.output, self.rules.ends)

    def _final_deltas(self, ranked: list[Sequence]) -> list[Delta]:
        return [Delta(self, reply, sequence.pieces) for reply, sequence in enumerate(ranked[: self.rules.params.n])]


class Sampling(SequenceGroup):
    """Draws each sequence's tokens independently. With `best_of`, only the likeliest `n` are returned."""

    def __init__(self, rules: Rules, prompt_logprobs: int | None) -> None:
        super().__init__(rules, prompt_logprobs)
        self._rngs = np.random.default_rng(rules.params.seed).spawn(self.width)
        self._ranks_replies = self.width > rules.params.n
        self._replies: list[Sequence] = []  # Finished or not, in the order of their indices.

    def advance(self, logits: Array) -> list[Delta]:
        if self._replies:
            logits_of = dict(zip(self.sequences, logits, strict=True))
        else:
            # The prompt was prefilled once. Every reply forks from it, and starts from the same logits.
            (first,) = self.sequences
            self._replies = [first, *(first.fork() for _ in range(self.width - 1))]
            logits_of = dict.fromkeys(self._replies, logits[0])
        return self.advance_each(logits_of)

    @property
    def scores_tokens(self) -> bool:
        """Whether even a forced token needs its logits."""
        return self._ranks_replies or self.rules.params.logprobs is not None

    def advance_each(self, logits_of: Mapping[Sequence, Array | None]) -> list[Delta]:
        """Add a token to each of these sequences. One that is forced and not scored needs no logits."""
        deltas = []
        try:
            for reply, sequence in enumerate(self._replies):
                if sequence in logits_of:
                    known = len(sequence.pieces)
                    self._add_token(sequence, logits_of[sequence], self._rngs[reply])
                    self._add_forced_ending(sequence)
                    deltas += [Delta(self, reply, [piece]) for piece in sequence.pieces[known:]]
        except GrammarError as error:
            self.error = error
            self.sequences = []
            return []
        self.sequences = [sequence for sequence in self._replies if not sequence.finished]

        if not self._ranks_replies:
            return deltas
        if self.sequences:  # Nothing can be sent until it is known which replies are best.
            return []
        return self._final_deltas(sorted(self._replies, key=lambda sequence: -sequence.score))

    def _add_token(self, sequence: Sequence, logits: Array | None, rng: np.random.Generator) -> None:
        if logits is None:
            sequence.append(sequence.forced[0], None)
            return
        token = sequence.forced[0] if sequence.forced else self._draw(sequence, logits, rng)
        logprobs = None
        if self.scores_tokens:
            logprobs = sampler.log_softmax(logits)
            sequence.score += logprobs[token]
        sequence.append(token, logprobs)

    def _draw(self, sequence: Sequence, logits: Array, rng: np.random.Generator) -> int:
        adjusted = self._adjusted(logits, sequence)
        if sequence.matcher is None:
            return sampler.draw(adjusted, self.rules.params, rng)
        # The grammar comes before the cuts, so that `top_k` and the others choose among the tokens that it allows.
        allowed = sequence.matcher.allowed()
        return int(allowed[sampler.draw(adjusted[allowed], self.rules.params, rng)])

    def _add_forced_ending(self, sequence: Sequence) -> None:
        """Nothing is drawn after the text that closes a form, so the decoder need not see it."""
        forced = sequence.forced  # Worked out here, so that a failure is this group's alone.
        if forced and forced[-1] in self.rules.ends and not self.scores_tokens:
            while not sequence.finished:
                sequence.append(sequence.forced[0], None)


class BeamSearch(SequenceGroup):
    """As Transformers runs it: it ends when no beam, at its present length, would beat one that is kept."""

    def __init__(self, rules: Rules, prompt_logprobs: int | None) -> None:
        super().__init__(rules, prompt_logprobs)
        self._finished: list[Sequence] = []

    def advance(self, logits: Array) -> list[Delta]:
        beams = self.sequences
        logprobs = sampler.log_softmax(logits)
        scores = np.stack([beam.score + self._adjusted(row, beam) for beam, row in zip(beams, logprobs, strict=True)])
        # Enough candidates that `width` go on, even if each beam's likeliest tokens end it.
        candidates_per_beam = 1 + max(len(self.rules.ends), 1)
        candidates = sampler.best(scores.ravel(), self.width * candidates_per_beam)

        self.sequences = []
        for rank, index in enumerate(candidates):
            parent, token = divmod(index, scores.shape[1])
            sequence = beams[parent].fork()
            sequence.append(token, logprobs[parent])
            sequence.score = scores[parent, token]
            if not sequence.finished:
                self.sequences.append(sequence)
            elif rank < self.width:
                self._finished.append(sequence)
            if len(self.sequences) == self.width:
                break
        self._finished = sorted(self._finished, key=lambda sequence: -self._normalized_score(sequence))[: self.width]

        if not self._is_over():
            return []
        self.sequences = []
        return self._final_deltas(self._finished)

    def _is_over(self) -> bool:
        if not self.sequences:
            return True
        if len(self._finished) < self.width:
            return False
        return self._normalized_score(self.sequences[0]) <= self._normalized_score(self._finished[-1])

    def _normalized_score(self, sequence: Sequence) -> float:
        return float(sequence.score / len(sequence.output) ** self.rules.params.length_penalty)
