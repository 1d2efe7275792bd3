"""An algorithm together with the settings to try for it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, is_dataclass, replace
from typing import Any, Literal

import numpy as np
from torch import nn

from fedgauge.algorithms import Algorithm, Pooled, Separate
from fedgauge.data import Federation
from fedgauge.execution.trial import Trial

Setting = Mapping[str, Any]
"""One value for each tuned name: a field of the algorithm, or an argument of `train`."""

Role = Literal["federated", "alone", "reference"]


def field_values(algorithm: Algorithm) -> dict[str, Any]:
    if not is_dataclass(algorithm):
        return {}
    return {each.name: getattr(algorithm, each.name) for each in fields(algorithm)}


def plain_settings(algorithm: Algorithm) -> dict[str, Any]:
    """The algorithm's fields as a study file would give them."""
    return {name: _plain(value) for name, value in field_values(algorithm).items()}


def _plain(value: Any) -> Any:
    if isinstance(value, Algorithm):
        return {"use": value.name, **plain_settings(value)}
    value = without_numpy(value)
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if isinstance(value, Mapping):
        return {str(name): _plain(each) for name, each in value.items()}
    if isinstance(value, str | int | None) or (isinstance(value, float) and math.isfinite(value)):
        return value
    return getattr(value, "__name__", None) or repr(value)


def without_numpy(value: Any) -> Any:
    """JSON takes only Python's own numbers."""
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value


@dataclass(frozen=True)
class Problem:
    """What every algorithm is given alike."""

    federation: Federation
    model: nn.Module
    seed: int


@dataclass(frozen=True)
class Search:
    label: str
    algorithm: Algorithm
    settings: Mapping[str, Any]
    """The fixed arguments of `train`."""
    rates: tuple[float, ...]
    options: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)
    """Values to try besides the learning rate. The search starts from the first of each."""
    listed: tuple[str, ...] = ()
    """The options whose values the user gave; all of those must be tried."""
    keeps_curve: bool = False
    """Whether each run gives its own switch curve, which spares a further run to draw one."""

    @property
    def role(self) -> Role:
        if isinstance(self.algorithm, Separate):
            return "alone"
        return "reference" if isinstance(self.algorithm, Pooled) else "federated"

    @property
    def is_baseline(self) -> bool:
        return self.algorithm == Separate()

    def trial(self, problem: Problem, setting: Setting, *, best_round: bool) -> Trial:
        own = {name: setting[name] for name in setting if name in field_values(self.algorithm)}
        algorithm = replace(self.algorithm, **own) if own else self.algorithm  # type: ignore[type-var]
        settings = {**self.settings, **{n: v for n, v in setting.items() if n not in own}}
        can_switch = algorithm.has_global_model and self.role == "federated"
        if not can_switch:
            settings.pop("switch", None)
        if not settings.get("evaluate_every"):
            settings["evaluate_every"] = max(1, settings["rounds"] // EVALUATIONS)
        return Trial(
            self.label,
            problem.federation,
            problem.model,
            algorithm,
            settings,
            problem.seed,
            best_round,
            curve_rules=() if self.keeps_curve and can_switch else None,
        )


EVALUATIONS = 10
"""Points on a curve unless the study says otherwise; each personalizes every client."""


def default_options(
    algorithm: Algorithm, settings: Mapping[str, Any]
) -> dict[str, tuple[Any, ...]]:
    """The algorithm's own grid, starting from the values it has now."""
    current = {**settings, **field_values(algorithm)}
    return {
        name: tuple(dict.fromkeys([current.get(name, values[0]), *values]))
        for name, values in algorithm.grid.items()
    }
