"""Behrens's other teacher experiments (Figures 8, 9 and 11 to 13, and the central run)."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from fedgauge.data.split import Array
from fedgauge.reproduction.claims import (
    ALIKE,
    LONGER,
    MORE,
    NO_MORE,
    check,
    claim,
    described,
    joined,
)
from fedgauge.reproduction.estimates import ratio
from fedgauge.reproduction.experiments.behrens_dials import (
    ACCURACY,
    COMPARED,
    FEDERATED,
    SEPARATE,
    best_gain,
)
from fedgauge.reproduction.findings import NAMES, Finding, Table, cells, curves, gain_cell
from fedgauge.reproduction.points import Point, Points

_STEADY = (0.8, 1.25)
"""Ratios of a distance that count as no change."""


def unseen(points: Points) -> Iterator[Finding]:
    point = points.at()
    yield claim(
        "Separate beats federation for the training clients.",
        MORE,
        {"Separate − the best": -best_gain(point)},
    )
    yield claim(
        "Unseen clients do better from the global model than from scratch, in as many steps.",
        MORE,
        {NAMES[name]: point.lead(name, SEPARATE, group="unseen") for name in FEDERATED},
    )
    yield claim(
        "FedAvg and FedProx give them a better start than SCAFFOLD.",
        MORE,
        {NAMES[name]: point.lead(name, "scaffold", group="unseen") for name in FEDERATED[:2]},
    )
    groups = {"training": "Training clients", "unseen": "Unseen clients"}
    yield Table(
        caption="Personal test accuracy. Under Alone, unseen clients train as long as the others.",
        headings=["", *groups.values()],
        rows=[
            [NAMES[name], *(described(point.personal(name, group=group), "%") for group in groups)]
            for name in (*COMPARED, "separate")
        ],
    )
    yield curves(
        "unseen",
        "As Figure 8.",
        ACCURACY,
        {title: point.curves(COMPARED, group=group) for group, title in groups.items()},
    )


def epochs(points: Points) -> Iterator[Finding]:
    corners = {"Similar (0.95, 0)": 0.95, "Dissimilar (0.75, 10)": 0.75}
    at = points.by("model_similarity", "local_epochs")

    def scaffold_lead(count: int) -> Array:
        return at(0.95, count).lead("scaffold", "fedavg")

    yield claim(
        "With one epoch, the algorithms differ little.",
        ALIKE,
        {
            f"{NAMES[name]} − FedAvg at {value}": at(value, 1).lead(name, "fedavg")
            for value in corners.values()
            for name in FEDERATED[1:]
        },
    )
    yield claim(
        "With five, SCAFFOLD leads for similar models.",
        MORE,
        {"SCAFFOLD − FedAvg": scaffold_lead(5)},
    )
    yield claim(
        "With ten, that lead shrinks.", MORE, {"at 5 − at 10": scaffold_lead(5) - scaffold_lead(10)}
    )
    yield claim(
        "Dissimilar clients gain more from federation with more epochs.",
        MORE,
        {"gain at 10 − at 1": best_gain(at(0.75, 10)) - best_gain(at(0.75, 1))},
    )
    yield cells(
        "epochs",
        "For Figure 9: points gained over Separate, in brackets where the interval holds 0.",
        points.axis("local_epochs"),
        ("", FEDERATED),
        corners,
        lambda title, count, name: gain_cell(at(corners[title], count).lead(name, SEPARATE)),
    )


def labels(points: Points) -> Iterator[Finding]:
    ways = points.tried("label_sampling")

    def at(value: float) -> dict[str, Point]:
        return {way: points.at(model_similarity=value, label_sampling=way) for way in ways}

    def leads(value: float, scores: Callable[[Point, str], Array]) -> dict[str, Array]:
        return {
            f"{way}, SCAFFOLD − {NAMES[name]}": scores(point, "scaffold") - scores(point, name)
            for way, point in at(value).items()
            for name in FEDERATED[:2]
        }

    yield claim("At 0.95, SCAFFOLD has the best global model.", MORE, leads(0.95, Point.global_))
    yield claim("Its personal models are no better there.", NO_MORE, leads(0.95, Point.personal))
    yield claim("At 0.75, the global models are on a par.", ALIKE, leads(0.75, Point.global_))
    yield claim(
        "At 0.75, SCAFFOLD has the worst personal models.",
        (-math.inf, 0),
        leads(0.75, Point.personal),
    )
    for model in ("global", "personal"):
        yield curves(
            model,
            f"As Figure 11: the {model} models, by similarity and way of drawing rows.",
            f"{model.capitalize()} test accuracy (%)",
            {
                f"{value:g}, {way}": point.curves(COMPARED, f"{model}_test")
                for value in points.tried("model_similarity")
                for way, point in at(value).items()
            },
        )


def groups(points: Points) -> Iterator[Finding]:
    point = points.at()
    rounds = point.curve("fedavg", "personal_test")[0].tolist() or [0]
    early, middle = rounds[(len(rounds) - 1) // 10], rounds[(len(rounds) - 1) // 2]

    def hard_minus_easy(measure: Callable[..., Array], name: str) -> Array:
        """The groups are independent, so pairing them in any order gives a valid interval."""
        easy, hard = measure(name, named="easy"), measure(name, named="hard")
        count = min(easy.shape[1], hard.shape[1])
        return hard[:, :count] - easy[:, :count]

    def progress(name: str, named: str, since: int = early) -> Array:
        return point.personal(name, named=named) - point.personal(name, named=named, round=since)

    def distance(name: str, **where: Any) -> Array:
        return 100 * point.values(name, "relative_distance", **where)

    def unsteadiness(name: str) -> Array:
        """How much each client's distance varies over the second half of the run."""
        late = [distance(name, round=at) for at in rounds if at >= middle]
        return np.asarray(np.std(late, axis=0))

    for says, scores in (
        ("Easy clients score higher than hard ones.", point.personal),
        ("So they do with the global model.", point.global_),
    ):
        yield claim(says, MORE, {NAMES[name]: -hard_minus_easy(scores, name) for name in FEDERATED})
    gains = {NAMES[name]: hard_minus_easy(progress, name) for name in FEDERATED}
    yield claim(
        "Hard clients converge later.",
        MORE,
        {f"{name}'s gain since round {early}, hard − easy": gain for name, gain in gains.items()},
    )
    yield claim(
        "FedAvg and FedProx beat SCAFFOLD.",
        MORE,
        {NAMES[name]: point.lead(name, "scaffold") for name in FEDERATED[:2]},
    )
    yield claim(
        "Against SCAFFOLD, FedAvg does better on hard clients than on easy ones.",
        MORE,
        {"on hard − on easy": hard_minus_easy(partial(point.lead, over="scaffold"), "fedavg")},
    )
    yield joined(
        "On hard clients, FedAvg still improves late in the run, while SCAFFOLD stalls.",
        [
            check(f"FedAvg since round {middle}", progress("fedavg", "hard", middle), MORE),
            check(f"SCAFFOLD since round {middle}", progress("scaffold", "hard", middle), NO_MORE),
        ],
    )
    growth = {name: ratio(distance(name), distance(name, round=early)) for name in FEDERATED}
    yield joined(
        "Personal models draw nearer to the global one with SCAFFOLD, but not with the others.",
        (
            check(f"{NAMES[name]}, end over round {early}", growth[name], claimed, "times")
            for name, claimed in zip(FEDERATED, (_STEADY, _STEADY, (-math.inf, 1)), strict=True)
        ),
    )
    steady = unsteadiness("scaffold")
    yield claim(
        "That distance varies more with FedAvg and FedProx than with SCAFFOLD.",
        LONGER,
        {NAMES[name]: ratio(unsteadiness(name), steady) for name in FEDERATED[:2]},
        "times",
    )
    yield claim(
        "The global model lies nearer to the easy clients' models.",
        MORE,
        {f"{NAMES[name]}, hard − easy": hard_minus_easy(distance, name) for name in FEDERATED},
    )
    titles = {"Easy clients": "easy", "Hard clients": "hard"}
    accuracies = {title: point.curves(COMPARED, named=group) for title, group in titles.items()}
    yield curves("accuracy", "As Figure 12.", ACCURACY, accuracies)
    yield curves(
        "distances",
        "As Figure 13: from the personal models to the global one.",
        "Distance (% of the global norm)",
        {t: point.curves(FEDERATED, "relative_distance", named=titles[t]) for t in titles},
    )


def central(points: Points) -> Iterator[Finding]:
    point = points.at()
    yield claim(
        "Central training on identical clients passes 93%.",
        (93, math.inf),
        {"test accuracy": point.global_("pooled")},
        "%",
    )
    yield curves(
        "central",
        "SGD on the pooled rows, two epochs a round.",
        "Test accuracy (%)",
        {"": {"Pooled": point.curve("pooled", "global_test")}},
    )
