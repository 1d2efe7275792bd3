"""Matrix and vector routines on raw pointers."""

import numpy as np

from fedgauge.engines.cpu.compiling import helper
from fedgauge.engines.cpu.fused.tiles import first_lanes_tile, last_lanes_tile, wide_tile
from fedgauge.engines.cpu.ir import LANES, TILE_ROWS, TILE_VECTORS
from fedgauge.engines.cpu.vectors import Pointer, advance, copy_vector, transpose_square

WIDE = LANES * TILE_VECTORS
ZERO, ONE = np.float32(0), np.float32(1)
_DEEPEST_SLAB = 256
_BAND = 32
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
def add_product(
    c: Pointer,
    c_row: int,
    a: Pointer,
    a_row: int,
    a_step: int,
    b: Pointer,
    b_row: int,
    rows: int,
    columns: int,
    depth: int,
) -> None:
    """C += A @ B. B's rows must be padded to whole vectors; A and C need no padding."""
    # A tile's rows of A stay in the first-level cache, and a panel of B in the second.
    slab, panel = depth, columns
    if depth * columns > _FITS_SECOND_CACHE:
        slab = -(-depth // -(-depth // _DEEPEST_SLAB))
        panel = _FITS_SECOND_CACHE // (slab * WIDE) * WIDE
    done = 0
    while done < depth:
        terms, first = min(slab, depth - done), 0
        while first < columns:
            end, i = min(first + panel, columns), 0
            while i < rows:
                left, j = advance(a, i * a_row + done * a_step), first
                while j < end:
                    more, high = end - j, rows - i
                    if columns >= LANES:
                        j = min(j, end - LANES)
                    out, right = advance(c, i * c_row + j), advance(b, done * b_row + j)
                    if more >= WIDE:
                        wide_tile(out, c_row, left, a_row, a_step, right, b_row, high, more, terms)
                        j += WIDE - LANES
                    elif columns >= LANES:
                        last_lanes_tile(
                            out, c_row, left, a_row, a_step, right, b_row, high, more, terms
                        )
                    else:
                        first_lanes_tile(
                            out, c_row, left, a_row, a_step, right, b_row, high, more, terms
                        )
                    j += LANES
                i += TILE_ROWS
            first = end
        done += terms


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
    for band in range(0, rows, _BAND):
        for column in range(0, columns, LANES):
            for row in range(band, min(band + _BAND, rows), LANES):
                i, j = min(row, rows - LANES), min(column, columns - LANES)
                into = advance(target, j * target_row + i)
                transpose_square(into, target_row, advance(source, i * source_row + j), source_row)


@helper
def clear(target: Pointer, count: int) -> None:
    for i in range(count):
        target[i] = ZERO


@helper
def copy(target: Pointer, source: Pointer, count: int) -> None:
    """The two must not overlap."""
    if count < LANES:
        for i in range(count):
            target[i] = source[i]
    else:
        for i in range(0, count, LANES):
            at = min(i, count - LANES)
            copy_vector(advance(target, at), advance(source, at))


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
