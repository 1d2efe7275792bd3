"""Plans which batches run together, for all steps ahead, so that a GPU gets one upload."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fedgauge._random import Keys
from fedgauge.data.split import Array, Indices, starts_of
from fedgauge.engines.batches import Batches

_STACK_COST = 3
"""Of a stack's step, in steps of one client alone, when a small model runs from Python."""
_LEAST_SAVING = 16
"""Of such steps, for which a second pass over all the rows is worth it."""


@dataclass(frozen=True)
class Stack:
    members: Tensor
    """Positions among the step's batches."""
    entries: Tensor
    """For each member, positions in `Batches.index`."""
    is_real: Tensor | None
    """0 on padding, which repeats a real example so that it is always a valid input."""
    keys: Keys


def stragglers(steps: Indices, sizes: Indices, *, can_pad: bool) -> tuple[Array, int]:
    """The longest clients, if they finish sooner alone, and what all steps cost then.

    `sizes` are those of every client's batches. Without padding, each takes a stack of its own.
    """
    order = np.argsort(-steps, kind="stable")
    stacks = ranked = np.append(steps[order], 0)
    if not can_pad and len(sizes):
        turns = np.arange(len(sizes)) - np.repeat(starts_of(steps), steps)
        kinds, kind = np.unique(turns * (sizes.max() + 1) + sizes, return_inverse=True)
        last_rank = np.zeros(len(kinds), np.int64)
        np.maximum.at(last_rank, kind, np.repeat(order.argsort(), steps))
        stacks = np.bincount(last_rank, minlength=len(ranked))[::-1].cumsum()[::-1]
    # Each entry is the cost with so many clients alone.
    costs = starts_of(ranked) + _STACK_COST * stacks
    count = int(costs.argmin()) if costs[0] - costs.min() >= _LEAST_SAVING else 0
    return order.argsort() < count, int(costs[count])


def plan_stacks(
    batches: Batches, steps: Sequence[Indices], *, can_pad: bool, spread: float = 4
) -> list[list[Stack]]:
    """The stacks of each step, given the numbers of its batches."""
    arrays: list[Array] = []
    outlines = []
    for step, chosen in enumerate(steps):
        # A stack's batches have one size if padding could matter, else lie within the `spread`.
        lengths = batches.sizes[chosen]
        kinds = np.log2(lengths.max() / lengths) // np.log2(spread) if can_pad else lengths
        for kind in np.unique(kinds):
            members = np.flatnonzero(kinds == kind)
            own = chosen[members]
            sizes = batches.sizes[own][:, None]
            places = np.arange(sizes.max())
            entries = batches.starts[own][:, None] + np.minimum(places, sizes - 1)
            is_padded = sizes.min() < sizes.max()
            arrays += [members, entries, places < sizes] if is_padded else [members, entries]
            outlines.append((step, is_padded, batches.keys[own]))
    tensors = _uploaded(arrays, batches.examples.x.device)
    plan: list[list[Stack]] = [[] for _ in steps]
    for step, is_padded, keys in outlines:
        stack = Stack(next(tensors), next(tensors), next(tensors) if is_padded else None, keys)
        plan[step].append(stack)
    return plan


def _uploaded(arrays: list[Array], device: torch.device) -> Iterator[Tensor]:
    joined = torch.from_numpy(np.concatenate(arrays, axis=None, dtype=np.int64)).to(device)
    for piece, array in zip(torch.split(joined, [a.size for a in arrays]), arrays, strict=True):
        yield piece.view(array.shape)
