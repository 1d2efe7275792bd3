"""Partitions that give each client a few classes."""

import numpy as np
from numpy.typing import ArrayLike

from fedgauge import _random
from fedgauge.errors import FedgaugeError, check_count, check_number
from fedgauge.partition.labels import number_classes
from fedgauge.partition.result import (
    Indices,
    Partition,
    check_enough_rows,
    check_min_size,
    even_sizes,
    rows_by_owner,
)


def shards(
    labels: ArrayLike,
    *,
    clients: int,
    shards_per_client: int | None = None,
    shard_size: int | None = None,
    min_size: int = 1,
    seed: int = 0,
) -> Partition:
    """Sort by label, cut into shards and deal those at random (McMahan et al., 2017).

    Give `shards_per_client` (2 if neither is given) or `shard_size`. Shards of a given size go
    round the clients until none is left, and the last one may be short.
    """
    _, classes = number_classes(labels)
    rows = len(classes)
    check_enough_rows(rows, clients, min_size)
    sizes = _shard_sizes(rows, clients, shards_per_client, shard_size)
    rng = _random.generator(seed, "shards")
    owner = np.empty(rows, dtype=np.int64)
    by_label = _sorted_by_label(rng.permutation(rows), classes)
    owner[by_label] = np.repeat(rng.permutation(len(sizes)) % clients, sizes)
    return check_min_size(Partition(rows_by_owner(owner, clients)), min_size, "use smaller shards")


def _shard_sizes(rows: int, clients: int, per_client: int | None, size: int | None) -> Indices:
    if size is None:
        per_client = 2 if per_client is None else per_client
        check_count("shards_per_client", per_client)
        if clients * per_client > rows:
            raise FedgaugeError(
                f"{rows:,} rows cannot fill {per_client:,} shards for each of {clients:,} clients; "
                f"lower shards_per_client to {rows // clients:,}"
            )
        return even_sizes(rows, clients * per_client)
    if per_client is not None:
        raise FedgaugeError("give shards_per_client or shard_size, not both")
    check_count("shard_size", size)
    sizes = np.bincount(np.arange(rows) // size)
    if len(sizes) < clients:
        raise FedgaugeError(
            f"{rows:,} rows in shards of {size:,} make {len(sizes):,} shards, too few for "
            f"{clients:,} clients; lower shard_size to {rows // clients:,}"
        )
    return sizes


def sorted_share(
    labels: ArrayLike, *, clients: int, sorted_share: float, min_size: int = 1, seed: int = 0
) -> Partition:
    """Equal clients: a share of each is a run of the label-sorted rows, the rest is random.

    0 is i.i.d. and 1 is fully sorted (Behrens, 6.2). SCAFFOLD's "similarity" is one minus it.
    """
    _, classes = number_classes(labels)
    rows = len(classes)
    check_enough_rows(rows, clients, min_size)
    check_number("sorted_share", sorted_share, at_least=0, at_most=1)
    rng = _random.generator(seed, "sorted_share")
    in_runs, at_random = np.split(rng.permutation(rows), [round(sorted_share * rows)])
    run_sizes = even_sizes(len(in_runs), clients)
    everyone = np.arange(clients)
    owner = np.empty(rows, dtype=np.int64)
    owner[_sorted_by_label(in_runs, classes)] = np.repeat(everyone, run_sizes)
    owner[at_random] = np.repeat(everyone, even_sizes(rows, clients) - run_sizes)
    return Partition(rows_by_owner(owner, clients))


def classes_per_client(
    labels: ArrayLike,
    *,
    clients: int,
    classes_per_client: int = 2,
    min_size: int = 1,
    seed: int = 0,
) -> Partition:
    """Each client gets rows of exactly `classes_per_client` classes, picked at random.

    Every class has about as many holders as the others, and is shared evenly among them.
    """
    names, classes = number_classes(labels)
    check_enough_rows(len(classes), clients, min_size)
    check_count("classes_per_client", classes_per_client)
    fewest = -(-len(names) // clients)
    if not fewest <= classes_per_client <= len(names):
        raise FedgaugeError(
            f"for {clients:,} clients to share {len(names):,} classes, classes_per_client must be "
            f"from {fewest:,} to {len(names):,}, not {classes_per_client:,}"
        )
    if (places := clients * classes_per_client) > (available := _capacity(classes, clients)).sum():
        raise FedgaugeError(
            f"{clients:,} clients with {classes_per_client:,} classes each need {places:,} pairs "
            f"of client and class, but the rows allow {available.sum():,}; lower either setting"
        )
    rng = _random.generator(seed, "classes_per_client")
    held = _choose_classes(_holders_per_class(available, places, rng), clients, rng)
    owner = np.empty(len(classes), dtype=np.int64)
    holders = rows_by_owner(held.reshape(-1), len(names))
    for rows, slots in zip(rows_by_owner(classes, len(names)), holders, strict=True):
        takers = rng.permutation(slots // classes_per_client)
        owner[rng.permutation(rows)] = np.repeat(takers, even_sizes(len(rows), len(takers)))
    return check_min_size(Partition(rows_by_owner(owner, clients)), min_size, "use fewer clients")


def _capacity(classes: Indices, clients: int) -> Indices:
    """How many clients each class can serve, with a row or more for each."""
    return np.minimum(np.bincount(classes), clients)


def _holders_per_class(capacity: Indices, places: int, rng: np.random.Generator) -> Indices:
    """Spread `places` over the classes as evenly as their capacity allows."""
    label = np.repeat(np.arange(len(capacity)), capacity)
    turn = np.concatenate([np.arange(most) for most in capacity])
    first_served = np.argsort(turn + rng.random(len(turn)))[:places]
    return np.bincount(label[first_served], minlength=len(capacity))


def _choose_classes(holders: Indices, clients: int, rng: np.random.Generator) -> Indices:
    """Each client takes the classes most in need of holders, which never reaches a dead end."""
    needed = holders.copy()
    held = np.empty((clients, needed.sum() // clients), dtype=np.int64)
    for own in held:
        own[:] = np.argpartition(rng.random(len(needed)) - needed, len(own) - 1)[: len(own)]
        needed[own] -= 1
    return held


def _sorted_by_label(rows: Indices, classes: Indices) -> Indices:
    return rows[np.argsort(classes[rows], kind="stable")]
