"""Who is helped and who is harmed, by estimates shrunk toward the clients' common gain.

With a handful of rows each, raw differences would call half the clients harmed.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from fedgauge.data.split import Array, Indices
from fedgauge.scoring.jackknife import CONFIDENCE, Gain
from fedgauge.scoring.predictions import ratio

_POOLED_UNITS = 200
"""A client needs this many units for its own noise to count as much as that of all clients."""
_FALSE_OUTLIERS = 0.01
"""The chance that any of a set of like clients is taken to be unlike the others."""
_SPREADS = 200


@dataclass(frozen=True)
class ClientGains:
    """NaN, and "unscored", for clients without a test score."""

    estimate: Array
    low: Array
    high: Array

    @property
    def outcome(self) -> Array:
        cases = [np.isnan(self.estimate), self.low > 0, self.high < 0]
        return np.select(cases, ["unscored", "helped", "harmed"], "undetermined")

    def share(self, outcome: str) -> float:
        return float((self.outcome == outcome).sum() / (self.outcome != "unscored").sum())


def client_gains(gain: Gain) -> ClientGains:
    scored = ~np.isnan(gain.by_client)
    estimate, deviation = np.full((2, len(scored)), np.nan)
    raw, units = gain.by_client[scored], gain.client_units[scored]
    estimate[scored], deviation[scored] = _shrunk(raw, gain.client_variances[scored], units)
    half = special.ndtri((1 + CONFIDENCE) / 2) * deviation
    return ClientGains(estimate, estimate - half, estimate + half)


def _shrunk(raw: Array, variances: Array, units: Indices) -> tuple[Array, Array]:
    """Estimates and their standard deviations."""
    degrees = units - 1
    if not degrees.any():
        return raw, np.full(len(raw), np.inf)
    # Mostly pooled: few rows show noise only where they show a gain, which would hide gains.
    pooled = np.average(variances * units, weights=degrees)
    moderated = (units**2 * variances + _POOLED_UNITS * pooled) / (units + _POOLED_UNITS)
    # n rows cannot set a client more than √n standard errors apart, however odd they are.
    noise = np.maximum(moderated, (raw - raw.mean()) ** 2) / units
    estimate, deviation = _posterior(raw, noise)

    # A client that is plainly unlike the others, by their noise or by its own, borrows nothing.
    distance, tail = np.abs(raw - np.median(raw)), 1 - _FALSE_OUTLIERS / 2 / len(raw)
    is_apart = distance > special.ndtri(tail) * np.sqrt(pooled / units)
    is_apart |= ratio(distance, np.sqrt(variances)) > special.stdtrit(degrees, tail)
    own_deviation = np.sqrt(np.maximum(noise, variances))
    return np.where(is_apart, raw, estimate), np.where(is_apart, own_deviation, deviation)


def _posterior(raw: Array, noise: Array) -> tuple[Array, Array]:
    """Under raw ~ N(true, noise) and true ~ N(μ, τ²), with flat priors on μ and τ.

    Averaging over τ keeps the intervals honest when a few clients say little about it.
    """
    if not (np.isfinite(noise).all() and noise.all()):
        return raw, np.sqrt(noise)
    widest = 3 * max(np.ptp(raw), np.sqrt(noise.min()))
    spread = widest * np.linspace(0, 1, _SPREADS)[1:, None] ** 2
    precision = 1 / (noise + spread**2)
    total = precision.sum(axis=1, keepdims=True)
    centre = (precision * raw).sum(axis=1, keepdims=True) / total
    fit = (np.log(precision) - precision * (raw - centre) ** 2).sum(axis=1, keepdims=True)
    # The grid is finer near zero, where a cell's width goes as the root of τ.
    weights = special.softmax((fit - np.log(total) + np.log(spread)) / 2)
    pull = noise * precision
    means = raw + pull * (centre - raw)
    mean = (weights * means).sum(axis=0)
    variance = (1 - pull) * noise + pull**2 / total + (means - mean) ** 2
    return mean, np.sqrt((weights * variance).sum(axis=0))
