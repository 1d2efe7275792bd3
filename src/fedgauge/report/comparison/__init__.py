"""The report of a comparison, drawn from its summary and tables alone.

Drawing is imported on demand: matplotlib is slow to load, and many results are never drawn.
"""

from pathlib import Path

from fedgauge.report.comparison.entries import Tables
from fedgauge.verdict.sentences import Summary


def write_report(summary: Summary, tables: Tables, folder: Path) -> None:
    """`report.html`, the figures, and the tables as CSV and LaTeX."""
    from fedgauge.report.comparison.document import write_document

    write_document(summary, tables, folder)


def render_fragment(summary: Summary, tables: Tables) -> str:
    """The verdict and its figures as HTML for a notebook."""
    from fedgauge.report.comparison.document import notebook_view

    return notebook_view(summary, tables)
