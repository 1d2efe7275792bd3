"""The ways into `document`, which loads matplotlib: that is slow, and many results need none."""

from collections.abc import Callable

from fedgauge.report.comparison.wording import Tables
from fedgauge.report.exports import Files
from fedgauge.verdict.sentences import Summary

Draw = Callable[[Summary, Tables, int], Files]


def draw_report(summary: Summary, tables: Tables, cores: int) -> Files:
    from fedgauge.report.document import report_files

    return report_files(summary, tables, cores)


def prepare_to_draw() -> None:
    from fedgauge.report import document, figures, page  # noqa: F401

    figures.load_fonts_and_formats()
    page.compile_templates()
