"""Random numbers a vector at a time. Each is a function of a key and its place in the stream."""

import math
from typing import Any

from numba import types
from numba.core import cgutils

from fedgauge._random import Keys
from fedgauge.engines.cpu.compiling import entry_point
from fedgauge.engines.cpu.draws import GOLDEN
from fedgauge.engines.cpu.fused.formulas import (
    Memory,
    Vector,
    emitted_range,
    log1p,
    polynomial,
    repeated,
)
from fedgauge.engines.cpu.ir import FLOATS, I32, I64, LANES, SIZE, VECTOR, instruction, lanes, splat
from fedgauge.engines.cpu.vectors import address, advance

_SINE_SERIES = [(-1) ** term / math.factorial(2 * term + 1) for term in range(6)]


def uniforms(builder: Any, key: Any, first: Any) -> Vector:
    """Numbers `first` and on of a stream. Few processors multiply vectors of 64-bit integers, so
    this is MurmurHash3's 32-bit finalizer, with half of the key before it and half within it.
    """

    def spread(number: Any) -> Any:
        return splat(builder, builder.trunc(number, I32))

    def times(z: Any, factor: int) -> Any:
        return builder.mul(z, lanes([factor] * LANES))

    def folded(z: Any, shift: int) -> Any:
        return builder.xor(z, builder.lshr(z, lanes([shift] * LANES)))

    counters = builder.add(spread(first), lanes(list(range(LANES))))
    z = builder.add(times(counters, 0x9E3779B9), spread(key))
    z = builder.xor(times(folded(z, 16), 0x85EBCA6B), spread(builder.lshr(key, I64(32))))
    highest = builder.lshr(times(folded(z, 13), 0xC2B2AE35), lanes([8] * LANES))
    return Vector(builder, builder.sitofp(highest, VECTOR)) * 2.0**-24


def _log(x: Vector) -> Vector:
    """Of a positive x, as n ln 2 + log(x / 2ⁿ)."""
    builder, ones = x.builder, lanes([127 << 23] * LANES)
    bits = builder.bitcast(x.value, ones.type)
    n = builder.ashr(builder.sub(bits, ones), lanes([23] * LANES))
    rest = builder.sub(bits, builder.shl(n, lanes([23] * LANES)))
    return x.of(builder.sitofp(n, VECTOR)) * math.log(2) + log1p(
        x.of(builder.bitcast(rest, VECTOR)) - 1
    )


def _gaussians(builder: Any, key: Any, first: Any) -> Vector:
    """By Box and Muller's method. As in PyTorch's float32, none passes six deviations."""
    radius = abs(2 * _log(uniforms(builder, key, first) + 2.0**-25)).sqrt()
    angle = math.pi * (uniforms(builder, builder.mul(key, I64(int(GOLDEN))), first) - 0.5)
    return radius * angle * polynomial(angle * angle, _SINE_SERIES)


@instruction(types.void(FLOATS, SIZE, types.uint64, types.float32))
def add_gaussian(builder: Any, target: Any, count: Any, key: Any, deviation: Any) -> None:
    values, scale = Memory(builder, target), repeated(builder, deviation)
    rest = builder.srem(count, I64(LANES))
    whole = builder.sub(count, rest)
    for at in emitted_range(builder, whole):
        values[at] += scale * _gaussians(builder, key, at)
    last = (scale * _gaussians(builder, key, whole)).value
    with cgutils.for_range(builder, rest) as loop:
        place = builder.gep(target, [builder.add(whole, loop.index)])
        total = builder.fadd(builder.load(place), builder.extract_element(last, loop.index))
        builder.store(total, place)


@entry_point
def add_gaussian_rows(rows: Any, keys: Keys) -> None:
    for row in range(len(keys)):
        add_gaussian(advance(address(rows), row * rows.shape[1]), rows.shape[1], keys[row], 1.0)
