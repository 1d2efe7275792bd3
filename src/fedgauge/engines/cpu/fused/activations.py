"""The activation functions. Each gives its value, its slope, and its bend: the slope's slope."""

import math
from collections.abc import Callable, Iterator
from typing import Any

from numba import types

from fedgauge.engines.cpu.fused.formulas import (
    Memory,
    Operand,
    Vector,
    emitted_range,
    exp,
    exponentials,
    log1p,
    memories,
    pointers,
    polynomial,
    repeated,
    where,
)
from fedgauge.engines.cpu.fused.records import ACTIVATION
from fedgauge.engines.cpu.ir import FLOATS, I64, SIZE, instruction

Curve = tuple[Vector, Operand, Operand]

_ERFC_SERIES = [0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429]
_ERFC_SCALE = 0.3275911
"""Abramowitz and Stegun's formula 7.1.26, whose error is below 1.5e-7."""


def line(x: Vector, slope: Vector, offset: Vector) -> Curve:
    return slope * x + offset, slope, 0


def clamp(x: Vector, low: Vector, high: Vector) -> Curve:
    return (
        where(x < low, low, where(x > high, high, x)),
        where(x > low, where(x < high, 1, 0), 0),
        0,
    )


def leaky_relu(x: Vector, leak: Vector, _: Vector) -> Curve:
    slope = where(x > 0, 1, leak)
    return slope * x, slope, 0


def elu(x: Vector, alpha: Vector, scale: Vector) -> Curve:
    power, less_one = (alpha * scale * each for each in exponentials(-1 * abs(x)))
    return where(x > 0, scale * x, less_one), where(x > 0, scale, power), where(x > 0, 0, power)


def sigmoid(x: Vector, *_: Vector) -> Curve:
    odds = exp(-1 * abs(x))
    larger = 1 / (1 + odds)
    value, slope = where(x > 0, larger, odds * larger), odds * larger * larger
    return value, slope, slope * (1 - 2 * value)


def tanh(x: Vector, *_: Vector) -> Curve:
    less_one = exponentials(-2 * abs(x))[1]
    value = where(x > 0, -1, 1) * less_one / (2 + less_one)
    slope = 1 - value * value
    return value, slope, -2 * value * slope


def softplus(x: Vector, beta: Vector, _: Vector) -> Curve:
    slope, bend, _unused = sigmoid(beta * x)
    return where(x > 0, x, 0) + log1p(exp(-1 * abs(beta * x))) / beta, slope, beta * bend


def _gated(x: Vector, gate: Curve) -> Curve:
    """x times a function of x."""
    value, slope, bend = gate
    return x * value, value + x * slope, 2 * slope + x * bend


def _composed(outer: Callable[[Vector], Curve], inner: Curve) -> Curve:
    value, slope, bend = outer(inner[0])
    return value, slope * inner[1], bend * inner[1] * inner[1] + slope * inner[2]


def silu(x: Vector, *_: Vector) -> Curve:
    return _gated(x, sigmoid(x))


def mish(x: Vector, beta: Vector, other: Vector) -> Curve:
    return _gated(x, _composed(tanh, softplus(x, beta, other)))


def gelu(x: Vector, *_: Vector) -> Curve:
    bell, t = exp(-0.5 * x * x), 1 / (1 + _ERFC_SCALE / math.sqrt(2) * abs(x))
    tail, density = 0.5 * t * polynomial(t, _ERFC_SERIES) * bell, bell * (2 * math.pi) ** -0.5
    return _gated(x, (where(x > 0, 1 - tail, tail), density, -1 * x * density))


def tanh_gelu(x: Vector, *_: Vector) -> Curve:
    """(1 + tanh u) / 2 is the sigmoid of 2u."""
    linear = 2 * math.sqrt(2 / math.pi)
    cubic = 0.044715 * linear
    inner = x * (linear + cubic * x * x), linear + 3 * cubic * x * x, 6 * cubic * x
    return _gated(x, _composed(sigmoid, inner))


_FUNCTIONS = clamp, leaky_relu, elu, sigmoid, tanh, softplus, silu, mish, gelu, tanh_gelu, line
KINDS: dict[Callable[..., Curve], int] = {f: kind for kind, f in enumerate(_FUNCTIONS, ACTIVATION)}


def _curves(
    builder: Any, kind: Any, settings: Any, size: Any, x: Any
) -> Iterator[tuple[Any, Curve]]:
    """Emits a loop for each function, of which the one of this `kind` runs."""
    given = [repeated(builder, builder.extract_value(settings, at)) for at in range(2)]
    done = builder.append_basic_block()
    cases = builder.switch(kind, done)
    for function, number in KINDS.items():
        builder.position_at_end(builder.append_basic_block())
        cases.add_case(I64(number), builder.block)
        for at in emitted_range(builder, size):
            yield at, function(Memory(builder, x)[at], *given)
        builder.branch(done)
    builder.position_at_end(done)


_SETTINGS = types.UniTuple(types.float32, 2)


@instruction(types.void(SIZE, _SETTINGS, SIZE, FLOATS, pointers(2)))
def activate(builder: Any, kind: Any, settings: Any, size: Any, x: Any, levels: Any) -> None:
    outputs, slopes = memories(builder, levels)
    for at, (value, slope, _) in _curves(builder, kind, settings, size, x):
        outputs[at], slopes[at] = value, slope


@instruction(types.void(SIZE, _SETTINGS, SIZE, FLOATS, pointers(3)))
def add_bends(builder: Any, kind: Any, settings: Any, size: Any, x: Any, levels: Any) -> None:
    """Adds to the changes of the inputs' errors what comes from the change of the slopes."""
    tangents, errors, changes = memories(builder, levels)
    for at, (_, _, bend) in _curves(builder, kind, settings, size, x):
        changes[at] += tangents[at] * errors[at] * bend


@instruction(types.void(SIZE, pointers(3)))
def apply_slopes(builder: Any, size: Any, levels: Any) -> None:
    into, source, slopes = memories(builder, levels)
    for at in emitted_range(builder, size):
        into[at] = source[at] * slopes[at]
