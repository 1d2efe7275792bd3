"""The general tools of the tests: sums by group, resampling, and a logistic fit."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import expit

from fedgauge.data.split import Array, Indices

DRAWS = 199
LEVEL = 0.05


@dataclass(frozen=True)
class Evidence:
    """The outcome of one resampling test."""

    effect: float
    p_value: float

    @property
    def significant(self) -> bool:
        return self.p_value <= LEVEL


def p_value(statistics: Array) -> float:
    """The share of statistics that reach the first, the observed one. Near ties count."""
    return float(np.mean(statistics >= statistics[0] - 1e-9 * np.abs(statistics).max()))


def membership(group: Indices) -> sparse.csr_array:
    """A row for each row and a column for each group, with a one where it belongs."""
    return sparse.csr_array((np.ones(len(group)), group, np.arange(len(group) + 1)))


def sums_by(values: Array, group: Indices) -> Array:
    sums: Array = membership(group).T @ values
    return sums


def between_clients(
    values: Array, client: Indices, rng: np.random.Generator, within: Indices | None = None
) -> Evidence | None:
    """The share of variance that clients explain beyond chance, among rows of one stratum.

    Exact when rows of a stratum are exchangeable between clients. None if shuffling them changes
    nothing: each stratum lies with one client, or each client has one row.
    """
    stratum = np.zeros_like(client) if within is None else within
    sizes = np.bincount(client)
    if sizes.max() < 2 or len(np.unique(stratum * len(sizes) + client)) == stratum.max() + 1:
        return None
    order = np.argsort(stratum, kind="stable")
    values, client, stratum = values[order].astype(np.float64), client[order], stratum[order]
    centred = values - (sums_by(values, stratum) / np.bincount(stratum)[:, None])[stratum]
    total = float((centred**2).sum())
    if total <= 1e-18 * len(client):
        return Evidence(0.0, 1.0)
    shuffles = (client[np.argsort(stratum + rng.random(len(client)))] for _ in range(DRAWS))
    sums = (sums_by(centred, owner) for owner in (client, *shuffles))
    between = np.array([(own**2).sum(axis=1) @ (1 / sizes) for own in sums])
    chance = between[1:].mean()
    return Evidence(max(0.0, float((between[0] - chance) / (total - chance))), p_value(between))


def fit_log_odds(
    design: Array | sparse.csr_array, weights: Array, penalty: float, offset: Array | float = 0.0
) -> Array:
    """Logistic regression in which every outcome is 1, with a ridge penalty and no intercept."""
    transposed = design.T

    def loss(coefficients: Array) -> tuple[float, Array]:
        log_odds = offset + design @ coefficients
        value = weights @ np.logaddexp(0, -log_odds) + penalty / 2 * coefficients @ coefficients
        return value, penalty * coefficients - transposed @ (weights * expit(-log_odds))

    start = np.zeros(design.shape[1])
    fit = minimize(loss, start, jac=True, method="L-BFGS-B", options={"ftol": 1e-7})
    log_odds: Array = offset + design @ fit.x
    return log_odds
