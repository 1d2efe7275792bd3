"""Joins a comparison's figures, tables and words into its page or its notebook view."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from fedgauge._files import writing
from fedgauge.report.comparison import grids, phrases
from fedgauge.report.comparison.curves import Curves
from fedgauge.report.comparison.entries import Tables, verdict_gains
from fedgauge.report.comparison.intervals import client_gains_figure, gains_figure
from fedgauge.report.exports import remove_figure, save_figure, write_csv, write_latex
from fedgauge.report.page import embed, render, write_page
from fedgauge.report.style import figure_style
from fedgauge.report.switch import switch_figures
from fedgauge.verdict import sentences
from fedgauge.verdict.sentences import Summary

_CLIENTS_LISTED = 12
_FIGURES = (
    "gains",
    "client-gains",
    "learning-personal",
    "learning-global",
    "norms",
    "distances",
    "switch-curve",
    "switch-gains",
)


def write_document(summary: Summary, tables: Tables, folder: Path) -> None:
    curves, embedded = Curves(summary, tables["rounds"]), {}
    with figure_style():
        figures = _verdict_figures(summary, tables) | curves.figures()
        if summary["switch_curve"]:
            figures |= switch_figures(summary["switch_curve"])
        for name in dict.fromkeys((*_FIGURES, *figures)):
            if figure := figures.get(name):
                embedded[name] = save_figure(figure, folder / "figures" / name)
            else:
                remove_figure(folder / "figures" / name)
    _write_tables(summary, tables, folder / "tables")
    page = render("comparison.html", figures=embedded, curves=curves, **_values(summary, tables))
    write_page(folder / "report.html", page)


def notebook_view(summary: Summary, tables: Tables) -> str:
    with figure_style():
        figures = _verdict_figures(summary, tables)
        embedded = {name: embed(figure) for name, figure in figures.items() if figure}
    return render("comparison/notebook.html", figures=embedded, **_values(summary, tables))


def _verdict_figures(summary: Summary, tables: Tables) -> dict[str, Figure | None]:
    return {
        "gains": gains_figure(summary),
        "client-gains": client_gains_figure(summary, verdict_gains(tables)),
    }


def _values(summary: Summary, tables: Tables) -> dict[str, Any]:
    gains = verdict_gains(tables)
    return {
        "summary": summary,
        "metric": sentences.metric_name(summary["metric"]),
        "outcomes": gains["outcome"].value_counts().to_dict() if len(gains) else {},
        "clients_grid": grids.clients_grid(summary, gains, _CLIENTS_LISTED),
        "grids": grids,
        "phrases": phrases,
        "sentences": sentences,
    }


def _write_tables(summary: Summary, tables: Tables, folder: Path) -> None:
    for name, table in tables.items():
        write_csv(table, folder / f"{name}.csv")
    write_latex(grids.scores_grid(summary, with_gains=True), folder / "algorithms.tex")
    if clients := grids.clients_grid(summary, verdict_gains(tables)):
        write_latex(clients, folder / "gains.tex", long=True)
    else:
        with writing(folder / "gains.tex"):
            (folder / "gains.tex").unlink(missing_ok=True)
