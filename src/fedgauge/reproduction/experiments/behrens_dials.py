"""Behrens's teacher experiments on model similarity and input shift (Figures 4 and 5, Table 1)."""

from collections.abc import Iterable
from functools import partial

import numpy as np

from fedgauge.data.split import Array
from fedgauge.reproduction.claims import ALIKE, LONGER, MORE, NO_LESS, NO_MORE, about, claim, number
from fedgauge.reproduction.estimates import Waits, estimate, first_time
from fedgauge.reproduction.findings import NAMES, Found, Table, cells, curves, score_cell
from fedgauge.reproduction.points import Point, Points

FEDERATED = ("fedavg", "fedprox", "scaffold")
SEPARATE = "separate_matched"
COMPARED = (*FEDERATED, SEPARATE)

_OVERTAKING = {0.95: 40, 0.85: 70, 0.75: 110}
_NORMS = {
    "fedprox": (205.59, 221.87, 252.35),
    "fedavg": (214.95, 226.88, 259.36),
    "scaffold": (237.59, 251.94, 269.77),
}
_SIMILARITIES = (0.75, 0.85, 0.95)


def best_gain(point: Point, over: str = SEPARATE) -> Array:
    """Of the federated method that validation rows choose."""
    return point.lead(point.favourite(FEDERATED), over)


def _gains(point: Point, names: Iterable[str] = FEDERATED) -> dict[str, Array]:
    return {f"{NAMES[name]} − Separate": point.lead(name, SEPARATE) for name in names}


def _overtaking(point: Point) -> Waits:
    """The first of three evaluations in a row at which the best federated method leads."""
    rounds, federated = point.curve(point.favourite(FEDERATED), "personal_test")
    own_rounds, alone = point.curve(SEPARATE, "personal_test")
    if not len(rounds) or not np.array_equal(rounds, own_rounds):
        return first_time(rounds[:0], federated)
    ahead = np.pad(federated > alone, ((0, 0), (0, 2)), mode="edge")
    return first_time(rounds, ahead[:, :-2] & ahead[:, 1:-1] & ahead[:, 2:])


def similarity(points: Points) -> Found:
    at = {value: points.at(model_similarity=value) for value in _SIMILARITIES}
    low, high = at[0.75], at[0.95]
    yield claim("At similarity 0.95, federated training beats Separate.", MORE, _gains(high))
    change = {"at 0.95 − at 0.75": high.personal(SEPARATE) - low.personal(SEPARATE)}
    yield claim("Separate scores the same at every similarity.", ALIKE, change)
    yield claim(
        "Federation overtakes Separate after about 40, 70 and 110 rounds.",
        [about(rounds) for rounds in _OVERTAKING.values()],
        {f"at {value}": _overtaking(at[value]).typical() for value in _OVERTAKING},
        "rounds",
    )
    delay = {"at 0.75 over at 0.95": _overtaking(low).over(_overtaking(high))}
    yield claim("The less similar the models, the longer Separate leads.", LONGER, delay, "times")
    leads = {f"SCAFFOLD − {NAMES[name]}": high.lead("scaffold", name) for name in FEDERATED[:2]}
    yield claim("At 0.95, SCAFFOLD beats FedAvg and FedProx.", MORE, leads)
    loss = high.lead("scaffold", "fedavg") - low.lead("scaffold", "fedavg")
    change = {"its lead at 0.95 − at 0.75": loss}
    yield claim("SCAFFOLD loses more than FedAvg as similarity falls.", MORE, change)
    yield claim("At 0.75, SCAFFOLD does not beat Separate.", NO_MORE, _gains(low, ["scaffold"]))
    yield claim("At 0.75, FedAvg and FedProx do.", MORE, _gains(low, FEDERATED[:2]))
    far = points.at(model_similarity=0.65)
    yield claim("Below 0.75, none does.", NO_MORE, {"the best − Separate at 0.65": best_gain(far)})
    yield from _norms(at)
    tried = points.along("model_similarity")
    panels = {f"Similarity {value:g}": point.curves(COMPARED) for value, point in tried.items()}
    caption = "As Figure 4. Separate is the paper's, which trains only when sampled."
    yield curves("similarity", caption, panels, "personal")


def _norms(at: dict[float, Point]) -> Found:
    def squared(name: str, value: float) -> Array:
        return at[value].values(name, "personal_norm") ** 2

    for larger, smaller in (("scaffold", "fedavg"), ("fedavg", "fedprox")):
        says = f"{NAMES[larger]}'s personal models have larger norms than {NAMES[smaller]}'s."
        excess = {f"at {value}": squared(larger, value) - squared(smaller, value) for value in at}
        yield claim(says, MORE, excess, "norm")
    growth = {NAMES[name]: squared(name, 0.95) - squared(name, 0.75) for name in FEDERATED}
    yield claim("Norms are larger at 0.95 than at 0.75.", MORE, growth, "norm")

    def cell(name: str, value: float, paper: float) -> str:
        return f"{number(estimate(squared(name, value)).value, 'rounds')} ({paper:.0f})"

    yield Table(
        caption="Squared norms of the personal models, with those of Table 1 in brackets.",
        headings=["Similarity", *map(str, at)],
        rows=[[NAMES[name], *map(partial(cell, name), at, _NORMS[name])] for name in _NORMS],
    )


def shift(points: Points) -> Found:
    readings = {"As a variance": "variance", "As a standard deviation": "std"}
    at = points.by("input_shift_as", "input_shift")
    for title, reading in readings.items():
        near, far, start = at(reading, 0), at(reading, 10), f"Shift {title.lower()}"
        ease = {"Separate at 10 − at 0": far.personal(SEPARATE) - near.personal(SEPARATE)}
        yield claim(f"{start}: it makes training alone easier.", MORE, ease)
        leads = {
            f"SCAFFOLD − FedAvg at {value:g}": at(reading, value).lead("scaffold", "fedavg")
            for value in filter(None, points.tried("input_shift"))
        }
        yield claim(f"{start}: with any, the choice of algorithm hardly matters.", ALIKE, leads)
        best = {"the best − Separate": best_gain(far)}
        yield claim(f"{start}: at 10, federation at least matches Separate.", NO_LESS, best)
        yield claim(f"{start}: at 10, it no longer helps.*", NO_MORE, best)
    yield cells(
        "shift",
        "As Figure 5: personal test accuracy in percent after the last round.",
        points.axis("input_shift"),
        ("", COMPARED),
        readings,
        lambda title, value, name: score_cell(at(readings[title], value), name),
    )
