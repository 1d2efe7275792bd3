"""The inner loops of boosting.

A row is a byte for each feature: its bin. A split is a feature and 256 bits, which say for each bin
whether it goes right. A histogram has each bin's sums of gradients, curvatures and rows.
"""

import numpy as np

from fedgauge.data.split import Array
from fedgauge.engines.cpu.compiling import allocating, entry_point

RIDGE = 1.0
"""The penalty on a leaf's value."""
_FEWEST_OF_A_LEVEL = 10.0
"""Rarer levels in a node go right together, and the others' order is smoothed by as much."""
_MARGIN = 1 + 1e-9
"""Keeps rounding, which depends on how rows lie over sites, from deciding between equals."""


@entry_point
def add_up(
    bins: Array, starts: Array, nodes: Array, slots: Array, first: Array, second: Array, sums: Array
) -> None:
    """Add each row to the histogram in its node's slot, if the node has one."""
    for tree in range(len(nodes)):
        for row in range(len(bins)):
            node = nodes[tree, row]
            if node < 0 or slots[node] < 0:
                continue
            gradient, curvature, own = first[tree, row], second[tree, row], sums[slots[node]]
            for feature in range(bins.shape[1]):
                cell = np.uint64(starts[feature] + bins[row, feature])
                own[cell, 0] += gradient
                own[cell, 1] += curvature
                own[cell, 2] += 1.0


@entry_point
def descend(
    bins: Array,
    nodes: Array,
    scores: Array,
    features: Array,
    sides: Array,
    lefts: Array,
    values: Array,
) -> None:
    """Move each row down one level. In a leaf it gets the value, and its node becomes -1."""
    for tree in range(len(nodes)):
        for row in range(len(bins)):
            node = nodes[tree, row]
            if node < 0:
                continue
            if features[node] < 0:
                scores[tree, row] += values[node]
                nodes[tree, row] = -1
            else:
                at = bins[row, features[node]]
                nodes[tree, row] = lefts[node] + (sides[node, at >> 3] >> (at & 7) & 1)


@entry_point
def walk(
    bins: Array,
    roots: Array,
    features: Array,
    sides: Array,
    lefts: Array,
    values: Array,
    scores: Array,
) -> None:
    """Add up whole trees. `roots` has a line for each round, and a column for each output."""
    for round_ in range(len(roots)):
        for tree in range(len(scores)):
            for row in range(len(bins)):
                node = roots[round_, tree]
                while features[node] >= 0:
                    at = bins[row, features[node]]
                    node = lefts[node] + (sides[node, at >> 3] >> (at & 7) & 1)
                scores[tree, row] += values[node]


@allocating
def best_splits(
    sums: Array, totals: Array, starts: Array, is_category: Array, smallest: int
) -> tuple[Array, Array, Array]:
    """For each node: the feature (-1 if nothing gains), the sides, and the left child's totals."""
    features = np.full(len(sums), -1, dtype=np.int32)
    sides, left_totals = np.zeros((len(sums), 32), dtype=np.uint8), np.zeros((len(sums), 3))
    order, keys = np.zeros(256, np.int64), np.zeros(256)
    for node in range(len(sums)):
        gradient, curvature, rows = totals[node, 0], totals[node, 1], totals[node, 2]
        best = gradient**2 / (curvature + RIDGE) * _MARGIN
        for feature in range(len(is_category) if rows >= 2 * smallest else 0):
            own = sums[node, starts[feature] : starts[feature + 1]]
            used = 0
            for at in range(len(own)):
                if not is_category[feature]:
                    order[used] = at
                    used += own[at, 2] > 0
                elif own[at, 1] * rows * _MARGIN > _FEWEST_OF_A_LEVEL * curvature and own[at, 2]:
                    # Ordered by their effect, the best split of levels is a cut (Fisher, 1958).
                    key, place = own[at, 0] / (own[at, 1] + _FEWEST_OF_A_LEVEL), used
                    while place and keys[place - 1] - key > _MARGIN - 1:
                        keys[place], order[place] = keys[place - 1], order[place - 1]
                        place -= 1
                    keys[place], order[place] = key, at
                    used += 1
            # Rare and unknown levels go right, so the left gets the fewer levels, from either end.
            for end in range(0 if used < 2 else 2 if is_category[feature] else 1):
                most = (used + 1) // 2 - end if is_category[feature] else used - 1
                left_gradient = left_curvature = left_rows = 0.0
                cut = 0
                for count in range(1, most + 1):
                    at = order[used - count] if end else order[count - 1]
                    left_gradient += own[at, 0]
                    left_curvature += own[at, 1]
                    left_rows += own[at, 2]
                    if left_rows < smallest or rows - left_rows < smallest:
                        continue
                    fit = left_gradient**2 / (left_curvature + RIDGE)
                    fit += (gradient - left_gradient) ** 2 / (curvature - left_curvature + RIDGE)
                    if fit > best:
                        best, cut, features[node] = fit * _MARGIN, count, feature
                        left_totals[node, 0], left_totals[node, 1] = left_gradient, left_curvature
                        left_totals[node, 2] = left_rows
                if cut:
                    sides[node] = 255
                    # Of a number, the empty bins up to halfway to the next full one go left too.
                    count = cut if is_category[feature] else (order[cut - 1] + order[cut] + 1) // 2
                    for place in range(count):
                        at = order[used - 1 - place if end else place]
                        at = at if is_category[feature] else place
                        sides[node, at >> 3] ^= 1 << (at & 7)
    return features, sides, left_totals
