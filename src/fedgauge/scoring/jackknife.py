"""Paired gains with intervals, for any metric, by a delete-a-group jackknife over test rows."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from fedgauge import _random
from fedgauge.data.split import Array, Indices
from fedgauge.scoring.metrics import Scorer
from fedgauge.scoring.predictions import Predictions, Repeats, ratio

CONFIDENCE = 0.95
_GROUPS = 60
_COUNTING_METRICS = ("accuracy", "balanced_accuracy", "f1")


@dataclass(frozen=True)
class Scores:
    """One contender's scores, by client in the last axis. NaN where a client has none."""

    by_seed: Array
    without_group: Array
    """The mean over seeds, with each group of rows left out in turn."""

    @property
    def by_client(self) -> Array:
        return mean_of_defined(self.by_seed, axis=0)


@dataclass(frozen=True)
class Gain:
    """Positive when better, whichever way the metric runs."""

    mean: float
    interval: tuple[float, float] | None
    by_client: Array
    client_variances: Array
    client_units: Indices


def mean_of_defined(values: Array, axis: int = -1) -> Array:
    return ratio(np.nansum(values, axis=axis), (~np.isnan(values)).sum(axis=axis))


class Jackknife:
    """Every contender is scored with the same groups left out, which pairs their differences."""

    def __init__(
        self,
        scorer: Scorer,
        rows: Predictions,
        units: Indices | None,
        overlap: float = 1.0,
        groups: int = _GROUPS,
    ) -> None:
        self._scorer, self._overlap = scorer, overlap
        units = np.arange(len(rows.owner)) if units is None else units
        _, first, unit_of_row = np.unique(units, return_index=True, return_inverse=True)
        owners = rows.owner[first]
        held = np.unique(rows.owner * len(first) + unit_of_row)
        self.units = np.bincount(held // len(first), minlength=len(rows.sizes))
        """Independent test units of each client. Clients may share them."""
        # Dealt out client by client, so every group holds an even share of each client's units.
        order = np.lexsort((_random.generator(0, "jackknife").random(len(first)), owners))
        self._count = min(groups, len(first))
        self._groups = (np.argsort(order) % self._count)[unit_of_row]

    def score(self, repeats: Repeats) -> Scores:
        def on(keep: Array) -> Array:
            scores = [self._scorer.per_client(each.rows(keep)) for each in repeats]
            return mean_of_defined(np.array(scores), axis=0)

        return Scores(
            by_seed=np.array([self._scorer.per_client(each) for each in repeats]),
            without_group=np.array([on(self._groups != group) for group in range(self._count)]),
        )

    def gain(self, scores: Scores, over: Scores, clients: slice) -> Gain | None:
        """The mean over `clients`. Its interval covers the test rows' noise and the seeds'."""
        sign = self._scorer.sign
        by_seed = sign * (scores.by_seed - over.by_seed)[:, clients]
        by_client = mean_of_defined(by_seed, axis=0)
        if np.isnan(by_client).all():
            return None
        mean = float(mean_of_defined(by_client))
        left_out = sign * (scores.without_group - over.without_group)[:, clients]
        units = self.units[clients][~np.isnan(by_client)]
        groups = min(self._count, int(units.sum()))
        own_groups = np.clip(self.units[clients], 1, self._count)
        own = Gain(mean, None, by_client, self._variance(left_out, own_groups), self.units[clients])
        if groups < 2:
            return own

        from_rows = float(self._variance(mean_of_defined(left_out), self._count))
        if self._scorer.name in _COUNTING_METRICS:
            # One imagined disagreement, or a few rows that all agree would seem to prove a tie.
            from_rows += float(np.mean(1 / units) / units.sum() / len(units))
        parts = [(from_rows, groups - 1)]
        if (seeds := len(by_seed)) > 1:
            parts.append((float(mean_of_defined(by_seed).var(ddof=1)) / seeds, seeds - 1))
        half = half_width(parts)
        return replace(own, interval=(mean - half, mean + half))

    def _variance(self, left_out: Array, groups: Indices | int) -> Array:
        deviations = left_out - mean_of_defined(left_out, axis=0)
        variance: Array = np.nansum(deviations**2, axis=0) * (groups - 1) / groups
        return variance * self._overlap


def half_width(parts: list[tuple[float, int]]) -> float:
    """For a sum of (variance, degrees of freedom), by Welch and Satterthwaite's rule."""
    total = sum(variance for variance, _ in parts)
    if total == 0:
        return 0.0
    freedom = 1 / sum((variance / total) ** 2 / degrees for variance, degrees in parts)
    return float(special.stdtrit(freedom, (1 + CONFIDENCE) / 2) * total**0.5)
