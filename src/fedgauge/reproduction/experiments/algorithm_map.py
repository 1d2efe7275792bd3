"""Which algorithm wins where, and where nothing beats the two simple choices."""

import numpy as np

from fedgauge.report.cells import Cell
from fedgauge.reproduction.claims import described, number
from fedgauge.reproduction.estimates import estimate
from fedgauge.reproduction.findings import BRACKETS, Found, Table, cells, gain_cell, point_map
from fedgauge.reproduction.points import Point, Points

_YARDSTICK = "fedavg_long"
_RIVALS = {"training alone": "separate", _YARDSTICK: _YARDSTICK, "fedavg": "fedavg"}
_REACH = 8.0


def _contenders(point: Point) -> tuple[str, ...]:
    entries = point.summary.get("algorithms", {})
    return tuple(name for name, entry in entries.items() if entry["role"] != "reference")


def _winner(point: Point) -> str:
    return str(point.summary.get("winner") or point.favourite(_contenders(point)))


def _winner_cell(point: Point, _title: str) -> Cell:
    if not point.summary or np.isnan(point.lead("separate", _YARDSTICK)).all():
        return Cell(text="n/a")
    winner = _winner(point)
    beats = [estimate(point.lead(winner, simple)).low > 0 for simple in ("separate", _YARDSTICK)]
    if not beats[0]:
        finding = "Training alone\nis not beaten"
    else:
        finding = "Another method\ndoes better" if beats[1] else "Fine-tuned FedAvg\nis not beaten"
    return Cell(text=f"{finding}\n\nBest: {winner}")


def _row(place: str, point: Point) -> list[str]:
    winner = _winner(point)
    accuracy = number(estimate(point.personal(winner)).value, "%") + "%"
    leads = ("" if r == winner else described(point.lead(winner, r)) for r in _RIVALS.values())
    return [place.replace("\n", ", "), winner, accuracy, *leads]


def winners(points: Points) -> Found:
    places = {
        f"{value:g}\n{by:g}": point
        for value in points.tried("model_similarity")
        for by, point in points.along("input_shift", model_similarity=value).items()
    }
    yield Table(
        caption="The winner on validation rows, its test accuracy, and its lead in points.",
        headings=["Similarity, shift", "Winner", "Accuracy", *(f"Over {name}" for name in _RIVALS)],
        rows=[_row(place, point) for place, point in places.items() if point.summary],
    )
    caption = "A choice is beaten if the interval of the winner's lead over it lies above 0."
    yield point_map("winners", caption, points, "input_shift", _winner_cell)

    def mean_lead(name: str) -> float:
        leads = [estimate(point.lead(name, _YARDSTICK)).value for point in places.values()]
        return float(np.nan_to_num(np.mean(leads), nan=-np.inf))

    names = dict.fromkeys(name for point in points for name in _contenders(point))
    ranked = sorted((name for name in names if name != _YARDSTICK), key=mean_lead, reverse=True)
    yield cells(
        "leads",
        f"Each algorithm's lead over {_YARDSTICK} in points, {BRACKETS} "
        "The best on average is at the top.",
        ("Model similarity, and input shift below it", list(places)),
        ("", ranked),
        [""],
        lambda _, place, name: gain_cell(places[place].lead(name, _YARDSTICK)),
        _REACH,
        names={},
    )
