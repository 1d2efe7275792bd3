"""Partitions that give each client its own mix of classes."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedgauge import _random
from fedgauge.errors import FedgaugeError, check_choice, check_count, check_number
from fedgauge.partition.labels import number_classes
from fedgauge.partition.result import (
    Indices,
    Partition,
    by_owner,
    even_sizes,
    proportional_sizes,
    rows_by_owner,
)

MAX_CLIENT_CLASS_PAIRS = 100_000_000
Floats = NDArray[np.float64]


def dirichlet(
    labels: ArrayLike,
    *,
    clients: int,
    concentration: float = 0.5,
    per: Literal["class", "client"] = "class",
    min_size: int = 1,
    seed: int = 0,
) -> Partition:
    """Skewed label mixes: the lower `concentration`, the fewer classes a client sees.

    `per="class"` shares each class among the clients by Dir(concentration, ...), so sizes vary.
    Clients below `min_size` are topped up from larger ones, and the result's `moved` counts those
    rows. `per="client"` gives equal sizes: each client draws its mix from
    Dir(concentration × classes × class frequencies), and follows it while the classes last.
    """
    classes = number_classes(labels, clients, min_size)
    supply = np.bincount(classes)
    check_number("concentration", concentration, at_least=1e-12, at_most=1e12)
    check_choice("per", per, ("class", "client"))
    if clients * len(supply) > MAX_CLIENT_CLASS_PAIRS:
        raise FedgaugeError(
            f"{clients:,} clients by {len(supply):,} classes exceed {MAX_CLIENT_CLASS_PAIRS:,} "
            "pairs; if the labels are quantities, group them with fedgauge.partition.bin_targets"
        )
    rng = _random.generator(seed, "dirichlet", per)
    shapes = np.ones(len(supply)) if per == "class" else supply / supply.mean()
    log_weights = _log_gamma_draws(concentration * shapes, clients, rng)
    share_out = _counts_per_class if per == "class" else _counts_per_client
    counts = share_out(log_weights, supply, rng)
    owner = np.empty(len(classes), dtype=np.int64)
    for label, rows in enumerate(rows_by_owner(classes, len(supply))):
        owner[rng.permutation(rows)] = np.repeat(np.arange(clients), counts[:, label])
    moved = _top_up(owner, classes, log_weights.argmax(axis=1), min_size, rng)
    return by_owner(owner, clients, moved=moved)


def _log_gamma_draws(shapes: Floats, clients: int, rng: np.random.Generator) -> Floats:
    """log Gamma(a), as log Gamma(a + 1) + log(U) / a: plain draws underflow for small a."""
    size = (clients, len(shapes))
    return np.log(rng.gamma(shapes + 1, size=size)) - rng.exponential(size=size) / shapes


def _softmax(log_weights: Floats) -> Floats:
    weights = np.exp(log_weights - log_weights.max(axis=-1, keepdims=True))
    shares: Floats = weights / weights.sum(axis=-1, keepdims=True)
    return shares


def _counts_per_class(log_weights: Floats, supply: Indices, rng: np.random.Generator) -> Indices:
    by_class = zip(supply, _softmax(log_weights.T), strict=True)
    return np.stack([proportional_sizes(rows, own, rng.random()) for rows, own in by_class], axis=1)


def _counts_per_client(log_weights: Floats, supply: Indices, rng: np.random.Generator) -> Indices:
    """All clients ask at once and a scarce class is raffled, so none gets only leftovers."""
    counts = np.zeros(log_weights.shape, dtype=np.int64)
    sizes = even_sizes(int(supply.sum()), len(counts))
    # Every pass fills all clients or uses up a class.
    while len(remaining := np.flatnonzero(left := supply - counts.sum(axis=0))):
        asked = rng.multinomial(sizes - counts.sum(axis=1), _softmax(log_weights[:, remaining]))
        for scarce in np.flatnonzero(asked.sum(axis=0) > left[remaining]):
            prizes = int(left[remaining[scarce]])
            asked[:, scarce] = rng.multivariate_hypergeometric(asked[:, scarce], prizes)
        counts[:, remaining] += asked
    return counts


def _top_up(
    owner: Indices, classes: Indices, favourite: Indices, min_size: int, rng: np.random.Generator
) -> int:
    """Move the fewest rows that lift every client to `min_size`, and return how many."""
    sizes = np.bincount(owner, minlength=len(favourite))
    lacking = np.maximum(min_size - sizes, 0)
    if not lacking.any():
        return 0
    by_client = rows_by_owner(owner, len(sizes))
    spare = np.concatenate([rng.permutation(rows)[min_size:] for rows in by_client])
    moved = rng.choice(spare, lacking.sum(), replace=False)
    # Runs of one class, near each taker's own favourite: random rows would wash the skew out.
    takers = np.argsort(favourite, kind="stable")
    owner[moved[np.argsort(classes[moved], kind="stable")]] = np.repeat(takers, lacking[takers])
    return len(moved)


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
    classes = number_classes(labels, clients, min_size)
    rows = len(classes)
    sizes = _shard_sizes(rows, clients, shards_per_client, shard_size)
    rng = _random.generator(seed, "shards")
    owner = np.empty(rows, dtype=np.int64)
    by_label = _sorted_by_label(rng.permutation(rows), classes)
    owner[by_label] = np.repeat(rng.permutation(len(sizes)) % clients, sizes)
    return by_owner(owner, clients, min_size, "use smaller shards")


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
    classes = number_classes(labels, clients, min_size)
    rows = len(classes)
    check_number("sorted_share", sorted_share, at_least=0, at_most=1)
    rng = _random.generator(seed, "sorted_share")
    in_runs, at_random = np.split(rng.permutation(rows), [round(sorted_share * rows)])
    run_sizes = even_sizes(len(in_runs), clients)
    everyone = np.arange(clients)
    owner = np.empty(rows, dtype=np.int64)
    owner[_sorted_by_label(in_runs, classes)] = np.repeat(everyone, run_sizes)
    owner[at_random] = np.repeat(everyone, even_sizes(rows, clients) - run_sizes)
    return by_owner(owner, clients)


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
    classes = number_classes(labels, clients, min_size)
    supply = np.bincount(classes)
    check_count("classes_per_client", classes_per_client)
    fewest = -(-len(supply) // clients)
    if not fewest <= classes_per_client <= len(supply):
        raise FedgaugeError(
            f"for {clients:,} clients to share {len(supply):,} classes, classes_per_client must be "
            f"from {fewest:,} to {len(supply):,}, not {classes_per_client:,}"
        )
    available = np.minimum(supply, clients)  # Each holder of a class needs a row of it.
    if (places := clients * classes_per_client) > available.sum():
        raise FedgaugeError(
            f"{clients:,} clients with {classes_per_client:,} classes each need {places:,} pairs "
            f"of client and class, but the rows allow {available.sum():,}; lower either setting"
        )
    rng = _random.generator(seed, "classes_per_client")
    held = _choose_classes(_holders_per_class(available, places, rng), clients, rng)
    owner = np.empty(len(classes), dtype=np.int64)
    holders = rows_by_owner(held.reshape(-1), len(supply))
    for rows, slots in zip(rows_by_owner(classes, len(supply)), holders, strict=True):
        takers = rng.permutation(slots // classes_per_client)
        owner[rng.permutation(rows)] = np.repeat(takers, even_sizes(len(rows), len(takers)))
    return by_owner(owner, clients, min_size, "use fewer clients")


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
