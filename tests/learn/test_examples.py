"""Spreadsheet exports yield the same examples as a clean file, or an error that names the cause."""

import csv
import io
import json

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sr_learn.examples import Example, ExamplesError, read_examples

WORDS = st.text(st.sampled_from("ab é東🙂,;\t|\"'\n\u2028\\1"), min_size=1, max_size=12).map(str.strip).filter(bool)
ROWS = st.lists(st.tuples(WORDS, st.sampled_from(["billing", "a, b", "Café", "7"])), min_size=1, max_size=6)


@pytest.fixture
def read_content(tmp_path):
    def read_content(content, name="rows.csv", **columns):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        warnings = []
        return read_examples(path, warn=warnings.append, **columns), "\n".join(warnings)

    return read_content


def make_workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    saved = io.BytesIO()
    book.save(saved)
    return saved.getvalue()


@settings(max_examples=150)
@given(
    rows=ROWS,
    delimiter=st.sampled_from(",;\t|"),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    columns=st.permutations(["Text", "LABEL ", "id"]),
    variants=st.sets(st.sampled_from(["sep", "title", "gaps", "padding"])),
)
def test_csv_variants_yield_same_rows_and_line_numbers(
    tmp_path_factory, rows, delimiter, ending, encoding, quoting, columns, variants
):
    saved = io.StringIO()
    writer = csv.writer(saved, delimiter=delimiter, quoting=quoting, lineterminator="\n")
    if "sep" in variants:
        saved.write(f"sep={delimiter}\n")
    if "title" in variants:
        writer.writerows([["Tickets, May; all", "", ""], []])
    writer.writerow(columns)
    expected = []
    pad = " " if "padding" in variants else ""
    for text, label in rows:
        if "gaps" in variants:
            writer.writerow(["", "", ""])
        expected.append(Example(saved.getvalue().count("\n") + 1, text, label))
        cells = {"Text": text, "LABEL ": label, "id": "1"}
        writer.writerow([f"{pad}{cells[column]}{pad}" for column in columns])
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_bytes(saved.getvalue().replace("\n", ending).encode(encoding))
    try:
        assert read_examples(path, warn=lambda _: None) == expected
    except ExamplesError as error:  # The lines of one cell can also read as complete rows.
        assert "either several rows" in str(error) and quoting == csv.QUOTE_MINIMAL
        assert any("\n" in text and delimiter in text for text, _ in rows)


@settings(max_examples=25)
@given(rows=ROWS)
def test_jsonl_and_xlsx_yield_same_rows(tmp_path_factory, rows):
    lines = tmp_path_factory.getbasetemp() / "any.jsonl"
    records = (json.dumps({"Label": label, "text": text}, ensure_ascii=False) for text, label in rows)
    lines.write_text("\n" + "\n".join(records), "utf-8")
    book = lines.with_suffix(".xlsx")
    book.write_bytes(make_workbook(rows=[("text", "label"), *rows]))
    expected = [Example(line, text, label) for line, (text, label) in enumerate(rows, 2)]
    assert read_examples(lines, warn=lambda _: None) == read_examples(book, warn=lambda _: None) == expected


def test_sheet_with_header_below_title_is_selected(read_content):
    rows = [[], [None, "May"], [None, "Text", "Label"], [None, "hi", 1], [], [None, 404, 2.0]]
    examples, _ = read_content(make_workbook(notes=[["Read me"]], may=rows), "rows.xlsx")
    assert examples == [Example(4, "hi", "1"), Example(6, "404", "2")]


@pytest.mark.parametrize(
    ("cell_values", "labels"),
    [
        (["1", "1.0", "2.0"], ["1", "1", "2"]),
        (["1.0", "1.5"], ["1.0", "1.5"]),
        (["TRUE", "FALSE"], ["true", "false"]),
        (["Caf\u00e9", "Cafe\u0301"], ["Café", "Café"]),
    ],
)
def test_spreadsheet_values_are_normalized(read_content, cell_values, labels):
    examples, warnings = read_content(
        "text,label\n" + "".join(f"t{n},{label}\n" for n, label in enumerate(cell_values))
    )
    assert ([example.label for example in examples], warnings) == (labels, "")


@pytest.mark.parametrize("other", ["Sales", "sales.", "\uff53ales"])
def test_label_alias_is_merged_with_warning(read_content, other):
    examples, warnings = read_content(f"text,label\na,{other}\nb,sales\nc,sales\n")
    assert {example.label for example in examples} == {"sales"}
    assert "on line 2; it is read as 'sales'" in warnings


def test_invalid_rows_are_reported_by_line(read_content):
    examples, warnings = read_content("text,label\na,big one\nb,Big  One\n,x\nc\nA,x\nd,big one\n")
    assert [(each.line, each.label) for each in examples] == [(2, "big one"), (3, "big one"), (6, "x"), (7, "big one")]
    assert "empty text on line 4" in warnings
    assert "empty label on line 5" in warnings
    assert "'Big One' on line 3; it is read as 'big one'" in warnings
    assert "conflicting labels for 'a': 'big one' on line 2, 'x' on line 6" in warnings


@pytest.mark.parametrize(
    ("name", "content", "line"),
    [("a.txt", "\n\nyes, I; do\n", 3), ("a.csv", "Text\nyes, I; do\n", 2), ("a.csv", 'text,n\n"yes, I; do",1\n', 2)],
)
def test_unlabelled_file_is_read(read_content, name, content, line):
    assert read_content(content, name, label_column=None)[0] == [Example(line, "yes, I; do", None)]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "is empty"),
        ("a.csv", "text,label\n", "has no row with a text and a label"),
        ("a.csv", "May\nprompt;team\nhi;x\n", "only 'prompt', 'team'; .* --text-column"),
        ("a.csv", "text,label,Label\nhi,x,y\n", "names 'label' more than once"),
        ("a.csv", "text,label\nhi,x\nwell, hi,x\n", "line 3 .* has 3 cells"),
        ("a.csv", "text,label,\nhi,x,\nwell, hi,x,\n", "line 3 .* has 4 cells"),
        ("a.csv", 'text,label\n"hi,x\nho,y\n', "line 2 .* stray quote"),
        ("a.csv", "text,label\ncafé,x\n".encode("cp1252"), "line 2 .* is not UTF-8"),
        ("a.jsonl", '{"text": "a", "label": "x"}\n{"text": ', "line 2 .* is not valid JSON"),
        ("a.jsonl", '{"text": "\\ud800", "label": "x"}', "line 1 .* is not valid JSON"),
        ("a.jsonl", '{"text": "a", "label": ["x"]}', "line 1 .* as its label"),
        ("a.xlsx", "text,label\n", "cannot be read as a workbook"),
        ("a.xlsx", make_workbook(a=[("text", "label")], b=[("text", "label")]), "the sheets 'a' and 'b'"),
        ("a.pdf", "", r"a\.pdf .* \.csv"),
    ],
    ids=lambda value: value if isinstance(value, str) else "bytes",
)
def test_invalid_file_error_names_cause(read_content, name, content, message):
    with pytest.raises(ExamplesError, match=message):
        read_content(content, name)
