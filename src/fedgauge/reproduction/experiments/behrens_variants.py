"""Behrens's other teacher experiments (Figures 8, 9 and 11 to 13, and the central run)."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fedgauge.data.split import Array
from fedgauge.reproduction.claims import ALIKE, LONGER, MORE, NO_MORE, claim, described
from fedgauge.reproduction.estimates import ratio
from fedgauge.reproduction.experiments.behrens_dials import COMPARED, FEDERATED, SEPARATE, best_gain
from fedgauge.reproduction.findings import BRACKETS, NAMES, Found, Table, cells, curves, gain_cell
from fedgauge.reproduction.points import Point, Points

_STEADY = (0.8, 1.25)
"""Ratios of a distance that count as no change."""


def unseen(points: Points) -> Found:
    point = points.at()
    loss = {"Separate − the best": -best_gain(point)}
    yield claim("Separate beats federation for the training clients.", MORE, loss)
    gains = {NAMES[name]: point.lead(name, SEPARATE, group="unseen") for name in FEDERATED}
    says = "Unseen clients do better from the global model than from scratch, in as many steps."
    yield claim(says, MORE, gains)
    leads = {NAMES[name]: point.lead(name, "scaffold", group="unseen") for name in FEDERATED[:2]}
    yield claim("FedAvg and FedProx give them a better start than SCAFFOLD.", MORE, leads)
    groups = {"training": "Training clients", "unseen": "Unseen clients"}
    yield Table(
        caption="Personal test accuracy. Under Alone, unseen clients train as long as the others.",
        headings=["", *groups.values()],
        rows=[
            [NAMES[name], *(described(point.personal(name, group=group), "%") for group in groups)]
            for name in (*COMPARED, "separate")
        ],
    )
    panels = {title: point.curves(COMPARED, group=group) for group, title in groups.items()}
    yield curves("unseen", "As Figure 8.", panels, "personal")


def epochs(points: Points) -> Found:
    corners = {"Similar (0.95, 0)": 0.95, "Dissimilar (0.75, 10)": 0.75}
    at = points.by("model_similarity", "local_epochs")
    leads = {
        f"{NAMES[name]} − FedAvg at {value}": at(value, 1).lead(name, "fedavg")
        for value in corners.values()
        for name in FEDERATED[1:]
    }
    yield claim("With one epoch, the algorithms differ little.", ALIKE, leads)
    five, ten = (at(0.95, count).lead("scaffold", "fedavg") for count in (5, 10))
    yield claim("With five, SCAFFOLD leads for similar models.", MORE, {"SCAFFOLD − FedAvg": five})
    yield claim("With ten, that lead shrinks.", MORE, {"at 5 − at 10": five - ten})
    growth = {"gain at 10 − at 1": best_gain(at(0.75, 10)) - best_gain(at(0.75, 1))}
    yield claim("Dissimilar clients gain more from federation with more epochs.", MORE, growth)
    yield cells(
        "epochs",
        f"For Figure 9: points gained over Separate, {BRACKETS}",
        points.axis("local_epochs"),
        ("", FEDERATED),
        corners,
        lambda title, count, name: gain_cell(at(corners[title], count).lead(name, SEPARATE)),
    )


def labels(points: Points) -> Found:
    def leads(value: float, scores: Callable[[Point, str], Array]) -> dict[str, Array]:
        return {
            f"{way}, SCAFFOLD − {NAMES[name]}": scores(point, "scaffold") - scores(point, name)
            for way, point in points.along("label_sampling", model_similarity=value).items()
            for name in FEDERATED[:2]
        }

    yield claim("At 0.95, SCAFFOLD has the best global model.", MORE, leads(0.95, Point.global_))
    yield claim("Its personal models are no better there.", NO_MORE, leads(0.95, Point.personal))
    yield claim("At 0.75, the global models are on a par.", ALIKE, leads(0.75, Point.global_))
    says = "At 0.75, SCAFFOLD has the worst personal models."
    yield claim(says, (-math.inf, 0), leads(0.75, Point.personal))
    for model in ("global", "personal"):
        panels = {
            f"{value:g}, {way}": point.curves(COMPARED, f"{model}_test")
            for value in points.tried("model_similarity")
            for way, point in points.along("label_sampling", model_similarity=value).items()
        }
        caption = f"As Figure 11: the {model} models, by similarity and way of drawing rows."
        yield curves(model, caption, panels, model)


def groups(points: Points) -> Found:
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
    gains = {
        f"{NAMES[name]}'s gain since round {early}, hard − easy": hard_minus_easy(progress, name)
        for name in FEDERATED
    }
    yield claim("Hard clients converge later.", MORE, gains)
    leads = {NAMES[name]: point.lead(name, "scaffold") for name in FEDERATED[:2]}
    yield claim("FedAvg and FedProx beat SCAFFOLD.", MORE, leads)
    gap = {"on hard − on easy": hard_minus_easy(partial(point.lead, over="scaffold"), "fedavg")}
    says = "Against SCAFFOLD, FedAvg does better on hard clients than on easy ones."
    yield claim(says, MORE, gap)
    both = ("fedavg", "scaffold")
    late = {f"{NAMES[name]} since round {middle}": progress(name, "hard", middle) for name in both}
    says = "On hard clients, FedAvg still improves late in the run, while SCAFFOLD stalls."
    yield claim(says, [MORE, NO_MORE], late)
    growth = {
        f"{NAMES[name]}, end over round {early}": ratio(distance(name), distance(name, round=early))
        for name in FEDERATED
    }
    says = "Personal models draw nearer to the global one with SCAFFOLD, but not with the others."
    yield claim(says, [_STEADY, _STEADY, (-math.inf, 1)], growth, "times")
    steady = unsteadiness("scaffold")
    spreads = {NAMES[name]: ratio(unsteadiness(name), steady) for name in FEDERATED[:2]}
    says = "That distance varies more with FedAvg and FedProx than with SCAFFOLD."
    yield claim(says, LONGER, spreads, "times")
    gap = {f"{NAMES[name]}, hard − easy": hard_minus_easy(distance, name) for name in FEDERATED}
    yield claim("The global model lies nearer to the easy clients' models.", MORE, gap)
    titles = {"Easy clients": "easy", "Hard clients": "hard"}
    panels = {title: point.curves(COMPARED, named=group) for title, group in titles.items()}
    yield curves("accuracy", "As Figure 12.", panels, "personal")
    panels = {t: point.curves(FEDERATED, "relative_distance", named=titles[t]) for t in titles}
    caption = "As Figure 13: from the personal models to the global one."
    yield curves("distances", caption, panels, "distance")


def central(points: Points) -> Found:
    point = points.at()
    score = {"test accuracy": point.global_("pooled")}
    yield claim("Central training on identical clients passes 93%.", (93, math.inf), score, "%")
    lines = {"Pooled": point.curve("pooled", "global_test")}
    yield curves("central", "SGD on the pooled rows, two epochs a round.", {"": lines})
