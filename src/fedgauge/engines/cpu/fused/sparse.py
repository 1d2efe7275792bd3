"""A matrix product that skips the zeros of its left factor.

That factor is stored densely. A word's bits mark the nonzeros in a piece of a row, and finding
them takes a few vector comparisons, where lists of nonzeros would take a step for every value.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from fedgauge.engines.cpu.compiling import helper
from fedgauge.engines.cpu.ir import (
    FLOATS,
    I64,
    LANES,
    SIZE,
    call,
    constant,
    fetch,
    instruction,
    multiply_add,
    opaque,
    splat,
    vector_at,
)
from fedgauge.engines.cpu.vectors import Pointer, advance, prefetch

_WORD = 64
_LINE = 16  # floats
_MOST_VECTORS = 8 if LANES == 16 else 14
"""Their sums fit the registers, and a word's rows of B that wide fit the first-level cache."""


@instruction(SIZE(FLOATS, SIZE))
def _nonzero_bits(builder: Any, values: Any, count: Any) -> Any:
    """Of the first `count` values, NaN included. It reads a whole word's worth."""
    bits = I64(0)
    for at in range(0, _WORD, LANES):
        vector = builder.load(vector_at(builder, values, I64(at)), align=4)
        found = builder.fcmp_unordered("!=", vector, constant(0))
        piece = builder.zext(builder.bitcast(found, ir.IntType(LANES)), I64)
        bits = builder.or_(bits, builder.shl(piece, I64(at)))
    bits = builder.and_(bits, builder.lshr(I64(-1), builder.sub(I64(_WORD), count)))
    # Else LLVM would put off this work, and spill the compared vectors meanwhile.
    return opaque(builder, bits)


def _add_terms(builder: Any, vectors: int, c: Any, a: Any, b: Any, b_row: Any, bits: Any) -> None:
    for at in range(0, vectors * LANES, _LINE):
        fetch(builder, builder.gep(c, [I64(at)]))
    sums = [cgutils.alloca_once_value(builder, constant(0)) for _ in range(vectors)]
    remaining = cgutils.alloca_once_value(builder, bits)
    term, done = builder.append_basic_block(), builder.append_basic_block()
    builder.branch(term)
    builder.position_at_end(term)
    bits = builder.load(remaining)
    k = call(builder, "llvm.cttz.i64", I64, bits, cgutils.true_bit)
    left = splat(builder, builder.load(builder.gep(a, [k])))
    b_k = builder.gep(b, [builder.mul(k, b_row)])
    for j, total in enumerate(sums):
        right = builder.load(vector_at(builder, b_k, I64(j * LANES)), align=4)
        builder.store(multiply_add(builder, left, right, builder.load(total)), total)
    bits = builder.and_(bits, builder.sub(bits, I64(1)))
    builder.store(bits, remaining)
    builder.cbranch(builder.icmp_unsigned("!=", bits, I64(0)), term, done)
    builder.position_at_end(done)
    for j, total in enumerate(sums):
        place = vector_at(builder, c, I64(j * LANES))
        result = builder.fadd(builder.load(place, align=4), builder.load(total))
        builder.store(result, place, align=4)


@instruction(types.void(SIZE, FLOATS, FLOATS, FLOATS, SIZE, SIZE))
def _row_tile(builder: Any, vectors: Any, c: Any, a: Any, b: Any, b_row: Any, bits: Any) -> None:
    """c += a[k] * B[k] for each set bit k, of which there must be one, summed in registers."""
    done = builder.append_basic_block()
    widths = builder.switch(vectors, done)
    for width in range(1, _MOST_VECTORS + 1):
        builder.position_at_end(builder.append_basic_block())
        widths.add_case(I64(width), builder.block)
        _add_terms(builder, width, c, a, b, b_row, bits)
        builder.branch(done)
    builder.position_at_end(done)


@helper
def add_sparse_product(
    c: Pointer,
    c_row: int,
    a: Pointer,
    a_row: int,
    b: Pointer,
    b_row: int,
    rows: int,
    vectors: int,
    depth: int,
) -> None:
    """C += A @ B, on `vectors` whole vectors of each row. A zero of A times infinity is zero.

    Memory must be readable for a row and a word past A's end.
    """
    panels, slabs = -(-vectors // _MOST_VECTORS), -(-depth // _WORD)
    for panel in range(panels):
        first = vectors * panel // panels
        width = vectors * (panel + 1) // panels - first
        for slab in range(slabs):
            done = depth * slab // slabs
            terms = depth * (slab + 1) // slabs - done
            out, left = advance(c, first * LANES), advance(a, done)
            right = advance(b, done * b_row + first * LANES)
            upcoming = _nonzero_bits(left, terms)
            for _ in range(rows):
                # Found a row early, so that they are ready when the tile's end is mispredicted.
                bits, upcoming = upcoming, _nonzero_bits(advance(left, a_row), terms)
                for at in range(0, _WORD + 1, _LINE):
                    prefetch(advance(left, 4 * a_row + at))
                if bits:
                    _row_tile(width, out, left, right, b_row, bits)
                out, left = advance(out, c_row), advance(left, a_row)
