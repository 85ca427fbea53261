"""A `Summary` as titles, sentences and tables, shared by the terminal and HTML reports."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from sr_eval.outcomes import REJECTED
from sr_eval.plots import Plot, Series
from sr_eval.statistics import Calibration
from sr_eval.summary import Summary
from sr_eval.thresholds import MIN_SPLIT_ROWS, Point, ThresholdCurve
from sr_learn.examples import format_lines

_CURVE_ROWS = 9
_MAX_LISTED_LABELS = 6


@dataclass(frozen=True)
class Section:
    title: str
    sentences: Sequence[str] = ()
    header: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = field(default_factory=list)
    is_ranked: bool = False  # Rows are sorted by importance, so the terminal report may truncate them.
    plot: Plot | None = None


def format_percent(fraction: float | None) -> str:
    return "-" if fraction is None else f"{fraction:.1%}"


def build_sections(summary: Summary) -> Iterator[Section]:
    yield _build_overview(summary)
    if summary.problems:
        yield _build_diagnostics(summary)
    yield _build_label_table(summary)
    if summary.confusions:
        rows = [(each.expected, each.answered, str(each.rows)) for each in summary.confusions]
        yield Section("Confusions", header=("expected", "answered", "rows"), rows=rows, is_ranked=True)
    yield _build_calibration(summary.calibration, summary.rows)
    yield from map(_build_threshold_section, summary.thresholds)
    if summary.mistakes:
        yield _build_misclassifications(summary)


def _build_overview(summary: Summary) -> Section:
    low, high = summary.accuracy_interval
    latency = summary.latency_ms
    sentences = [
        f"Accuracy {format_percent(summary.accuracy)}: {summary.right} of {summary.rows} rows, "
        f"with a 95% interval of {format_percent(low)} to {format_percent(high)}.",
        f"Always giving the majority label would score {format_percent(summary.commonest_label_share)}.",
        f"Latency: median {latency.median:.1f} ms, 95th percentile {latency.p95:.1f} ms, max {latency.max:.1f} ms.",
    ]
    if summary.refused:
        sentences.append(f"Rejected: {summary.refused} of the rows, which count as incorrect.")
    return Section(f"{summary.file} against {summary.subject}", sentences)


def _build_diagnostics(summary: Summary) -> Section:
    lines: dict[str, list[int]] = defaultdict(list)
    for diagnostic in summary.problems:
        lines[diagnostic.message].append(diagnostic.line)
    return Section("Rows with a problem", [f"On {format_lines(lines[message])}: {message}" for message in lines])


def _build_label_table(summary: Summary) -> Section:
    ascending_f1 = sorted(summary.labels.items(), key=lambda item: item[1].f1)
    rows = [
        (label, str(score.rows), *map(format_percent, (score.precision, score.recall, score.f1)))
        for label, score in ascending_f1
    ]
    return Section("Labels, weakest first", (), ("label", "rows", "precision", "recall", "F1"), rows, is_ranked=True)


def _build_calibration(calibration: Calibration | None, row_count: int) -> Section:
    if calibration is None:
        return Section("Calibration", ["No answer came with a probability."])
    sentence = (
        f"Confidence and accuracy differ by {100 * calibration.expected_error:.1f} points on average, "
        f"on the {calibration.rows} of {row_count} rows that have a probability."
    )
    rows = [
        (f"{each.confidence:g}", *map(format_percent, (each.share, each.accuracy))) for each in calibration.coverage
    ]
    series = [
        Series("accuracy", [(each.confidence, each.accuracy) for each in calibration.bins], has_dots=True),
        Series("calibrated", [(0, 0), (1, 1)]),
    ]
    header = ("confidence from", "share of rows", "accuracy")
    return Section("Calibration", [sentence], header, rows, plot=Plot("confidence", series))


def _build_threshold_section(curve: ThresholdCurve) -> Section:
    markers = {curve.current: "current"}
    if curve.suggestion and curve.suggestion.improves:
        markers[curve.suggestion.value] = "suggested"
    step = max(len(curve.curve) // (_CURVE_ROWS + 1), 1)
    table_values = {point.threshold for point in curve.curve[step + 2 : -step : step]} | markers.keys()

    def format_row(point: Point) -> Sequence[str]:
        metrics = map(format_percent, (point.accuracy, point.precision, point.recall))
        return f"{point.threshold:g}", *metrics, markers.get(point.threshold, "")

    def build_series(name: str) -> Series:
        points = [(point.threshold, getattr(point, name)) for point in curve.curve]
        return Series(name, [(value, fraction) for value, fraction in points if fraction is not None])

    names = ("accuracy", "precision", "recall")
    labels = ", ".join(curve.labels) if len(curve.labels) <= _MAX_LISTED_LABELS else f"{len(curve.labels)} labels"
    location = f", line {curve.line}" if curve.line else ""
    return Section(
        f"Threshold of {curve.rule} ({curve.setting}{location})",
        [
            *_format_suggestion(curve),
            f"On all rows, with other thresholds fixed. Precision and recall are of {labels}.",
        ],
        ("threshold", *names, ""),
        [format_row(point) for point in curve.curve if point.threshold in table_values],
        plot=Plot(curve.setting, [build_series(name) for name in names], markers),
    )


def _format_suggestion(curve: ThresholdCurve) -> list[str]:
    suggestion = curve.suggestion
    if suggestion is None:
        return [f"No value is suggested: that takes {2 * MIN_SPLIT_ROWS} different texts."]
    low, high = suggestion.accuracy_interval
    validation = (
        f"On the other {suggestion.checked_on} rows it is {format_percent(suggestion.suggested.accuracy)} correct "
        f"({format_percent(low)} to {format_percent(high)})"
    )
    if suggestion.value == curve.current:
        return [f"Keep {curve.current:g}: no value did better on {suggestion.chosen_on} rows.", f"{validation}."]
    prefix = f"Suggested: {suggestion.value:g}, which" if suggestion.improves else f"Keep {curve.current:g}, though"
    best = "did best" if suggestion.improves else f"{suggestion.value:g} did best"
    return [
        f"{prefix} {best} on {suggestion.chosen_on} rows.",
        f"{validation}, against {format_percent(suggestion.current.accuracy)} at {curve.current:g}.",
    ]


def _build_misclassifications(summary: Summary) -> Section:
    rows = [
        (str(each.line), each.expected, each.answered, format_percent(each.confidence), each.text)
        for each in sorted(summary.mistakes, key=lambda row: row.answered == REJECTED)
    ]
    header = ("line", "expected", "answered", "confidence", "text")
    return Section("Mistakes, most confident first", (), header, rows, is_ranked=True)
