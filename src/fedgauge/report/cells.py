"""Grids of coloured cells with a few words in each: the maps of sweeps and of reproductions."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from pydantic import BaseModel

from fedgauge.report.figures import COLOURS, SLANTED, panel_figure, tint

Axis = tuple[str, list[str]]
"""A label, and the ticks."""

_NO_VALUE = "#EEEEEE"
_CHARACTER = 0.075
"""Inches."""


class Cell(BaseModel):
    text: str
    """A later line that starts with "≈" names a tie, and has the cell hatched."""
    gain: float | None = None
    score: float | None = None
    """Either sets its colour. In a figure with neither, the text's first line does."""


def cells_figure(
    across: Axis,
    down: Axis,
    panels: Sequence[tuple[str, list[list[Cell]]]],
    reach: float | None = None,
    key: str | None = None,
) -> Figure:
    """A panel is a title, and rows from the top. All share one scale of colours.

    Colours saturate at a gain of `reach` either way. With a title for it, a `key` is drawn.
    """
    cells = [cell for _, rows in panels for row in rows for cell in row]
    texts = [cell.text.split("\n") for cell in cells] or [[""]]
    columns, rows = across[1], down[1]
    width = max(0.62, 0.2 + _CHARACTER * max(len(line) for lines in texts for line in lines))
    height = (0.06 if len(rows) > 12 else 0.2) + 0.16 * max(map(len, texts))
    longest = max((len(line) for tick in columns for line in tick.split("\n")), default=0)
    label_width, label_height = _CHARACTER * len(across[0]), _CHARACTER * len(down[0])
    is_crowded = _CHARACTER * longest > width - 0.1
    figure, all_axes = panel_figure(
        len(panels),
        0.3 + 0.08 * max(map(len, rows), default=0) + max(width * len(columns), label_width),
        0.8 + max(height * len(rows), label_height) + 0.6 * _CHARACTER * longest * is_crowded,
    )
    scale = _scale(cells, reach)
    colour_of = _colouring(cells, scale)
    for axes, (title, grid) in zip(all_axes, panels, strict=True):
        axes.set(title=title, xlabel=across[0], ylabel=down[0], frame_on=False)
        axes.set(xlim=(-0.5, len(columns) - 0.5), ylim=(len(rows) - 0.5, -0.5))
        axes.set_xticks(range(len(columns)), columns, **(SLANTED if is_crowded else {}))
        axes.set_yticks(range(len(rows)), rows)
        axes.grid(visible=False)
        axes.tick_params(length=0)
        for y, row in enumerate(grid):
            for x, cell in enumerate(row):
                colour, hatch = colour_of(cell), "//" if "\n≈" in cell.text else None
                axes.add_patch(Rectangle((x - 0.5, y - 0.5), 1, 1, fc=colour, ec="w", hatch=hatch))
                backing = {"fc": colour, "ec": "none", "pad": 2} if hatch else None
                axes.text(x, y, cell.text, ha="center", va="center", size=8.5, bbox=backing)
    if key and scale:
        figure.set_figwidth(figure.get_figwidth() + 0.8)
        figure.colorbar(scale, ax=all_axes, label=key, shrink=min(1, 4 / figure.get_figheight()))
    return figure


def _scale(cells: list[Cell], reach: float | None) -> ScalarMappable | None:
    """Only a part of each colour map is light enough to write on."""
    if gains := [abs(cell.gain) for cell in cells if cell.gain is not None]:
        reach = reach or max(gains) or 1
        ends, colours = Normalize(-reach, reach), ("RdBu", 0.2, 0.8)
    elif scores := [cell.score for cell in cells if cell.score is not None]:
        ends, colours = Normalize(min(scores), max(scores)), ("YlGnBu", 0, 0.55)
    else:
        return None
    name, low, high = colours
    shades = matplotlib.colormaps[name](np.linspace(low, high, 255))
    return ScalarMappable(ends, ListedColormap(shades))


def _colouring(cells: list[Cell], scale: ScalarMappable | None) -> Callable[[Cell], Any]:
    """Rare kinds can share a colour, since their names are written in the cells."""
    kinds = Counter(cell.text.partition("\n")[0] for cell in cells).most_common()
    pale = {kind: tint(COLOURS[min(place, 5)], 0.65) for place, (kind, _) in enumerate(kinds)}

    def colour(cell: Cell) -> Any:
        value = cell.score if cell.gain is None else cell.gain
        if scale and value is not None:
            return scale.to_rgba(np.array(value))
        return _NO_VALUE if scale or cell.text == "n/a" else pale[cell.text.partition("\n")[0]]

    return colour
