"""Metrics by name or from the user, and how clients' scores become one number."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from fedgauge.data.arrays import NO_LABEL
from fedgauge.data.split import Array
from fedgauge.errors import FedgaugeError, check_choice
from fedgauge.scoring import formulas
from fedgauge.scoring.form import Form
from fedgauge.scoring.predictions import Predictions, Withheld
from fedgauge.scoring.shapes import without_broadcasting

MetricFunction = Callable[[Tensor, Tensor], Any]
Weighting = Literal["clients", "rows", "worst_tenth", "pooled"]

_FEW_ROWS = 10


@dataclass(frozen=True)
class Metric:
    """Your own metric: `function(outputs, targets)` gets one client's tensors and gives a number.

    A bare function can be passed in its place. Higher is then better, unless it gives perfect
    predictions a lower number than wrong ones. A value that is not finite counts as undefined.
    """

    function: MetricFunction
    higher_is_better: bool = True


@dataclass(frozen=True)
class Scorer:
    name: str
    formula: Callable[[Predictions], Array]
    higher_is_better: bool
    smooth: "Scorer | None" = field(default=None, compare=False)
    """The loss that choices go by, if they do not go by the score itself."""

    def choosing_smoothly(self) -> "Scorer":
        """A few hundred rows cannot rank models by a count. A user's own metric stays as it is."""
        if self in METRICS["classification"].values():
            return replace(self, smooth=METRICS["classification"]["log_loss"])
        if self in METRICS["regression"].values():
            loss = METRICS["regression"]["mae" if self.name == "mae" else "rmse"]
            return replace(self, smooth=loss)
        return self

    def merit(self, given: Predictions) -> float | None:
        """What choices go by; higher is better."""
        judge = self.smooth or self
        # Clients count alike, as in the score, except that a few rows are mostly noise.
        weights = given.sizes / (given.sizes + _FEW_ROWS) if self.smooth else None
        mean = mean_score(judge.per_client(given), weights)
        return None if mean is None else judge.sign * mean

    def per_client(self, given: Predictions) -> Array:
        """NaN for a client that diverged: the argmax of NaN is class 0, which would look weak."""
        if isinstance(given, Withheld):
            return given.scores[self.name]
        if not np.isfinite(given.outputs).all():
            given = given.rows(~given.diverged[given.owner])
        return self.formula(given)

    @property
    def needs_every_logit(self) -> bool:
        return self.name == "auc" or self not in METRICS["classification"].values()

    @property
    def sign(self) -> int:
        """Multiplying by this makes higher better."""
        return 1 if self.higher_is_better else -1

    def overall(self, predictions: Predictions, weighting: Weighting = "clients") -> float | None:
        check_choice("weighting", weighting, ("clients", "rows", "worst_tenth", "pooled"))
        scores = self.per_client(predictions.pooled() if weighting == "pooled" else predictions)
        if weighting == "worst_tenth":
            ranked = np.sort(self.sign * scores[~np.isnan(scores)])
            scores = self.sign * ranked[: math.ceil(len(ranked) / 10)]
        return mean_score(scores, predictions.sizes if weighting == "rows" else None)


def mean_score(scores: Array, weights: Array | None = None) -> float | None:
    """The mean over the clients that have a score, or None."""
    is_scored = ~np.isnan(scores)
    if not len(scored := scores[is_scored]):
        return None
    if weights is None:
        return float(scored.sum() / len(scored))
    return float((scored * weights[is_scored]).sum() / weights[is_scored].sum())


def _table(*metrics: tuple[Callable[[Predictions], Array], bool]) -> dict[str, Scorer]:
    return {formula.__name__: Scorer(formula.__name__, formula, up) for formula, up in metrics}


METRICS = {
    "classification": _table(
        (formulas.accuracy, True),
        (formulas.balanced_accuracy, True),
        (formulas.f1, True),
        (formulas.auc, True),
        (formulas.log_loss, False),
        (formulas.perplexity, False),
    ),
    "regression": _table(
        (formulas.rmse, False), (formulas.mse, False), (formulas.mae, False), (formulas.r2, True)
    ),
}
"""The first of each task is its default."""

MetricChoice = str | Metric | MetricFunction | None


def task_implied_by(metric: object) -> Literal["regression"] | None:
    """A table's whole numbers pass for classes, unless they are to be scored by their errors."""
    return "regression" if isinstance(metric, str) and metric in METRICS["regression"] else None


def resolve_metric(
    metric: MetricChoice, task: str, outputs: Tensor, targets: Tensor, form: Form
) -> Scorer:
    """Check `metric` on a sample of the model's `outputs` and their `targets`."""
    if metric is None or isinstance(metric, str):
        name = metric or next(iter(METRICS[task]))
        check_choice(f"{task} metric", name, METRICS[task])
        return METRICS[task][name]
    own = metric if isinstance(metric, Metric) else Metric(metric)
    if not callable(own.function):
        raise FedgaugeError(f"metric must be a name or a function, not {own.function!r}")
    outputs, targets = outputs.cpu(), _varied(targets, task, outputs)
    function = without_broadcasting(own.function, outputs, targets)
    outputs = form.standard(outputs)

    def score(outputs: Tensor, targets: Tensor) -> float:
        if form.ignored is not None:
            if not (is_kept := targets != NO_LABEL).any():
                return math.nan
            # Sequences become one long one, so that the function gets the axes it expects.
            shape = (*[1] * (targets.ndim - 1), -1)
            outputs = outputs[is_kept].reshape(*shape, *outputs.shape[targets.ndim :])
            targets = targets[is_kept].reshape(shape)
        outputs = form.as_returned(outputs)
        try:
            value = float(np.asarray(function(outputs, targets), dtype=np.float64).mean())
        except Exception as error:  # The user's function can raise anything.
            raise FedgaugeError(
                f"the metric fails on a client's raw outputs of shape {tuple(outputs.shape)} and "
                f"targets of shape {tuple(targets.shape)}, passed in that order: {error}"
            ) from error
        return value if math.isfinite(value) else math.nan

    def per_client(given: Predictions) -> Array:
        ends = np.cumsum(given.sizes)[:-1]
        pairs = zip(np.split(given.outputs, ends), np.split(given.targets, ends), strict=True)
        return np.array(
            [score(torch.tensor(o), torch.tensor(t)) if len(t) else np.nan for o, t in pairs]
        )

    if task == "regression":  # A sample may lack classes that a metric rightly asks for.
        with warnings.catch_warnings(action="ignore"):
            score(outputs, targets)
    is_error = own is not metric and _is_error(score, task, outputs, targets)
    name = getattr(own.function, "__name__", "")
    name = name if name.isidentifier() else "custom"
    return Scorer(name, per_client, own.higher_is_better and not is_error)


def _varied(targets: Tensor, task: str, outputs: Tensor) -> Tensor:
    """A sample's own targets may be all alike, or zero, on which many metrics are undefined."""
    counting = torch.arange(targets.numel()).reshape(targets.shape)
    if task == "regression":
        return (counting + 1).to(targets.dtype)
    return counting % max(outputs.numel() // targets.numel(), 2)


def _is_error(
    score: Callable[[Tensor, Tensor], float], task: str, outputs: Tensor, targets: Tensor
) -> bool:
    """Whether perfect predictions score below wrong ones. Maximizing it would pick the worst."""
    try:
        with warnings.catch_warnings(action="ignore"):
            if task == "regression":
                perfect = targets.reshape(outputs.shape)
                wrong = 3 * (targets.max() + 1 - perfect)
            else:
                classes = outputs.numel() // targets.numel()
                is_right = targets[..., None] == torch.arange(max(classes, 2))[-classes:]
                perfect = (8 * is_right - 4).reshape(outputs.shape).to(outputs.dtype)
                wrong = -perfect
            return score(perfect, targets) < score(wrong, targets)
    except (FedgaugeError, RuntimeError):  # The outputs mean something that only the user knows.
        return False
