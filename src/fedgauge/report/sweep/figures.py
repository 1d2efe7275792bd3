"""A sweep's figures: lines of gain along one key, or maps of gain and of winners over two."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fedgauge._words import printable, shortened
from fedgauge.report.cells import Cell, cells_figure
from fedgauge.report.comparison.wording import gain_scale
from fedgauge.report.figures import COLOURS, DASHES, GREY, MARKERS, SLANTED, Figures
from fedgauge.report.sweep.tables import challengers, varied
from fedgauge.verdict.sentences import Summary, format_gain, gain_unit, is_numeric, value_text

_LINES_A_PANEL = 5
_CLOSEST_TICKS = 0.09
"""Of the axis. Values nearer to each other than this are spaced evenly instead."""


def sweep_figures(summary: Summary) -> Figures:
    figures: Figures = {}
    keys, labels = len(varied(summary)), challengers(summary)
    # Gains in different metrics share no scale.
    has_gains = labels and summary["metric"] is not None
    if keys == 1 and has_gains:
        figures["gain-lines"] = _lines_figure(summary)
    if keys == 2:
        figures["winners"] = _map(summary, [""], _winner_cell)
    if keys == 2 and has_gains:
        key = f"Gain ({printable(gain_unit(summary['metric']))})"
        figures["gain-maps"] = _map(summary, labels, _gain_cell, key)
    return figures


def _lines_figure(summary: Summary) -> Figure:
    ((key, values),) = varied(summary).items()
    labels, points = challengers(summary), summary["points"]
    has_order = is_numeric(values)
    if has_order:
        points = sorted(points, key=lambda point: point["values"][key])
    places = _places(values)
    groups = np.array_split(np.array(labels), -(-len(labels) // _LINES_A_PANEL))
    figure = Figure(figsize=(7, 0.6 + 3 * len(groups)))
    panels = figure.subplots(len(groups), sharey=True, squeeze=False)[:, 0]
    for axes, group in zip(panels, groups, strict=True):
        axes.axhline(0, color=GREY, linewidth=1)
        handles = []
        for number, label in enumerate(group):
            entries = [point["algorithms"].get(label, {}) for point in points]
            # Side by side, so that intervals do not hide each other.
            nudge = (number - (len(group) - 1) / 2) * min(0.012, 0.12 / len(values))
            handles.append(_draw(axes, places + nudge, entries, number, joined=has_order))
        names = [shortened(label) for label in group]
        axes.legend(handles, names, loc="upper left", bbox_to_anchor=(1, 1))
        ticks = [shortened(value_text(value), 16) for value in values]
        is_crowded = sum(len(tick) + 2 for tick in ticks) > 60
        axes.set_xticks(places, ticks, **(SLANTED if is_crowded else {}))
        unit = printable(gain_unit(summary["metric"]))
        axes.set(xlim=(-0.08, 1.08), ylabel=f"Gain over training alone ({unit})")
        if unit == "points":
            axes.yaxis.set_major_formatter(lambda gain, _: f"{100 * gain:.3g}")
    panels[-1].set_xlabel(printable(key))
    return figure


def _places(values: list[Any]) -> Any:
    """From 0 to 1: to scale where the labels then fit."""
    if len(values) == 1:
        return np.array([0.5])
    if is_numeric(values):
        to_scale = (np.array(values, float) - values[0]) / (values[-1] - values[0])
        if np.diff(to_scale).min() >= _CLOSEST_TICKS:
            return to_scale
    return np.linspace(0, 1, len(values))


def _draw(axes: Axes, places: Any, entries: list[Summary], number: int, *, joined: bool) -> Any:
    gains = np.array([entry.get("gain") for entry in entries], float)
    ends = np.array([entry.get("interval") or (None, None) for entry in entries], float)
    axes.vlines(places, ends[:, 0], ends[:, 1], color=COLOURS[number], linewidth=1)
    style = DASHES[number] if joined else "none"
    return axes.plot(places, gains, c=COLOURS[number], marker=MARKERS[number], ls=style, ms=5)[0]


def _map(
    summary: Summary,
    titles: Sequence[str],
    cell: Callable[[Summary, str], Cell],
    key: str | None = None,
) -> Figure:
    """The first key runs across, and the second upwards. `cell` gets a point and a title."""
    (first, columns), (second, rows) = varied(summary).items()
    points, rows = summary["points"], rows[::-1]
    places = [(point["values"][first], point["values"][second]) for point in points]
    grid = [[points[places.index((x, y))] for x in columns] for y in rows]
    across, down = (
        (shortened(name, 40), [shortened(value_text(value), 16) for value in values])
        for name, values in ((first, columns), (second, rows))
    )
    panels = [(shortened(t, 24), [[cell(p, t) for p in row] for row in grid]) for t in titles]
    return cells_figure(across, down, panels, key=key)


def _gain_cell(point: Summary, label: str) -> Cell:
    entry = point["algorithms"].get(label, {"gain": None, "status": "not run"})
    if (gain := entry["gain"]) is None:
        return Cell(text="n/a" if entry["status"] == "ok" else entry["status"])
    text, (low, high) = format_gain(gain, point["metric"]), entry["interval"] or (0, 0)
    return Cell(text=f"({text})" if low <= 0 <= high else text, gain=gain_scale(point) * gain)


def _winner_cell(point: Summary, _title: str) -> Cell:
    text, tied = shortened(point["winner"] or "n/a", 16), point["tied"]
    if tied:
        text += f"\n≈ {shortened(tied[0], 14) if len(tied) == 1 else f'{len(tied)} others'}"
    return Cell(text=text)
