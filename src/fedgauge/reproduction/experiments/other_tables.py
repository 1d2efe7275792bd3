"""Published results from outside the two papers, as checks on the implementation."""

from itertools import product

import numpy as np

from fedgauge._words import counted
from fedgauge.data.split import Array
from fedgauge.reproduction.claims import LONGER, MORE, Measured, about, claim, described
from fedgauge.reproduction.estimates import Waits, first_time
from fedgauge.reproduction.findings import NAMES, Found, Table, curves
from fedgauge.reproduction.points import Point, Points

_MCMAHAN = {"iid": 87, "shards": 664}
_SCAFFOLD = {
    "sgd": {1.0: ("317", "317"), 0.9: ("365", "365"), 0.0: ("416", "416")},
    "scaffold": {1.0: ("77", "152"), 0.9: ("62", "20"), 0.0: ("60", "10")},
    "fedavg": {1.0: ("258", "428"), 0.9: ("74", "34"), 0.0: ("83", "10")},
    "fedprox": {1.0: ("1,000+", "1,000+"), 0.9: ("979", "794"), 0.0: ("459", "351")},
}
"""Rounds to 50% by sorted share, with 1 and with 5 epochs."""
_EPOCHS = (1, 5)


def _rounds_to(percent: float, point: Point, algorithm: str) -> Waits:
    rounds, scores = point.curve(algorithm, "global_test")
    return first_time(rounds, scores >= percent)


def mcmahan(points: Points) -> Found:
    point = points.at()
    published = _MCMAHAN["iid" if point.settings.get("data.partition") == "iid" else "shards"]
    wait = {"first evaluated round": _rounds_to(97, point, "fedavg").typical()}
    yield claim(f"FedAvg reaches 97% in {published} rounds.", about(published), wait, "rounds")
    panels = {"": point.curves(["fedavg"], "global_test")}
    yield curves("accuracy", "The global model on the published test images.", panels)


def scaffold(points: Points) -> Found:
    at = points.by("sorted_share", "local_epochs")

    def wait(name: str, share: float, epochs: int) -> Waits:
        return _rounds_to(50, at(share, epochs), name)

    def title(share: float, epochs: int) -> str:
        return f"{1 - share:.0%} similar, {counted(epochs, 'epoch')}"

    def ratios(name: str, than: str, *shares: float) -> Measured:
        places = product(shares, _EPOCHS)
        return {title(*where): wait(name, *where).over(wait(than, *where)) for where in places}

    def by_epochs(share: float, epochs: int, than: int) -> Measured:
        both = ("fedavg", "scaffold")
        return {NAMES[n]: wait(n, share, epochs).over(wait(n, share, than)) for n in both}

    everywhere = (1.0, 0.9, 0.0)
    for says, found in {
        "SGD needs more rounds than SCAFFOLD.": ratios("sgd", "scaffold", *everywhere),
        "So does FedAvg, if clients differ.": ratios("fedavg", "scaffold", 1.0, 0.9),
        "FedProx needs more than FedAvg.": ratios("fedprox", "fedavg", 0.9, 0.0),
    }.items():
        yield claim(says, LONGER, found, "times")
    says = "With i.i.d. clients, FedAvg and SCAFFOLD need about as many."
    yield claim(says, about(1), ratios("fedavg", "scaffold", 0), "times")
    says = "With i.i.d. clients, one epoch needs more rounds than five."
    yield claim(says, LONGER, by_epochs(0, 1, than=5), "times")
    says = "With fully sorted clients, five epochs need more rounds than one."
    yield claim(says, LONGER, by_epochs(1, 5, than=1), "times")

    def cell(name: str, share: float, epochs: int) -> str:
        waits = wait(name, share, epochs)
        rounds = waits.typical().value
        found = "n/a" if np.isnan(rounds) else f"{rounds:.0f}{'+' * any(waits.is_cut)}"
        return f"{found} ({_SCAFFOLD[name][share][_EPOCHS.index(epochs)]})"

    yield Table(
        caption="Rounds to 50%, the paper's in brackets. A + means that a run ended before that.",
        headings=["", *(NAMES[name] for name in _SCAFFOLD)],
        rows=[
            [title(*where), *(cell(name, *where) for name in _SCAFFOLD)]
            for where in product(everywhere, _EPOCHS)
        ],
    )
    drawn = ("fedavg", "fedprox", "scaffold", "sgd")
    panels = {
        title(share, epochs): at(share, epochs).curves(drawn, "global_test")
        for epochs, share in product(_EPOCHS, everywhere)
    }
    yield curves("accuracy", "The global models.", panels)


def pfedme(points: Points) -> Found:
    models = {"Linear": points.at(kind="linear"), "One hidden layer": points.at(kind="mlp")}

    def pooled(point: Point, name: str, model: str) -> Array:
        """Over all test rows together, as the authors score."""
        rows, scores = point.values(name, "test_rows"), point.values(name, f"{model}_test")
        return np.asarray(100 * (rows * scores).sum(axis=1) / rows.sum(axis=1))[:, None]

    for rival, whose in (("fedavg", "FedAvg's"), ("pfedme", "its own")):
        leads = {
            title: pooled(point, "pfedme", "personal") - pooled(point, rival, "global")
            for title, point in models.items()
        }
        yield claim(f"pFedMe's personal models beat {whose} global model.", MORE, leads)
    rows = {
        "FedAvg, global": ("fedavg", "global"),
        "pFedMe, global": ("pfedme", "global"),
        "pFedMe, personal": ("pfedme", "personal"),
        "FedAvg, fine-tuned": ("fedavg", "personal"),
        "Training alone": ("separate", "personal"),
    }
    yield Table(
        caption="Accuracy over all test rows, with intervals over seeds alone.",
        headings=["", *models],
        rows=[
            [title, *(described(pooled(point, *which), "%") for point in models.values())]
            for title, which in rows.items()
        ],
    )
    del rows["Training alone"]
    panels = {
        title: {label: point.curve(name, f"{model}_test") for label, (name, model) in rows.items()}
        for title, point in models.items()
    }
    caption = "Means over clients, which weight small clients more than the table does."
    yield curves("accuracy", caption, panels)
