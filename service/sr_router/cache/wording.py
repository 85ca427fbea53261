"""What the wording of two queries says about whether they are the same question, before any model is asked."""

from dataclasses import dataclass
from itertools import groupby, pairwise

from sr_router.cache import difference, english, near_miss, opening, roles, terms
from sr_router.cache.terms import Question, Term


@dataclass(frozen=True)
class Rewording:
    """Two queries that may be the same question."""

    passages: difference.Passages  # Where they differ.
    needs_judge: bool  # False only if they differ in nothing but equivalent openings.


def compare(first: str, second: str, is_standalone: bool = True) -> Rewording | None:
    """`None` if they are different questions. The work is linear in their length.

    `is_standalone` is false if the request has other text that may operate on the query.
    """
    passages = difference.passages(first, second)
    if passages is None:
        return None
    needs_judge = not (is_standalone and opening.is_only_difference(first, second))
    for our_text, their_text in passages:
        ours, theirs = terms.read(our_text), terms.read(their_text)
        only_ours, only_theirs = _unmatched(ours, theirs), _unmatched(theirs, ours)
        unmatched = only_ours + only_theirs
        if (
            any(map(_is_decisive, unmatched))
            or ours.verbatim != theirs.verbatim
            or _is_unreadable(ours)
            or _literals(ours) != _literals(theirs)
            or near_miss.differ(our_text, their_text)
            or _grammar_differs(ours, theirs)
            or roles.differ(ours, theirs)
        ):
            return None
        are_light = all(term.is_light for term in unmatched)
        if not are_light and not (our_text and their_text):
            return None  # One query has a sentence more, and the judge would have nothing to set beside it.
        # A light word may be left out but not exchanged: to "use" a thing is not to "make" it.
        is_exchange = bool(only_ours and only_theirs)
        needs_judge |= is_exchange or not are_light
    return Rewording([passage for passage in passages if all(passage)], needs_judge)


def _unmatched(ours: Question, theirs: Question) -> list[Term]:
    return [term for key, term in ours.terms.items() if not _is_same_word(term, theirs.terms.get(key))]


def _is_decisive(term: Term) -> bool:
    """Whether a term that only one query has makes a miss, whatever a judge might say. "By" marks a passive."""
    return term.is_literal or term.is_name or term.word == "by"


def _is_same_word(term: Term, other: Term | None) -> bool:
    """One stem is not enough for "Robert" and "Roberts", or for "plan" and "plane"."""
    if other is None:
        return False
    if term.word == other.word:
        return True
    if term.is_name and other.is_name:
        return False
    if {term.word[-1], other.word[-1]} == {"s", "d"} and (term.word.endswith("ed") or other.word.endswith("ed")):
        return False  # "Who owns it" and "who owned it" differ in tense.
    return not (term.is_base_form and other.is_base_form)


def _literals(question: Question) -> list[str]:
    return [stem for (stem, _), term in question.terms.items() if term.is_literal or stem.isdigit()]


def _is_unreadable(question: Question) -> bool:
    """With no word in ASCII, there is nothing by which to tell a paraphrase."""
    return bool(question.words) and not any(word.isascii() for word in question.words)


def _grammar_differs(ours: Question, theirs: Question) -> bool:
    """The small words give the kind of question, its tense, mood and persons. One query may leave any unsaid."""
    for feature in (_kind, _tenses, _modals, _persons):
        here, there = feature(ours), feature(theirs)
        if here and there and here != there:
            return True
    return False


def _kind(question: Question) -> set[str]:
    words = question.words
    if words and words[0] in english.OPENERS:
        return {english.OPENERS[words[0]]}
    return {"what" if word == "which" else word for word in words if word in ("how", "what", "which")}


def _tenses(question: Question) -> set[str]:
    return {english.TENSES[word] for word in question.words if word in english.TENSES}


def _modals(question: Question) -> set[str]:
    """After "how" they all ask for a method, but what one can eat is not what one should."""
    modals = (word for before, word in pairwise(question.words) if before != "how")
    return {english.OPENERS[word] for word in modals if word in ("can", "could", "should")}


def _persons(question: Question) -> list[str]:
    persons = (english.PERSONS[word] for word in question.words if word in english.PERSONS)
    return [person for person, _ in groupby(persons)]
