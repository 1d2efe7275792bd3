"""Behrens's joint grid (Figures 6 and 7), on one teacher or several."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from fedgauge.data.split import Array
from fedgauge.report.cells import Cell
from fedgauge.reproduction.claims import ALIKE, MORE, NO_MORE, Claim, claim, joined
from fedgauge.reproduction.estimates import Estimate, estimate
from fedgauge.reproduction.experiments.behrens_dials import COMPARED, FEDERATED, SEPARATE, best_gain
from fedgauge.reproduction.findings import NAMES, Finding, cells, gain_cell, score_cell
from fedgauge.reproduction.points import Point, Points


def _corner_claims(points: Points, **fixed: Any) -> Iterator[Claim]:
    """They rest on the grid's corners alone, so that teachers can be compared."""
    corners = {
        (value, by): points.at(model_similarity=value, input_shift=by, **fixed)
        for value in (0.95, 0.75)
        for by in (0, 10)
    }
    similar, shifted, dissimilar, both = corners

    def leads(name: str, over: str, *places: tuple[float, int]) -> dict[str, Array]:
        return {f"at {place}": corners[place].lead(name, over) for place in places}

    yield claim(
        "With similar models and inputs, SCAFFOLD beats FedAvg.",
        MORE,
        leads("scaffold", "fedavg", similar),
    )
    yield claim(
        "With much input shift, FedAvg beats SCAFFOLD.",
        MORE,
        leads("fedavg", "scaffold", shifted, both),
    )
    yield claim(
        "With dissimilar models, SCAFFOLD does not beat Separate.",
        NO_MORE,
        leads("scaffold", SEPARATE, dissimilar, both),
    )
    yield claim(
        "With dissimilar models and the same inputs, FedAvg does.",
        MORE,
        leads("fedavg", SEPARATE, dissimilar),
    )
    yield claim(
        "If both differ, federation no longer helps.",
        NO_MORE,
        {"the best − Separate at (0.75, 10)": best_gain(corners[both])},
    )
    differences = np.broadcast_arrays(*(p.lead("fedprox", "fedavg") for p in corners.values()))
    yield claim(
        "FedProx scores as FedAvg does.",
        ALIKE,
        {"mean of the four corners": np.mean(differences, axis=0)},
    )
    alone = {place: point.personal(SEPARATE) for place, point in corners.items()}
    easier = (alone[shifted] - alone[similar]) + (alone[both] - alone[dissimilar])
    yield claim(
        "Input shift makes each client's task easier.",
        MORE,
        {"Separate at 10 − at 0": easier / 2},
    )


def grid(points: Points) -> Iterator[Finding]:
    yield from _corner_claims(points)

    def clear_gains(name: str) -> float:
        gains = [estimate(point.lead(name, SEPARATE)) for point in points]
        return sum(math.nan if math.isnan(gain.value) else gain.low > 0 for gain in gains)

    wide, narrow = clear_gains("fedavg"), clear_gains("scaffold")
    more = wide - narrow
    yield claim(
        "FedAvg clearly beats Separate at more points than SCAFFOLD does.",
        MORE,
        {f"{wide:.0f} against {narrow:.0f}": Estimate(more, more, more)},
        "count",
    )
    axes = points.axis("model_similarity"), points.axis("input_shift")
    at = points.by("model_similarity", "input_shift")

    def gain(name: str, value: float, by: float) -> Cell:
        point = at(value, by)
        is_one = name in FEDERATED
        return gain_cell(point.lead(name, SEPARATE) if is_one else best_gain(point, "separate"))

    yield cells(
        "gains",
        "As Figure 6: points gained over Separate, in brackets where the interval holds 0. The "
        "last panel has the best federated method against the longer training alone.",
        *axes,
        [*FEDERATED, "The best over Alone"],
        gain,
    )
    yield cells(
        "winners",
        "As Figure 6d: the best on validation rows, and those that test rows do not show to be "
        "worse.",
        *axes,
        [""],
        lambda _, value, by: _winner_cell(at(value, by)),
    )
    yield cells(
        "accuracy",
        "As Figure 7: personal test accuracy in percent.",
        *axes,
        COMPARED,
        lambda name, value, by: score_cell(at(value, by).personal(name)),
    )


def _winner_cell(point: Point) -> Cell:
    if not point.summary:
        return Cell(text="n/a")
    best = point.favourite(COMPARED)
    leads = {name: estimate(point.lead(best, name)) for name in COMPARED if name != best}
    tied = [name for name, lead in leads.items() if lead.low <= 0 and not math.isnan(lead.value)]
    return Cell(text="\n".join([NAMES[best], *(f"≈ {NAMES[name]}" for name in tied)]))


def teachers(points: Points) -> Iterator[Finding]:
    seeds = points.tried("seed")
    for same in zip(*(_corner_claims(points, seed=seed) for seed in seeds), strict=True):
        yield joined(
            same[0].says,
            (
                part.model_copy(update={"what": f"teacher {seed}, {part.what}"})
                for seed, each in zip(seeds, same, strict=True)
                for part in each.checks
            ),
        )
    titles = {f"Teacher {seed}": seed for seed in seeds}
    at = points.by("seed", "model_similarity", "input_shift")
    yield cells(
        "gains",
        "Points that the best federated method gains over Separate, in brackets where the interval "
        "holds 0.",
        points.axis("model_similarity"),
        points.axis("input_shift"),
        titles,
        lambda title, value, by: gain_cell(best_gain(at(titles[title], value, by))),
    )
