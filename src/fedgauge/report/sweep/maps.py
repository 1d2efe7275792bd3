"""A sweep over two keys: heat maps of gain, and a map of winners."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import FuncFormatter

from fedgauge.report.inspection.names import printable, shortened
from fedgauge.report.style import COLOURS, GREY
from fedgauge.report.sweep.points import challengers, is_clear, varied
from fedgauge.verdict.sentences import Summary, format_gain, gain_unit, value_text
from fedgauge.verdict.sweep import is_numeric

_NO_VALUE = "#EEEEEE"
_PAGE_WIDTH = 9.5


class _Cells:
    """The first key runs across, and the second upwards."""

    def __init__(self, summary: Summary) -> None:
        self._points = summary["points"]
        self._keys = {k: sorted(v) if is_numeric(v) else v for k, v in varied(summary).items()}
        self.across, self.up = map(len, self._keys.values())

    def __iter__(self) -> Iterator[tuple[int, int, Summary]]:
        for point in self._points:
            x, y = (values.index(point["values"][key]) for key, values in self._keys.items())
            yield x, y, point

    def frame(self, axes: Axes, characters: int) -> None:
        """`characters` is how many fit under a cell."""
        for axis, (key, values) in zip((axes.xaxis, axes.yaxis), self._keys.items(), strict=True):
            ticks = [shortened(value_text(value), 16) for value in values]
            is_crowded = axis is axes.xaxis and max(map(len, ticks)) > characters
            slant: dict[str, Any] = {"rotation": 35, "ha": "right"} if is_crowded else {}
            axis.set_ticks(range(len(values)), ticks, **slant)
            axis.set_label_text(shortened(key, 40))
        axes.set(xlim=(-0.5, self.across - 0.5), ylim=(-0.5, self.up - 0.5))
        axes.grid(visible=False)
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)


def _fill(axes: Axes, x: int, y: int, colour: object, hatch: str | None = None) -> None:
    axes.add_patch(
        Rectangle((x - 0.5, y - 0.5), 1, 1, facecolor=colour, edgecolor="white", hatch=hatch)
    )


def gains_figure(summary: Summary) -> Figure:
    """A panel for each algorithm, all on one scale."""
    cells, labels, metric = _Cells(summary), challengers(summary), summary["metric"]
    gains = [e["gain"] for point in summary["points"] for e in point["algorithms"].values()]
    reach = max((abs(gain) for gain in gains if gain), default=1.0)
    scale = ScalarMappable(Normalize(-reach, reach), matplotlib.colormaps["RdBu"])
    width, height = 0.9 + 0.62 * cells.across, 1.1 + 0.42 * cells.up
    rows = -(-len(labels) // max(1, int(_PAGE_WIDTH / width)))
    columns = -(-len(labels) // rows)
    figure = Figure(figsize=(1.1 + columns * width, max(2.8, rows * height)))
    panels = [figure.add_subplot(rows, columns, 1 + place) for place in range(len(labels))]
    for axes, label in zip(panels, labels, strict=True):
        cells.frame(axes, characters=6)
        axes.set_title(shortened(label, 24))
        for x, y, point in cells:
            entry = point["algorithms"].get(label, {"gain": None, "status": "not run"})
            if (gain := entry["gain"]) is None:
                _fill(axes, x, y, _NO_VALUE)
                why = "n/a" if entry["status"] == "ok" else entry["status"]
                axes.text(x, y, why, ha="center", va="center", size=7, color=GREY)
                continue
            _fill(axes, x, y, scale.to_rgba(gain))
            text = (
                format_gain(gain, metric) if is_clear(entry) else f"({format_gain(gain, metric)})"
            )
            ink = "white" if abs(gain) > 0.6 * reach else "black"
            axes.text(x, y, text, ha="center", va="center", size=8.5, color=ink)
    unit = gain_unit(metric)
    ticks = FuncFormatter(lambda gain, _: f"{gain * (100 if unit == 'points' else 1):.3g}")
    title = f"Gain ({printable(unit)})"
    figure.colorbar(scale, ax=panels, label=title, format=ticks, shrink=min(1, 2 / rows))
    return figure


def winners_figure(summary: Summary) -> Figure:
    cells = _Cells(summary)
    wins = Counter(point["winner"] for point in summary["points"])
    leaders = [label for label, _ in wins.most_common() if label not in (None, "separate")]
    # Names are written in the cells, so rare winners can share a colour.
    colours = {label: COLOURS[min(place, 5)] for place, label in enumerate(leaders)}
    figure = Figure(figsize=(1 + 1.35 * cells.across, 0.9 + 0.75 * cells.up))
    axes = figure.subplots()
    cells.frame(axes, characters=14)
    for x, y, point in cells:
        winner, tied = point["winner"], point["tied"]
        pale = 0.55 + 0.45 * np.array(to_rgb(colours.get(winner, GREY)))
        colour = tuple(pale) if winner else _NO_VALUE
        _fill(axes, x, y, colour, hatch="//" if tied else None)
        lines = [shortened(winner or "none", 16)]
        if tied:
            lines.append(f"≈ {shortened(tied[0], 14) if len(tied) == 1 else f'{len(tied)} others'}")
        backing = {"facecolor": colour, "edgecolor": "none", "pad": 2}
        weight = "normal" if tied else "bold"
        axes.text(
            x, y, "\n".join(lines), ha="center", va="center", size=9, weight=weight, bbox=backing
        )
    return figure
