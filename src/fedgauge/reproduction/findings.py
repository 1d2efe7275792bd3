"""What an experiment found: small enough to keep, and enough to draw its tables and figures."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from pydantic import BaseModel

from fedgauge._files import FORMAT
from fedgauge.data.split import Array
from fedgauge.report.cells import Axis, Cell
from fedgauge.report.text_table import Row, TextTable
from fedgauge.reproduction.claims import Claim, number
from fedgauge.reproduction.estimates import estimate

NAMES = {
    "fedavg": "FedAvg",
    "fedprox": "FedProx",
    "scaffold": "SCAFFOLD",
    "pfedme": "pFedMe",
    "sgd": "SGD",
    "separate_matched": "Separate",
    "separate": "Alone",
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


def gain_cell(gains: Array) -> Cell:
    """In brackets if its interval holds 0."""
    found = estimate(gains)
    if math.isnan(found.value):
        return Cell(text="n/a")
    text = number(found.value)
    return Cell(
        text=f"({text})" if found.low <= 0 <= found.high else text, gain=round(found.value, 2)
    )


def score_cell(scores: Array) -> Cell:
    mean = estimate(scores).value
    return Cell(text=number(mean, "%"), score=None if math.isnan(mean) else round(mean, 2))


class Cells(BaseModel):
    """Grids, by panel, row and column."""

    name: str
    caption: str
    across: Axis
    down: Axis
    panels: dict[str, list[list[Cell]]]
    reach: float | None = None
    """The gain at which colours saturate, in both directions from 0."""


Finding = Claim | Table | Curves | Cells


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
    name: str, caption: str, measure: str, panels: Mapping[str, Mapping[str, tuple[Array, Array]]]
) -> Curves:
    """From `Point.curve`, as means over seeds."""

    def line(rounds: Array, by_seed: Array) -> Line:
        pairs = zip(rounds.tolist(), by_seed.mean(axis=0).tolist(), strict=True)
        kept = {x: round(y, 2) for x, y in pairs if math.isfinite(y)}
        return Line(x=list(kept), y=list(kept.values()))

    drawn = {
        title: {NAMES.get(label, label): line(*each) for label, each in lines.items()}
        for title, lines in panels.items()
    }
    return Curves(name=name, caption=caption, measure=measure, panels=drawn)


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
