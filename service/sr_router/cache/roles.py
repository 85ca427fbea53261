"""Whether the terms that two questions share play the same roles in both. An embedding barely sees word order."""

from itertools import combinations

from sr_router.cache import english
from sr_router.cache.terms import Question, Term

_Pair = tuple[Term, Term]


def differ(first: Question, second: Question) -> bool:
    """The work is quadratic in the terms, so the caller bounds them."""
    shared = [(term, second.terms[key]) for key, term in first.terms.items() if key in second.terms]
    converts = any(word in ("convert", "translate") for word in (*first.words, *second.words))
    if any(_relations_conflict(here.relation, there.relation, converts) for here, there in shared):
        return True
    for (early, early_there), (late, late_there) in combinations(shared, 2):
        here = (early, late)
        if early_there.place < late_there.place:
            if {_link(first, here), _link(second, (early_there, late_there))} == {"'s", "of"}:
                return True  # "A friend's father" is not "a friend of the father".
        elif not _may_turn(first, here, second, (late_there, early_there)):
            return True
    return False


def _relations_conflict(first: str, second: str, converts: bool) -> bool:
    if not first or not second or first == second:
        return False
    if converts and {first, second} == {"in", "to"}:
        return False
    return {first, second} not in english.ALIKE_RELATIONS


def _may_turn(first: Question, here: _Pair, second: Question, there: _Pair) -> bool:
    """Two terms may change places only in the few constructions where English keeps the meaning."""
    return _is_rewording(first, here, second, there) or _is_rewording(second, there, first, here)


def _is_rewording(first: Question, pair: _Pair, second: Question, turned: _Pair) -> bool:
    """`turned` holds the terms of `pair` in the other order, as `second` has them."""
    early, late = pair
    moved, passed = turned
    between = _between(first, pair)
    is_compound = not english.FUNCTION_WORDS.intersection(_between(second, turned)) - {"'s"}
    if late.relation and late.relation in {english.RELATIONS.get(word) for word in between}:
        if passed.relation and passed.relation != moved.relation and passed.relation != early.relation:
            return False  # Each governs the other in turn: "miles to km" and "km in miles".
        if moved.relation == late.relation and not early.relation and not passed.relation:
            return True  # A phrase moved whole: "sort it in Go" and "in Go, sort it".
        if late.relation in ("in", "on") and late.is_name and not early.is_name and not passed.relation:
            return True  # "Sort a list in Python" and "Python: how to sort a list".
        return late.relation != "to" and is_compound  # "The capital of Peru" and "Peru's capital".
    # "Which planet is the largest" and "the largest planet".
    is_predicate = bool(english.COPULAS.intersection(between)) and late.word.endswith("est")
    return is_predicate and is_compound


def _between(question: Question, pair: _Pair) -> list[str]:
    return question.words[pair[0].place + 1 : pair[1].place]


def _link(question: Question, pair: _Pair) -> str:
    """The first word between two terms that are close together."""
    between = _between(question, pair)
    is_close = between and english.FUNCTION_WORDS.issuperset(between)
    return between[0] if is_close else ""
