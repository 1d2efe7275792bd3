"""The innermost loops of the matrix product."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from fedgauge.engines.cpu.ir import (
    FLOATS,
    I32,
    I64,
    LANES,
    SIZE,
    TILE_ROWS,
    TILE_VECTORS,
    VECTOR,
    call,
    constant,
    fetch,
    instruction,
    lanes,
    multiply_add,
    splat,
    vector_at,
)

Totals = dict[Any, Any]
"""The vector to add at each address."""


def _add_all(builder: Any, totals: Totals, columns: Any) -> None:
    results = {at: builder.fadd(builder.load(at, align=4), total) for at, total in totals.items()}
    for at, result in results.items():
        builder.store(result, at, align=4)


def _add_last_lanes(builder: Any, totals: Totals, columns: Any) -> None:
    """Rewrites the other lanes unchanged, since masked stores are slow on AMD processors."""
    inside = builder.icmp_signed("<", lanes(list(reversed(range(LANES)))), columns)
    kept = {at: builder.select(inside, total, constant(0)) for at, total in totals.items()}
    _add_all(builder, kept, columns)


def _add_first_lanes(builder: Any, totals: Totals, columns: Any) -> None:
    """Touches no memory past `columns`."""
    inside = builder.icmp_signed("<", lanes(list(range(LANES))), columns)
    load, store = (f"llvm.masked.{verb}.v{LANES}f32.p0" for verb in ("load", "store"))
    old = {at: call(builder, load, VECTOR, at, I32(4), inside, constant(0)) for at in totals}
    for at, total in totals.items():
        call(builder, store, ir.VoidType(), builder.fadd(old[at], total), at, I32(4), inside)


def _tile(vectors: int, add_to_c: Callable[[Any, Totals, Any], None]) -> Any:
    """`C += A @ B` on TILE_ROWS rows and `vectors` vectors of C, summed in registers.

    A[i, k] is `a[i * a_row + k * a_step]`. Rows past `rows` repeat the last one, which is harmless
    because C is read in full before it is written.
    """

    @instruction(types.void(FLOATS, SIZE, FLOATS, SIZE, SIZE, FLOATS, SIZE, SIZE, SIZE, SIZE))
    def tile(
        builder: Any,
        c: Any,
        c_row: Any,
        a: Any,
        a_row: Any,
        a_step: Any,
        b: Any,
        b_row: Any,
        rows: Any,
        columns: Any,
        depth: Any,
    ) -> None:
        last = builder.sub(rows, I64(1))
        numbers = [
            builder.select(builder.icmp_signed("<", I64(i), last), I64(i), last)
            for i in range(TILE_ROWS)
        ]
        a_rows = [builder.gep(a, [builder.mul(number, a_row)]) for number in numbers]
        c_rows = [builder.gep(c, [builder.mul(number, c_row)]) for number in numbers]
        if vectors > 1:
            # Fetched while the sums are made: the processor does not foresee C's long stride.
            for c_i in c_rows:
                fetch(builder, builder.gep(c_i, [I64(vectors * LANES - 1)]))
        cells = [(i, j) for i in range(TILE_ROWS) for j in range(vectors)]
        sums = {cell: cgutils.alloca_once_value(builder, constant(0)) for cell in cells}
        with cgutils.for_range(builder, depth) as loop:
            b_now = builder.gep(b, [builder.mul(loop.index, b_row)])
            rights = [
                builder.load(vector_at(builder, b_now, I64(j * LANES)), align=4)
                for j in range(vectors)
            ]
            along = builder.mul(loop.index, a_step)
            for i, a_i in enumerate(a_rows):
                left = splat(builder, builder.load(builder.gep(a_i, [along])))
                for j, right in enumerate(rights):
                    total = multiply_add(builder, left, right, builder.load(sums[i, j]))
                    builder.store(total, sums[i, j])

        places = {(i, j): vector_at(builder, c_rows[i], I64(j * LANES)) for i, j in cells}
        totals = {places[cell]: builder.load(sums[cell]) for cell in cells}
        add_to_c(builder, totals, splat(builder, builder.trunc(columns, I32)))

    return tile


wide_tile = _tile(TILE_VECTORS, _add_all)
last_lanes_tile = _tile(1, _add_last_lanes)
first_lanes_tile = _tile(1, _add_first_lanes)
