"""The language of the user's latest message."""

from functools import cache
from typing import Any

from sr_router.schema.section import Faults, Share
from sr_router.signals.rule import Rule, SignalContext, SignalResult

_CHARACTERS_READ = 1000
_CHINESE = ("zh", "yue", "wuu")


@cache
def _detector() -> Any:
    from py3langid import langid  # Only a config that has such a rule pays for its tables.

    return langid.LanguageIdentifier.from_model_file(langid.MODEL_FILE, norm_probs=True)


class LanguageRule(Rule, kw_only=True):
    type = "language"
    reads_latest_message = True

    threshold: Share = 0.3

    def faults(self) -> Faults:
        if self.name not in _detector().labels:
            yield "name", f"{self.name!r} is not a language that can be detected; give an ISO 639 code such as en or zh"

    async def read(self, context: SignalContext) -> SignalResult:
        text = context.request.latest.strip()[:_CHARACTERS_READ]
        if not text:
            return SignalResult(False)
        (best, confidence), *others = _detector().rank(text)
        # Written Cantonese and Wu share most of their characters with Mandarin, and would split its vote.
        if self.name == "zh" and best in _CHINESE:
            best = "zh"
            confidence += sum(probability for code, probability in others if code in _CHINESE)
        if best != self.name:
            return SignalResult(False, score=0.0)
        return SignalResult(confidence >= self.threshold, score=confidence)
