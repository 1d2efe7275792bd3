"""The scenarios of Behrens, section 5, in which a client is not scored on what it trains on.

Scenarios B.1 and B.2 need nothing from here: every source scores clients on their own kind of rows.
"""

from dataclasses import replace
from typing import Literal, get_args

import numpy as np

from fedgauge import _random
from fedgauge.data.federation import Drift, Federation
from fedgauge.data.split import Array, Split
from fedgauge.data.transforms.rebuild import check_own_rows, map_splits, with_note
from fedgauge.errors import FedgaugeError, check_choice, check_number

DriftOrder = Literal["label", "input", "row"]
_HELD_OUT = ("validation", "test")


def pool_targets(federation: Federation) -> Federation:
    """Scenario A: score everyone on the training clients' pooled validation and test rows.

    The pool is stored once. Unseen clients' own held-out rows stay out of it, and are dropped, so
    that they cannot sway any choice.
    """
    check_own_rows(federation)

    def share(part: str, split: Split) -> Split:
        pool = federation.parts[part]
        sizes = np.full(len(split), len(pool.y), dtype=np.int64)
        return replace(pool, clients=split.clients, starts=np.zeros_like(sizes), sizes=sizes)

    unused = unseen.rows - len(unseen.train.y) if (unseen := federation.unseen) else 0
    return with_note(
        map_splits(federation, share, _HELD_OUT),
        "Every client is scored on the pooled rows of the training clients.",
        dropped={"held out by unseen clients, but not pooled": unused},
    )


def swap_targets(federation: Federation, *, share: float = 1.0, seed: int = 0) -> Federation:
    """Scenario C: each client hands a `share` of its validation and test rows to another.

    The clients form a random ring, and the unseen clients a ring of their own.
    """
    check_number("the swapped share", share, at_least=0, at_most=1)
    check_own_rows(federation)

    def hand_on(part: str, split: Split) -> Split:
        if len(split) < 2:
            raise FedgaugeError(f"client {split.clients[0]!r} has nobody to swap rows with")
        kept, handed = [], []
        for name, start, size in zip(split.clients, split.starts, split.sizes, strict=True):
            rows = start + _random.generator(seed, "swap rows", name, part).permutation(size)
            handed.append(rows[: round(share * size)])
            kept.append(rows[round(share * size) :])
        ring = _random.generator(seed, "swap ring").permutation(len(split))
        for giver, taker in zip(ring, np.roll(ring, 1), strict=True):
            kept[taker] = np.concatenate([kept[taker], handed[giver]])
        return split.deal(split.clients, [np.sort(own) for own in kept])

    note = f"Each client handed {share:.0%} of its validation and test rows to another."
    return with_note(map_splits(federation, hand_on, _HELD_OUT), note)


def add_drift(
    federation: Federation,
    *,
    phases: int,
    rounds_per_phase: int,
    by: DriftOrder = "label",
    seed: int = 0,
) -> Federation:
    """Scenario C over time: a client trains on one of `phases` windows of its rows at a time.

    The windows are cut along each client's own random order of the classes (by "label"; for
    regression, along the target), along its own random direction (by "input"), or in the rows'
    present order (by "row"). Over a full cycle a client sees exactly the rows it had before.
    """
    drift = Drift(phases, rounds_per_phase)
    check_choice("drift order", by, get_args(DriftOrder))
    sizes = federation.train.sizes
    if sizes.min() < phases:
        raise FedgaugeError(
            f"client {federation.clients[sizes.argmin()]!r} has {sizes.min()} training rows, too "
            f"few for {phases} phases; use fewer phases or raise min_size"
        )

    def order_of(name: str, x: Array, y: Array) -> Array:
        if by == "row":
            return np.arange(len(y))
        rng = _random.generator(seed, "drift", name)
        first_target = y.reshape(len(y), -1)[:, 0]
        if by == "input":
            along = x.reshape(len(x), -1) @ rng.standard_normal(x[0].size)
        elif federation.task == "classification":
            along = rng.permutation(federation.outputs)[first_target.clip(0)]  # Not padding.
        else:
            along = rng.choice([-1, 1]) * first_target
        return np.argsort(along, kind="stable")

    def reorder(part: str, split: Split) -> Split:
        rows = zip(split.items(), split.starts, strict=True)
        return split.deal(split.clients, [at + order_of(name, *own) for (name, own), at in rows])

    check_own_rows(federation)
    note = f"Training rows drift by {by}: {phases} phases of {rounds_per_phase} rounds each."
    return with_note(replace(map_splits(federation, reorder, ["train"]), drift=drift), note)
