"""A product for matrices so small that clearing the result or rounding up its rows would show."""

from typing import Any

from fedgauge.engines.cpu.compiling import helper
from fedgauge.engines.cpu.vectors import WIDTH, Pointer, advance, load, repeat, store

Rows = tuple[Pointer, int]
"""A matrix's start, and the distance between its rows; at zero, all rows are the same."""
Strided = tuple[Pointer, int, int]
"""As `Rows`, and the distance between columns."""


def _band(height: int) -> Any:
    """Up to `height` rows of the product, summed in registers. Spare ones repeat the last."""

    def band(c: Rows, start: Rows, a: Strided, b: Rows, shape: tuple[int, int, int]) -> None:
        rows, columns, depth = shape
        i1, i2, i3 = min(1, rows - 1), min(2, rows - 1), min(3, rows - 1)
        i5 = rows - 1
        for j in range(0, columns, WIDTH):
            first, gap = advance(start[0], j), start[1]
            s0, s1 = load(first, 0), load(first, i1 * gap)
            s2, s3 = load(first, i2 * gap), load(first, i3 * gap)
            s4 = s5 = s0
            if height > 4:
                s4, s5 = load(first, 4 * gap), load(first, i5 * gap)
            for k in range(depth):
                left, right = advance(a[0], k * a[2]), load(b[0], k * b[1] + j)
                s0 += repeat(left[0]) * right
                s1 += repeat(left[i1 * a[1]]) * right
                s2 += repeat(left[i2 * a[1]]) * right
                s3 += repeat(left[i3 * a[1]]) * right
                if height > 4:
                    s4 += repeat(left[4 * a[1]]) * right
                    s5 += repeat(left[i5 * a[1]]) * right
            store(c[0], j, s0)
            store(c[0], j + i1 * c[1], s1)
            store(c[0], j + i2 * c[1], s2)
            store(c[0], j + i3 * c[1], s3)
            if height > 4:
                store(c[0], j + 4 * c[1], s4)
                store(c[0], j + i5 * c[1], s5)

    return helper(band)


_tall_band, _short_band = _band(6), _band(4)


@helper
def product(c: Rows, start: Rows, a: Strided, b: Rows, shape: tuple[int, int, int]) -> None:
    """C = start + A @ B, by `shape` rows, columns and depth. Columns must fill whole vectors."""
    rows, columns, depth = shape
    i = 0
    while i < rows:
        height = 4 if rows - i in (7, 8) else min(6, rows - i)
        into, first = (advance(c[0], i * c[1]), c[1]), (advance(start[0], i * start[1]), start[1])
        left = advance(a[0], i * a[1]), a[1], a[2]
        if height > 4:
            _tall_band(into, first, left, b, (height, columns, depth))
        else:
            _short_band(into, first, left, b, (height, columns, depth))
        i += height
