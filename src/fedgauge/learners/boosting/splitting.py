"""The coordinator's inner loop: from a level's histograms to its splits."""

from collections.abc import Iterable

import numpy as np

from fedgauge.data.split import Array
from fedgauge.engines.cpu.compiling import allocating, inlined
from fedgauge.engines.cpu.vectors import address

_RIDGE = 1.0
"""The penalty on a leaf's value."""
_FEWEST_OF_A_LEVEL = 10.0
"""Rarer levels in a node go right together, and the others' order is smoothed by as much."""
_MARGIN = 1 + 1e-9
"""Keeps rounding, which depends on how rows lie over sites, from deciding between equals."""


@allocating
def split_level(
    features: Array,
    sides: Array,
    lefts: Array,
    values: Array,
    asked: Array,
    totals: Array,
    slots: Array,
    parents: Array,
    below: int,
    starts: Array,
    numbers: int,
    smallest: int,
    rate: float,
) -> tuple[Array, Array, Array]:
    """Fill in a level's blank `Nodes`, and give the next level's `totals`, `slots` and `parents`.

    At most `below` levels follow. Each root has a slot among the `asked` histograms, and so has
    the smaller of two children. The other's histogram is the rest of their parent's.
    """
    count, splits = len(totals), 0
    children, next_slots = np.empty((2 * count, 3)), np.full(2 * count, -1)
    kept = np.empty((count if below > 1 else 1, starts[-1], 3))
    scratch = np.empty(256, np.int64), np.empty(256), np.empty((256, 3))
    for node in range(count):
        total, left, right = totals[node], children[2 * splits], children[2 * splits + 1]
        values[node] = -rate * total[0] / (total[1] + _RIDGE)
        features[node] = -1
        if below and total[2] >= 2 * smallest:
            own = kept[splits % len(kept)]  # Overwritten, unless children will need it.
            into, parent = address(own), address(parents[node // 2])
            smaller, is_rest = address(asked[max(slots[node], node // 2)]), slots[node] < 0
            for at in range(own.size):
                into[at] = parent[at] - smaller[at] if is_rest else smaller[at]
            features[node] = _split(
                own, total, starts, numbers, smallest, scratch, sides[node], left
            )
        if features[node] >= 0:
            for part in range(3):
                right[part] = total[part] - left[part]
            next_slots[2 * splits + (left[2] > right[2])] = splits
            splits += 1
        lefts[node] = 2 * splits - 2
    return children[: 2 * splits], next_slots[: 2 * splits], kept


@inlined
def _split(
    sums: Array,
    total: Array,
    starts: Array,
    numbers: int,
    smallest: int,
    scratch: tuple[Array, Array, Array],
    sides: Array,
    left: Array,
) -> int:
    """The best feature, or -1 if nothing gains. It sets `sides`, and the `left` child's totals."""
    order, keys, ordered = scratch
    weights = total[1] + 2 * _RIDGE
    ratio, found, found_cut = total[0] / weights, -1, 0
    rules = weights, ratio, smallest, total[2] - smallest
    best = total[0] ** 2 / (total[1] + _RIDGE) / weights * _MARGIN - ratio**2
    for feature in range(numbers):
        cut, best = _best_cut(sums[starts[feature] : starts[feature + 1]], rules, best, left)
        if cut:
            found, found_cut = feature, cut
    if found >= 0:
        # The empty bins up to halfway to the next full one go left too.
        own, full = sums[starts[found] : starts[found + 1]], found_cut
        while full < len(own) and not own[full, 2]:
            full += 1
        _send_left(sides, range((found_cut + full) // 2))
    for feature in range(numbers, len(starts) - 1):
        own, used = sums[starts[feature] : starts[feature + 1]], 0
        for at in range(len(own)):
            if own[at, 1] * total[2] * _MARGIN > _FEWEST_OF_A_LEVEL * total[1] and own[at, 2]:
                # Ordered by their effect, the best split of levels is a cut (Fisher, 1958).
                key, place = own[at, 0] / (own[at, 1] + _FEWEST_OF_A_LEVEL), used
                while place and keys[place - 1] - key > _MARGIN - 1:
                    keys[place], order[place] = keys[place - 1], order[place - 1]
                    place -= 1
                keys[place], order[place] = key, at
                used += 1
        # Rare and unknown levels go right, so the left gets the fewer levels, from either end.
        for end in range(2 if used > 1 else 0):
            levels = order[:used][:: 1 - 2 * end][: (used + 1) // 2 - end]
            for place, at in enumerate(levels):
                ordered[place, 0], ordered[place, 1] = own[at, 0], own[at, 1]
                ordered[place, 2] = own[at, 2]
            cut, best = _best_cut(ordered[: len(levels)], rules, best, left)
            if cut:
                found = feature
                _send_left(sides, levels[:cut])
    return found


@inlined
def _best_cut(bins: Array, rules: tuple[float, ...], best: float, left: Array) -> tuple[int, float]:
    """How many of the bins go left, or 0 unless that beats `best`; and what is to beat from now.

    A split's fit is the sum of gradient² / weight over both sides. That equals the node's
    `weights * (ratio² + excess / product)`, so the last term decides, and without a division.
    """
    weights, ratio, fewest, most = rules
    cut, gradient, weight, rows = 0, 0.0, _RIDGE, 0.0
    for at in range(len(bins)):
        gradient += bins[at, 0]
        weight += bins[at, 1]
        rows += bins[at, 2]
        excess, product = (gradient - ratio * weight) ** 2, weight * (weights - weight)
        if excess > best * product and fewest <= rows <= most and bins[at, 2]:
            cut, best = at + 1, (ratio**2 + excess / product) * _MARGIN - ratio**2
            left[0], left[1], left[2] = gradient, weight - _RIDGE, rows
    return cut, best


@inlined
def _send_left(sides: Array, bins: Iterable[int]) -> None:
    sides[:] = 255
    for at in bins:
        sides[at >> 3] ^= 1 << (at & 7)
