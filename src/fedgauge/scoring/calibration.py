"""Whether predicted probabilities come true as often as they say, at each client.

The event is the second of two classes. With more classes, it is that the likeliest one is right.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from fedgauge.data.split import Array, Indices
from fedgauge.data.splitting.parts import units_of
from fedgauge.scoring.gains import CONFIDENCE
from fedgauge.scoring.predictions import Predictions, ratio

_FALSE_ALARMS = 0.01
"""The chance that any of a set of calibrated clients is called miscalibrated, at most."""
_MATERIAL = 0.1
"""In standard deviations of the event: 5 points at even odds, and 1.4 at a frequency of 2%."""
_LEAST_VARIANCE = 1e-8


@dataclass(frozen=True)
class Sums:
    """All that a client has to tell, with f = (1, p) for a row of probability p and outcome y."""

    moments: Array
    """Σ f fᵀ"""
    errors: Array
    """Σ f (y − p)"""
    expected_noise: Array
    """Σ f fᵀ p (1 − p): the covariance of `errors`, if p is right and rows are independent."""
    observed_noise: Array
    """Σ e eᵀ over the `errors` e of its units, which needs neither."""


def sums_of(given: Predictions, units: Indices) -> Sums:
    """With the clients in the first axis."""
    logits = given.outputs.reshape(len(given.targets), -1).astype(np.float64)
    if logits.shape[1] == 1:
        logits = np.c_[np.zeros_like(logits), logits]
    event = np.ones(len(logits), np.int64) if logits.shape[1] == 2 else logits.argmax(axis=1)
    p = special.softmax(logits, axis=1)[np.arange(len(event)), event]
    f, own_units = np.c_[np.ones_like(p), p], units_of(given.owner, units)

    def total(values: Array, by: Indices, count: int = len(given.sizes)) -> Array:
        sums = np.zeros((count, *values.shape[1:]))
        np.add.at(sums, by, values)
        return sums

    def outer(vectors: Array) -> Array:
        products: Array = vectors[:, :, None] * vectors[:, None, :]
        return products

    holders = given.owner[np.unique(own_units, return_index=True)[1]]
    errors = total(f * ((given.targets == event) - p)[:, None], own_units, len(holders))
    return Sums(
        moments=total(outer(f), given.owner),
        errors=total(errors, holders),
        expected_noise=total(outer(f) * (p * (1 - p))[:, None, None], given.owner),
        observed_noise=total(outer(errors), holders),
    )


@dataclass(frozen=True)
class Calibration:
    """By client. NaN without rows, and for the slope also if the probabilities do not vary."""

    rows: Indices
    predicted: Array
    observed: Array
    observed_margin: Array
    """Half the width of a 95% interval."""
    slope: Array
    """Of the least-squares line of the outcome on the probability; below 1 is overconfident."""
    slope_margin: Array
    error: Array
    """The root mean square distance of that line from the ideal one."""
    is_miscalibrated: Array


def calibration(sums: Sums) -> Calibration:
    rows = sums.moments[:, 0, 0]
    predicted = ratio(sums.moments[:, 0, 1], rows)
    variance = ratio(sums.moments[:, 1, 1], rows) - predicted**2
    variance[variance < _LEAST_VARIANCE] = np.nan

    def estimate(weights: Array) -> tuple[Array, Array]:
        """With the larger of two standard errors: few rows or rare events can shrink either."""
        noises = sums.expected_noise, sums.observed_noise
        variances = [np.einsum("ci,cij,cj->c", weights, each, weights) for each in noises]
        return (weights * sums.errors).sum(axis=1), np.sqrt(np.maximum(*variances).clip(0))

    ones = np.ones_like(rows)
    gap, gap_noise = estimate(np.c_[ratio(ones, rows), 0 * ones])
    tilt, tilt_noise = estimate(np.c_[-predicted, ones] / (rows * variance)[:, None])
    error = np.sqrt(gap**2 + np.nan_to_num(tilt**2 * variance))
    # Two tests at each client, each with two tails.
    clear = special.ndtri(1 - _FALSE_ALARMS / (4 * max(1, np.count_nonzero(rows))))
    is_clear = (np.abs(gap) > clear * gap_noise) | (np.abs(tilt) > clear * tilt_noise)
    is_material = error**2 > _MATERIAL**2 * predicted * (1 - predicted)
    usual = special.ndtri((1 + CONFIDENCE) / 2)
    return Calibration(
        rows=rows.astype(np.int64),
        predicted=predicted,
        observed=(predicted + gap).clip(0, 1),
        observed_margin=usual * gap_noise,
        slope=1 + tilt,
        slope_margin=usual * tilt_noise,
        error=error,
        is_miscalibrated=is_clear & is_material,
    )
