"""Which algorithm wins where, and where nothing beats the two simple choices."""

from collections.abc import Iterator

import numpy as np

from fedgauge.report.cells import Cell
from fedgauge.reproduction.claims import described, number
from fedgauge.reproduction.estimates import estimate
from fedgauge.reproduction.findings import Finding, Table, cells, gain_cell
from fedgauge.reproduction.points import Point, Points

_YARDSTICK = "fedavg_long"
_REACH = 8.0


def _contenders(point: Point) -> tuple[str, ...]:
    entries = point.summary.get("algorithms", {})
    return tuple(name for name, entry in entries.items() if entry["role"] != "reference")


def _winner(point: Point) -> str:
    return str(point.summary.get("winner") or point.favourite(_contenders(point)))


def _winner_cell(point: Point) -> Cell:
    if not point.summary or np.isnan(point.lead("separate", _YARDSTICK)).all():
        return Cell(text="n/a")
    winner = _winner(point)
    beats = [estimate(point.lead(winner, simple)).low > 0 for simple in ("separate", _YARDSTICK)]
    if not beats[0]:
        finding = "Training alone\nis not beaten"
    else:
        finding = "Another method\ndoes better" if beats[1] else "Fine-tuned FedAvg\nis not beaten"
    return Cell(text=f"{finding}\n\nBest: {winner}")


def winners(points: Points) -> Iterator[Finding]:
    axes = points.axis("model_similarity"), points.axis("input_shift")
    at = points.by("model_similarity", "input_shift")
    places = {f"{value:g}\n{by:g}": at(value, by) for value in axes[0][1] for by in axes[1][1]}
    won = {place: (point, _winner(point)) for place, point in places.items() if point.summary}
    rivals = {"training alone": "separate", _YARDSTICK: _YARDSTICK, "fedavg": "fedavg"}
    yield Table(
        caption="The winner on validation rows, its test accuracy, and its lead in points.",
        headings=["Similarity, shift", "Winner", "Accuracy", *(f"Over {name}" for name in rivals)],
        rows=[
            [
                place.replace("\n", ", "),
                winner,
                number(estimate(point.personal(winner)).value, "%") + "%",
                *(
                    "" if rival == winner else described(point.lead(winner, rival))
                    for rival in rivals.values()
                ),
            ]
            for place, (point, winner) in won.items()
        ],
    )
    yield cells(
        "winners",
        "A choice is beaten if the interval of the winner's lead over it lies above 0.",
        *axes,
        [""],
        lambda _, value, by: _winner_cell(at(value, by)),
    )

    def mean_lead(name: str) -> float:
        leads = [estimate(point.lead(name, _YARDSTICK)).value for point in places.values()]
        return float(np.nan_to_num(np.mean(leads), nan=-np.inf))

    names = dict.fromkeys(name for point in points for name in _contenders(point))
    ranked = sorted((name for name in names if name != _YARDSTICK), key=mean_lead, reverse=True)
    yield cells(
        "leads",
        f"Each algorithm's lead over {_YARDSTICK} in points, in brackets where the interval holds "
        "0. The best on average is at the top.",
        ("Model similarity, and input shift below it", list(places)),
        ("", ranked),
        [""],
        lambda _, place, name: gain_cell(places[place].lead(name, _YARDSTICK)),
        _REACH,
        names={},
    )
