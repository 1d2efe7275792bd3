"""Matrix and vector routines on raw pointers."""

import numpy as np

from fedgauge.engines.cpu.compiling import helper, inlined
from fedgauge.engines.cpu.fused.tiles import ADDED, BAND, BIASED, GATED, narrow_tile, wide_tile
from fedgauge.engines.cpu.ir import LANES, TILE_VECTORS
from fedgauge.engines.cpu.vectors import (
    Pointer,
    add_dots,
    advance,
    copy_vectors,
    dot_vectors,
    transpose_square,
)

WIDE = LANES * TILE_VECTORS
ZERO, ONE = np.float32(0), np.float32(1)
_DEEPEST_SLAB = 256
_TURNED_BAND = 32
_FITS_SECOND_CACHE = 48 * 1024  # floats


@helper
def round_up(count: int) -> int:
    return (count + LANES - 1) // LANES * LANES


@helper
def stride_for(count: int) -> int:
    """A padded row length. Large powers of two would map all rows to a few cache sets."""
    padded: int = round_up(count)
    return padded + 16 if padded % 64 == 0 else padded


@helper
def multiply(
    into: tuple[Pointer, int],
    left: tuple[Pointer, int, int],
    right: tuple[Pointer, int],
    shape: tuple[int, int, int],
    how: int,
    extra: Pointer,
) -> None:
    """C = A @ B, each given with its strides, and finished as the flags in `how` say (see `tiles`).

    B's rows must be padded to whole vectors. So must C's, unless `how` is just ADDED.
    """
    (c, c_row), (a, a_row, a_step), (b, b_row), (rows, columns, depth) = into, left, right, shape
    # A tile's rows of A stay in the first-level cache, and a panel of B in the second.
    slab, panel = depth, columns
    if depth * columns > _FITS_SECOND_CACHE:
        slab = -(-depth // -(-depth // _DEEPEST_SLAB))
        panel = _FITS_SECOND_CACHE // (slab * WIDE) * WIDE
    done = 0
    while done < depth:
        terms = min(slab, depth - done)
        now = (how & ~BIASED) | ADDED if done else how
        now = now & (ADDED | BIASED) if done + terms < depth else now
        a_k, b_k = advance(a, done * a_step), advance(b, done * b_row)
        extra_row, extra_step = (c_row, 1) if how & GATED else (1, 0)
        first = 0
        while first < columns:
            end = min(first + panel, columns)
            whole = end - (end - first) % WIDE
            for band in range(0, rows, BAND):
                i, stop = band, min(band + BAND, rows)
                while i < stop and first < whole:
                    a_i, height = advance(a_k, i * a_row), stop
                    for j in range(first, whole, WIDE):
                        own = advance(extra, i * extra_row + j * extra_step)
                        sizes = c_row, a_row, a_step, b_row, stop - i, end - j, terms, now
                        height = wide_tile(
                            advance(c, i * c_row + j), a_i, advance(b_k, j), own, sizes
                        )
                    i += height
                for start in range(whole, end, LANES):
                    # The last vector overlaps the one before it, if there is one.
                    i, j = band, max(min(start, end - LANES), 0)
                    lanes = columns if columns < LANES else start - j - LANES
                    while i < stop:
                        a_i, own = (
                            advance(a_k, i * a_row),
                            advance(extra, i * extra_row + j * extra_step),
                        )
                        sizes = c_row, a_row, a_step, b_row, stop - i, lanes, terms, now
                        i += narrow_tile(
                            advance(c, i * c_row + j), a_i, advance(b_k, j), own, sizes
                        )
            first = end
        done += terms


@helper
def add_matrix_times_vector(
    target: Pointer, matrix: Pointer, stride: int, vector: Pointer, rows: int, columns: int
) -> None:
    """`columns` must be whole vectors."""
    together, count = rows // LANES * LANES, columns // LANES
    for i in range(0, together, LANES):
        add_dots(advance(target, i), advance(matrix, i * stride), stride, vector, count)
    for i in range(together, rows):
        target[i] += dot_vectors(advance(matrix, i * stride), vector, count)


@helper
def transpose(
    target: Pointer, target_row: int, source: Pointer, source_row: int, rows: int, columns: int
) -> None:
    """Both matrices must be padded to whole vectors both ways."""
    for i in range(0, rows, LANES):
        for j in range(0, columns, LANES):
            into, out_of = j * target_row + i, i * source_row + j
            transpose_square(advance(target, into), target_row, advance(source, out_of), source_row)


@helper
def transpose_unpadded(
    target: Pointer, target_row: int, source: Pointer, source_row: int, rows: int, columns: int
) -> None:
    """For large matrices, at least a vector long both ways. The last squares overlap."""
    for band in range(0, rows, _TURNED_BAND):
        for column in range(0, columns, LANES):
            for row in range(band, min(band + _TURNED_BAND, rows), LANES):
                i, j = min(row, rows - LANES), min(column, columns - LANES)
                into = advance(target, j * target_row + i)
                transpose_square(into, target_row, advance(source, i * source_row + j), source_row)


@helper
def clear(target: Pointer, count: int) -> None:
    for i in range(count):
        target[i] = ZERO


@inlined
def copy(target: Pointer, source: Pointer, count: int) -> None:
    """The two must not overlap."""
    if count < LANES:
        for i in range(count):
            target[i] = source[i]
    else:
        copy_vectors(target, source, count)


@helper
def blend(target: Pointer, keep: float, source: Pointer, add: float, count: int) -> None:
    """target = keep * target + add * source."""
    kept, added = np.float32(keep), np.float32(add)
    for i in range(count):
        target[i] = kept * target[i] + added * source[i]


@helper
def gate(values: Pointer, gates: Pointer, count: int) -> None:
    """Zero the values whose gate is not positive."""
    for i in range(count):
        values[i] = ZERO if gates[i] <= ZERO else values[i]
