"""A sweep over one key: each algorithm's gain along it."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from fedgauge._words import printable, shortened
from fedgauge.report.figures import COLOURS, DASHES, GREY, MARKERS, SLANTED
from fedgauge.report.sweep.points import challengers, varied
from fedgauge.verdict.sentences import Summary, gain_unit, value_text
from fedgauge.verdict.sweep import is_numeric

_LINES_A_PANEL = 5
_CLOSEST_TICKS = 0.09
"""Of the axis. Values nearer to each other than this are spaced evenly instead."""


def lines_figure(summary: Summary) -> Figure:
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
        unit = gain_unit(summary["metric"])
        axes.set(xlim=(-0.08, 1.08), ylabel=f"Gain over training alone ({unit})")
        if unit == "points":
            axes.yaxis.set_major_formatter(FuncFormatter(lambda gain, _: f"{100 * gain:.3g}"))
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
    (line,) = axes.plot(
        places, gains, color=COLOURS[number], marker=MARKERS[number], linestyle=style, markersize=5
    )
    return line
