"""Joins a comparison's figures, tables and words into its files or its notebook view."""

from typing import Any

from fedgauge.report.comparison import phrases
from fedgauge.report.comparison import tables as text_tables
from fedgauge.report.comparison.curves import Curves
from fedgauge.report.comparison.entries import Tables, verdict_gains
from fedgauge.report.comparison.intervals import verdict_figures
from fedgauge.report.exports import Files, as_csv, as_latex
from fedgauge.report.figures import embed_all, export_all, figure_style
from fedgauge.report.page import render
from fedgauge.report.switch import switch_figures
from fedgauge.verdict import sentences
from fedgauge.verdict.sentences import Summary

_CLIENTS_LISTED = 12


def report_files(summary: Summary, tables: Tables) -> Files:
    """`report.html`, the figures, and the tables as CSV and LaTeX."""
    curves, gains = Curves(summary, tables["rounds"]), verdict_gains(tables)
    with figure_style():
        figures = verdict_figures(summary, gains) | curves.figures()
        files, embedded = export_all(figures | switch_figures(summary["switch_curve"]), "figures")
    files |= {f"tables/{name}.csv": as_csv(table) for name, table in tables.items()}
    clients = text_tables.clients_table(summary, gains)
    page = render("comparison.html", figures=embedded, curves=curves, **_values(summary, tables))
    return files | {
        "tables/algorithms.tex": as_latex(text_tables.scores_table(summary, with_gains=True)),
        "tables/gains.tex": as_latex(clients, long=True) if clients else None,
        "report.html": page,
    }


def notebook_view(summary: Summary, tables: Tables) -> str:
    """The verdict, its figures and the scores, as a piece of HTML."""
    with figure_style():
        embedded = embed_all(verdict_figures(summary, verdict_gains(tables)))
    return render("comparison/notebook.html", figures=embedded, **_values(summary, tables))


def _values(summary: Summary, tables: Tables) -> dict[str, Any]:
    gains = verdict_gains(tables)
    return {
        "summary": summary,
        "metric": sentences.metric_name(summary["metric"]),
        "outcomes": gains["outcome"].value_counts().to_dict() if len(gains) else {},
        "clients_table": text_tables.clients_table(summary, gains, _CLIENTS_LISTED),
        "tables": text_tables,
        "phrases": phrases,
        "sentences": sentences,
    }
