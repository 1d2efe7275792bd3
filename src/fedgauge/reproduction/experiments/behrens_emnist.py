"""Behrens's EMNIST experiment (Figure 14)."""

import math
from collections.abc import Iterator

from fedgauge.reproduction.claims import ALIKE, MORE, NO_LESS, claim
from fedgauge.reproduction.experiments.behrens_dials import ACCURACY, FEDERATED, best_gain
from fedgauge.reproduction.findings import Finding, cells, curves, gain_cell, score_cell
from fedgauge.reproduction.points import Point, Points


def grid(points: Points) -> Iterator[Finding]:
    similarities, shares = points.tried("model_similarity"), points.tried("sorted_share")

    def at(value: float, share: float) -> Point:
        return points.at(model_similarity=value, sorted_share=share)

    def row(share: float) -> dict[str, Point]:
        return {f"similarity {value:g}": at(value, share) for value in similarities}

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
        {what: -best_gain(p, "separate") for what, p in row(1).items()},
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
    yield claim(
        "With i.i.d. inputs, SCAFFOLD scores as FedAvg does.",
        ALIKE,
        {what: point.lead("scaffold", "fedavg") for what, point in row(0).items()},
    )
    yield claim(
        "With half the rows sorted, SCAFFOLD beats FedAvg.",
        MORE,
        {what: point.lead("scaffold", "fedavg") for what, point in row(0.5).items()},
    )
    yield claim(
        "With fully sorted rows, SCAFFOLD at least matches FedAvg.",
        NO_LESS,
        {what: point.lead("scaffold", "fedavg") for what, point in row(1).items()},
    )
    yield claim(
        "SCAFFOLD's lead over FedAvg grows with the sorted share.",
        MORE,
        {
            f"similarity {value:g}, at 0.5 − at 0": at(value, 0.5).lead("scaffold", "fedavg")
            - at(value, 0).lead("scaffold", "fedavg")
            for value in similarities
        },
    )
    if 0.8 in shares:
        yield from sorted_row(points)
    axes = ("Model similarity", similarities), ("Sorted share", shares)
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
    row = {
        f"similarity {value:g}": points.at(model_similarity=value, sorted_share=0.8)
        for value in points.tried("model_similarity")
    }
    leads = {what: point.lead("scaffold", "fedavg") for what, point in row.items()}
    yield claim("At a sorted share of 0.8, SCAFFOLD beats FedAvg.", MORE, leads)
    yield claim("It does so by almost 40 points, at every similarity.", (30, 45), leads)
    for model, measure in (("personal", ACCURACY), ("global", "Global test accuracy (%)")):
        yield curves(
            model,
            f"The {model} models at a sorted share of 0.8.",
            measure,
            {
                what.capitalize(): {name: point.curve(name, f"{model}_test") for name in FEDERATED}
                for what, point in row.items()
            },
        )
