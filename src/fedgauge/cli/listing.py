"""`fedgauge list`: the names that study files and options accept."""

import json
import re
from collections.abc import Sequence
from typing import Annotated

import typer

from fedgauge.cli.terminal import say, show_table
from fedgauge.errors import check_choice
from fedgauge.report.text_table import Row, TextTable

Listing = tuple[Sequence[str], Sequence[Sequence[str]], str]
"""Column names, lines and a note."""


def _algorithms() -> Listing:
    from fedgauge.algorithms import catalog
    from fedgauge.learners import TOGETHER

    lines = [
        (name, settings, f"state {state}, traffic {traffic}, gradients {cost}; unseen: {unseen}")
        for name, _, settings, state, traffic, cost, unseen in catalog.describe()
    ]
    for name, learner in TOGETHER.items():
        settings = ", ".join(f"{key}={json.dumps(v)}" for key, v in learner.described().items())
        lines.append((name, settings, "for tables, from sums over each client's rows"))
    return ("Name", "Settings", "Cost and unseen clients"), lines, catalog.LEGEND


def _data() -> Listing:
    from fedgauge.studyfile.sources import SOURCES

    lines = []
    for name, section in SOURCES.items():
        needed = (key for key, field in section.model_fields.items() if field.is_required())
        lines.append((name, ", ".join(key for key in needed if key != "source")))
    return ("Source", "Required settings"), lines, "For source in a study file's [data] table."


def _models() -> Listing:
    from fedgauge import models

    lines = [
        (name, re.split(r"\.(?:\s|$)", getattr(models, name).__doc__ or "")[0])
        for name in models.__all__
    ]
    return ("Kind", "Model"), lines, 'For a model of your own, use factory = "file.py:function".'


def _metrics() -> Listing:
    from fedgauge.scoring.metrics import METRICS

    lines = [
        (name, task, "higher" if scorer.higher_is_better else "lower")
        for task, scorers in METRICS.items()
        for name, scorer in scorers.items()
    ]
    return ("Metric", "Task", "Better"), lines, "The first of each task is its default."


def _experiments() -> Listing:
    from fedgauge.reproduction.catalog import EXPERIMENTS, STUDIES

    lines = [(name, each.covers) for name, each in EXPERIMENTS.items()]
    return ("Name", "Covers"), lines, f"For fedgauge reproduce. The study files are in {STUDIES}."


_LISTINGS = {
    "algorithms": _algorithms,
    "data": _data,
    "models": _models,
    "metrics": _metrics,
    "experiments": _experiments,
}


def list_(
    what: Annotated[
        str | None, typer.Argument(help=f"One of {', '.join(_LISTINGS)}; by default all.")
    ] = None,
) -> None:
    """List the algorithms, data sources, models, metrics and experiments."""
    if what is not None:
        check_choice("list", what, _LISTINGS)
    for title in [what] if what else _LISTINGS:
        columns, lines, note = _LISTINGS[title]()
        say(title.capitalize(), style="bold")
        show_table(TextTable(columns, [Row(name, rest) for name, *rest in lines], "", columns))
        say(*note.split("\n"), "")
