"""Published results from outside the two papers, as checks on the implementation."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from fedgauge._words import counted
from fedgauge.data.split import Array
from fedgauge.reproduction.claims import LONGER, MORE, about, claim, described
from fedgauge.reproduction.estimates import Waits, first_time
from fedgauge.reproduction.findings import NAMES, Finding, Table, curves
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


def mcmahan(points: Points) -> Iterator[Finding]:
    point = points.at()
    published = _MCMAHAN["iid" if point.settings.get("data.partition") == "iid" else "shards"]
    yield claim(
        f"FedAvg reaches 97% in {published} rounds.",
        about(published),
        {"first evaluated round": _rounds_to(97, point, "fedavg").typical()},
        "rounds",
    )
    yield curves(
        "accuracy",
        "The global model on the published test images.",
        "Test accuracy (%)",
        {"": {"fedavg": point.curve("fedavg", "global_test")}},
    )


def scaffold(points: Points) -> Iterator[Finding]:
    at = points.by("sorted_share", "local_epochs")

    def wait(name: str, share: float, epochs: int) -> Waits:
        return _rounds_to(50, at(share, epochs), name)

    def title(share: float, epochs: int) -> str:
        return f"{1 - share:.0%} similar, {counted(epochs, 'epoch')}"

    def slower(says: str, name: str, than: str, shares: tuple[float, ...]) -> Finding:
        ratios = {
            title(*where): wait(name, *where).over(wait(than, *where))
            for where in product(shares, _EPOCHS)
        }
        return claim(says, LONGER, ratios, "times")

    everywhere = (1.0, 0.9, 0.0)
    yield slower("SGD needs more rounds than SCAFFOLD.", "sgd", "scaffold", everywhere)
    yield slower("So does FedAvg, if clients differ.", "fedavg", "scaffold", (1.0, 0.9))
    yield slower("FedProx needs more than FedAvg.", "fedprox", "fedavg", (0.9, 0.0))
    yield claim(
        "With i.i.d. clients, FedAvg and SCAFFOLD need about as many.",
        about(1),
        {title(0, n): wait("fedavg", 0, n).over(wait("scaffold", 0, n)) for n in _EPOCHS},
        "times",
    )
    both = ("fedavg", "scaffold")
    yield claim(
        "With i.i.d. clients, one epoch needs more rounds than five.",
        LONGER,
        {NAMES[name]: wait(name, 0, 1).over(wait(name, 0, 5)) for name in both},
        "times",
    )
    yield claim(
        "With fully sorted clients, five epochs need more rounds than one.",
        LONGER,
        {NAMES[name]: wait(name, 1, 5).over(wait(name, 1, 1)) for name in both},
        "times",
    )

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
    yield curves(
        "accuracy",
        "The global models.",
        "Test accuracy (%)",
        {
            title(share, epochs): at(share, epochs).curves(drawn, "global_test")
            for epochs, share in product(_EPOCHS, everywhere)
        },
    )


def pfedme(points: Points) -> Iterator[Finding]:
    models = {"Linear": points.at(kind="linear"), "One hidden layer": points.at(kind="mlp")}

    def pooled(point: Point, name: str, model: str) -> Array:
        """Over all test rows together, as the authors score."""
        rows, scores = point.values(name, "test_rows"), point.values(name, f"{model}_test")
        return np.asarray(100 * (rows * scores).sum(axis=1) / rows.sum(axis=1))[:, None]

    for rival, whose in (("fedavg", "FedAvg's"), ("pfedme", "its own")):
        yield claim(
            f"pFedMe's personal models beat {whose} global model.",
            MORE,
            {
                title: pooled(point, "pfedme", "personal") - pooled(point, rival, "global")
                for title, point in models.items()
            },
        )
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
    yield curves(
        "accuracy",
        "Means over clients, which weight small clients more than the table does.",
        "Test accuracy (%)",
        {
            title: {
                label: point.curve(name, f"{model}_test")
                for label, (name, model) in rows.items()
                if name != "separate"
            }
            for title, point in models.items()
        },
    )
