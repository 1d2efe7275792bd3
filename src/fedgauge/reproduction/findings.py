"""What an experiment found: small enough to keep, and enough to draw its tables and figures."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from pydantic import BaseModel

from fedgauge._files import FORMAT
from fedgauge.data.split import Array
from fedgauge.report.cells import Axis, Cell
from fedgauge.report.text_table import Row, TextTable
from fedgauge.reproduction.claims import Claim, number
from fedgauge.reproduction.estimates import estimate
from fedgauge.reproduction.points import Curve, Point, Points

NAMES = {
    "fedavg": "FedAvg",
    "fedprox": "FedProx",
    "scaffold": "SCAFFOLD",
    "pfedme": "pFedMe",
    "sgd": "SGD",
    "separate_matched": "Separate",
    "separate": "Alone",
}
BRACKETS = "in brackets where the interval holds 0."
_MEASURES = {
    "accuracy": "Test accuracy (%)",
    "personal": "Personal test accuracy (%)",
    "global": "Global test accuracy (%)",
    "distance": "Distance (% of the global norm)",
}


class Table(BaseModel):
    caption: str
    headings: list[str]
    rows: list[list[str]]

    def as_text(self) -> TextTable:
        return TextTable(self.headings, [Row(name, row) for name, *row in self.rows], self.caption)


class Line(BaseModel):
    x: list[int]
    y: list[float]


class Curves(BaseModel):
    """Lines against rounds, by panel and label."""

    name: str
    caption: str
    measure: str
    panels: dict[str, dict[str, Line]]


class Cells(BaseModel):
    """Grids, by panel, row and column."""

    name: str
    caption: str
    across: Axis
    down: Axis
    panels: dict[str, list[list[Cell]]]
    reach: float | None = None
    """The gain at which colours saturate, in both directions from 0."""


Found = Iterator[Claim | Table | Curves | Cells]
"""What an experiment yields."""


class Findings(BaseModel):
    format: int = FORMAT
    experiment: str
    title: str
    command: str
    scale: str
    claims: list[Claim]
    tables: list[Table]
    figures: list[Curves | Cells]


def curves(
    name: str, caption: str, panels: Mapping[str, Mapping[str, Curve]], measure: str = "accuracy"
) -> Curves:
    """Each line is a mean over seeds."""

    def line(rounds: Array, by_seed: Array) -> Line:
        pairs = zip(rounds.tolist(), by_seed.mean(axis=0).tolist(), strict=True)
        kept = {x: round(y, 2) for x, y in pairs if math.isfinite(y)}
        return Line(x=list(kept), y=list(kept.values()))

    drawn = {
        title: {NAMES.get(label, label): line(*each) for label, each in lines.items()}
        for title, lines in panels.items()
    }
    return Curves(name=name, caption=caption, measure=_MEASURES[measure], panels=drawn)


def cells(
    name: str,
    caption: str,
    across: tuple[str, Sequence[Any]],
    down: tuple[str, Sequence[Any]],
    titles: Iterable[str],
    cell: Callable[[str, Any, Any], Cell],
    reach: float | None = None,
    names: Mapping[str, str] = NAMES,
) -> Cells:
    """`cell` gets a panel's title, the value across and the value down."""

    def text(value: Any) -> str:
        return names.get(value, value) if isinstance(value, str) else f"{value:g}"

    panels = {text(t): [[cell(t, x, y) for x in across[1]] for y in down[1]] for t in titles}
    x, y = ((label, list(map(text, values))) for label, values in (across, down))
    return Cells(name=name, caption=caption, across=x, down=y, panels=panels, reach=reach)


def point_map(
    name: str,
    caption: str,
    points: Points,
    down: str,
    cell: Callable[[Point, str], Cell],
    titles: Iterable[str] = ("",),
) -> Cells:
    """Model similarity across, and another setting down. `cell` gets a point and a title."""
    axes = points.axis("model_similarity"), points.axis(down)
    at = points.by("model_similarity", down)
    return cells(name, caption, *axes, titles, lambda title, x, y: cell(at(x, y), title))


def gain_cell(gains: Array) -> Cell:
    found = estimate(gains)
    if math.isnan(found.value):
        return Cell(text="n/a")
    text, gain = number(found.value), round(found.value, 2)
    return Cell(text=f"({text})" if found.low <= 0 <= found.high else text, gain=gain)


def score_cell(point: Point, algorithm: str) -> Cell:
    mean = estimate(point.personal(algorithm)).value
    return Cell(text=number(mean, "%"), score=None if math.isnan(mean) else round(mean, 2))
