"""Arithmetic on vectors, written as Python expressions that emit LLVM IR.

Nothing here runs with the data: a Python loop is unrolled, and `emitted_range` emits a real one.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from numba import types
from numba.core import cgutils

from fedgauge.engines.cpu.ir import (
    FLOATS,
    I64,
    LANES,
    VECTOR,
    call,
    constant,
    lanes,
    splat,
    vector_at,
)

# Smaller exponentials become zero: denormal numbers are very slow on many processors.
_LOWEST_EXPONENT = -50
_EXP_SERIES = [1 / math.factorial(power) for power in range(1, 8)]
_ATANH_SERIES = [1 / power for power in range(1, 16, 2)]
"""Both are long enough for their errors to be below float32's rounding."""


def _operator(name: str, *first: str, swap: bool = False) -> Callable[..., "Vector"]:
    def emit(self: "Vector", other: "Operand") -> "Vector":
        pair = self.value, _value_of(other)
        operands = pair[::-1] if swap else pair
        return self.of(getattr(self.builder, name)(*first, *operands, flags=["contract"]))

    return emit


@dataclass(frozen=True)
class Vector:
    builder: Any
    value: Any

    __add__ = __radd__ = _operator("fadd")
    __mul__ = __rmul__ = _operator("fmul")
    __sub__, __rsub__ = _operator("fsub"), _operator("fsub", swap=True)
    __truediv__, __rtruediv__ = _operator("fdiv"), _operator("fdiv", swap=True)
    __lt__, __gt__ = _operator("fcmp_ordered", "<"), _operator("fcmp_ordered", ">")
    __le__ = _operator("fcmp_ordered", "<=")

    def of(self, value: Any) -> "Vector":
        return Vector(self.builder, value)

    def __abs__(self) -> "Vector":
        return self.of(call(self.builder, f"llvm.fabs.v{LANES}f32", VECTOR, self.value))

    def sqrt(self) -> "Vector":
        return self.of(call(self.builder, f"llvm.sqrt.v{LANES}f32", VECTOR, self.value))


Operand = Vector | float


def _value_of(operand: Operand) -> Any:
    return operand.value if isinstance(operand, Vector) else constant(operand)


def repeated(builder: Any, number: Any) -> Vector:
    """A float or an integer in every lane."""
    single = builder.sitofp(number, VECTOR.element) if number.type == I64 else number
    return Vector(builder, splat(builder, single))


def where(condition: Vector, then: Operand, otherwise: Operand) -> Vector:
    """A comparison with NaN is false."""
    options = _value_of(then), _value_of(otherwise)
    return condition.of(condition.builder.select(condition.value, *options))


def polynomial(x: Vector, coefficients: Sequence[float]) -> Vector:
    """The lowest power comes first."""
    total = x.of(constant(coefficients[-1]))
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def exponentials(x: Vector) -> tuple[Vector, Vector]:
    """exp(x) and exp(x) − 1, as 2ⁿ exp(x − n ln 2), for x of at most 0. NaN stays NaN."""
    builder, bias, mantissa_bits = x.builder, lanes([127] * LANES), lanes([23] * LANES)
    bounded = where(x > _LOWEST_EXPONENT, x, _LOWEST_EXPONENT)
    n = builder.fptosi((bounded * (1 / math.log(2)) - 0.5).value, bias.type)
    rest = x - x.of(builder.sitofp(n, VECTOR)) * math.log(2)
    power = x.of(builder.bitcast(builder.shl(builder.add(n, bias), mantissa_bits), VECTOR))
    excess, is_negligible = power * rest * polynomial(rest, _EXP_SERIES), x < _LOWEST_EXPONENT
    return where(is_negligible, 0, excess + power), where(is_negligible, -1, excess + (power - 1))


def exp(x: Vector) -> Vector:
    return exponentials(x)[0]


def log1p(x: Vector) -> Vector:
    """For x between 0 and 1."""
    ratio = x / (2 + x)
    return 2 * ratio * polynomial(ratio * ratio, _ATANH_SERIES)


@dataclass(frozen=True)
class Memory:
    """The vectors that start so many floats after a pointer."""

    builder: Any
    pointer: Any

    def __getitem__(self, at: Any) -> Vector:
        place = vector_at(self.builder, self.pointer, at)
        return Vector(self.builder, self.builder.load(place, align=4))

    def __setitem__(self, at: Any, values: Operand) -> None:
        self.builder.store(_value_of(values), vector_at(self.builder, self.pointer, at), align=4)


def pointers(count: int) -> Any:
    """The type of a tuple that `memories` unpacks."""
    return types.UniTuple(FLOATS, count)


def memories(builder: Any, several: Any) -> list[Memory]:
    return [Memory(builder, pointer) for pointer in cgutils.unpack_tuple(builder, several)]


class Variable:
    """A vector that an emitted loop or branch can change."""

    def __init__(self, builder: Any, first: float) -> None:
        self._builder, self._place = builder, cgutils.alloca_once_value(builder, constant(first))

    def get(self) -> Vector:
        return Vector(self._builder, self._builder.load(self._place))

    def set(self, values: Vector) -> None:
        self._builder.store(values.value, self._place)


def emitted_range(builder: Any, stop: Any, step: Any = None) -> Iterator[Any]:
    """Yields the loop's counter once. By default it steps from one vector to the next."""
    with cgutils.for_range_slice(builder, I64(0), stop, step or I64(LANES)) as (at, _):
        yield at
