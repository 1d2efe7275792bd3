"""Helpers for functions that return a changed copy of a federation."""

from collections.abc import Callable, Container
from dataclasses import replace
from typing import Any

import numpy as np

from fedgauge.data.federation import Federation
from fedgauge.data.split import Array, Split
from fedgauge.errors import FedgaugeError

ClientChange = Callable[[str, str, Array, Array], tuple[Array, Array]]


def map_splits(
    federation: Federation, change: Callable[[str, Split], Split], only: Container[str] = ()
) -> Federation:
    """Apply `change(part, split)` to every part, or `only` these, unseen clients' included."""
    train, validation, test = (
        change(part, split) if not only or part in only else split
        for part, split in federation.parts.items()
    )
    unseen = map_splits(federation.unseen, change, only) if federation.unseen else None
    return replace(federation, train=train, validation=validation, test=test, unseen=unseen)


def map_inputs(federation: Federation, change: Callable[[Array], Array]) -> Federation:
    return map_splits(federation, lambda _, split: replace(split, x=change(split.x)))


def with_note(federation: Federation, *notes: str, **more: Any) -> Federation:
    """Add to the origin, as by `Origin.plus`."""
    return replace(federation, origin=federation.origin.plus(*notes, **more))


def map_clients(federation: Federation, change: ClientChange) -> Federation:
    """Replace each client's rows in each part by as many from `change(client, part, x, y)`."""
    check_own_rows(federation)

    def change_split(part: str, split: Split) -> Split:
        x, y = np.empty_like(split.x), np.empty_like(split.y)
        for name, start, size in zip(split.clients, split.starts, split.sizes, strict=True):
            if size:
                own = slice(start, start + size)
                x[own], y[own] = change(name, part, *split[name])
        return replace(split, x=x, y=y)

    return map_splits(federation, change_split)


def check_own_rows(federation: Federation) -> None:
    if any(split.is_shared for split in federation.parts.values()):
        raise FedgaugeError("these clients share their rows; call pool_targets after other changes")


def groups_of(federation: Federation) -> list[Federation]:
    """The training clients, then the unseen ones if there are any."""
    return [federation, federation.unseen] if federation.unseen else [federation]


def all_clients(federation: Federation) -> tuple[str, ...]:
    return federation.clients + (federation.unseen.clients if federation.unseen else ())


def merge_into_training(federation: Federation, *parts: str) -> Federation:
    """Move these parts' rows to the training rows of the same clients.

    Rows that clients share are a target, not their own data, and stay where they are. So does
    everything under drift, where the order of the training rows has a meaning.
    """
    splits = federation.parts
    owned = [part for part in parts if len(splits[part].y) and not splits[part].is_shared]
    if not owned or federation.drift:
        return federation
    splits["train"] = Split.join([splits[part] for part in ("train", *owned)])
    train, validation, test = (s.where(False) if p in owned else s for p, s in splits.items())
    return replace(federation, train=train, validation=validation, test=test)
