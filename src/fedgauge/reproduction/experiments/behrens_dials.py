"""Behrens's teacher experiments on model similarity and input shift (Figures 4 to 7, Table 1)."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fedgauge.data.split import Array
from fedgauge.reproduction.claims import (
    ALIKE,
    LONGER,
    MORE,
    NO_LESS,
    NO_MORE,
    Claim,
    about,
    check,
    claim,
    joined,
    number,
)
from fedgauge.reproduction.estimates import Estimate, Waits, estimate, first_time
from fedgauge.reproduction.findings import (
    NAMES,
    Cell,
    Finding,
    Table,
    cells,
    curves,
    gain_cell,
    score_cell,
)
from fedgauge.reproduction.points import Point, Points

FEDERATED = ("fedavg", "fedprox", "scaffold")
SEPARATE = "separate_matched"
COMPARED = (*FEDERATED, SEPARATE)
ACCURACY = "Personal test accuracy (%)"

_OVERTAKING = {0.95: 40, 0.85: 70, 0.75: 110}
_NORMS = {
    "fedprox": (205.59, 221.87, 252.35),
    "fedavg": (214.95, 226.88, 259.36),
    "scaffold": (237.59, 251.94, 269.77),
}
_SIMILARITIES = (0.75, 0.85, 0.95)


def overtaking(point: Point) -> Waits:
    """The first of three evaluations in a row at which the best federated method leads."""
    rounds, federated = point.curve(point.favourite(FEDERATED), "personal_test")
    own_rounds, alone = point.curve(SEPARATE, "personal_test")
    if not len(rounds) or not np.array_equal(rounds, own_rounds):
        return first_time(rounds[:0], federated)
    ahead = np.pad(federated > alone, ((0, 0), (0, 2)), mode="edge")
    return first_time(rounds, ahead[:, :-2] & ahead[:, 1:-1] & ahead[:, 2:])


def similarity(points: Points) -> Iterator[Finding]:
    at = {value: points.at(model_similarity=value) for value in _SIMILARITIES}
    low, high = at[0.75], at[0.95]
    yield claim(
        "At similarity 0.95, federated training beats Separate.",
        MORE,
        {f"{NAMES[name]} − Separate": high.lead(name, SEPARATE) for name in FEDERATED},
    )
    yield claim(
        "Separate scores the same at every similarity.",
        ALIKE,
        {"at 0.95 − at 0.75": high.personal(SEPARATE) - low.personal(SEPARATE)},
    )
    yield joined(
        "Federation overtakes Separate after about 40, 70 and 110 rounds.",
        (
            check(f"at {value}", overtaking(at[value]).typical(), about(rounds), "rounds")
            for value, rounds in _OVERTAKING.items()
        ),
    )
    yield claim(
        "The less similar the models, the longer Separate leads.",
        LONGER,
        {"at 0.75 over at 0.95": overtaking(low).over(overtaking(high))},
        "times",
    )
    yield claim(
        "At 0.95, SCAFFOLD beats FedAvg and FedProx.",
        MORE,
        {f"SCAFFOLD − {NAMES[name]}": high.lead("scaffold", name) for name in FEDERATED[:2]},
    )
    yield claim(
        "SCAFFOLD loses more than FedAvg as similarity falls.",
        MORE,
        {
            "its lead at 0.95 − at 0.75": high.lead("scaffold", "fedavg")
            - low.lead("scaffold", "fedavg")
        },
    )
    yield claim(
        "At 0.75, SCAFFOLD does not beat Separate.",
        NO_MORE,
        {"SCAFFOLD − Separate": low.lead("scaffold", SEPARATE)},
    )
    yield claim(
        "At 0.75, FedAvg and FedProx do.",
        MORE,
        {f"{NAMES[name]} − Separate": low.lead(name, SEPARATE) for name in FEDERATED[:2]},
    )
    yield from _norms(at)
    yield curves(
        "similarity",
        "As Figure 4. Separate is the paper's, which trains only when sampled.",
        ACCURACY,
        {
            f"Similarity {value:g}": {
                name: points.at(model_similarity=value).curve(name, "personal_test")
                for name in COMPARED
            }
            for value in points.tried("model_similarity")
        },
    )


def _norms(at: dict[float, Point]) -> Iterator[Finding]:
    def squared(name: str, value: float) -> Array:
        return at[value].values(name, "personal_norm") ** 2

    for larger, smaller in (("scaffold", "fedavg"), ("fedavg", "fedprox")):
        yield claim(
            f"{NAMES[larger]}'s personal models have larger norms than {NAMES[smaller]}'s.",
            MORE,
            {f"at {value}": squared(larger, value) - squared(smaller, value) for value in at},
            "norm",
        )
    yield claim(
        "Norms are larger at 0.95 than at 0.75.",
        MORE,
        {NAMES[name]: squared(name, 0.95) - squared(name, 0.75) for name in FEDERATED},
        "norm",
    )
    yield Table(
        caption="Squared norms of the personal models, with those of Table 1 in brackets.",
        headings=["Similarity", *map(str, at)],
        rows=[
            [
                NAMES[name],
                *(
                    f"{number(estimate(squared(name, value)).value, 'rounds')} ({paper:.0f})"
                    for value, paper in zip(at, published, strict=True)
                ),
            ]
            for name, published in _NORMS.items()
        ],
    )


def shift(points: Points) -> Iterator[Finding]:
    readings = {"variance": "as a variance", "std": "as a standard deviation"}

    def at(reading: str, value: float) -> Point:
        return points.at(input_shift_as=reading, input_shift=value)

    for reading, words in readings.items():
        near, far = at(reading, 0), at(reading, 10)
        yield claim(
            f"Shift {words}: it makes training alone easier.",
            MORE,
            {"Separate at 10 − at 0": far.personal(SEPARATE) - near.personal(SEPARATE)},
        )
        yield claim(
            f"Shift {words}: at 10, the choice of algorithm hardly matters.",
            ALIKE,
            {f"{NAMES[name]} − FedAvg": far.lead(name, "fedavg") for name in FEDERATED[1:]},
        )
        best = {"the best − Separate": far.lead(far.favourite(FEDERATED), SEPARATE)}
        yield claim(f"Shift {words}: at 10, federation at least matches Separate.", NO_LESS, best)
        yield claim(f"Shift {words}: at 10, it no longer helps (the caption).", NO_MORE, best)
    yield cells(
        "shift",
        "As Figure 5: personal test accuracy in percent after the last round.",
        ("Input shift", points.tried("input_shift")),
        ("", [NAMES[name] for name in COMPARED]),
        [words.capitalize() for words in readings.values()],
        lambda title, value, name: score_cell(
            at("variance" if "variance" in title else "std", value).personal(_LABELS[name])
        ),
    )


_LABELS = {name: label for label, name in NAMES.items()}


def _corner_claims(points: Points, **fixed: Any) -> Iterator[Claim]:
    """Each rests on one quantity at the grid's corners, so that teachers can be compared."""
    similar, shifted, dissimilar, both = (
        points.at(model_similarity=value, input_shift=by, **fixed)
        for value in (0.95, 0.75)
        for by in (0, 10)
    )

    def mean_lead(name: str, over: str, *where: Point) -> Array:
        total: Array = sum((point.lead(name, over) for point in where), np.zeros(1))
        return total / len(where)

    yield claim(
        "With similar models and inputs, SCAFFOLD is best.",
        MORE,
        {"SCAFFOLD − FedAvg at (0.95, 0)": similar.lead("scaffold", "fedavg")},
    )
    yield claim(
        "With much input shift, FedAvg beats SCAFFOLD.",
        MORE,
        {"mean of (0.95, 10) and (0.75, 10)": mean_lead("fedavg", "scaffold", shifted, both)},
    )
    yield claim(
        "With dissimilar models, SCAFFOLD does not beat Separate.",
        NO_MORE,
        {"mean of (0.75, 0) and (0.75, 10)": mean_lead("scaffold", SEPARATE, dissimilar, both)},
    )
    yield claim(
        "With dissimilar models and the same inputs, FedAvg does.",
        MORE,
        {"FedAvg − Separate at (0.75, 0)": dissimilar.lead("fedavg", SEPARATE)},
    )
    yield claim(
        "If both differ, federation no longer helps.",
        NO_MORE,
        {"the best − Separate at (0.75, 10)": both.lead(both.favourite(FEDERATED), SEPARATE)},
    )
    yield claim(
        "FedProx scores as FedAvg does.",
        ALIKE,
        {"mean of the four": mean_lead("fedprox", "fedavg", similar, shifted, dissimilar, both)},
    )
    easier = [
        far.personal(SEPARATE) - near.personal(SEPARATE)
        for near, far in ((similar, shifted), (dissimilar, both))
    ]
    yield claim(
        "Input shift makes each client's task easier.",
        MORE,
        {"Separate at 10 − at 0": (easier[0] + easier[1]) / 2},
    )


def grid(points: Points) -> Iterator[Finding]:
    yield from _corner_claims(points)

    def clear_gains(name: str) -> int:
        return sum(estimate(point.lead(name, SEPARATE)).low > 0 for point in points)

    yield claim(
        "FedAvg beats Separate at more points than SCAFFOLD does.",
        MORE,
        {
            f"{clear_gains('fedavg')} against {clear_gains('scaffold')}": Estimate.exact(
                clear_gains("fedavg") - clear_gains("scaffold")
            )
        },
        "count",
    )
    across = ("Model similarity", points.tried("model_similarity"))
    down = ("Input shift", points.tried("input_shift"))

    def at(value: float, by: float) -> Point:
        return points.at(model_similarity=value, input_shift=by)

    def gain(name: str, value: float, by: float) -> Cell:
        point = at(value, by)
        if name in FEDERATED:
            return gain_cell(point.lead(name, SEPARATE))
        return gain_cell(point.lead(point.favourite(FEDERATED), "separate"))

    yield cells(
        "gains",
        "As Figure 6: points gained over Separate, in brackets where the interval holds 0. The "
        "last panel has the best federated method against the longer training alone.",
        across,
        down,
        [*FEDERATED, "The best over Alone"],
        gain,
    )
    yield cells(
        "winners",
        "As Figure 6d: the best on validation rows, and those that test rows do not show to be "
        "worse.",
        across,
        down,
        [""],
        lambda _, value, by: winner_cell(at(value, by), COMPARED),
    )
    yield cells(
        "accuracy",
        "As Figure 7: personal test accuracy in percent.",
        across,
        down,
        COMPARED,
        lambda name, value, by: score_cell(at(value, by).personal(name)),
    )


def winner_cell(point: Point, rivals: tuple[str, ...]) -> Cell:
    if not point.summary:
        return Cell(text="n/a")
    best = point.favourite(rivals)
    tied = [name for name in rivals if name != best and estimate(point.lead(best, name)).low <= 0]
    return Cell(text="\n".join([NAMES[best], *(f"≈ {NAMES[name]}" for name in tied)]))


def teachers(points: Points) -> Iterator[Finding]:
    seeds = points.tried("seed")
    for same in zip(*(_corner_claims(points, seed=seed) for seed in seeds), strict=True):
        yield joined(
            same[0].says,
            (
                each.checks[0].model_copy(update={"what": f"teacher {seed}"})
                for seed, each in zip(seeds, same, strict=True)
            ),
        )

    def gain(title: str, value: float, by: float) -> Cell:
        seed = int(title.removeprefix("Teacher "))
        point = points.at(seed=seed, model_similarity=value, input_shift=by)
        return gain_cell(point.lead(point.favourite(FEDERATED), SEPARATE))

    yield cells(
        "gains",
        "Points that the best federated method gains over Separate, in brackets where the interval "
        "holds 0.",
        ("Model similarity", points.tried("model_similarity")),
        ("Input shift", points.tried("input_shift")),
        [f"Teacher {seed}" for seed in seeds],
        gain,
    )
