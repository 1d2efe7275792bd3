"""Writes an inspection to a folder, beside whatever else is there."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from fedgauge._files import as_json
from fedgauge.data.federation import Federation
from fedgauge.errors import FedgaugeError
from fedgauge.report.exports import write_files
from fedgauge.report.figures import drawn, figure_files, figure_style
from fedgauge.report.inspection import figures as draw
from fedgauge.report.inspection import summary as facts
from fedgauge.report.page import render

_PAGE, _SUMMARY, _FIGURES = "inspect.html", "inspect.json", "inspect-figures"


@figure_style()
def write_inspection(federation: Federation, summary: dict[str, Any], folder: Path) -> Path:
    """Save the page, the summary and the figures; return the page's path."""
    try:
        _check_ownership(folder)
        (folder / _FIGURES).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FedgaugeError(f"cannot write to {folder}: {error.strerror or error}") from error
    # The summary goes first: it marks the other files as ours if this run is cut short.
    write_files({_SUMMARY: as_json(summary)}, folder)
    figures = {
        "sizes": draw.sizes_figure(federation),
        "labels": draw.labels_figure(federation),
        "clients": draw.scatter_figure(federation),
        "images": draw.images_figure(federation),
    }
    pictures = drawn(figures)
    page = render("inspection.html", pictures, summary=summary, facts=facts)
    write_files(figure_files(pictures, _FIGURES) | {_PAGE: page}, folder)
    return folder / _PAGE


def _check_ownership(folder: Path) -> None:
    with suppress(FileNotFoundError, ValueError, LookupError, TypeError):
        if json.loads((folder / _SUMMARY).read_bytes())["made_by"] == facts.MAKER:
            return
    for name in (_SUMMARY, _PAGE, _FIGURES):
        if (folder / name).exists():
            raise FedgaugeError(
                f"{folder / name} exists and is not from {facts.MAKER}; "
                "move it or choose another --out"
            )
