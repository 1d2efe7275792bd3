"""What a partition returns, and how it works out the clients' sizes."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedgauge.errors import FedgaugeError

Indices = NDArray[np.int64]


class Partition(list[Indices]):
    """A list with each client's row indices, ascending.

    `moved` counts the rows that changed client to meet `min_size`. `names` holds the clients' ids
    where the data has its own, else their positions as text.
    """

    def __init__(
        self, rows: Iterable[Indices], *, moved: int = 0, names: Iterable[str] | None = None
    ) -> None:
        super().__init__(rows)
        self.moved = moved
        self.names = tuple(map(str, range(len(self))) if names is None else names)


def rows_by_owner(owner: Indices, owners: int) -> list[Indices]:
    """For each of `owners`, the positions at which `owner` names it."""
    ends = np.cumsum(np.bincount(owner, minlength=owners))
    return np.split(np.argsort(owner, kind="stable"), ends[:-1])


def even_sizes(total: int, parts: int) -> Indices:
    """Sizes that add up to `total` and differ by one at most, the larger ones first."""
    return total // parts + (np.arange(parts) < total % parts)


def proportional_sizes(total: int, weights: NDArray[np.float64], offset: float) -> Indices:
    """Sizes within one of their exact share; a uniform `offset` makes the rounding unbiased."""
    ends = np.minimum(np.cumsum(weights) / weights.sum() * total + offset, total).astype(np.int64)
    ends[-1] = total
    sizes: Indices = np.diff(ends, prepend=0)
    return sizes


def by_owner(
    owner: Indices, clients: int, min_size: int = 0, fix: str = "", **account: Any
) -> Partition:
    """From each row's client. `fix` is a way to meet `min_size`, other than to lower it."""
    partition = Partition(rows_by_owner(owner, clients), **account)
    sizes = np.array([len(rows) for rows in partition])
    if len(small := np.flatnonzero(sizes < min_size)):
        raise FedgaugeError(
            f"{len(small):,} of {clients:,} clients have fewer rows than min_size {min_size:,} "
            f"(client {partition.names[small[0]]!r} has {sizes[small[0]]:,}); "
            f"lower min_size to {sizes.min():,} or {fix}"
        )
    return partition
