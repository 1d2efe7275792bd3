"""The models, algorithms and settings that `compare` tries when it is told nothing."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from fedgauge import models
from fedgauge.algorithms import (
    FOMAML,
    IFCA,
    Algorithm,
    Ditto,
    FedAvg,
    FedPer,
    Scaffold,
    Separate,
)
from fedgauge.algorithms.registry import BUILT_IN
from fedgauge.data import Federation
from fedgauge.errors import FedgaugeError, check_choice, check_count
from fedgauge.selection.search import Search, default_options
from fedgauge.switch import Auto

RATES = (0.01, 0.05, 0.25)
EXTRA_TRIALS = 2
_MOST_SAMPLED = 200

SHORT_LIST: tuple[tuple[Algorithm, Mapping[str, tuple[float, ...]]], ...] = (
    (FedAvg(), {"weight_decay": (0.001, 0.03)}),
    (Scaffold(), {"weight_decay": (0.001, 0.03)}),
    (Ditto(), {"pull": (0.1, 1.0, 0.01)}),
    (FedPer(), {"weight_decay": (0.001, 0.03)}),
    (FOMAML(), {"inner_lr": (0.05, 0.2, 0.01)}),
    (IFCA(), {"clusters": (2, 4)}),
)
"""One from each family: averaging with fine-tuning, drift correction, regularized, partly
shared, meta-learning and clustered."""

_ALONE = {"weight_decay": (0.01, 0.1, 0.001)}
# A client's own rows are neither centred nor scaled, so converging on them takes longer.
_ALONE_SETTINGS = {"momentum": 0.9, "local_steps": 48}
_ALONE_RATES = tuple(rate / 10 for rate in RATES)


def default_settings(federation: Federation) -> dict[str, Any]:
    """Equal steps for all clients, so that small ones converge and cost does not grow with rows."""
    sizes = federation.train.sizes
    return {
        "rounds": 20 if np.median(sizes) < 1000 and np.prod(federation.input_shape) < 200 else 100,
        "local_steps": 16,
        "batch_size": 32,
        "momentum": 0.5,
        "weight_decay": 0.001,
        "clip": 2.0,
        "participation": min(1.0, _MOST_SAMPLED / len(sizes)),
        "switch": Auto(tolerance=0.002, probe_share=0.3),
    }


def default_searches(
    asked: Sequence[str | Algorithm] | None, settings: Mapping[str, Any], given: Mapping[str, Any]
) -> list[Search]:
    """Separate comes first. `given` holds the user's own settings, which are then not tuned."""
    implied: dict[str, Any] = {"local_steps": None} if "local_epochs" in given else {}
    if given.get("optimizer") == "adam":
        implied |= {"momentum": 0.0, "lr": _ALONE_RATES}
    given = {**implied, **given}
    check_count("rounds", rounds := given.get("rounds", settings["rounds"]))
    settings = {**settings, "lr": RATES, "evaluate_every": max(1, rounds // 4)}
    alone = {**settings, **_ALONE_SETTINGS, "lr": _ALONE_RATES}
    known = {algorithm.name: options for algorithm, options in SHORT_LIST} | {"separate": _ALONE}
    searches: dict[str, Search] = {}
    for each in ["separate", *(known if asked is None else asked)]:
        if isinstance(each, str):
            check_choice("algorithm", each, BUILT_IN)
            algorithm = BUILT_IN[each]
            options = known.get(each) or default_options(algorithm, settings)
        elif isinstance(each, Algorithm):
            algorithm, options = each, _ALONE if each == Separate() else {}
        else:
            raise FedgaugeError(f"expected an algorithm or its name, not {each!r}")
        label = algorithm.name
        while label in searches and searches[label].algorithm != algorithm:
            label += "'"
        free = {name: values for name, values in options.items() if name not in given}
        own = {**(alone if algorithm == Separate() else settings), **given}
        if not (rates := tuple(np.ravel(own.pop("lr")).tolist())):
            raise FedgaugeError("lr is an empty list")
        searches[label] = Search(label, algorithm, own, rates, free)
    return list(searches.values())


def averaging_search(settings: Mapping[str, Any], given: Mapping[str, Any]) -> Search:
    return default_searches(["fedavg"], settings, given)[1]


def default_models(federation: Federation, seed: int) -> dict[str, nn.Module]:
    """The simpler first."""
    inputs, outputs = federation.input_shape, federation.outputs
    linear = models.linear(inputs, outputs)
    with torch.no_grad():
        # The loss is convex, and random weights would only linger in directions the data lacks.
        for parameter in linear.parameters():
            parameter.zero_()
    width = 32 if np.prod(inputs) <= 50 else 64
    return {"linear": linear, "mlp": models.mlp(inputs, (width,), outputs, seed=seed)}
