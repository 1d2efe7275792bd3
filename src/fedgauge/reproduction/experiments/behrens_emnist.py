"""Behrens's EMNIST experiment (Figure 14)."""

import math

from fedgauge.data.split import Array
from fedgauge.report.cells import Cell
from fedgauge.reproduction.claims import ALIKE, MORE, NO_LESS, claim
from fedgauge.reproduction.experiments.behrens_dials import FEDERATED, best_gain
from fedgauge.reproduction.findings import BRACKETS, Found, curves, gain_cell, point_map, score_cell
from fedgauge.reproduction.points import Point, Points


def _row(points: Points, share: float) -> dict[str, Point]:
    row = points.along("model_similarity", sorted_share=share)
    return {f"similarity {value:g}": point for value, point in row.items()}


def _scaffold_leads(points: Points, share: float) -> dict[str, Array]:
    return {what: point.lead("scaffold", "fedavg") for what, point in _row(points, share).items()}


def grid(points: Points) -> Found:
    shares = {f"sorted share {share:g}": share for share in points.tried("sorted_share")}
    at = points.by("model_similarity", "sorted_share")

    def alone(similarity: float, share: float) -> Array:
        return at(similarity, share).personal("separate")

    change = {what: alone(1, share) - alone(0, share) for what, share in shares.items()}
    yield claim("Shuffling labels makes no difference to training alone.", ALIKE, change)
    says = "With fully sorted rows, training alone scores very high."
    yield claim(says, (90, math.inf), {"similarity 1": alone(1, 1)}, "%")
    shuffled = {what: at(0, share) for what, share in shares.items() if share < 1}
    for says, row in (
        ("It then beats federation.", _row(points, 1)),
        ("With fully shuffled labels, it does too.", shuffled),
    ):
        yield claim(says, MORE, {what: -best_gain(row[what], "separate") for what in row})
    none, half, full = (_scaffold_leads(points, share) for share in (0, 0.5, 1))
    yield claim("With i.i.d. inputs, SCAFFOLD scores as FedAvg does.", ALIKE, none)
    yield claim("With half the rows sorted, SCAFFOLD beats FedAvg.", MORE, half)
    yield claim("With fully sorted rows, SCAFFOLD at least matches FedAvg.", NO_LESS, full)
    growth = {f"{what}, at 0.5 − at 0": half[what] - none[what] for what in half}
    yield claim("SCAFFOLD's lead over FedAvg grows with the sorted share.", MORE, growth)
    if 0.8 in shares.values():
        yield from sorted_row(points)
    caption = "As Figure 14a: test accuracy of training alone, in percent."
    yield point_map("alone", caption, points, "sorted_share", _alone_cell)
    caption = f"As Figure 14b to d: points gained over training alone, {BRACKETS}"
    yield point_map("gains", caption, points, "sorted_share", _gain_cell, FEDERATED)


def _alone_cell(point: Point, _title: str) -> Cell:
    return score_cell(point, "separate")


def _gain_cell(point: Point, name: str) -> Cell:
    return gain_cell(point.lead(name, "separate"))


def sorted_row(points: Points) -> Found:
    row, leads = _row(points, 0.8), _scaffold_leads(points, 0.8)
    yield claim("At a sorted share of 0.8, SCAFFOLD beats FedAvg.", MORE, leads)
    yield claim("It does so by almost 40 points, at every similarity.", (30, 45), leads)
    for model in ("personal", "global"):
        panels = {what.capitalize(): row[what].curves(FEDERATED, f"{model}_test") for what in row}
        yield curves(model, f"The {model} models at a sorted share of 0.8.", panels, model)
