"""Numbers whose cue is far away: in a table's header, or in the JSON key above a list or an object."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import islice
from typing import NamedTuple

from sr_router.signals import long_text, pii_patterns
from sr_router.signals.pii_candidate import END, START, Candidate, words

# By the cue that `pii_patterns` knows, the names of a column of such numbers. Verbs such as "call" name none.
_COLUMN_NAMES = {
    "ssn": re.compile(words("ssns?|social.?security|tax.?id|ss.?(?:no|num|number)")),
    "phone": re.compile(
        words(
            "(?:tele|cell|mobile|home|work)?phones?(?:no|num|numbers?)?|tel|mobiles?|cell|fax|landline|whatsapp|msisdn"
            r"|contact.?(?:no|num|numbers?)|t[eé]l[eé](?:phones?|fon\w*|foon\w*)|handy|rufnummer|m[oó]vil|celular"
        )
        + "|телефон|电话|電話|手机|手機|携帯|전화|휴대폰"
    ),
    "card": re.compile(words("(?:credit|debit)?cards?(?:no|num|numbers?)?|cc|pan") + "|卡号"),
}
_MEASURE = re.compile(words("date|created|updated|price|amount|users|sales|revenue|views"))
_SENTENCE_SIGN = re.compile(r"\b(?:is|are|was|has)\b|[.?!]$")
_CAMEL_HUMP = re.compile("(?<=[a-z])(?=[A-Z])")
_MAX_HEADER_CHARACTERS = 4000
_MAX_ROW_CHARACTERS = 100_000
_MAX_ROW_GAP_CHARACTERS = 200
_MAX_NAME_CHARACTERS = 80
_CUE_CHUNK = long_text.CHUNK + _MAX_NAME_CHARACTERS
_MAX_EMPTY_CELL_WORDS = 2  # Such as "not given".
_MAX_NAME_WORDS = 6  # A longer header cell is a sentence.

_NUMBER = re.compile(rf"{START}[+(]{{0,2}}\d(?:[ ().+-]{{0,2}}\d){{6,18}}{END}")
_UNSPACED = re.compile(r"\S{7,}")
_CONTAINER_KEY = re.compile(r"""(?<![\w -])([\w -]{1,80}+)["']?\s{0,8}+[:=]\s{0,80}+(?=[\[{+(\d])""")
_INLINE_LIST = re.compile(r"[\d ()+.-]{7,24}+(?:[,;] ?(?:and |or )?[\d ()+.-]{7,24}+)++")
_ROW_TITLE = re.compile(r"""(?m)(?:^|\[)[ |"']{0,4}+([^\W\d][\w -]{0,40}+)["']? *+[,;|\t](?=[ "']{0,4}+[+(\d])""")
_ROW_VALUES = re.compile(r"""[\d ()+.,;|\t"'-]++""")
# In a spreadsheet's XML, `Cell` is no phone.
_PARENT_TAG = re.compile(r"<(?![Cc]ell\b)([\w:.-]{1,80}+)[^<>]{0,200}+(?<!/)>(?=\s{0,200}+<\w)")
_JSON_TOKEN = re.compile(r"""(?P<open>[\[{])|(?P<close>[\]}])|(?P<text>[^\[\]{}"',:\n]{1,200})(?P<key>["']? ?:)?""")


class _TableFormat(NamedTuple):
    row: re.Pattern[str]  # Its first group is the row's content.
    delimiters: Sequence[str]  # Regular expressions. A header uses the first one that it contains.
    header_may_follow: bool = False  # As in a JSON object, whose keys have no order.


_TABLE_FORMATS = (
    _TableFormat(re.compile(r"([^\r\n]+)"), (r"\t", r"\|", ";", ",", " {2,}")),
    _TableFormat(re.compile(r"\[([^\[\]]*+)\]"), (",",), header_may_follow=True),  # A list of lists.
    _TableFormat(re.compile(r"\(([^(),]*+,[^()]*+)\)"), (",",)),  # Tuples, as in SQL's INSERT.
    _TableFormat(re.compile(r"(?is)<tr\b((?:(?!</?tr\b).){0,4000}+)"), (r"</[tT][dDhH]>",)),
)

# CSV in which a quoted cell spans lines.
_QUOTED_CELL = r'(?<![^\n,;\t])"(?:[^"]|""){0,2000}+"(?![^\r\n,;\t])'
_MULTILINE_CELL = re.compile(r'"(?<![^\n,;\t]")[^"\r\n]{0,300}+[\r\n]')
_MULTILINE_CSV = _TableFormat(re.compile(rf"((?:{_QUOTED_CELL}|[^\r\n]){{1,20000}}+)"), (r"\t", ";", ","))

_CuedRange = tuple[int, int, str]


def get_cue(name: str) -> str | None:
    """The cue that a column name or a key gives its values. `None` for one such as `phone_id` or `phone_count`."""
    name = name[-_MAX_NAME_CHARACTERS:].strip()
    cue = _find_cue(name)
    return cue if cue == "ssn" or (cue and not _is_measure(name)) else None


def iter_matches(text: str, regions: Sequence[str], check_deadline: Callable[[], None]) -> Iterator[pii_patterns.Match]:
    """The personal data in cued columns and containers. Calls `check_deadline`, which may raise, as it goes."""
    if not any(long_text.finditer(_NUMBER, text)):
        return
    if not any(_find_cue(text[start : start + _CUE_CHUNK]) for start in range(0, len(text), long_text.CHUNK)):
        return
    has_multiline_cell = any(long_text.finditer(_MULTILINE_CELL, text))
    formats = (*_TABLE_FORMATS, _MULTILINE_CSV) if has_multiline_cell else _TABLE_FORMATS
    ranges = [_iter_container_values(text), _iter_elements(text), _iter_row_values(text)]
    ranges += [_iter_column_cells(text, table_format) for table_format in formats]
    for start, end, cue in (cued_range for iterator in ranges for cued_range in iterator):
        check_deadline()
        for number in _NUMBER.finditer(text, start, end) if cue else ():
            if not _is_measure(text[max(start, number.start() - _MAX_NAME_CHARACTERS) : number.start()]):
                yield from _match_number(number, cue, regions)


def _match_number(number: re.Match[str], cue: str, regions: Sequence[str]) -> Iterator[pii_patterns.Match]:
    """A space may group the digits of one number, or separate two columns."""
    prefix = f"{cue}: "
    parts = [each.span() for each in _UNSPACED.finditer(number.string, *number.span())]
    if number[0].endswith(".0"):  # pandas writes a column of integers as floats if a value is missing.
        parts.append((number.start(), number.end() - len(".0")))
    for part in dict.fromkeys([number.span(), *parts]):
        shift = part[0] - len(prefix)
        for start, end, label in pii_patterns.find(prefix + number.string[slice(*part)], regions):
            yield pii_patterns.Match(start + shift, end + shift, label)
            if end + shift == number.end():
                return


def _find_cue(text: str) -> str | None:
    text = _CAMEL_HUMP.sub(" ", text).lower()
    return next((cue for cue, pattern in _COLUMN_NAMES.items() if pattern.search(text)), None)


def _is_measure(name: str) -> bool:
    return Candidate(name, len(name), len(name)).is_counter or bool(_MEASURE.search(name.lower()))


def _iter_container_values(text: str) -> Iterator[_CuedRange]:
    """Each scalar under a cued key. Quotes are not tracked, because the text's JSON escapes have been decoded."""
    position = 0
    for key in long_text.finditer(_CONTAINER_KEY, text):
        if key.start() < position or not (cue := get_cue(key[1])):
            continue
        if text[key.end()] not in "[{":
            if values := _INLINE_LIST.match(text, key.end()):
                yield *values.span(), cue
            continue
        depth, value_cue = 0, cue
        for token in _JSON_TOKEN.finditer(text, key.end()):
            position = token.end()
            if token["key"]:
                value_cue = get_cue(token["text"]) or ("" if _is_measure(token["text"]) else cue)
            elif token["text"]:
                yield *token.span(), value_cue
            elif not (depth := depth + (1 if token["open"] else -1)):
                break
            elif token["close"]:
                value_cue = cue


def _iter_elements(text: str) -> Iterator[_CuedRange]:
    """The content of each cued XML element that has children."""
    position = 0
    for tag in long_text.finditer(_PARENT_TAG, text):
        if tag.start() >= position and (cue := get_cue(tag[1])):
            if (position := text.find(f"</{tag[1]}>", tag.end())) < 0:
                position = len(text)  # The document is truncated.
            yield tag.end(), position, cue


def _iter_row_values(text: str) -> Iterator[_CuedRange]:
    """The numbers that follow a cued first cell, in a table whose records are columns."""
    for title in long_text.finditer(_ROW_TITLE, text):
        if (cue := get_cue(title[1])) and (values := _ROW_VALUES.match(text, title.end())):
            numbers = _NUMBER.finditer(text, *values.span())
            if len(list(islice(numbers, 2))) == 2:  # With one, it is more likely a product, such as "phone,1200000".
                yield *values.span(), cue


def _iter_column_cells(text: str, table_format: _TableFormat) -> Iterator[_CuedRange]:
    """Each cell under a cued header. A row without one gives an empty range, so that the caller sees progress."""
    cell_pattern: re.Pattern[str] | None = None
    cues: list[str | None] = []
    headerless_rows: list[tuple[int, int]] = []
    end = 0
    for row in table_format.row.finditer(text):
        if row.start() - end > _MAX_ROW_GAP_CHARACTERS:
            cell_pattern, cues, headerless_rows = None, [], []
        start, end = row.span(1)
        yield start, start, ""
        if _NUMBER.search(text, start, end):
            cells = _split_cells(text, start, end, cell_pattern) if cell_pattern else []
            columns = list(zip(cells, cues, strict=False))
            # Prose before the header, or an index column, shifts the columns. They then align at the right.
            if len(cells) != len(cues) and len(cells) > 1:
                columns += zip(reversed(cells), reversed(cues), strict=False)
            yield from ((*cell, cue) for cell, cue in columns if cue)
            if not cell_pattern and table_format.header_may_follow:
                headerless_rows.append((start, end))
            if not cell_pattern:  # A header may follow other data on its line, as in a JSON string.
                *_, last_number = _NUMBER.finditer(text, start, end)
                cell_pattern, cues = _parse_header(text, last_number.end(), end, table_format.delimiters) or (None, [])
        elif header := _parse_header(text, start, end, table_format.delimiters):
            # A row that lacks its number may still contain a word such as "mobile", so earlier cues stay.
            is_same_table = header[0] is cell_pattern and len(header[1]) == len(cues)
            cues = [new or old for new, old in zip(header[1], cues, strict=True)] if is_same_table else header[1]
            cell_pattern = header[0]
            while headerless_rows:
                cells = _split_cells(text, *headerless_rows.pop(), cell_pattern)
                if len(cells) == len(cues):
                    yield from ((*cell, cue) for cell, cue in zip(cells, cues, strict=True) if cue)
        elif cell_pattern and _ends_table(row[1], cell_pattern, len(cues)):
            cell_pattern, cues = None, []


def _ends_table(line: str, cell_pattern: re.Pattern[str], column_count: int) -> bool:
    """Whether a line without a number is a sentence or a key, and not a row with an empty cell."""
    is_one_cell = column_count == 1 or len(_split_cells(line, 0, len(line), cell_pattern)) == 1
    return is_one_cell and (len(line.split()) > _MAX_EMPTY_CELL_WORDS or ":" in line)


def _parse_header(
    text: str, start: int, end: int, delimiters: Iterable[str]
) -> tuple[re.Pattern[str], list[str | None]] | None:
    """The pattern of a cell and the cue of each column, if any column has one."""
    if end - start > _MAX_HEADER_CHARACTERS or not _find_cue(line := text[start:end].strip()):
        return None
    # The header may follow an introduction, or the key of the JSON string that holds the table.
    _, colon, after_colon = line.rpartition(": ")
    if colon and _find_cue(after_colon):
        line = after_colon.removeprefix('"') if after_colon.count('"') % 2 else after_colon
    is_list_title = line.endswith(":")
    delimiter = next((each for each in delimiters if re.search(each, line) and not is_list_title), r"\n")
    cell_pattern = _compile_cell_pattern(delimiter)
    names = [line[slice(*cell)] for cell in _split_cells(line, 0, len(line), cell_pattern)]
    cues = [get_cue(name) if is_list_title or not _is_sentence(name) else None for name in names]
    return (cell_pattern, cues) if any(cues) else None


def _is_sentence(text: str) -> bool:
    word_count = len(text.split())
    return word_count > _MAX_NAME_WORDS or (word_count > _MAX_NAME_WORDS // 2 and bool(_SENTENCE_SIGN.search(text)))


@cache
def _compile_cell_pattern(delimiter: str) -> re.Pattern[str]:
    """Matches a cell, in group 1, and the delimiter after it. A cell may hold the delimiter within quotes."""
    return re.compile(rf'(?s)((?:\s*+"[^"]{{0,2000}}+")?.*?)(?:{delimiter}|\Z)')


def _split_cells(text: str, start: int, end: int, cell_pattern: re.Pattern[str]) -> list[tuple[int, int]]:
    line = text[start : min(end, start + _MAX_ROW_CHARACTERS)]
    indent = len(line) - len(line.lstrip(" "))
    cells = cell_pattern.finditer(text, start + indent, start + len(line.rstrip(" ")))
    return [cell.span(1) for cell in cells if cell[0]]
