"""Judges a finished study, and saves its findings with their figures and page."""

from pathlib import Path

from fedgauge._files import write_atomically
from fedgauge.report.exports import save_figure
from fedgauge.report.page import render, write_page
from fedgauge.report.style import figure_style
from fedgauge.reproduction.catalog import Experiment
from fedgauge.reproduction.claims import Claim
from fedgauge.reproduction.drawing import draw
from fedgauge.reproduction.findings import Cells, Curves, Findings, Table
from fedgauge.reproduction.points import Points
from fedgauge.results.result import Result

_PIXELS_AN_INCH = 105


def judge(experiment: Experiment, result: Result, command: str, scale: str) -> Findings:
    points = Points(result)
    found = list(experiment.judge(points))
    return Findings(
        experiment=experiment.name,
        title=result.summary["name"],
        command=command,
        scale=f"{scale}: {_size(points)}",
        claims=[each for each in found if isinstance(each, Claim)],
        tables=[each for each in found if isinstance(each, Table)],
        figures=[each for each in found if isinstance(each, Curves | Cells)],
    )


def _size(points: Points) -> str:
    """What was really run, whatever the scale is called."""
    first, *others = points
    seeds = len(first.summary["method"]["seeds"])
    parts = [f"{len(others) + 1} points"] * bool(others)
    parts += [f"{first.settings['training.rounds']:,} rounds", f"{seeds} seed{'s' * (seeds > 1)}"]
    parts += ["so intervals cover only the clients' spread"] * (seeds == 1)
    if first.settings["data.source"] == "emnist" and first.settings["data.split"] != "balanced":
        parts += [f"on {first.summary['data']['name']} as a stand-in for the balanced split"]
    return ", ".join(parts)


def write_findings(findings: Findings, folder: Path) -> None:
    pictures = []
    with figure_style():
        for each in findings.figures:
            figure = draw(each)
            width = round(_PIXELS_AN_INCH * figure.get_figwidth())
            pictures.append((save_figure(figure, folder / each.name), width, each.caption))
    write_page(folder / "findings.html", render("findings.html", found=findings, pictures=pictures))
    write_atomically(folder / "findings.json", findings.model_dump_json() + "\n")
