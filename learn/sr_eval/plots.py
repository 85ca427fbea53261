"""Line plots of fractions, as inline SVG."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from html import escape

_WIDTH = 560
_HEIGHT = 300
_LEFT = 48
_RIGHT = 440
_TOP = 34
_BOTTOM = 256
_TICKS = 5
# The Okabe-Ito palette. Dash patterns keep the series distinguishable without colour.
_STROKES = (("#0072b2", "none"), ("#d55e00", "7 4"), ("#009e73", "2 3"))


@dataclass(frozen=True)
class Series:
    name: str
    points: Sequence[tuple[float, float]]
    has_dots: bool = False


@dataclass(frozen=True)
class Plot:
    x_label: str
    series: Sequence[Series]
    markers: Mapping[float, str] = field(default_factory=dict)  # Labelled vertical lines, by x value.

    def render_svg(self) -> str:
        description = f"{', '.join(series.name for series in self.series)} by {self.x_label}"
        parts = [*self._draw_axes(), *self._draw_markers(), *self._draw_lines()]
        start_tag = f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{escape(description)}">'
        return "\n".join([start_tag, *parts, "</svg>"])

    def _get_x_range(self) -> tuple[float, float]:
        values = [x for series in self.series for x, _ in series.points]
        return min(0, *values), max(1, *values)

    def _scale_x(self, value: float) -> float:
        low, high = self._get_x_range()
        return round(_LEFT + (value - low) / (high - low) * (_RIGHT - _LEFT), 1)

    def _draw_axes(self) -> Iterator[str]:
        low, high = self._get_x_range()
        for tick in range(_TICKS + 1):
            fraction = tick / _TICKS
            value = low + fraction * (high - low)
            yield f'<path d="M{_LEFT} {_scale_y(fraction)}H{_RIGHT}" stroke="#8884"/>'
            yield _draw_text(_LEFT - 6, _scale_y(fraction) + 4, f"{fraction:.0%}", "end")
            yield _draw_text(self._scale_x(value), _BOTTOM + 18, f"{value:.2g}", "middle")
        yield _draw_text((_LEFT + _RIGHT) / 2, _HEIGHT - 6, self.x_label, "middle")

    def _draw_markers(self) -> Iterator[str]:
        for index, (value, name) in enumerate(self.markers.items()):
            top = _TOP - 6 - 14 * index  # Staggered, so that the labels of nearby markers do not overlap.
            yield f'<path d="M{self._scale_x(value)} {top}V{_BOTTOM}" stroke="#888"/>'
            yield _draw_text(self._scale_x(value), top - 3, name, "middle")

    def _draw_lines(self) -> Iterator[str]:
        for index, (series, (colour, dashes)) in enumerate(zip(self.series, _STROKES, strict=False)):
            stroke = f'fill="none" stroke="{colour}" stroke-width="2" stroke-dasharray="{dashes}"'
            points = [(self._scale_x(x), _scale_y(fraction)) for x, fraction in series.points]
            coordinates = " ".join(f"{x},{y}" for x, y in points)
            yield f'<polyline points="{coordinates}" {stroke}/>'
            if series.has_dots:
                yield from (f'<circle cx="{x}" cy="{y}" r="3.5" fill="{colour}"/>' for x, y in points)
            height = _TOP + 20 * index
            yield f'<path d="M{_RIGHT + 12} {height}h24" {stroke}/>'
            yield _draw_text(_RIGHT + 42, height + 4, series.name, "start")


def _scale_y(fraction: float) -> float:
    return round(_BOTTOM - fraction * (_BOTTOM - _TOP), 1)


def _draw_text(x: float, y: float, text: str, anchor: str) -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(text)}</text>'
