"""Differences that embeddings miss: opposites often lie closer together than paraphrases do. Mostly English."""

import re

_WORD = re.compile(r"\.?\d+(?:[.,:]\d+)*|[a-z']+|[^\W\d]")
_OPERATOR = re.compile(r"[-+*/^<>\u00d7\u00f7](?=\s*\d)")
# "One" is left out because it is as often a pronoun.
_NUMBERS = {
    "zero": "0",
    "two": "2",
    "three": "3",
    "four": "4",
    "five": "5",
    "six": "6",
    "seven": "7",
    "eight": "8",
    "nine": "9",
    "ten": "10",
    "eleven": "11",
    "twelve": "12",
}
_OTHER_NUMBERS = re.compile(
    r"(?:.+teen|(?:twen|thir|for|fif|six|seven|eigh|nine)t(?:y|ie)|hundred|thousand|[mb]illion)(?:th)?|half|second|third"
    r"|(?:four|fif|six|seven|eigh|nin|ten|eleven|twelf)th|ii|iii|iv|vi{1,3}|ix|xi{1,3}|[零二两三四五六七八九十百千万]"
)
_NEGATIONS = re.compile(
    r"no|not|never|none|nor|neither|nobody|nothing|without|cannot|non|.+n't|nicht|keine?|pas|[不没沒别無无]"
    r"|(?:do|does|did|is|are|was|were|ca|wo|has|have|had|should|would|could|must)nt"
)
_PREFIXES = ("un", "dis", "de", "non", "in", "im", "ir", "il", "anti", "mis")
_OPPOSITES = [
    pair.split("/")
    for pair in """
    on/off up/down in/out open/close start/stop enable/disable add/remove add/delete create/delete show/hide
    increase/decrease raise/lower more/less most/least max/min maximum/minimum high/low higher/lower highest/lowest
    large/small largest/smallest big/small biggest/smallest long/short longest/shortest fast/slow fastest/slowest
    good/bad better/worse best/worst true/false before/after first/last early/late earliest/latest old/new oldest/newest
    buy/sell send/receive import/export upload/download encrypt/decrypt encode/decode include/exclude accept/reject
    allow/block allow/deny login/logout deposit/withdraw push/pull ascending/descending left/right north/south east/west
    hot/cold win/lose gain/lose pros/cons above/below inside/outside always/sometimes today/tomorrow today/yesterday
    bigger/smaller larger/smaller longer/shorter faster/slower older/newer older/younger plus/minus times/divide
    """.split()  # noqa: SIM905
]


def differ(first: str, second: str) -> bool:
    """Whether two texts differ in a number, a negation or a pair of opposites."""
    first_words = _words(first)
    second_words = _words(second)
    if _numbers(first_words) != _numbers(second_words):
        return True
    if _OPERATOR.findall(first) != _OPERATOR.findall(second):
        return True
    if _count_negations(first_words) != _count_negations(second_words):
        return True
    only_first = set(first_words) - set(second_words)
    only_second = set(second_words) - set(first_words)
    return _opposed(only_first, only_second) or _opposed(only_second, only_first)


def _words(text: str) -> list[str]:
    return _WORD.findall(text.casefold().replace("\u2019", "'"))


def _numbers(words: list[str]) -> list[str]:
    """The numbers in order, with the small ones as digits."""
    return [_NUMBERS.get(word, word) for word in words if _is_number(word)]


def _is_number(word: str) -> bool:
    return word[-1].isdigit() or word in _NUMBERS or bool(_OTHER_NUMBERS.fullmatch(word))


def _count_negations(words: list[str]) -> int:
    return sum(1 for word in words if _NEGATIONS.fullmatch(word))


def _opposed(these: set[str], those: set[str]) -> bool:
    """Whether one of `those` is the opposite of one of `these`, by a prefix or as a listed pair."""
    stems = [word for word in these if len(word) > 2]
    if any(prefix + stem in those for stem in stems for prefix in _PREFIXES):
        return True
    return any(_has_form(these, word) and _has_form(those, opposite) for word, opposite in _OPPOSITES)


def _has_form(words: set[str], stem: str) -> bool:
    forms = (stem, f"{stem}s", f"{stem}d", f"{stem}ed", f"{stem.removesuffix('e')}ing")
    return not words.isdisjoint(forms)
