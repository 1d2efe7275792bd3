"""Joins the figures, tables and words of a comparison or a sweep into its files or its view."""

from collections.abc import Callable
from functools import partial
from typing import Any

import tomli_w

from fedgauge._forking import forked_map
from fedgauge.report.comparison import next_steps, wording
from fedgauge.report.comparison import tables as comparison
from fedgauge.report.comparison.coefficients import coefficients_table
from fedgauge.report.comparison.curves import Curves
from fedgauge.report.comparison.gains import verdict_figures
from fedgauge.report.comparison.switch import switch_figures
from fedgauge.report.comparison.wording import Tables, verdict_gains
from fedgauge.report.exports import Files, as_csv, as_latex
from fedgauge.report.figures import Figures, drawn, figure_files, figure_style
from fedgauge.report.page import render
from fedgauge.report.sweep import tables as sweep
from fedgauge.report.sweep.figures import sweep_figures
from fedgauge.report.sweep.paper import scores_latex
from fedgauge.verdict import sentences
from fedgauge.verdict.sentences import Summary


@figure_style()
def report_files(summary: Summary, tables: Tables, cores: int = 1) -> Files:
    """`report.html`, the figures, and the tables as CSV and LaTeX."""
    values = _values(summary, tables)
    makers: list[Callable[[], Figures]]
    if "sweep" in summary:
        makers = [partial(sweep_figures, summary)]
        values["study"] = tomli_w.dumps(summary["study"])
        latex = {
            "scores": scores_latex(summary),
            "winners": as_latex(sweep.winners_table(summary), long=True),
            "algorithms": as_latex(sweep.gains_table(summary), long=True),
        }
        # This one has a row for each point, algorithm, seed, round and client.
        tables = {name: tables[name] for name in tables if name != "clients"}
    else:
        curves, gains = Curves(summary, tables["rounds"]), values["gains"]
        makers = [
            curves.figures,
            partial(next_steps.figures, summary, tables),
            partial(verdict_figures, summary, gains),
            partial(switch_figures, summary["switch_curve"]),
        ]
        values |= {"curves": curves, "next_steps": next_steps, "frames": tables}
        lines = tables.get("coefficients")
        values["coefficients"] = None if lines is None else coefficients_table(lines)
        latex = {
            "algorithms": as_latex(comparison.scores_table(summary, with_gains=True)),
            "gains": as_latex(comparison.clients_table(summary, gains), long=True),
        }
    groups = forked_map(lambda make: drawn(make()), makers, cores)
    pictures = {name: each for group in groups for name, each in group.items()}
    page = render("sweep.html" if "sweep" in summary else "comparison.html", pictures, **values)
    return {
        **figure_files(pictures, "figures"),
        **{f"tables/{name}.csv": as_csv(table) for name, table in tables.items()},
        **{f"tables/{name}.tex": text for name, text in latex.items()},
        "report.html": page,
    }


@figure_style()
def notebook_view(summary: Summary, tables: Tables) -> str:
    """The verdict, its figures and the scores, as a piece of HTML."""
    values = _values(summary, tables)
    if "sweep" in summary:
        return render("sweep/notebook.html", drawn(sweep_figures(summary), ["svg"]), **values)
    figures = verdict_figures(summary, values["gains"])
    return render("comparison/notebook.html", drawn(figures, ["svg"]), **values)


def _values(summary: Summary, tables: Tables) -> dict[str, Any]:
    if "sweep" in summary:
        return {"summary": summary, "tables": sweep}
    gains = verdict_gains(tables)
    return {
        "summary": summary,
        "metric": sentences.metric_name(summary["metric"]),
        "gains": gains,
        "outcomes": gains["outcome"].value_counts().to_dict() if len(gains) else {},
        "budgets": comparison.budgets_table(summary),
        "tables": comparison,
        "wording": wording,
        "sentences": sentences,
    }
