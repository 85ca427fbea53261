"""The report as lines of text."""

from collections.abc import Iterator, Sequence

from sr_eval import sections
from sr_eval.sections import Section
from sr_eval.summary import Summary

_MAX_RANKED_ROWS = 15
_MAX_CELL_WIDTH = 72


def render_lines(summary: Summary) -> Iterator[str]:
    for index, section in enumerate(sections.build_sections(summary)):
        if index:
            yield ""
        yield _replace_unprintable(section.title)
        for line in (*map(_replace_unprintable, section.sentences), *_render_table(section)):
            yield f"  {line}"


def _render_table(section: Section) -> Iterator[str]:
    if not section.rows:
        return
    visible = section.rows[:_MAX_RANKED_ROWS] if section.is_ranked else section.rows
    rows: Sequence[Sequence[str]] = [section.header, *([_format_cell(cell) for cell in row] for row in visible)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
    if omitted_count := len(section.rows) - len(visible):
        yield f"and {omitted_count} more, which --json and --report list"


def _format_cell(text: str) -> str:
    text = _replace_unprintable(text)
    return text if len(text) <= _MAX_CELL_WIDTH else f"{text[: _MAX_CELL_WIDTH - 3]}..."


def _replace_unprintable(text: str) -> str:
    """Replace line breaks, terminal escape codes and other unprintable characters with spaces."""
    return "".join(character if character.isprintable() else " " for character in text)
