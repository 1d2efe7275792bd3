"""Vector instructions for the kernel, written as LLVM IR and sized to the target processor.

Numba's cache notices edits only to the file of the function it stores. After changing this file
or another that `kernel.py` imports, delete this folder's `__pycache__`.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

from fedgauge.engines.cpu.fused.target import (
    FLOATS,
    I32,
    I64,
    LANES,
    constant,
    fetch,
    lanes,
    multiply_add,
    splat,
    vector_at,
)

Pointer = Any
"""The address of a float32, indexed like an array."""

# Without reference counting, threads that share an array do not fight over its counter.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_FASTMATH = {"contract", "reassoc"}  # The other flags would let NaN vanish and hide divergence.
helper: Callable[[Any], Any] = njit(no_cpython_wrapper=True, fastmath=_FASTMATH, **_OPTIONS)
entry_point: Callable[[Any], Any] = njit(cache=True, fastmath=_FASTMATH, **_OPTIONS)


@intrinsic
def address(_: Any, array: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.make_array(signature.args[0])(context, builder, arguments[0]).data

    return FLOATS(array), generate


@intrinsic
def advance(_: Any, pointer: Any, count: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.gep(arguments[0], [arguments[1]])

    return FLOATS(FLOATS, types.int64), generate


@intrinsic
def take_ticket(_: Any, counter: Any) -> Any:
    """Atomically add one to `counter[0]` and return its old value."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        return builder.atomic_rmw("add", data, I64(1), "monotonic")

    return types.int64(counter), generate


@intrinsic
def fill_vector(_: Any, target: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = splat(builder, arguments[1])
        builder.store(vector, vector_at(builder, arguments[0], I64(0)), align=4)

    return types.void(FLOATS, types.float32), generate


@intrinsic
def copy_vector(_: Any, target: Any, source: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        into, out_of = (vector_at(builder, pointer, I64(0)) for pointer in arguments)
        builder.store(builder.load(out_of, align=4), into, align=4)

    return types.void(FLOATS, FLOATS), generate


@intrinsic
def rectify_vectors(_: Any, values: Any, count: Any) -> Any:
    """ReLU on `count` vectors. From a plain loop LLVM makes masked stores, which can be slow."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        with cgutils.for_range(builder, arguments[1]) as loop:
            place = vector_at(builder, arguments[0], builder.mul(loop.index, I64(LANES)))
            vector, zero = builder.load(place, align=4), constant(0)
            is_negative = builder.fcmp_ordered("<", vector, zero)
            builder.store(builder.select(is_negative, zero, vector), place, align=4)

    return types.void(FLOATS, types.int64), generate


@intrinsic
def add_multiple(_: Any, target: Any, source: Any, factor: Any, count: Any) -> Any:
    """target += factor * source, without the overlap checks that slow a short plain loop."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        target, source, factor, count = arguments
        factors, stride = splat(builder, factor), I64(LANES)
        whole = builder.sub(count, builder.urem(count, stride))
        with cgutils.for_range_slice(builder, I64(0), whole, stride) as (at, _):
            into, out_of = (vector_at(builder, base, at) for base in (target, source))
            terms = builder.load(out_of, align=4), builder.load(into, align=4)
            builder.store(multiply_add(builder, factors, *terms), into, align=4)
        with cgutils.for_range_slice(builder, whole, count, I64(1)) as (at, _):
            into, out_of = (builder.gep(base, [at]) for base in (target, source))
            term = builder.fmul(factor, builder.load(out_of))
            builder.store(builder.fadd(builder.load(into), term), into)

    return types.void(FLOATS, FLOATS, types.float32, types.int64), generate


@intrinsic
def prefetch(_: Any, pointer: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        fetch(builder, arguments[0])

    return types.void(FLOATS), generate


@intrinsic
def sum_vectors(_: Any, source: Any, count: Any) -> Any:
    """The sum of all lanes of `count` consecutive vectors."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        total = cgutils.alloca_once_value(builder, constant(0))
        with cgutils.for_range(builder, arguments[1]) as loop:
            place = vector_at(builder, arguments[0], builder.mul(loop.index, I64(LANES)))
            builder.store(builder.fadd(builder.load(total), builder.load(place, align=4)), total)
        vector, width = builder.load(total), LANES
        while width := width // 2:
            low, high = (lanes(list(range(start, start + width))) for start in (0, width))
            halves = [builder.shuffle_vector(vector, vector, half) for half in (low, high)]
            vector = builder.fadd(*halves)
        return builder.extract_element(vector, I32(0))

    return types.float32(FLOATS, types.int64), generate


@intrinsic
def transpose_square(_: Any, target: Any, target_row: Any, source: Any, source_row: Any) -> Any:
    """Transpose LANES x LANES values. Loads move whole groups of four, because shuffles are
    cheap only within such a group.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        target, target_row, source, source_row = arguments
        four = ir.VectorType(ir.FloatType(), 4).as_pointer()

        def groups(rows: range, column: int) -> Any:
            if len(rows) > 1:
                halves = rows[: len(rows) // 2], rows[len(rows) // 2 :]
                low, high = (groups(half, column) for half in halves)
                return builder.shuffle_vector(low, high, lanes(list(range(4 * len(rows)))))
            offset = builder.add(builder.mul(source_row, I64(rows[0])), I64(column))
            return builder.load(builder.bitcast(builder.gep(source, [offset]), four), align=4)

        zips = [
            lanes(
                [
                    at + i + side
                    for at in range(half, LANES, 4)
                    for i in (0, 1)
                    for side in (0, LANES)
                ]
            )
            for half in (0, 2)
        ]
        for column in range(0, LANES, 4):
            rows = [groups(range(first, LANES, 4), column) for first in range(4)]
            for _ in range(2):
                pairs = zip(rows[:2], rows[2:], strict=True)
                rows = [builder.shuffle_vector(a, b, order) for a, b in pairs for order in zips]
            for number, vector in enumerate(rows, column):
                offset = builder.mul(target_row, I64(number))
                builder.store(vector, vector_at(builder, target, offset), align=4)

    return types.void(FLOATS, types.int64, FLOATS, types.int64), generate
