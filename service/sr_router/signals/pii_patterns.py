"""Personal data that has a form of its own. A pattern finds a candidate, and a check of its digits confirms it."""

import ipaddress
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import NamedTuple

from stdnum import iban, luhn
from stdnum.cn import ric
from stdnum.us import ssn

from sr_router.signals import pii_phones
from sr_router.signals.pii_candidate import END, GAP, START, Candidate, words
from sr_router.signals.rule import UNSPACED


class Match(NamedTuple):
    start: int
    end: int
    label: str


class _Kind(NamedTuple):
    label: str | None  # `None` is for what only resembles personal data.
    pattern: re.Pattern[str]
    check: Callable[[Candidate], bool]


LABELS = ("EMAIL_ADDRESS", "IBAN_CODE", "CN_RESIDENT_ID", "CREDIT_CARD", "US_SSN", "IP_ADDRESS", "PHONE_NUMBER")

# Every repeat below is bounded, so a long text costs linear time.
_LETTER = rf"(?:[^\W{UNSPACED}]|[\u0900-\u0963\u0980-\u0dff])"  # \w leaves out the vowel signs of Indic scripts.
_MAILBOX = rf"(?<!{_LETTER}){_LETTER}(?:{_LETTER}|[.%+-]|'(?={_LETTER})){{0,63}}+|[{UNSPACED}]{{1,8}}+"
_AT = r"(?:@| ?[\[(](?:at|AT)[\])] ?| @ (?=[\w.-]{1,64}\.(?:com|org|net|edu|gov)\b))"
_DOT = r"(?:\.| ?[\[(](?:dot|DOT|\.)[\])] ?)"
_TOP_LEVEL = rf"(?:xn--[a-z0-9-]{{2,24}}|[^\W\d_{UNSPACED}]{{2,24}}|中国|中國|公司|日本|한국)"
_AT_AHEAD = r"(?=[^\s@\[(]{1,64}+ ?[@\[(])"  # It rules out most places faster than the mailbox can.
_DOMAIN = rf"(?:(?:{_LETTER}|-){{1,63}}+{_DOT}|[{UNSPACED}]{{1,8}}+\.){{1,8}}{_TOP_LEVEL}"
_EMAIL = rf"{_AT_AHEAD}(?:{_MAILBOX}){_AT}{_DOMAIN}"
_IBAN = rf"{START}[A-Za-z]{{2}} ?\d\d(?:{GAP}?[A-Za-z0-9]){{11,30}}{END}"
_RESIDENT_ID = rf"(?=\d){START}[1-9]\d{{5}}{GAP}?\d{{4}}{GAP}?\d{{4}}{GAP}?\d{{3}}[\dXx]{END}"
_CARD = rf"(?=\d){START}(?<!\d\.)\d(?:{GAP}?\d){{11,18}}{END}"
_SSN = rf"(?=\d){START}(?<!\d[-.])\d{{3}}{GAP}?\d\d{GAP}?\d{{4}}{END}(?![-.]\d\d)"
_QUAD = r"\d{1,3}(?:(?:\.|\[\.\])\d{1,3}){3}(?!\.\d)"
_IPV4 = rf"(?=\d){START}(?<!\d\.){_QUAD}{END}"
_IPV6 = rf"{START}(?:[0-9A-Fa-f]{{0,4}}+:){{2,7}}(?:{_QUAD}|[0-9A-Fa-f]{{1,4}}|(?<=::)){END}"

_YEAR, _MONTH, _DAY = r"(?:19|20)\d\d", "(?:0[1-9]|1[0-2])", r"(?:[0-2]\d|3[01])"
_DATE_OR_UUID = START + (
    rf"(?:(?<!\d[-./])(?:{_YEAR}[-./]{_MONTH}[-./]{_DAY}|{_DAY}[-./]{_DAY}[-./]{_YEAR})(?![-./]?\d)"
    rf"|{_YEAR}{_MONTH}{_DAY}[-_T ]?[0-2]\d[0-5]\d[0-5]\d(?!\d)"
    r"|[0-9A-Fa-f]{8}(?:-[0-9A-Fa-f]{4}){3}-[0-9A-Fa-f]{12})"
)

# The first digits and the lengths that the card networks issue.
_ISSUED = re.compile(
    r"4\d{12}(?:\d{3}){0,2}"  # Visa
    r"|(?:5[1-5]|2[2-7])\d{14}"  # Mastercard and Mir
    r"|3[47]\d{13}"  # American Express
    r"|3[0689]\d{12}(?:\d\d)?"  # Diners Club
    r"|(?:50(?:18|20|38)|5893|6304|67(?:59|6[1-3]))\d{8}"  # Maestro's shortest
    r"|35\d{14,17}|(?:2131|1800)\d{11}"  # JCB
    r"|(?:5[06-8]|6\d)\d{11,17}"  # Maestro, Discover and UnionPay
)
_CARD_CUE = re.compile(words("cards?|cc|pan|visa|mastercard|maestro|amex|credit|debit|carte|tarjeta") + "|karte|卡")
_SSN_CUE = re.compile(words("ssns?|social.?security|my social|tax.?id") + r"\D{0,24}$")
_NOT_A_MAILBOX = re.compile(r"^git@|^self\.|\.(?:png|jpe?g|gif|svg|webp|js|css|json|service|utf)$")
_BEFORE_VERSION = re.compile(
    "(?i:" + words("r?v|ver|versions?|release|build|firmware|section|clause|chapter") + r"|[a-z]version)"
    r"(?: is| to)?[\W_]{0,5}$"
    r"|(?:\w[=~<>]=|(?<![/\w])[A-Z][A-Za-z]+/)$"  # As in a requirement, or in a browser's User-Agent.
)
_AFTER_VERSION = re.compile(r"\.(?:tar|tgz|zip|jar|whl|gem)\b|-(?:alpha|beta|rc|SNAPSHOT)")
_IN_SUBSCRIPT = re.compile(r"[\w)\]]\[(?:[^\[\]]*,)? ?-?$")
_ANY_GAP = re.compile(r"(?<=[0-9A-Za-z])[\s+/_.-]")
# After how many characters, and at which gaps, a match may end early.
_EARLY_ENDS = {
    "CREDIT_CARD": (12, _ANY_GAP),
    "IBAN_CODE": (15, _ANY_GAP),
    "PHONE_NUMBER": (7, re.compile(r"(?<=\d)[\s/]")),  # It has no check digit to tell where it ends.
}
_ANY_SIGN = re.compile(r"[\d@]|[\[(](?:at|AT)[\])]")
_EMAIL_SIGN = re.compile(r"@|[\[(](?:at|AT)[\])]")


def _is_email(candidate: Candidate) -> bool:
    return not _NOT_A_MAILBOX.search(candidate.text)


def _is_iban(candidate: Candidate) -> bool:
    compact = re.sub(r"[\W_]", "", candidate.text)
    return len(compact) >= 15 and bool(iban.is_valid(compact, check_country=False))


def _is_resident_id(candidate: Candidate) -> bool:
    # By its date and check digit. The library's full check also wants a district that still exists.
    compact = re.sub(r"[^\dX]", "", candidate.text.upper())
    with suppress(ValueError):
        return len(compact) == 18 and bool(ric.get_birth_date(compact)) and ric.calc_check_digit(compact) == compact[-1]
    return False


def _is_card(candidate: Candidate) -> bool:
    groups = candidate.groups
    digits = "".join(groups)
    is_decimal = len(groups) == 2 and "." in candidate.text
    if len(digits) < 12 or is_decimal or len(set(digits)) == 1:
        return False
    # One number in ten passes the Luhn check, so the rest must look like a card too.
    is_issued = bool(_ISSUED.fullmatch(digits))
    is_grouped_as_card = min(map(len, groups[:-1]), default=4) >= 4
    if not (is_issued or is_grouped_as_card) or not luhn.is_valid(digits):
        return False
    if is_issued and is_grouped_as_card:
        return len(digits) in (15, 16) or not candidate.is_counter or candidate.is_near(_CARD_CUE)
    return candidate.is_near(_CARD_CUE) and not candidate.is_counter


def _is_ssn(candidate: Candidate) -> bool:
    groups = candidate.groups
    return bool(_SSN_CUE.search(candidate.words_before)) or (len(groups) == 3 and ssn.is_valid("".join(groups)))


def _is_ipv4(candidate: Candidate) -> bool:
    groups = candidate.groups
    if all(len(group) == 3 for group in groups) and groups[-1] != "000":  # Padded, as in 192.168.001.010.
        groups = [str(int(group)) for group in groups]
    try:
        address = ipaddress.IPv4Address(".".join(groups))
    except ValueError:
        return False
    # These are the same on every machine, so they tell nothing about a person. Netmasks are among the reserved.
    if address.is_loopback or address.is_unspecified or address.is_reserved:
        return False
    return not (_BEFORE_VERSION.search(candidate.before) or _AFTER_VERSION.match(candidate.after))


def _is_ipv6(candidate: Candidate) -> bool:
    text = candidate.text
    try:
        address = ipaddress.IPv6Address(text)
    except ValueError:
        return False
    if address.ipv4_mapped or "." in text:
        return True
    groups = re.findall(r"\w+", text)
    if len(groups) > 4:
        return any(len(group) > 2 for group in groups)  # Pairs of digits are a hardware address or a fingerprint.
    # Code such as Face::add and x[100::200] is valid IPv6, so a short address must lie in a range that is in use.
    is_in_use = re.match(r"(?i)[23][0-9a-f]{3}:|f[cd][0-9a-f]{2}:|fe80:", text)
    is_slice = len(groups) < 3 and "".join(groups).isdigit() and _IN_SUBSCRIPT.search(candidate.before)
    return bool(is_in_use) and len(groups) > 1 and not is_slice


@cache
def _kinds(regions: tuple[str, ...]) -> list[_Kind]:
    """Earlier kinds win where two overlap."""
    table: list[tuple[str | None, str, Callable[[Candidate], bool]]] = [
        ("EMAIL_ADDRESS", _EMAIL, _is_email),
        ("IBAN_CODE", _IBAN, _is_iban),
        ("PHONE_NUMBER", pii_phones.INTERNATIONAL, pii_phones.is_international),
        ("CN_RESIDENT_ID", _RESIDENT_ID, _is_resident_id),
        (None, _DATE_OR_UUID, bool),
        ("IP_ADDRESS", _IPV6, _is_ipv6),
        ("CREDIT_CARD", _CARD, _is_card),
        ("IP_ADDRESS", _IPV4, _is_ipv4),
        (None, _IPV4, bool),
        ("US_SSN", _SSN, _is_ssn),
        ("PHONE_NUMBER", pii_phones.NATIONAL, partial(pii_phones.is_national, regions=regions)),
    ]
    return [_Kind(label, re.compile(pattern), check) for label, pattern, check in table]


def find(text: str, regions: Sequence[str] = pii_phones.DEFAULT_REGIONS) -> list[Match]:
    """The matches in a normalised text, in order and with no overlaps. `regions` are for national phone numbers."""
    if not _ANY_SIGN.search(text):  # Most prose ends here, which saves running every pattern.
        return []
    matches = []
    for kind in _kinds(tuple(regions)):
        if kind.label == "EMAIL_ADDRESS" and not _EMAIL_SIGN.search(text):
            continue
        found = list(_confirmed(kind, text))
        if kind.label:
            matches += [Match(each.start, each.end, kind.label) for each in found]
        text = strike_out(text, found)
    return sorted(matches)


def _confirmed(kind: _Kind, text: str) -> Iterator[Candidate]:
    position = 0
    while match := kind.pattern.search(text, position):
        candidate = next(filter(kind.check, _prefixes(kind, match)), None)
        if candidate:
            yield candidate
        position = candidate.end if candidate else match.start() + 1


def _prefixes(kind: _Kind, match: re.Match[str]) -> Iterator[Candidate]:
    """A pattern may run on into what follows, such as a card's expiry date, so it may end at any gap. Longest first."""
    text = match.string
    yield Candidate(text, *match.span())
    if kind.label in _EARLY_ENDS:
        shortest, gaps = _EARLY_ENDS[kind.label]
        for gap in reversed(list(gaps.finditer(text, match.start() + shortest, match.end()))):
            yield Candidate(text, match.start(), gap.start())


def strike_out(text: str, found: Sequence[Candidate | Match]) -> str:
    """The text with what was found overwritten, so that no later pattern reads its digits."""
    pieces = []
    done = 0
    for candidate in found:
        start = max(candidate.start, done)
        pieces += [text[done:start], "," * (candidate.end - start)]
        done = max(candidate.end, done)
    return "".join([*pieces, text[done:]])
