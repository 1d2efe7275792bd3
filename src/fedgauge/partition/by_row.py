"""Partitions that ignore the labels."""

import numpy as np
from numpy.typing import ArrayLike

from fedgauge import _random
from fedgauge.errors import FedgaugeError, check_count, check_number
from fedgauge.partition.labels import count_rows, one_per_row
from fedgauge.partition.result import Indices, Partition, by_owner, even_sizes, proportional_sizes


def iid(labels: ArrayLike, *, clients: int, min_size: int = 1, seed: int = 0) -> Partition:
    """Random rows for every client, so that clients differ only by chance.

    Sizes differ by one at most. Only the number of `labels` is used, so they may be of any kind.
    """
    rows = count_rows(labels, clients, min_size)
    return _deal_at_random(even_sizes(rows, clients), _random.generator(seed, "iid"))


def size_skew(
    labels: ArrayLike, *, clients: int, size_spread: float = 1.0, min_size: int = 1, seed: int = 0
) -> Partition:
    """Random rows, unequal sizes: `min_size` each, the rest in log-normal proportions.

    `size_spread` is the standard deviation of the proportions' logarithms.
    """
    rows = count_rows(labels, clients, min_size)
    check_number("size_spread", size_spread, at_least=0)
    rng = _random.generator(seed, "size_skew")
    draws = rng.standard_normal(clients)
    weights = np.exp(size_spread * (draws - draws.max()))
    extra = proportional_sizes(rows - clients * min_size, weights, rng.random())
    return _deal_at_random(min_size + extra, rng)


def natural(ids: ArrayLike, *, min_size: int = 1) -> Partition:
    """The data's own clients: one for each distinct value of `ids`, which has one for each row.

    The clients come in the sorted order of their ids, which are the result's `names`.
    """
    check_count("min_size", min_size)
    distinct, owner = np.unique(one_per_row(ids, "client ids"), return_inverse=True)
    if not len(owner):
        raise FedgaugeError("there are no rows to partition")
    names = [name.decode() if isinstance(name, bytes) else str(name) for name in distinct.tolist()]
    return by_owner(owner, len(names), min_size, "leave those clients' rows out", names=names)


def _deal_at_random(sizes: Indices, rng: np.random.Generator) -> Partition:
    return by_owner(rng.permutation(np.repeat(np.arange(len(sizes)), sizes)), len(sizes))
