"""The innermost loops of the matrix product."""

from collections.abc import Callable, Iterator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from fedgauge.engines.cpu.fused.formulas import Memory, Variable, Vector, repeated, where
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
    first_lanes,
    instruction,
    opaque,
    vector_at,
)

# What is done to the sums before they are stored, while they are still in registers. BIASED adds
# `extra[row]`. GATED zeroes them where `extra`, which is laid out as C, is not positive.
ADDED, BIASED, RECTIFIED, GATED = 1, 2, 4, 8

_DEEP = 32
"""Terms of a sum that take long enough to fetch C meanwhile."""


class _Tile:
    """`C = A @ B` on `height` rows and `vectors` vectors of C, summed in registers."""

    def __init__(self, builder: Any, height: int, vectors: int) -> None:
        self.builder, self.vectors = builder, vectors
        self.sums = [[Variable(builder, 0) for _ in range(vectors)] for _ in range(height)]

    def rows_of(self, pointer: Any, stride: Any) -> Iterator[Any]:
        """Opaque, or LLVM would work out every kind of tile's addresses ahead, and spill them."""
        for _ in self.sums:
            yield (pointer := opaque(self.builder, pointer))
            pointer = self.builder.gep(pointer, [stride])

    def add_terms(self, a: Any, a_row: Any, a_step: Any, b: Any, b_row: Any, depth: Any) -> None:
        """A[i, k] is `a[i * a_row + k * a_step]`. There must be at least one term."""
        builder, a_row = self.builder, opaque(self.builder, a_row)
        places = [cgutils.alloca_once_value(builder, each) for each in (a, b, depth)]
        term, done = builder.append_basic_block(), builder.append_basic_block()
        builder.branch(term)
        builder.position_at_end(term)
        a, b, remaining = (opaque(builder, builder.load(place)) for place in places)
        rights = [Memory(builder, b)[I64(j * LANES)] for j in range(self.vectors)]
        for i, row in enumerate(self.sums):
            left = repeated(builder, builder.load(builder.gep(a, [builder.mul(a_row, I64(i))])))
            for total, right in zip(row, rights, strict=True):
                total.set(left * right + total.get())
        moved = builder.gep(a, [a_step]), builder.gep(b, [b_row]), builder.sub(remaining, I64(1))
        for value, place in zip(moved, places, strict=True):
            builder.store(value, place)
        builder.cbranch(builder.icmp_signed("!=", moved[-1], I64(0)), term, done)
        builder.position_at_end(done)

    def cells(self, pointer: Any, stride: Any) -> Iterator[tuple[Variable, Memory, Any]]:
        """Each sum, with its row of a matrix and its place in that row."""
        for row, own in zip(self.sums, self.rows_of(pointer, stride), strict=True):
            for j, total in enumerate(row):
                yield total, Memory(self.builder, own), I64(j * LANES)

    def finish(self, c: Any, c_row: Any, extra: Any, how: Any) -> None:
        builder = self.builder

        def bias(own: Memory) -> Vector:
            return repeated(builder, builder.load(own.pointer))

        changes: list[tuple[int, Any, Any, Callable[[Vector, Memory, Any], Vector]]] = [
            (ADDED, c, c_row, lambda total, own, at: total + own[at]),
            (BIASED, extra, I64(1), lambda total, own, _: total + bias(own)),
            (RECTIFIED, c, I64(0), lambda total, *_: where(total < 0, 0, total)),
            (GATED, extra, c_row, lambda total, own, at: where(own[at] <= 0, 0, total)),
        ]
        for flag, pointer, stride, change in changes:
            with builder.if_then(builder.icmp_signed("!=", builder.and_(how, I64(flag)), I64(0))):
                for total, own, at in self.cells(pointer, stride):
                    total.set(change(total.get(), own, at))
        for total, own, at in self.cells(c, c_row):
            own[at] = total.get()

    def keep_last_lanes(self, count: Any) -> None:
        """The others are rewritten unchanged, since masked stores are slow on AMD processors."""
        outside = first_lanes(self.builder, self.builder.sub(I64(LANES), count))
        for (total,) in self.sums:
            total.set(where(Vector(self.builder, outside), 0, total.get()))

    def add_to_first_lanes(self, c: Any, c_row: Any, count: Any) -> None:
        """Touches no memory past them."""
        builder, inside = self.builder, first_lanes(self.builder, count)
        load, store = (f"llvm.masked.{verb}.v{LANES}f32.p0" for verb in ("load", "store"))
        places = [vector_at(builder, own, I64(0)) for own in self.rows_of(c, c_row)]
        old = [call(builder, load, VECTOR, at, I32(4), inside, constant(0)) for at in places]
        for before, (total,), at in zip(old, self.sums, places, strict=True):
            result = builder.fadd(before, total.get().value)
            call(builder, store, ir.VoidType(), result, at, I32(4), inside)


def _tallest_that_fits(builder: Any, rows: Any, tallest: int, height: Any) -> Iterator[int]:
    """Emits a branch for each of a few heights, and stores the one that runs."""
    done = builder.append_basic_block()
    for each in (tallest, 4, 2, 1):
        fits = builder.icmp_signed(">=", rows, I64(each))
        if each == 6:  # Two rows alone would wait for their own sums, so eight are cut in half.
            fits = builder.and_(fits, builder.icmp_signed("!=", rows, I64(8)))
        with builder.if_then(fits):
            yield each
            builder.store(I64(each), height)
            builder.branch(done)
    builder.branch(done)
    builder.position_at_end(done)


def _tile(tallest: int, vectors: int) -> Any:
    """It returns how many of the `rows` it has done.

    A tile of one vector may have fewer `columns`: its first lanes or, if negative, its last.
    """

    @instruction(SIZE(FLOATS, FLOATS, FLOATS, FLOATS, types.UniTuple(SIZE, 8)))
    def tile(builder: Any, c: Any, a: Any, b: Any, extra: Any, sizes: Any) -> Any:
        *strides, rows, columns, depth, how = cgutils.unpack_tuple(builder, sizes)
        (c_row, a_row, a_step, b_row), done = strides, cgutils.alloca_once_value(builder, rows)
        for height in _tallest_that_fits(builder, rows, tallest, done):
            own = _Tile(builder, height, vectors)
            if vectors > 1:
                # The processor does not foresee C's long stride.
                with builder.if_then(builder.icmp_signed(">=", depth, I64(_DEEP))):
                    for c_i in own.rows_of(c, c_row):
                        fetch(builder, builder.gep(c_i, [I64(vectors * LANES - 1)]))
            own.add_terms(a, a_row, a_step, b, b_row, depth)
            if vectors > 1:
                own.finish(c, c_row, extra, how)
                continue
            with builder.if_else(builder.icmp_signed(">", columns, I64(0))) as (first, last):
                with first:
                    own.add_to_first_lanes(c, c_row, columns)
                with last:
                    own.keep_last_lanes(builder.neg(columns))
                    own.finish(c, c_row, extra, how)
        return builder.load(done)

    return tile


_NARROW_ROWS = 8
BAND = 24
"""Rows that both kinds of tile divide."""
wide_tile, narrow_tile = _tile(TILE_ROWS, TILE_VECTORS), _tile(_NARROW_ROWS, 1)
