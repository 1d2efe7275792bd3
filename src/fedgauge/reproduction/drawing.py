"""Draws the figures of findings. Call it inside `figure_style()`."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from fedgauge.report.style import COLOURS, DASHES
from fedgauge.reproduction.findings import Cell, Cells, Curves

_NO_VALUE = "#EEEEEE"


def draw(figure: Curves | Cells) -> Figure:
    return _curves(figure) if isinstance(figure, Curves) else _cells(figure)


def _panels(count: int, columns: int, size: tuple[float, float]) -> tuple[Figure, list[Axes]]:
    rows = -(-count // columns)
    figure = Figure(figsize=(0.6 + columns * size[0], 0.4 + rows * size[1]))
    return figure, [figure.add_subplot(rows, columns, 1 + place) for place in range(count)]


def _curves(given: Curves) -> Figure:
    count = len(given.panels)
    columns = 2 if count == 4 else min(count, 3)
    figure, panels = _panels(count, columns, (4.2, 2.7) if count == 1 else (3.0, 2.4))
    labels = list(dict.fromkeys(k for lines in given.panels.values() for k in lines))
    handles = {}
    for axes, (title, lines) in zip(panels, given.panels.items(), strict=True):
        axes.set(title=title, xlabel="Round")
        for label, line in lines.items():
            if line.x:
                look = labels.index(label)
                style: dict[str, Any] = {"color": COLOURS[look], "linestyle": DASHES[look]}
                marker = "o" if len(line.x) < 9 else ""
                (handles[label],) = axes.plot(line.x, line.y, marker=marker, markersize=3, **style)
    figure.supylabel(given.measure, size=10)
    if len(handles) > 1:
        across = max(1, int(figure.get_figwidth() / (0.7 + 0.08 * max(map(len, handles)))))
        figure.legend(handles.values(), handles, loc="outside upper center", ncols=across)
    return figure


def _colouring(given: Cells) -> Callable[[Cell], Any]:
    everything = [cell for rows in given.panels.values() for row in rows for cell in row]
    if gains := [abs(cell.gain) for cell in everything if cell.gain is not None]:
        reach = given.reach or max(gains) or 1
        return lambda cell: _shade(cell.gain, (-reach, reach), "RdBu", (0.2, 0.8))
    if scores := [cell.score for cell in everything if cell.score is not None]:
        return lambda cell: _shade(cell.score, (min(scores), max(scores)), "YlGnBu", (0, 0.55))
    kinds = Counter(cell.text.partition("\n")[0] for cell in everything)
    pale = {
        kind: tuple(0.65 + 0.35 * np.array(to_rgb(COLOURS[min(place, 5)])))
        for place, (kind, _) in enumerate(kinds.most_common())
    }
    return lambda cell: pale[cell.text.partition("\n")[0]]


def _shade(value: float | None, ends: Sequence[float], colours: str, part: Sequence[float]) -> Any:
    """Only `part` of a colour map is light enough to write on."""
    if value is None:
        return _NO_VALUE
    return matplotlib.colormaps[colours](float(np.interp(value, ends, part)))


def _cells(given: Cells) -> Figure:
    (across, columns), (down, rows) = given.across, given.down
    texts = [cell.text for grid in given.panels.values() for row in grid for cell in row]
    lines = [text.split("\n") for text in texts] or [[""]]
    width = max(0.62, 0.2 + 0.075 * max(len(line) for each in lines for line in each))
    height = (0.06 if len(rows) > 12 else 0.2) + 0.16 * max(map(len, lines))
    margin = 0.3 + 0.08 * max(map(len, rows), default=0)
    count = len(given.panels)
    size = margin + width * len(columns), 0.8 + height * len(rows)
    figure, panels = _panels(count, 2 if count == 4 else min(count, 3), size)
    colour_of = _colouring(given)
    for axes, (title, grid) in zip(panels, given.panels.items(), strict=True):
        axes.set(title=title, xlabel=across, ylabel=down)
        axes.set(xlim=(-0.5, len(columns) - 0.5), ylim=(len(rows) - 0.5, -0.5))
        axes.set_xticks(range(len(columns)), columns)
        axes.set_yticks(range(len(rows)), rows)
        axes.grid(visible=False)
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
        for y, row in enumerate(grid):
            for x, cell in enumerate(row):
                corner = x - 0.5, y - 0.5
                axes.add_patch(Rectangle(corner, 1, 1, facecolor=colour_of(cell), edgecolor="w"))
                axes.text(x, y, cell.text, ha="center", va="center", size=8.5)
    return figure
