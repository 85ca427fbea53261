"""Reading of named columns from CSV, TSV, JSON Lines or a workbook, with each row's line number."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, pairwise
from pathlib import Path
from typing import NamedTuple

from sr_packs.errors import brief
from sr_packs.json_keys import DuplicateKeyError, reject_duplicate_keys
from sr_packs.text_files import read_text_file

_DELIMITED = (".csv", ".tsv", ".tab", ".txt")
_JSON_LINES = (".jsonl", ".ndjson", ".json")
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\x1f"  # For one column: a semicolon-delimited export leaves its commas unquoted.
_HEADER_SEARCH_ROWS = 50
_MAX_CELL_LENGTH = 2**31 - 1


class ExamplesError(Exception):
    """A file of examples is invalid. The message gives the cause and a hint."""


class Row(NamedTuple):
    line: int  # The 1-based first line, or a workbook's row number.
    cells: list[str]


def read_columns(path: Path, names: Sequence[str]) -> list[Row]:
    """Return the non-blank rows, each with one cell per entry of `names`. With one name, a .txt has no header."""
    try:
        return _read_by_extension(path, names)
    except OSError as error:
        raise ExamplesError(f"{path} cannot be read ({error.strerror}); give a file of examples") from error


def _read_by_extension(path: Path, names: Sequence[str]) -> list[Row]:
    suffix = path.suffix.lower()
    if suffix == ".txt" and len(names) == 1:
        return _convert_grid([line] for line in _read_text_lines(path))
    if suffix in _WORKBOOKS:
        return _read_workbook(path, names)
    if suffix in _JSON_LINES:
        return list(_read_json_lines(path, names))
    if suffix in _DELIMITED:
        return _read_delimited(path, names)
    path.open().close()  # A missing file is reported as missing, whatever its extension.
    raise ExamplesError(f"{path} has an unknown file extension; expected .csv, .tsv, .jsonl or .xlsx")


def fold_text(name: str) -> str:
    """Fold letter case and collapse whitespace."""
    return " ".join(name.split()).casefold()


def _read_text_lines(path: Path) -> list[str]:
    try:
        text = read_text_file(path)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ExamplesError(f"line {line} of {path} is not UTF-8; save the file as UTF-8 or as .xlsx") from error
    return io.StringIO(text, newline=None).readlines()


def _format_cell(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value).strip().strip("\ufeff\u200b")


def _read_delimited(path: Path, names: Sequence[str]) -> list[Row]:
    lines = _read_text_lines(path)
    delimiters = _DELIMITERS
    if lines and (declared := re.match(r'"?sep=(.)', lines[0], re.IGNORECASE)):
        delimiters = declared[1]
        lines[0] = "\n"
    csv.field_size_limit(_MAX_CELL_LENGTH)

    previews = {
        candidate: list(islice(_parse_rows(path, lines, candidate, strict=False), _HEADER_SEARCH_ROWS))
        for candidate in delimiters
    }
    headers = {candidate: header for candidate, preview in previews.items() if (header := _find_header(preview, names))}
    if not headers:
        raise _make_header_error(path, names, [row for preview in previews.values() for row in preview])
    delimiter = max(headers, key=lambda candidate: len(headers[candidate].cells))
    header = headers[delimiter]
    if len(header.cells) == 1:
        delimiter = _NO_DELIMITER

    lines[: header.line - 1] = ["\n"] * (header.line - 1)  # Lines above the header may have unbalanced quotes.
    rows = list(_parse_rows(path, lines, delimiter, strict=True))
    _check_multiline_rows(path, lines, delimiter, header)
    _check_widths(path, header, rows)
    return _select(path, header, rows, names)


def _parse_rows(path: Path, lines: Sequence[str], delimiter: str, *, strict: bool) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    start = 1
    try:
        for cells in reader:
            row = Row(start, [_format_cell(cell) for cell in cells])
            if any(row.cells):
                yield row
            start = reader.line_num + 1
    except csv.Error as error:
        hint = 'quote the cell, and double each quote inside it ("")'
        raise ExamplesError(f"line {start} of {path} has a stray quote ({error}); {hint}") from error


def _check_multiline_rows(path: Path, lines: Sequence[str], delimiter: str, header: Row) -> None:
    """In a file saved without quoting, a leading `"` in one text and a trailing one in another merge the rows between.

    That is also a valid multiline cell. So it is an error only where each such row reads as several complete rows too.
    """
    width = len(header.cells)
    header_line = lines[header.line - 1]
    if width == 1 or '"' in header_line:  # Any line fits one column, and a quoted header shows that quotes are syntax.
        return
    # Punctuation in a text is followed by whitespace. A delimiter is not, unless the header's is.
    is_punctuation_possible = delimiter != "\t" and f"{delimiter} " not in header_line
    separator = re.compile(re.escape(delimiter) + (r"(?!\s)" if is_punctuation_possible else ""))

    def is_ambiguous(start: int, end: int) -> bool:
        cell_counts = [len(separator.split(line.rstrip("\n"))) for line in lines[start:end]]
        return cell_counts[0] == cell_counts[-1] == max(cell_counts) == width

    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    line_ranges = pairwise([0, *(reader.line_num for _ in reader)])
    multiline_ranges = [(start, end) for start, end in line_ranges if end - start > 1]
    if multiline_ranges and all(is_ambiguous(start, end) for start, end in multiline_ranges):
        start, end = multiline_ranges[0]
        raise ExamplesError(
            f"lines {start + 1} to {end} of {path} are either several rows with stray quotes, "
            "or one row with a quoted multiline cell; save the file with every cell quoted, or as .xlsx or .jsonl"
        )


def _check_widths(path: Path, header: Row, rows: Iterable[Row]) -> None:
    """Reject rows wider than `header`: an unquoted delimiter shifts part of the text into the label column."""
    width = len(header.cells)
    for row in rows:
        # With a trailing delimiter on every line, the label shifts into the unnamed last column.
        is_shifted = len(row.cells) > width and not header.cells[-1] and bool(row.cells[width - 1])
        if is_shifted or any(row.cells[width:]):
            raise ExamplesError(
                f"line {row.line} of {path} has {len(row.cells)} cells under a header of {width}: {brief(row.cells)}; "
                "quote each text that contains the delimiter, or name every column"
            )


def _read_workbook(path: Path, names: Sequence[str]) -> list[Row]:
    import python_calamine  # Imported lazily: only workbooks need it.

    data = io.BytesIO(path.read_bytes())
    try:
        book = python_calamine.CalamineWorkbook.from_filelike(data)
        grids = {name: book.get_sheet_by_name(name).to_python(skip_empty_area=False) for name in book.sheet_names}
    except python_calamine.CalamineError as error:
        hint = "save it again as .xlsx with no password, or as CSV"
        raise ExamplesError(f"{path} cannot be read as a workbook ({error}); {hint}") from error

    sheets = {name: _convert_grid(grid) for name, grid in grids.items()}
    headers = {name: header for name, rows in sheets.items() if (header := _find_header(rows, names))}
    if not headers:
        raise _make_header_error(path, names, [row for rows in sheets.values() for row in rows[:_HEADER_SEARCH_ROWS]])
    if len(headers) > 1:
        sheet_names = " and ".join(map(brief, headers))
        raise ExamplesError(f"the sheets {sheet_names} of {path} each contain examples; save one as a separate file")
    [(name, header)] = headers.items()
    return _select(path, header, sheets[name], names)


def _convert_grid(grid: Iterable[Iterable[object]]) -> list[Row]:
    rows = (Row(number, [_format_cell(value) for value in values]) for number, values in enumerate(grid, 1))
    return [row for row in rows if any(row.cells)]


def _read_json_lines(path: Path, names: Sequence[str]) -> Iterator[Row]:
    lines = enumerate(_read_text_lines(path), 1)
    records = [(number, _parse_record(path, number, line)) for number, line in lines if line.strip()]
    keys = Row(1, list({key: None for _, record in records for key in record}))
    if not _find_header([keys], names):
        raise _make_header_error(path, names, [keys] if records else [])
    for number, record in records:
        values = list(record.values())
        indices = _find_column_indices(path, Row(number, list(record)), names)
        selected = [None if index is None else values[index] for index in indices]
        for name, value in zip(names, selected, strict=True):
            if isinstance(value, list | dict):
                raise ExamplesError(f"line {number} of {path} has {brief(value)} as its {name}; give one string")
        yield Row(number, [_format_cell(value) for value in selected])


def _parse_record(path: Path, number: int, line: str) -> dict[str, object]:
    hint = "put one JSON object on each line"
    try:
        # Python writes a missing value as NaN.
        record = json.loads(line, object_pairs_hook=reject_duplicate_keys, parse_constant=lambda _: None)
        json.dumps(record, ensure_ascii=False).encode()  # Rejects lone surrogates.
    except DuplicateKeyError as error:
        raise ExamplesError(f"in line {number} of {path}, {error}; keep one") from error
    except (ValueError, RecursionError) as error:
        cause = f"{error.msg}, in {brief(line.strip())}" if isinstance(error, json.JSONDecodeError) else error
        raise ExamplesError(f"line {number} of {path} is not valid JSON ({cause}); {hint}") from error
    if not isinstance(record, dict):
        raise ExamplesError(f"line {number} of {path} is {brief(record)}, not an object; {hint}")
    return record


def _find_header(rows: Sequence[Row], names: Sequence[str]) -> Row | None:
    expected = set(map(fold_text, names))
    return next((row for row in rows[:_HEADER_SEARCH_ROWS] if expected <= set(map(fold_text, row.cells))), None)


def _make_header_error(path: Path, names: Sequence[str], rows: Sequence[Row]) -> ExamplesError:
    expected = " and ".join(map(brief, names))
    if not rows:
        return ExamplesError(f"{path} is empty; give it a header with {expected}, and one example a row")

    def score_header(row: Row) -> tuple[int, bool, int]:
        matches = set(map(fold_text, names)) & set(map(fold_text, row.cells))
        return len(matches), sum(map(bool, row.cells)) > 1, -row.line

    actual = ", ".join(brief(cell) for cell in max(rows, key=score_header).cells[:20] if cell)
    hint = "add a header, or name your columns with --text-column and --label-column"
    return ExamplesError(f"{path} has no header with {expected}, only {actual}; {hint}")


def _find_column_indices(path: Path, header: Row, names: Sequence[str]) -> list[int | None]:
    titles = list(map(fold_text, header.cells))
    for name in names:
        if titles.count(fold_text(name)) > 1:
            raise ExamplesError(f"line {header.line} of {path} names {brief(name)} more than once; rename all but one")
    return [titles.index(fold_text(name)) if fold_text(name) in titles else None for name in names]


def _select(path: Path, header: Row, rows: Iterable[Row], names: Sequence[str]) -> list[Row]:
    indices = _find_column_indices(path, header, names)
    titles = list(map(fold_text, header.cells))
    selected = []
    for line, cells in rows:
        repeats_header = list(map(fold_text, cells)) == titles  # In concatenated files.
        if line > header.line and not repeats_header:
            cell_by_index: dict[int | None, str] = dict(enumerate(cells))
            selected.append(Row(line, [cell_by_index.get(index, "") for index in indices]))
    return selected
