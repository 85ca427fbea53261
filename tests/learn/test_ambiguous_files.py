"""An ambiguous file is rejected with its line numbers, and never parsed incorrectly."""

import csv
import subprocess
import sys
from pathlib import Path

import pytest

from sr_learn.examples import ExamplesError, read_examples

TEXTS = ["first", '"second', "third", 'fourth, 12"', "fifth", "sixth"]


@pytest.mark.parametrize("delimiter", ["\t", ",", ";", "|", "; "])
@pytest.mark.parametrize("columns", [("text", "label"), ("label", "text"), ("id", "text", "label")])
def test_stray_quote_pair_error_names_lines(tmp_path, delimiter, columns):
    rows = [{"id": str(index), "text": text, "label": "ab"[index % 2]} for index, text in enumerate(TEXTS)]
    lines = [columns, *([row[column] for column in columns] for row in rows)]
    (tmp_path / "rows.tsv").write_text("".join(f"{delimiter.join(cells)}\n" for cells in lines))
    with pytest.raises(ExamplesError, match="lines 3 to 5 "):
        read_examples(tmp_path / "rows.tsv")


@pytest.mark.parametrize(
    ("texts", "options"),
    [
        (["Hi,\nwhere is it?", "Hello, John\nthanks"], {}),
        (["it costs 1,000\nthanks", "two\nlines"], {}),
        (["two\nlines"], {"delimiter": "\t"}),
        (["a\tb\nc"], {"delimiter": "\t", "quoting": csv.QUOTE_ALL}),
    ],
)
def test_quoted_multiline_cell_is_one_row(tmp_path, texts, options):
    with (tmp_path / "rows.csv").open("w", newline="") as file:
        csv.writer(file, **options).writerows([("text", "label"), *((text, "a") for text in texts)])
    assert [example.text for example in read_examples(tmp_path / "rows.csv")] == texts


@pytest.mark.parametrize("key", ["text", "label"])
def test_duplicate_json_key_error_names_line(tmp_path, key):
    (tmp_path / "rows.jsonl").write_text(f'{{"text": "a", "label": "x"}}\n{{"text": "b", "label": "y", "{key}": "z"}}')
    with pytest.raises(ExamplesError, match=f"line 2 .* '{key}' is given twice"):
        read_examples(tmp_path / "rows.jsonl")


@pytest.mark.parametrize(
    "content",
    [
        '{"q": {"type": "noul", "instructions": "A?"}, "q": {"type": "noul", "instructions": "B?"}}',
        '{"questions": {"q": {"type": "choice", "instructions": "A?", "criteria": {"a": "1", "b": "2", "a": "3"}}}}',
    ],
)
def test_sr_eval_rejects_duplicate_key_in_questions_file(tmp_path, d3_pack, content):
    (tmp_path / "rows.csv").write_text("text,label\nhi,a\n")
    (tmp_path / "questions.json").write_text(content)
    command = [Path(sys.executable).with_name("sr-eval"), "rows.csv", "--model", d3_pack]
    result = subprocess.run([*command, "--questions", "questions.json"], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 2
    assert "is given twice" in result.stderr
