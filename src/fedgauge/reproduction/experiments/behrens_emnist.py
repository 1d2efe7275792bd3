"""Behrens's EMNIST experiment (Figure 14)."""

import math
from collections.abc import Iterator

from fedgauge.data.split import Array
from fedgauge.reproduction.claims import ALIKE, MORE, NO_LESS, claim
from fedgauge.reproduction.experiments.behrens_dials import ACCURACY, FEDERATED, best_gain
from fedgauge.reproduction.findings import Finding, cells, curves, gain_cell, score_cell
from fedgauge.reproduction.points import Point, Points


def _row(points: Points, share: float) -> dict[str, Point]:
    at = points.by("model_similarity", "sorted_share")
    return {f"similarity {value:g}": at(value, share) for value in points.tried("model_similarity")}


def _scaffold_leads(points: Points, share: float) -> dict[str, Array]:
    return {what: point.lead("scaffold", "fedavg") for what, point in _row(points, share).items()}


def grid(points: Points) -> Iterator[Finding]:
    shares = points.tried("sorted_share")
    at = points.by("model_similarity", "sorted_share")
    yield claim(
        "Shuffling labels makes no difference to training alone.",
        ALIKE,
        {
            f"sorted share {share:g}": at(1, share).personal("separate")
            - at(0, share).personal("separate")
            for share in shares
        },
    )
    yield claim(
        "With fully sorted rows, training alone scores very high.",
        (90, math.inf),
        {"similarity 1": at(1, 1).personal("separate")},
        "%",
    )
    yield claim(
        "It then beats federation.",
        MORE,
        {what: -best_gain(point, "separate") for what, point in _row(points, 1).items()},
    )
    yield claim(
        "With fully shuffled labels, it does too.",
        MORE,
        {
            f"sorted share {share:g}": -best_gain(at(0, share), "separate")
            for share in shares
            if share < 1
        },
    )
    for says, claimed, share in (
        ("With i.i.d. inputs, SCAFFOLD scores as FedAvg does.", ALIKE, 0),
        ("With half the rows sorted, SCAFFOLD beats FedAvg.", MORE, 0.5),
        ("With fully sorted rows, SCAFFOLD at least matches FedAvg.", NO_LESS, 1),
    ):
        yield claim(says, claimed, _scaffold_leads(points, share))
    half, none = _scaffold_leads(points, 0.5), _scaffold_leads(points, 0)
    yield claim(
        "SCAFFOLD's lead over FedAvg grows with the sorted share.",
        MORE,
        {f"{what}, at 0.5 − at 0": half[what] - none[what] for what in half},
    )
    if 0.8 in shares:
        yield from sorted_row(points)
    axes = points.axis("model_similarity"), points.axis("sorted_share")
    yield cells(
        "alone",
        "As Figure 14a: test accuracy of training alone, in percent.",
        *axes,
        [""],
        lambda _, value, share: score_cell(at(value, share).personal("separate")),
    )
    yield cells(
        "gains",
        "As Figure 14b to d: points gained over training alone, in brackets where the interval "
        "holds 0.",
        *axes,
        FEDERATED,
        lambda name, value, share: gain_cell(at(value, share).lead(name, "separate")),
    )


def sorted_row(points: Points) -> Iterator[Finding]:
    leads = _scaffold_leads(points, 0.8)
    yield claim("At a sorted share of 0.8, SCAFFOLD beats FedAvg.", MORE, leads)
    yield claim("It does so by almost 40 points, at every similarity.", (30, 45), leads)
    for model, measure in (("personal", ACCURACY), ("global", "Global test accuracy (%)")):
        yield curves(
            model,
            f"The {model} models at a sorted share of 0.8.",
            measure,
            {
                what.capitalize(): point.curves(FEDERATED, f"{model}_test")
                for what, point in _row(points, 0.8).items()
            },
        )
