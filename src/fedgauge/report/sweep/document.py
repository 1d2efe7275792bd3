"""Joins a sweep's figures, tables and words into its page or its notebook view."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import tomli_w
from matplotlib.figure import Figure

from fedgauge.report.comparison.entries import Tables
from fedgauge.report.exports import save_figure, write_csv, write_latex
from fedgauge.report.page import embed, render, write_page
from fedgauge.report.style import figure_style
from fedgauge.report.sweep import points
from fedgauge.report.sweep.lines import lines_figure
from fedgauge.report.sweep.maps import gains_figure, winners_figure
from fedgauge.verdict.sentences import Summary

_PIXELS_AN_INCH = 105


def write_document(summary: Summary, tables: Tables, folder: Path) -> None:
    values = _values(summary, lambda name, figure: save_figure(figure, folder / "figures" / name))
    for name, table in tables.items():
        # That one has a row for each point, algorithm, seed, round and client.
        if name != "clients":
            write_csv(table, folder / "tables" / f"{name}.csv")
    write_latex(values["winners"], folder / "tables" / "winners.tex", long=True)
    write_latex(values["gains"], folder / "tables" / "algorithms.tex", long=True)
    study = tomli_w.dumps(summary["study"])
    write_page(folder / "report.html", render("sweep.html", study=study, **values))


def notebook_view(summary: Summary) -> str:
    return render("sweep/notebook.html", **_values(summary, lambda _, figure: embed(figure)))


def _figures(summary: Summary) -> dict[str, Figure]:
    # Gains in different metrics share no scale.
    has_gains = summary["metric"] is not None and points.challengers(summary)
    match len(points.varied(summary)):
        case 1 if has_gains:
            return {"gain-lines": lines_figure(summary)}
        case 2:
            gains = {"gain-maps": gains_figure(summary)} if has_gains else {}
            return {"winners": winners_figure(summary), **gains}
    return {}


def _values(summary: Summary, keep: Callable[[str, Figure], str]) -> dict[str, Any]:
    with figure_style():
        figures = {
            name: (keep(name, figure), round(_PIXELS_AN_INCH * figure.get_figwidth()))
            for name, figure in _figures(summary).items()
        }
    return {
        "summary": summary,
        "figures": figures,
        "winners": points.winners_grid(summary),
        "gains": points.gains_grid(summary),
        "winners_rule": points.WINNERS,
    }
