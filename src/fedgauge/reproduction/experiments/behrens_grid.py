"""Behrens's joint grid (Figures 6 and 7), on one teacher or several."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from fedgauge.data.split import Array
from fedgauge.report.cells import Cell
from fedgauge.reproduction.claims import ALIKE, MORE, NO_MORE, Measured, Range, claim
from fedgauge.reproduction.estimates import Estimate, estimate
from fedgauge.reproduction.experiments.behrens_dials import COMPARED, FEDERATED, SEPARATE, best_gain
from fedgauge.reproduction.findings import (
    BRACKETS,
    NAMES,
    Found,
    cells,
    gain_cell,
    point_map,
    score_cell,
)
from fedgauge.reproduction.points import Point, Points


def _corner_claims(points: Points, **fixed: Any) -> Iterator[tuple[str, Range, Measured]]:
    """They rest on the grid's corners alone, so that teachers can be compared."""
    corners = {
        (value, by): points.at(model_similarity=value, input_shift=by, **fixed)
        for value in (0.95, 0.75)
        for by in (0, 10)
    }
    similar, shifted, dissimilar, both = corners

    def leads(name: str, over: str, *places: tuple[float, int]) -> dict[str, Array]:
        return {f"at {place}": corners[place].lead(name, over) for place in places}

    lead = leads("scaffold", "fedavg", similar)
    yield "With similar models and inputs, SCAFFOLD beats FedAvg.", MORE, lead
    lead = leads("fedavg", "scaffold", shifted, both)
    yield "With much input shift, FedAvg beats SCAFFOLD.", MORE, lead
    gain = leads("scaffold", SEPARATE, dissimilar, both)
    yield "With dissimilar models, SCAFFOLD does not beat Separate.", NO_MORE, gain
    gain = leads("fedavg", SEPARATE, dissimilar)
    yield "With dissimilar models and the same inputs, FedAvg does.", MORE, gain
    gain = {"the best − Separate at (0.75, 10)": best_gain(corners[both])}
    yield "If both differ, federation no longer helps.", NO_MORE, gain
    mean = np.mean(np.broadcast_arrays(*leads("fedprox", "fedavg", *corners).values()), axis=0)
    yield "FedProx scores as FedAvg does.", ALIKE, {"mean of the four corners": mean}
    alone = {place: point.personal(SEPARATE) for place, point in corners.items()}
    ease = ((alone[shifted] - alone[similar]) + (alone[both] - alone[dissimilar])) / 2
    yield "Input shift makes each client's task easier.", MORE, {"Separate at 10 − at 0": ease}


def grid(points: Points) -> Found:
    yield from (claim(*each) for each in _corner_claims(points))

    def clear_gains(name: str) -> float:
        gains = [estimate(point.lead(name, SEPARATE)) for point in points]
        return sum(math.nan if math.isnan(gain.value) else gain.low > 0 for gain in gains)

    wide, narrow = clear_gains("fedavg"), clear_gains("scaffold")
    more = wide - narrow
    says = "FedAvg clearly beats Separate at more points than SCAFFOLD does."
    counts = {f"{wide:.0f} against {narrow:.0f}": Estimate(more, more, more)}
    yield claim(says, MORE, counts, "count")
    caption = (
        f"As Figure 6: points gained over Separate, {BRACKETS} The last panel has the best "
        "federated method against the longer training alone."
    )
    titles = [*FEDERATED, "The best over Alone"]
    yield point_map("gains", caption, points, "input_shift", _gain_cell, titles)
    caption = (
        "As Figure 6d: the best on validation rows, and those that test rows do not show to be "
        "worse."
    )
    yield point_map("winners", caption, points, "input_shift", _winner_cell)
    caption = "As Figure 7: personal test accuracy in percent."
    yield point_map("accuracy", caption, points, "input_shift", score_cell, COMPARED)


def _gain_cell(point: Point, name: str) -> Cell:
    is_one = name in FEDERATED
    return gain_cell(point.lead(name, SEPARATE) if is_one else best_gain(point, "separate"))


def _winner_cell(point: Point, _title: str) -> Cell:
    if not point.summary:
        return Cell(text="n/a")
    best = point.favourite(COMPARED)
    leads = {name: estimate(point.lead(best, name)) for name in COMPARED if name != best}
    tied = [name for name, lead in leads.items() if lead.low <= 0 and not math.isnan(lead.value)]
    return Cell(text="\n".join([NAMES[best], *(f"≈ {NAMES[name]}" for name in tied)]))


def teachers(points: Points) -> Found:
    seeds = {f"Teacher {seed}": seed for seed in points.tried("seed")}
    measured: dict[tuple[str, Range], dict[str, Estimate | Array]] = {}
    for seed in seeds.values():
        for says, claimed, found in _corner_claims(points, seed=seed):
            own = {f"teacher {seed}, {what}": each for what, each in found.items()}
            measured.setdefault((says, claimed), {}).update(own)
    yield from (claim(says, claimed, found) for (says, claimed), found in measured.items())
    at = points.by("seed", "model_similarity", "input_shift")
    yield cells(
        "gains",
        f"Points that the best federated method gains over Separate, {BRACKETS}",
        points.axis("model_similarity"),
        points.axis("input_shift"),
        seeds,
        lambda title, value, by: gain_cell(best_gain(at(seeds[title], value, by))),
    )
