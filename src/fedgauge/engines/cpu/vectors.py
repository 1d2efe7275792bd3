"""Vector instructions for compiled code. They check no bounds.

Those on pointers work on `LANES` floats, the processor's own width. A value that `load` or
`repeat` returns holds `WIDTH` floats on any processor, and takes `+`, `-` and `*`.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from fedgauge.engines.cpu.ir import (
    FLOATS,
    I64,
    LANES,
    SIZE,
    constant,
    fetch,
    instruction,
    lanes,
    multiply_add,
    opaque,
    splat,
    sum_lanes,
    vector_at,
)

Pointer = Any
"""The address of a float32, indexed like an array."""

WIDTH = 16


@intrinsic  # type: ignore[untyped-decorator]
def address(_: Any, array: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.make_array(array)(context, builder, arguments[0]).data

    return types.CPointer(array.dtype)(array), generate


@instruction(FLOATS(FLOATS, SIZE))
def advance(builder: Any, pointer: Any, count: Any) -> Any:
    return builder.gep(pointer, [count])


@instruction(SIZE(types.CPointer(SIZE)))
def take_ticket(builder: Any, counter: Any) -> Any:
    """Atomically add one to the counter and return its old value."""
    return builder.atomic_rmw("add", counter, I64(1), "monotonic")


prefetch = instruction(types.void(FLOATS))(fetch)


@instruction(types.void(types.CPointer(SIZE), SIZE))
def prefetch_label(builder: Any, labels: Any, at: Any) -> None:
    fetch(builder, builder.bitcast(builder.gep(labels, [at]), ir.FloatType().as_pointer()))


@instruction(types.void(FLOATS, types.float32))
def fill_vector(builder: Any, target: Any, value: Any) -> None:
    builder.store(splat(builder, value), vector_at(builder, target, I64(0)), align=4)


@instruction(types.void(FLOATS, FLOATS, SIZE))
def copy_vectors(builder: Any, target: Any, source: Any, count: Any) -> None:
    """`count` floats, at least a vector's worth. The last vector may overlap the one before."""

    def move(at: Any) -> None:
        values = builder.load(vector_at(builder, source, at), align=4)
        builder.store(values, vector_at(builder, target, at), align=4)

    last = builder.sub(count, I64(LANES))
    with cgutils.for_range_slice(builder, I64(0), last, I64(LANES)) as (at, _):
        move(opaque(builder, at))  # Else it is unrolled, which short rows pay for.
    move(last)


@instruction(types.void(FLOATS, SIZE))
def rectify_vectors(builder: Any, values: Any, count: Any) -> None:
    """ReLU on `count` vectors. From a plain loop LLVM makes masked stores, which can be slow."""
    with cgutils.for_range(builder, count) as loop:
        place = vector_at(builder, values, builder.mul(loop.index, I64(LANES)))
        vector, zero = builder.load(place, align=4), constant(0)
        is_negative = builder.fcmp_ordered("<", vector, zero)
        builder.store(builder.select(is_negative, zero, vector), place, align=4)


@instruction(types.void(FLOATS, FLOATS, types.float32, SIZE))
def add_multiple(builder: Any, target: Any, source: Any, factor: Any, count: Any) -> None:
    """target += factor * source, without the overlap checks that slow a short plain loop."""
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


@instruction(types.float32(FLOATS, FLOATS, SIZE))
def dot_vectors(builder: Any, left: Any, right: Any, count: Any) -> Any:
    """The inner product of two runs of `count` vectors."""
    total = cgutils.alloca_once_value(builder, constant(0))
    with cgutils.for_range(builder, count) as loop:
        at = opaque(builder, builder.mul(loop.index, I64(LANES)))
        terms = [builder.load(vector_at(builder, each, at), align=4) for each in (left, right)]
        builder.store(multiply_add(builder, terms[0], terms[1], builder.load(total)), total)
    return sum_lanes(builder, builder.load(total))


@instruction(types.void(FLOATS, FLOATS, SIZE, FLOATS, SIZE))
def add_dots(builder: Any, target: Any, left: Any, left_row: Any, right: Any, count: Any) -> None:
    """`dot_vectors` of LANES rows, which share the shuffles, added to as many floats."""
    totals = [cgutils.alloca_once_value(builder, constant(0)) for _ in range(LANES)]
    with cgutils.for_range(builder, count) as loop:
        at = opaque(builder, builder.mul(loop.index, I64(LANES)))
        factors = builder.load(vector_at(builder, right, at), align=4)
        for total in totals:
            term = builder.load(vector_at(builder, left, at), align=4)
            builder.store(multiply_add(builder, term, factors, builder.load(total)), total)
            at = builder.add(at, left_row)
    # Neighbours are added within groups of four, where shuffles are cheap, and then whole groups.
    singles = [at + i for at in range(0, LANES, 4) for i in (0, 2, LANES, LANES + 2)]
    groups = [at + i for at in range(0, 2 * LANES, 8) for i in range(4)]
    sums = [builder.load(total) for total in totals]
    while len(sums) > 1:
        evens, step = (singles, 1) if len(sums) > LANES // 4 else (groups, 4)
        orders = lanes(evens), lanes([at + step for at in evens])
        pairs = zip(sums[::2], sums[1::2], strict=True)
        sums = [builder.fadd(*(builder.shuffle_vector(*p, each) for each in orders)) for p in pairs]
    place = vector_at(builder, target, I64(0))
    builder.store(builder.fadd(builder.load(place, align=4), sums[0]), place, align=4)


@instruction(types.void(FLOATS, SIZE, FLOATS, SIZE))
def transpose_square(builder: Any, into: Any, into_row: Any, source: Any, source_row: Any) -> None:
    """Transpose LANES x LANES values. Loads move whole groups of four, because shuffles are
    cheap only within such a group.
    """

    def groups(rows: range, column: int) -> Any:
        if len(rows) > 1:
            halves = rows[: len(rows) // 2], rows[len(rows) // 2 :]
            low, high = (groups(half, column) for half in halves)
            return builder.shuffle_vector(low, high, lanes(list(range(4 * len(rows)))))
        offset = builder.add(builder.mul(source_row, I64(rows[0])), I64(column))
        return builder.load(vector_at(builder, source, offset, 4), align=4)

    pair = 0, LANES, 1, LANES + 1
    zips = [lanes([at + i for at in range(half, LANES, 4) for i in pair]) for half in (0, 2)]
    for column in range(0, LANES, 4):
        rows = [groups(range(first, LANES, 4), column) for first in range(4)]
        for _ in range(2):
            pairs = zip(rows[:2], rows[2:], strict=True)
            rows = [builder.shuffle_vector(a, b, order) for a, b in pairs for order in zips]
        for number, vector in enumerate(rows, column):
            offset = builder.mul(into_row, I64(number))
            builder.store(vector, vector_at(builder, into, offset), align=4)


class _ValueType(types.Type):  # type: ignore[misc]
    pass


_VALUE, _VALUE_IN_IR = _ValueType("Vector"), ir.VectorType(ir.FloatType(), WIDTH)
register_model(_ValueType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VALUE_IN_IR))


@instruction(_VALUE(FLOATS, SIZE))
def load(builder: Any, pointer: Any, offset: Any) -> Any:
    return builder.load(vector_at(builder, pointer, offset, WIDTH), align=4)


@instruction(types.void(FLOATS, SIZE, _VALUE))
def store(builder: Any, pointer: Any, offset: Any, vector: Any) -> None:
    builder.store(vector, vector_at(builder, pointer, offset, WIDTH), align=4)


@instruction(_VALUE(types.float32))
def repeat(builder: Any, value: Any) -> Any:
    return splat(builder, value, WIDTH)


@instruction(_VALUE(*[_VALUE] * 4))
def if_above(builder: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """Lane by lane, `then` where `left` is above `right` or is NaN."""
    is_above = builder.fcmp_ordered(">", left, right)
    is_nan = builder.fcmp_unordered("uno", left, left)
    return builder.select(builder.or_(is_above, is_nan), then, otherwise)


@instruction(_VALUE(*[_VALUE] * 4))
def if_equal(builder: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered("==", left, right), then, otherwise)


def _define(operation: Any, name: str) -> None:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return getattr(builder, name)(*arguments, flags=["contract"])

    type_callable(operation)(lambda _: lambda a, b: _VALUE if a == b == _VALUE else None)
    lower_builtin(operation, _VALUE, _VALUE)(generate)


_define(operator.add, "fadd")
_define(operator.iadd, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
