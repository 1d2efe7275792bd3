"""Joins a federation's parts, for refitting once all choices are made."""

from dataclasses import replace

import numpy as np

from fedgauge.data.federation import Federation
from fedgauge.data.split import Split, expand_ranges, starts_of


def merge_into_training(federation: Federation, *parts: str) -> Federation:
    """Move these parts' rows to the training rows of the same clients.

    Rows that clients share are a target, not their own data, and stay where they are. So does
    everything under drift, where the order of the training rows has a meaning.
    """
    splits = federation.parts
    owned = [part for part in parts if splits[part].sizes.sum() == len(splits[part].y) > 0]
    if not owned or federation.drift:
        return federation
    joined = [splits[part] for part in ("train", *owned)]
    positions = np.arange(len(federation.clients))
    owners = np.concatenate([np.repeat(positions, split.sizes) for split in joined])
    offsets = starts_of(np.array([len(split.y) for split in joined]))
    ranges = [expand_ranges(s.starts + at, s.sizes) for s, at in zip(joined, offsets, strict=True)]
    order = np.concatenate(ranges)[np.argsort(owners, kind="stable")]
    sizes = np.bincount(owners, minlength=len(positions))
    x, y = (
        np.concatenate([s.x for s in joined])[order],
        np.concatenate([s.y for s in joined])[order],
    )
    splits["train"] = Split(federation.clients, x, y, starts_of(sizes), sizes)
    splits |= {part: splits[part].without_rows() for part in owned}
    return replace(
        federation, train=splits["train"], validation=splits["validation"], test=splits["test"]
    )
