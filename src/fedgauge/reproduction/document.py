"""The page and the figures of an experiment's findings."""

from typing import Any

from matplotlib.figure import Figure

from fedgauge.report.cells import cells_figure
from fedgauge.report.exports import Files
from fedgauge.report.figures import COLOURS, DASHES, drawn, figure_files, figure_style, panel_figure
from fedgauge.report.page import render
from fedgauge.reproduction.findings import Cells, Curves, Findings


@figure_style()
def findings_files(findings: Findings) -> Files:
    pictures = drawn({each.name: draw(each) for each in findings.figures})
    return figure_files(pictures, ".") | {
        "findings.html": render("findings.html", pictures, found=findings),
        "findings.json": findings.model_dump_json() + "\n",
    }


def draw(given: Curves | Cells) -> Figure:
    """Call it inside `figure_style()`."""
    if isinstance(given, Cells):
        return cells_figure(given.across, given.down, list(given.panels.items()), given.reach)
    count = len(given.panels)
    figure, panels = panel_figure(count, *((4.2, 2.7) if count == 1 else (3.0, 2.4)))
    labels = list(dict.fromkeys(label for lines in given.panels.values() for label in lines))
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
