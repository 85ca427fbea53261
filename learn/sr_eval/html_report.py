"""The report as one self-contained HTML page, with no script or external resource."""

from collections.abc import Iterator, Sequence
from html import escape

from sr_eval import sections
from sr_eval.sections import Section
from sr_eval.summary import Summary

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 64rem; margin: 2rem auto; padding: 0 1rem; }
h1 { font-size: 1.4rem; }
h2 { font-size: 1.1rem; margin: 2rem 0 0.5rem; }
p { margin: 0.2rem 0; }
.figures { display: flex; flex-wrap: wrap; gap: 1rem 2rem; align-items: start; margin-top: 0.5rem; }
.rows { max-height: 32rem; overflow: auto; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: 0.15rem 1rem 0.15rem 0; border-bottom: 1px solid #8884; text-align: left; vertical-align: top; }
th { position: sticky; top: 0; background: Canvas; }
td:last-child { white-space: pre-wrap; overflow-wrap: anywhere; }
svg { width: 35rem; max-width: 100%; font-size: 12px; fill: currentColor; }
</style>"""


def render_page(summary: Summary) -> str:
    overview, *details = sections.build_sections(summary)
    if summary.warnings:
        details.insert(0, Section("Warnings about the file", summary.warnings))
    parts = [_HEAD, f"<title>{escape(overview.title)}</title>", *_render_section(overview, "h1")]
    for section in details:
        parts += _render_section(section, "h2")
    return "\n".join([*parts, "</html>\n"])


def _render_section(section: Section, heading: str) -> Iterator[str]:
    yield f"<{heading}>{escape(section.title)}</{heading}>"
    for sentence in section.sentences:
        yield f"<p>{escape(sentence)}</p>"
    if not section.rows:
        return
    yield '<div class="figures">'
    if section.plot:
        yield section.plot.render_svg()
    yield '<div class="rows"><table>'
    yield _render_row(section.header, "th")
    for row in section.rows:
        yield _render_row(row, "td")
    yield "</table></div></div>"


def _render_row(cells: Sequence[str], tag: str) -> str:
    joined = "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells)
    return f"<tr>{joined}</tr>"
