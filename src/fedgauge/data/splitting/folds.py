"""Cross-validation folds within each client."""

import numpy as np
from numpy.typing import NDArray

from fedgauge import _random

Indices = NDArray[np.int64]

NEVER_TESTED = -1


def units_of(owners: Indices, together: NDArray[np.generic] | None) -> Indices:
    """A number for each row, shared by a client's rows that have the same `together`."""
    if together is None:
        return np.arange(len(owners))
    codes = np.unique(together, return_inverse=True)[1]
    return np.unique(owners * (codes.max() + 1) + codes, return_inverse=True)[1]


def _places(owners: Indices, *keys: NDArray[np.generic]) -> tuple[Indices, Indices]:
    """Each unit's rank within its client by `keys` (the last first), and that client's count."""
    counts = np.bincount(owners)
    position = np.argsort(np.lexsort((*keys, owners)))
    return position - (np.cumsum(counts) - counts)[owners], counts[owners]


def dealt_folds(owners: Indices, units: Indices, strata: Indices, count: int, seed: int) -> Indices:
    """Deal each client's units out in turn, stratum by stratum. A lone unit always trains."""
    first = np.unique(units, return_index=True)[1]
    rng = _random.generator(seed, "folds")
    ranks, totals = _places(owners[first], rng.random(len(first)), strata[first])
    # Without an offset, the first folds would get the rows of all small clients.
    offsets = rng.integers(count, size=owners.max() + 1)[owners[first]]
    return np.where(totals > 1, (ranks + offsets) % count, NEVER_TESTED)[units]


def time_blocks(
    owners: Indices, units: Indices, times: NDArray[np.float64], shares: list[float]
) -> Indices:
    """Number each client's units by how many of these `shares` of its history lie before them."""
    first = np.unique(units, return_index=True)[1]
    latest = np.full(len(first), -np.inf)
    np.maximum.at(latest, units, times)
    ranks, totals = _places(owners[first], latest)
    blocks = np.searchsorted(shares, (ranks + 0.5) / totals, side="right")
    return np.where(ranks > 0, blocks, 0)[units]
