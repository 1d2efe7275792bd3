"""Boosting's loops over rows.

A row is a byte for each feature: its bin. A split is a feature and 256 bits, which say for each bin
whether it goes right. A histogram has each bin's sums of gradients, curvatures and rows.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from fedgauge.data.split import Array
from fedgauge.engines.cpu.compiling import allocating, entry_point
from fedgauge.engines.cpu.ir import I32, SIZE, instruction, lanes
from fedgauge.engines.cpu.vectors import address

_CELL, _DOUBLES = ir.VectorType(ir.DoubleType(), 4), types.CPointer(types.float64)
"""While rows are added, a bin's three sums are padded to one vector."""
_CELLS_APART = 301
"""Room for any feature's bins. At a power of two, all features would share the same cache sets."""
_FEATURES_AT_ONCE = 32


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
def descend(
    bins: Array,
    nodes: Array,
    scores: Array,
    features: Array,
    sides: Array,
    lefts: Array,
    values: Array,
) -> bool:
    """Move each row down a level, and say if any moved. A leaf gives its value, and node -1."""
    moved = False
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
    nodes = np.empty((1, len(bins)), np.int32)
    for tree in range(len(scores)):
        for root in roots[:, tree]:
            nodes[0] = root
            while descend(bins, nodes, scores[tree : tree + 1], features, sides, lefts, values):
                pass
