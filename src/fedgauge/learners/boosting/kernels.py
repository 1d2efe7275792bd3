"""Boosting's compiled loops. They share a file, since Numba's cache watches no callee elsewhere.

A row is a byte for each feature: its bin. A split is a feature and 256 bits, which say for each bin
whether it goes right. A histogram has each bin's sums of gradients, curvatures and rows.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from fedgauge.data.split import Array
from fedgauge.engines.cpu.compiling import allocating, entry_point, inlined
from fedgauge.engines.cpu.ir import I32, SIZE, instruction, lanes
from fedgauge.engines.cpu.vectors import address

Arrays = tuple[Array, ...]
_CELL, _DOUBLES = ir.VectorType(ir.DoubleType(), 4), types.CPointer(types.float64)
"""While rows are added, a bin's three sums are padded to one vector."""
_CELLS_APART = 301
"""Room for any feature's bins. At a power of two, all features would share the same cache sets."""
_FEATURES_AT_ONCE = 32
_RIDGE = 1.0
"""The penalty on a leaf's value."""
_FEWEST_OF_A_LEVEL = 10.0
"""Rarer levels in a node go right together, and the others' order is smoothed by as much."""
_MARGIN = 1 + 1e-9
"""Keeps rounding, which depends on how rows lie over sites, from deciding between equals."""


@entry_point
def put_in_bins(x: Array, numbers: Array, edges: Array, bins: Array) -> None:
    """Counting the edges below a value takes vectors, and so beats a binary search."""
    if len(edges) != len(numbers):
        raise ValueError("the edges do not fit the numbers")
    for row in range(len(x)):
        for number in range(len(edges)):
            value, below = np.float64(x[row, numbers[number]]), edges.shape[1]
            for at in range(edges.shape[1]):
                below -= value <= edges[number, at]
            bins[row, number] = below


@instruction(types.void(_DOUBLES, SIZE, types.float64, types.float64))
def _add_row(builder: Any, cells: Any, cell: Any, gradient: Any, curvature: Any) -> None:
    row = builder.insert_element(_CELL([0.0, 0.0, 1.0, 0.0]), gradient, I32(0))
    row = builder.insert_element(row, curvature, I32(1))
    place = builder.gep(builder.bitcast(cells, _CELL.as_pointer()), [cell])
    builder.store(builder.fadd(builder.load(place, align=8), row), place, align=8)


@instruction(types.void(_DOUBLES, _DOUBLES))
def _take_sums(builder: Any, into: Any, cell: Any) -> None:
    """Leaves the cell empty."""
    place = builder.bitcast(cell, _CELL.as_pointer())
    sums = builder.load(place, align=8)
    sums = builder.shuffle_vector(sums, sums, lanes([0, 1, 2]))
    builder.store(sums, builder.bitcast(into, sums.type.as_pointer()), align=8)
    builder.store(_CELL(None), place, align=8)


@allocating
def add_up(
    bins: Array, starts: Array, nodes: Array, slots: Array, first: Array, second: Array
) -> Array:
    """For each slot, the histogram of the rows whose node has that slot."""
    most = 0
    for feature in range(bins.shape[1]):
        count = starts[feature + 1] - starts[feature]
        if starts[0] or not 0 <= count <= _CELLS_APART:
            raise ValueError("the bins do not lie end to end")
        most = max(most, count)
    cells = np.empty((min(bins.shape[1], _FEATURES_AT_ONCE), _CELLS_APART, 4))
    for line in range(len(cells)):
        for at in range(4 * most):
            address(cells[line])[at] = 0.0
    sums = np.empty((slots.max() + 1, starts[-1], 3))
    nodes, first, second = nodes.ravel(), first.ravel(), second.ravel()
    if min(len(first), len(second)) < len(nodes):
        raise ValueError("some rows have no derivatives")
    # Each slot's rows are chained, so that a piece of one histogram at a time is in the cache.
    heads, following = np.full(len(sums) + 1, -1, np.int32), np.empty(len(nodes), np.int32)
    for at, node in enumerate(nodes):
        chain = max(slots[node] + 1, 0) if node >= 0 else 0
        following[at], heads[chain] = heads[chain], at
    for slot in range(len(sums)):
        for begin in range(0, bins.shape[1], len(cells)):
            at, width = heads[slot + 1], min(len(cells), bins.shape[1] - begin)
            while at >= 0:
                own = bins[np.uint32(at) % np.uint32(len(bins)), begin:]  # `at` counts all trees.
                gradient, curvature, at = first[at], second[at], following[at]
                for line in range(width):
                    _add_row(address(cells), line * _CELLS_APART + own[line], gradient, curvature)
            for line in range(width):
                into = sums[slot, starts[begin + line] : starts[begin + line + 1]]
                for cell in range(len(into)):
                    _take_sums(address(into[cell]), address(cells[line, cell]))
    return sums


@entry_point
def descend(bins: Array, nodes: Array, scores: Array, level: Arrays) -> bool:
    """Move each row down a level, and say if any moved. A leaf gives its value, and node -1."""
    (features, sides, lefts, values), moved = level, False
    for tree in range(len(nodes)):
        own_nodes, own_scores = nodes[tree], scores[tree]
        for row in range(len(bins)):
            node = own_nodes[row]
            if node < 0:
                continue
            if features[node] < 0:
                own_scores[row] += values[node]
                own_nodes[row] = -1
            else:
                at, moved = bins[row, features[node]], True
                own_nodes[row] = lefts[node] + (sides[node, at >> 3] >> (at & 7) & 1)
    return moved


@allocating
def walk(bins: Array, roots: Array, forest: Arrays, scores: Array) -> None:
    """Add up whole trees. `roots` has a line for each round, and a column for each output."""
    nodes = np.empty((1, len(bins)), np.int32)
    for tree in range(len(scores)):
        for root in roots[:, tree]:
            nodes[0] = root
            while descend(bins, nodes, scores[tree : tree + 1], forest):
                pass


@allocating
def split_level(
    level: Arrays, asked: Array, totals: Array, slots: Array, parents: Array, below: int, rules: Any
) -> tuple[Array, Array, Array]:
    """Fill in a level's blank `Nodes`, and give the next level's `totals`, `slots` and `parents`.

    `rules` are the starts of the features' bins, how many are numbers, the smallest leaf, the rate.
    At most `below` levels follow. Each root has a slot among the `asked` histograms, and so has
    the smaller of two children. The other's histogram is the rest of their parent's.
    """
    (features, sides, lefts, values), (starts, numbers, smallest, rate) = level, rules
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


@allocating
def grow_at_hand(rows: Arrays, room: Arrays, start: int, depth: int, rules: Any) -> tuple[Any, int]:
    """A round of `Grower` without a question, into the blank nodes of `room` from `start` on.

    It gives where each level ends, and the bytes of the `Histograms` saved, apart from their nodes.
    """
    (bins, roots, scores, first, second), starts = rows, rules[0]
    nodes, slots, ends, size = roots.copy(), np.arange(roots.max() + 1), [start], 0
    asked = parents = add_up(bins, starts, nodes, slots, first, second)
    totals = asked[:, : starts[1]].sum(axis=1)
    for below in range(depth, -1, -1):
        size += 8 * (1 + len(slots) + len(starts) + asked.size) * (below > 0)
        own = slice(ends[-1], ends[-1] + len(totals))
        if own.stop > len(room[0]):
            raise ValueError("the trees do not fit their room")
        level = room[0][own], room[1][own], room[2][own], room[3][own]
        ends.append(own.stop)
        totals, slots, parents = split_level(level, asked, totals, slots, parents, below, rules)
        if not descend(bins, nodes, scores, level):
            break
        if below > 1:
            asked = add_up(bins, starts, nodes, slots, first, second)
    return ends[1:], size
