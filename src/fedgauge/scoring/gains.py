"""Each client's gain from personalizing, with an interval that allows for few test rows."""

import numpy as np
from scipy.special import softmax

from fedgauge.data.split import Array, expand_ranges
from fedgauge.scoring.metrics import Scorer
from fedgauge.scoring.predictions import Predictions

_GROUPS = 10
_POOLED_ROWS = 200
"""A client needs this many rows for its own noise to count as much as that of all clients."""
_SPREADS = 200


def shrunken_gains(after: Predictions, before: Predictions, scorer: Scorer) -> tuple[Array, Array]:
    """Estimates, positive when `after` is better, and their standard deviations; NaN if unscored.

    With a handful of rows each, raw differences would call half the clients harmed.
    """

    def gains(kept: Array) -> Array:
        difference = scorer.per_client(after.rows(kept)) - scorer.per_client(before.rows(kept))
        return scorer.sign * difference  # type: ignore[no-any-return]

    group = expand_ranges(np.zeros_like(after.sizes), after.sizes) % _GROUPS
    raw = gains(group >= 0)
    left_out = np.array([gains(group != one) for one in range(_GROUPS)])
    usable = np.ma.masked_array(left_out, np.isnan(left_out) | (np.c_[:_GROUPS] >= after.sizes))
    degrees = np.maximum(usable.count(axis=0) - 1, 0)
    return shrink(raw, after.sizes * degrees * usable.var(axis=0).filled(0), degrees, after.sizes)


def shrink(raw: Array, per_row: Array, degrees: Array, rows: Array) -> tuple[Array, Array]:
    """The same, from raw gains and the variance of one row that each client's own rows show."""
    scored = ~np.isnan(raw)
    estimates, deviations = np.full((2, len(raw)), np.nan)
    raw, per_row, degrees, rows = (values[scored] for values in (raw, per_row, degrees, rows))
    noise = np.full(len(raw), np.inf)
    if degrees.any():
        # Mostly pooled: few rows show noise only where they show a gain, which would hide gains.
        pooled = np.average(per_row, weights=degrees)
        moderated = (rows * per_row + _POOLED_ROWS * pooled) / (rows + _POOLED_ROWS)
        # n rows cannot set a client more than √n standard errors apart, however odd they are.
        noise = np.maximum(moderated, (raw - raw.mean()) ** 2) / rows
    if scored.any():
        estimates[scored], deviations[scored] = _posterior(raw, noise)
    return estimates, deviations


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
    weights = softmax((fit - np.log(total) + np.log(spread)) / 2)
    pull = noise * precision
    means = raw + pull * (centre - raw)
    mean = (weights * means).sum(axis=0)
    variance = (1 - pull) * noise + pull**2 / total + (means - mean) ** 2
    return mean, np.sqrt((weights * variance).sum(axis=0))
