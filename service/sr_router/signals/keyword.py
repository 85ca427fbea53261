"""Words and patterns in the user's text."""

import asyncio
import math
import re
from collections import Counter
from functools import cached_property
from typing import Literal

from rapidfuzz import process
from rapidfuzz.distance import Levenshtein

from sr_router.chat.request import ChatRequest
from sr_router.errors import RouterError
from sr_router.schema.section import Amount, Count, Faults, Name, Section, Share, Size
from sr_router.signals.patterns import Pattern
from sr_router.signals.rule import LETTER, UNSPACED, Predicate, Rule, SignalContext, SignalResult

_HISTORY = 20  # How many earlier user messages `include_history` adds.
_QUICK_CHARACTERS = 20_000  # A longer text is searched in a thread, so that it does not hold up the event loop.
_QUICK_SECONDS = 0.005  # Likewise a text on which a pattern takes longer than this.
# The most time that one pattern may take is the first, and a second for each so many characters.
_PATTERN_SECONDS = 1.0
_CHARACTERS_A_SECOND = 2_000_000
_WORD = re.compile(f"{LETTER}+|[{UNSPACED}]")
# BM25's usual constants.
_K1 = 1.2
_B = 0.75


class _Input(Section):
    tool_results: bool = False
    request: bool = False  # Every message, tool definition and top-level field.


class KeywordRule(Rule, kw_only=True):
    type = "keyword"
    reads_latest_message = True

    keywords: list[Name]
    operator: Literal["OR", "AND", "NOR"] = "OR"
    case_sensitive: bool = False
    method: Literal["literal", "regex", "bm25", "ngram"] = "literal"
    include_history: bool = False
    input: _Input = _Input()
    count: Predicate | None = None
    density: Predicate | None = None
    bm25_threshold: Amount = 0.1
    ngram_threshold: Share = 0.4
    ngram_arity: Count = 3
    fuzzy_match: bool = False
    fuzzy_threshold: Size = 2

    def faults(self) -> Faults:
        if not self.keywords:
            yield "keywords", "the list is empty; give a keyword"
        if (self.count or self.density) and self.operator != "OR":
            yield "operator", "count and density go with OR; change it"
        if self.method != "regex":
            return
        for keyword in self.keywords:
            try:
                Pattern(keyword, self.case_sensitive)
            except ValueError as error:
                yield "keywords", f"{keyword!r} is not a pattern ({error}); correct it"

    async def read(self, context: SignalContext) -> SignalResult:
        text = self._text(context.request)
        counts = self._counts_at_once(text) or await self._counts_in_thread(text)
        return SignalResult(self._matches(counts, len(text)), score=sum(counts))

    def _counts_at_once(self, text: str) -> list[int] | None:
        """`None` if it would hold up the event loop."""
        if len(text) >= _QUICK_CHARACTERS:
            return None
        try:
            return self._counts(text, _QUICK_SECONDS)
        except TimeoutError:
            return None

    async def _counts_in_thread(self, text: str) -> list[int]:
        seconds = _PATTERN_SECONDS + len(text) / _CHARACTERS_A_SECOND
        try:
            return await asyncio.to_thread(self._counts, text, seconds)
        except TimeoutError as error:
            # To go on as if nothing matched would let a crafted text past a rule that blocks.
            message = f"a pattern of the rule {self.name} took over its {seconds:.1f} s on this text; send less of it"
            raise RouterError(413, "request_too_large", message) from error

    def _text(self, request: ChatRequest) -> str:
        if self.input.request:
            return "\n".join(text.text for text in request.all_texts if text.field != "headers")
        texts = request.turns("user")[-1 - _HISTORY :] if self.include_history else [request.latest]
        if self.input.tool_results:
            texts += request.turns("tool")
        return "\n".join(texts)

    def _matches(self, counts: list[int], characters: int) -> bool:
        if self.count or self.density:
            total = sum(counts)
            per_thousand_characters = 1000 * total / max(characters, 1)
            count_passes = self.count is None or self.count(total)
            density_passes = self.density is None or self.density(per_thousand_characters)
            return count_passes and density_passes
        if self.operator == "AND":
            return all(counts)
        if self.operator == "OR":
            return any(counts)
        return not any(counts)

    def _counts(self, text: str, seconds: float) -> list[int]:
        """How often each keyword occurs. An inexact match counts once. Each pattern may take `seconds`."""
        if self.method == "bm25":
            scores = self._bm25(set(self._words(text)))
            return [1 if score > 0 and score >= self.bm25_threshold else 0 for score in scores]
        counts = [pattern.count(text, seconds) for pattern in self._patterns]
        if self.fuzzy_match or self.method == "ngram":
            words = self._words(text)
            for index, keyword in enumerate(self.keywords):
                if not counts[index] and self._resembles(self._words(keyword), words):
                    counts[index] = 1
        return counts

    @cached_property
    def _patterns(self) -> list[Pattern]:
        patterns = self.keywords if self.method == "regex" else map(_whole_word_pattern, self.keywords)
        return [Pattern(pattern, self.case_sensitive) for pattern in patterns]

    def _words(self, text: str) -> list[str]:
        # Word by word, since one call over a long text would hold the GIL throughout.
        return [word[0] for word in _WORD.finditer(text if self.case_sensitive else text.casefold())]

    def _resembles(self, keyword: list[str], words: list[str]) -> bool:
        """Whether some run of `words` is close to the keyword, by edit distance or by shared n-grams."""
        if not keyword:
            return False
        target = " ".join(keyword)
        size = len(keyword)
        phrases = {" ".join(words[start : start + size]) for start in range(len(words) - size + 1)}
        if self.fuzzy_match:
            closest = process.extractOne(
                target, phrases, scorer=Levenshtein.distance, score_cutoff=self.fuzzy_threshold
            )
            if closest:
                return True
        if self.method == "ngram":
            target_ngrams = self._ngrams(target)
            for phrase in phrases:
                ngrams = self._ngrams(phrase)
                if len(target_ngrams & ngrams) >= self.ngram_threshold * len(target_ngrams | ngrams):
                    return True
        return False

    def _ngrams(self, text: str) -> set[str]:
        padded = f" {text} "
        count = max(len(padded) - self.ngram_arity + 1, 1)
        return {padded[start : start + self.ngram_arity] for start in range(count)}

    def _bm25(self, query: set[str]) -> list[float]:
        """The keywords are the documents, and the text is the query."""
        documents = [Counter(self._words(keyword)) for keyword in self.keywords]
        document_frequency = Counter(word for document in documents for word in document)
        mean_length = max(sum(document.total() for document in documents) / len(documents), 1)

        def weight(word: str, document: Counter[str]) -> float:
            containing = document_frequency[word]
            idf = math.log(1 + (len(documents) - containing + 0.5) / (containing + 0.5))
            length_norm = 1 - _B + _B * document.total() / mean_length
            return idf * document[word] * (_K1 + 1) / (document[word] + _K1 * length_norm)

        return [sum(weight(word, document) for word in query & document.keys()) for document in documents]


def _whole_word_pattern(keyword: str) -> str:
    """Matches the keyword with any white space between its words, but not inside a longer word."""
    pattern = r"\s+".join(map(re.escape, keyword.split()))
    if re.match(LETTER, keyword[0]):
        pattern = f"(?<!{LETTER}){pattern}"
    if re.match(LETTER, keyword[-1]):
        pattern = f"{pattern}(?!{LETTER})"
    return pattern
