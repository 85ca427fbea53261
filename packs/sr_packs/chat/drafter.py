"""Prompt lookup: where the latest tokens have occurred before, what followed them then is the draft."""

from sr_packs.chat.sequence import Sequence

DRAFT_TOKENS = 7  # With the token before them, a step has eight rows.

# By the length of the matching n-gram: how often the token after it is expected to be right, at first.
_FIRST_RATES = (0.0, 0.1, 0.25, 0.4, 0.55, 0.7, 0.8)
_LONGEST_NGRAM = len(_FIRST_RATES) - 1
_SMOOTHING = 0.12  # The latest outcome's share of an acceptance rate.
# One more row adds a tenth to a fifth to a step's time, so a less likely token does not pay for its row.
_LEAST_CHANCE = 0.3


class Drafter:
    """Drafts one sequence's next tokens, as many as its acceptance rates make worthwhile.

    Every generated token updates the rates, drafted or not, so drafting resumes when the text starts to repeat.
    """

    def __init__(self, sequence: Sequence) -> None:
        self.sequence = sequence
        self._rates = list(_FIRST_RATES)
        # One character for each token, so that `str.rfind` does the searching.
        self._text = "".join(map(chr, sequence.tokens))
        self._ngram, self._draft_start = self._longest_match()

    def draft(self, most: int) -> list[int]:
        for token in self.sequence.output[len(self._text) - len(self.sequence.rules.prompt) :]:
            self._add(token)
        tokens = []
        chance = 1.0
        candidates = self._text[self._draft_start : self._draft_start + most]
        # Each token that is accepted makes the match one longer.
        for ngram, character in enumerate(candidates, self._ngram):
            chance *= self._rates[min(ngram, _LONGEST_NGRAM)]
            if chance < _LEAST_CHANCE:
                break
            tokens.append(ord(character))
        return tokens

    def _add(self, token: int) -> None:
        if self._ngram:
            was_right = self._text[self._draft_start] == chr(token)
            self._rates[self._ngram] += _SMOOTHING * (was_right - self._rates[self._ngram])
        self._text += chr(token)
        self._ngram, self._draft_start = self._longest_match()

    def _longest_match(self) -> tuple[int, int]:
        """The length of the longest ending that has occurred before, and where its latest occurrence ends."""
        text = self._text
        match = (0, len(text))
        for ngram in range(1, _LONGEST_NGRAM + 1):
            start = text.rfind(text[-ngram:], 0, len(text) - 1)
            if start < 0:
                break
            match = (ngram, start + ngram)
        return match
