"""Phone numbers. They have no check digit, so a country code, a region's format or a word nearby must vouch for one."""

import re
from collections.abc import Sequence
from functools import lru_cache

import phonenumbers
from phonenumbers import PhoneNumber, PhoneNumberFormat, ValidationResult

from sr_router.signals.pii_candidate import END, GAP, START, Candidate, words

DEFAULT_REGIONS = ("US", "CN")

_EXTENSION = r" ?(?:x|ext\.?) ?\d{1,6}"
_MORE_GROUPS = rf"(?:{GAP}?\(\d{{1,5}}\)|(?:{GAP}|(?<=\)))\d{{1,12}}+){{0,7}}(?:{_EXTENSION})?{END}"
_SEVEN_DIGITS = r"(?=(?:[^0-9A-Za-z,]{0,6}+\d){7})"  # This spares the checks most of a text's numbers.
INTERNATIONAL = (
    rf"(?=[(+0]){START}(?<!\d[-./]){_SEVEN_DIGITS}\(?(?:\+ ?|00 ?|011[ -])\(?[1-9]\d{{0,14}}+\)?{_MORE_GROUPS}"
)
NATIONAL = rf"(?=[(\d]){START}(?<!\d[-.]){_SEVEN_DIGITS}(?:\(\d{{1,5}}(?: \d{{1,4}})?\)|\d{{1,15}}+){_MORE_GROUPS}"

_CUE = re.compile(
    words(
        "(?:tele|cell)?phones?|phoned|phonenumber|tel|ph|mobile?|mob|cell|fax|landline|hotline|whatsapp|sms|msisdn"
        "|call(?:s|ed|ing|er|back)?|dial(?:l?ed)?|ring|contact|reach(?:ed)?|(?:text|message) (?:me|us|him|her)"
        "|(?:my|his|her|our|your|their|home|work|office) number"
        r"|t[eé]l[eé]fono?\w*|t[eé]l[eé]phone|tél|telefoon\w*|handy|rufnummer|(?:an)?ruf(?:en)?|portable|appel\w*"
        r"|m[oó]vil|celular|cellulare|ll[aá]m\w+|chiam\w+|ligue"
    )
    + "|телефон|звони|电话|電話|手机|手機|携帯|致电|联系|전화|휴대폰"
)
# The cue names the number outright if only these stand between them.
_LINK = re.compile(
    r"(?:[\W_]|"
    + words("me|us|him|her|them|back|at|on|to|is|was|s|it|now|please|numbers?|no|nr|num|home|work|or|and")
    + "|[是为号码番は])*+"
)
_CUE_AFTER = re.compile(
    r"(?: is (?:my|his|her|our|the) (?:new )?| ?[(-]? ?)(?:(?:tele)?phone|mobile|cell|fax)\b"
    r"| is my (?:new )?number| ?[(-] ?(?:home|work|office)\b"
)
_ENDS_IN_EXTENSION = re.compile(rf"{_EXTENSION}$")
_NORTH_AMERICAN = re.compile(r"(?:1\W{1,2}|1(?=\())?(?:\([2-9]\d\d\)\W{0,2}\d{3}\W{0,3}|[2-9]\d\d[-.]\d{3}[-.])\d{4}")
_CHINESE_MOBILE = re.compile(r"1[3-9]\d(?:\d{8}|\D+\d{4}\D+\d{4})")
_DECIMAL = re.compile(r"\+?\d+\.\d{1,8}|\d+\.\d+")
_QUANTITY = re.compile(r"[1-9]\d{0,2}(?:[ .]\d00)?(?:[ .]000)+|[1-9]\d{0,3}00000+|(?:19|20)\d\d\D+(?:19|20)\d\d")
_UNIT = re.compile(r" ?(?:%|" + words("[nmu]?s|[kmg]i?b|bytes|times|tokens|rows|users|usd|eur|dollars") + ")")


def is_international(candidate: Candidate) -> bool:
    text = _ENDS_IN_EXTENSION.sub("", candidate.text)
    digits = re.sub(r"\D", "", text.replace("(0)", ""))
    has_plus = "+" in text[:2]
    number = _parsed("+" + (digits if has_plus else re.sub("^(?:00|011)", "", digits)))
    if number is None or _DECIMAL.fullmatch(text):
        return False
    if phonenumbers.is_possible_number_with_reason(number) != ValidationResult.IS_POSSIBLE:
        return False
    # A number that no carrier has yet is still meant as a phone number, if it is written as one.
    if len(candidate.groups) > 2 and (has_plus or len(digits) > 11):
        return True
    if has_plus and len(digits) > 10:
        return True
    return phonenumbers.is_valid_number(number) and (has_plus or not candidate.is_counter)


def is_national(candidate: Candidate, regions: Sequence[str]) -> bool:
    if extension := _ENDS_IN_EXTENSION.search(candidate.text):
        candidate = candidate._replace(end=candidate.start + extension.start())
    text, groups = candidate.text, candidate.groups
    digits = "".join(groups)
    if not 7 <= len(digits) <= 15 or _DECIMAL.fullmatch(text) or _QUANTITY.fullmatch(text):
        return False
    if list(map(len, groups)).count(1) > 2 or _UNIT.match(candidate.after):
        return False
    has_cue, is_named = _cue_in(candidate.words_before)
    if is_named:
        return True
    if _NORTH_AMERICAN.fullmatch(text) and "US" in regions:
        return True
    if len(digits) > 8 and _CUE_AFTER.match(candidate.after.lower()):
        return True
    if has_cue and len(digits) > 8 and (len(groups) > 1 or digits.startswith("0")):
        return not candidate.is_counter
    # A plain run of digits may be anything, unless a cue is near or it is all that the text says.
    may_be_plain = has_cue or not (candidate.before.strip() or candidate.after.strip())
    return any(_fits(region, text, groups, may_be_plain) for region in regions) and not candidate.is_counter


@lru_cache(maxsize=1)  # The prefixes of one candidate share the words before them.
def _cue_in(before: str) -> tuple[bool, bool]:
    """Whether these words hold a cue, and whether it names the number that follows them."""
    cues = list(_CUE.finditer(before))
    return bool(cues), bool(cues and _LINK.fullmatch(before, cues[-1].end()))


def _fits(region: str, text: str, groups: Sequence[str], may_be_plain: bool) -> bool:
    """Whether the number exists in the region, and is written as people there write it."""
    digits = "".join(groups)
    if region == "CN" and _CHINESE_MOBILE.fullmatch(text):
        return True
    if not may_be_plain and len(groups) == 1 and not digits.startswith("0"):
        return False
    if phonenumbers.country_code_for_region(region) == 1:
        lengths = [len(group) for group in groups]
        if lengths not in ([3, 3, 4], [1, 3, 3, 4], [3, 7]) and not may_be_plain:
            return False
        digits = digits.removeprefix("1")
    elif region == "CN" and not (digits.startswith("0") and (len(groups) > 1 or may_be_plain)):
        return False  # Many runs of digits are a valid Chinese landline.
    number = _parsed(digits, region)
    if number is None or not phonenumbers.is_valid_number(number):
        return False
    # Where a region has a trunk prefix, such as the 0 of 020, digits without it are some other number.
    return re.sub(r"\D", "", phonenumbers.format_number(number, PhoneNumberFormat.NATIONAL)) == digits


def _parsed(digits: str, region: str | None = None) -> PhoneNumber | None:
    try:
        return phonenumbers.parse(digits, region)
    except phonenumbers.NumberParseException:
        return None
