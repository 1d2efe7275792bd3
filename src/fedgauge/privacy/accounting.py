"""From noise to ε and back, by the Rényi accountant of Microsoft's `prv-accountant`."""

import math
from bisect import bisect_left
from functools import cache, lru_cache

import numpy as np

from fedgauge.errors import FedgaugeError

Exposure = tuple[tuple[float, int], ...]
"""Of one protected unit: the sampling rate and the noised steps, at each client that holds it."""

_ORDERS = [tenths / 10 for tenths in range(11, 110)]
_ORDERS += [*range(11, 64), *np.geomspace(64, 1024, 25).round().tolist()]
_LEAST_NOISE, _MOST_NOISE = 1e-3, 1e9
_PRECISION = 1e-4


def _bound(exposure: Exposure, noise: float, delta: float, order: float) -> float:
    """Every order gives a valid ε."""
    # Imported here, since it loads much of SciPy and most runs are not private.
    from prv_accountant import PoissonSubsampledGaussianMechanism as Mechanism
    from prv_accountant.other_accountants import RDP

    # With next to no noise, sampling hides nothing, and its series overflow.
    mechanisms = [Mechanism(rate if noise >= _LEAST_NOISE else 1, noise) for rate, _ in exposure]
    return float(RDP(mechanisms, [order]).compute_epsilon(delta, [n for _, n in exposure])[1])


@lru_cache(maxsize=4096)
def most_spent(exposures: frozenset[Exposure], noise: float, delta: float) -> float:
    """The ε of the unit that is worst off."""
    most, order = 0.0, None
    for exposure in sorted(filter(None, exposures), key=lambda each: (-severity(each), each)):
        if not noise:
            return math.inf
        # One look at the last best order shows for most units that they are better off.
        if order is None or _bound(exposure, noise, delta, order) > most:
            own, order = _best_bound(exposure, noise, delta)
            most = max(most, own)
    return most


def _best_bound(exposure: Exposure, noise: float, delta: float) -> tuple[float, float]:
    """And its order. The bound falls and then rises with the order, so bisection finds it."""

    @cache
    def at(place: int) -> float:
        return _bound(exposure, noise, delta, _ORDERS[place])

    best = bisect_left(range(len(_ORDERS) - 1), True, key=lambda i: at(i + 1) >= at(i))
    return at(best), _ORDERS[best]


def severity(exposure: Exposure) -> float:
    """The noise that an exposure needs is roughly in proportion to this."""
    return math.sqrt(sum(rate**2 * steps for rate, steps in exposure))


@lru_cache(maxsize=4096)
def noise_for(exposures: frozenset[Exposure], epsilon: float, delta: float) -> float:
    """The least noise multiplier at which none of these units spends more than `epsilon`."""
    from scipy.optimize import brentq

    if epsilon <= (least := 1.01 * most_spent(frozenset([((1.0, 1),)]), _MOST_NOISE, delta)):
        raise FedgaugeError(
            f"no noise can be shown to reach epsilon={epsilon:g} at delta={delta:g}; "
            f"epsilon must be above {least:.2g}"
        )

    def excess(log_noise: float) -> float:
        return math.log1p(most_spent(exposures, math.exp(log_noise), delta) / epsilon) - math.log(2)

    low = high = math.log(0.5 + 4 * max(map(severity, exposures)) / epsilon)
    while excess(high) > 0:
        low, high = high, high + 0.5
    while excess(low) <= 0:
        if (low := low - 0.5) < math.log(_LEAST_NOISE):
            return math.exp(low + 0.5)
    return math.exp(brentq(excess, low, high, xtol=_PRECISION) + 2 * _PRECISION)
