"""Means with 95% intervals, from arrays of `[seeds, clients]`. NaN marks what is missing."""

import math
from dataclasses import dataclass

import numpy as np

from fedgauge.data.split import Array
from fedgauge.scoring.gains import half_width, mean_of_defined

NOTHING = np.full((1, 1), np.nan)
"""Stands for the scores of a run that was not made, and makes any difference missing too."""


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float = -math.inf
    high: float = math.inf


def estimate(values: Array | Estimate) -> Estimate:
    """Clients and seeds both count as samples; the clients' spread includes test rows' noise."""
    if isinstance(values, Estimate):
        return values
    by_client, by_seed = mean_of_defined(values, axis=0), mean_of_defined(values, axis=1)
    samples = [means[~np.isnan(means)] for means in (by_client, by_seed)]
    parts = [(float(s.var(ddof=1)) / len(s), len(s) - 1) for s in samples if len(s) > 1]
    mean = float(mean_of_defined(by_client))
    if not parts:
        return Estimate(mean)
    half = half_width(parts)
    return Estimate(mean, mean - half, mean + half)


def ratio(above: Array, below: Array) -> Estimate:
    """Their geometric mean, over the pairs in which both are positive."""
    is_usable = (above > 0) & (below > 0)
    found = estimate(np.log(np.where(is_usable, above, np.nan) / np.where(is_usable, below, 1)))
    return Estimate(math.exp(found.value), math.exp(found.low), math.exp(found.high))


@dataclass(frozen=True)
class Waits:
    """For each seed, the round in which something first happened."""

    rounds: Array
    """The last round of the run, where it never did."""
    is_cut: Array
    """Where it never did."""

    def typical(self) -> Estimate:
        """The geometric mean, which is only a lower bound if a run ended too soon."""
        return self.over(Waits(np.ones(1), np.zeros(1, dtype=bool)))

    def over(self, other: "Waits") -> Estimate:
        """How many times as long these took."""
        found = ratio(self.rounds[:, None], other.rounds[:, None])
        low = 0.0 if other.is_cut.any() else found.low
        return Estimate(found.value, low, math.inf if self.is_cut.any() else found.high)


def first_time(rounds: Array, happened: Array) -> Waits:
    """`happened` is `[seeds, rounds]`."""
    if not len(rounds):
        return Waits(NOTHING[0], np.zeros(1, dtype=bool))
    ever = np.asarray(happened.any(axis=1))
    return Waits(np.where(ever, rounds[happened.argmax(axis=1)], rounds[-1]), ~ever)
