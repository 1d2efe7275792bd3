"""A sweep over two keys: heat maps of gain, and a map of winners."""

from collections.abc import Callable, Mapping
from functools import partial

from matplotlib.figure import Figure

from fedgauge._words import printable, shortened
from fedgauge.report.cells import Cell, cells_figure
from fedgauge.report.comparison.phrases import gain_scale
from fedgauge.report.sweep.points import challengers, varied
from fedgauge.verdict.sentences import Summary, format_gain, gain_unit, value_text


def gains_figure(summary: Summary) -> Figure:
    """A panel for each algorithm, all on one scale."""
    panels = {label: partial(_gain_cell, label) for label in challengers(summary)}
    return _map(summary, panels, f"Gain ({printable(gain_unit(summary['metric']))})")


def winners_figure(summary: Summary) -> Figure:
    return _map(summary, {"": _winner_cell})


def _map(
    summary: Summary, panels: Mapping[str, Callable[[Summary], Cell]], key: str | None = None
) -> Figure:
    """The first key runs across, and the second upwards."""
    (first, columns), (second, rows) = varied(summary).items()
    points, rows = summary["points"], rows[::-1]
    places = [(point["values"][first], point["values"][second]) for point in points]
    across, down = (
        (shortened(name, 40), [shortened(value_text(value), 16) for value in values])
        for name, values in ((first, columns), (second, rows))
    )
    grids = [
        (
            shortened(title, 24),
            [[cell(points[places.index((x, y))]) for x in columns] for y in rows],
        )
        for title, cell in panels.items()
    ]
    return cells_figure(across, down, grids, key=key)


def _gain_cell(label: str, point: Summary) -> Cell:
    entry = point["algorithms"].get(label, {"gain": None, "status": "not run"})
    if (gain := entry["gain"]) is None:
        return Cell(text="n/a" if entry["status"] == "ok" else entry["status"])
    text, (low, high) = format_gain(gain, point["metric"]), entry["interval"] or (0, 0)
    return Cell(text=f"({text})" if low <= 0 <= high else text, gain=gain_scale(point) * gain)


def _winner_cell(point: Summary) -> Cell:
    text, tied = shortened(point["winner"] or "n/a", 16), point["tied"]
    if tied:
        text += f"\n≈ {shortened(tied[0], 14) if len(tied) == 1 else f'{len(tied)} others'}"
    return Cell(text=text)
