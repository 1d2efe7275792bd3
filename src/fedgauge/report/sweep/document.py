"""Joins a sweep's figures, tables and words into its files or its notebook view."""

from typing import Any

import tomli_w
from matplotlib.figure import Figure

from fedgauge.report.comparison.entries import Tables
from fedgauge.report.exports import Files, as_csv, as_latex
from fedgauge.report.figures import embed_all, export_all, figure_style
from fedgauge.report.page import render
from fedgauge.report.sweep import points
from fedgauge.report.sweep.lines import lines_figure
from fedgauge.report.sweep.maps import gains_figure, winners_figure
from fedgauge.verdict.sentences import Summary


def report_files(summary: Summary, tables: Tables) -> Files:
    with figure_style():
        files, embedded = export_all(_figures(summary), "figures")
    # The table of clients has a row for each point, algorithm, seed, round and client.
    files |= {f"tables/{name}.csv": as_csv(tables[name]) for name in tables if name != "clients"}
    values, study = _values(summary), tomli_w.dumps(summary["study"])
    return files | {
        "tables/winners.tex": as_latex(values["winners"], long=True),
        "tables/algorithms.tex": as_latex(values["gains"], long=True),
        "report.html": render("sweep.html", study=study, figures=embedded, **values),
    }


def notebook_view(summary: Summary) -> str:
    with figure_style():
        embedded = embed_all(_figures(summary))
    return render("sweep/notebook.html", figures=embedded, **_values(summary))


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


def _values(summary: Summary) -> dict[str, Any]:
    return {
        "summary": summary,
        "winners": points.winners_table(summary),
        "gains": points.gains_table(summary),
    }
