"""Dropout. A unit's fate depends on the batch's key, the layer and the example's place in it."""

from typing import Any

import numpy as np
from numba import types

from fedgauge.engines.cpu.compiling import helper
from fedgauge.engines.cpu.draws import GOLDEN, split_mix
from fedgauge.engines.cpu.fused.algebra import ONE, ZERO
from fedgauge.engines.cpu.fused.blocks import Block, level
from fedgauge.engines.cpu.fused.formulas import (
    Memory,
    Vector,
    emitted_range,
    repeated,
    where,
)
from fedgauge.engines.cpu.fused.records import Layer
from fedgauge.engines.cpu.ir import FLOATS, I32, I64, LANES, SIZE, VECTOR, instruction, lanes, splat


def _uniform(builder: Any, key: Any, first: Any) -> Vector:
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


@instruction(types.void(FLOATS, types.uint64, SIZE, SIZE, types.float32, types.float32))
def _draw_unit(
    builder: Any, mask: Any, key: Any, first: Any, count: Any, p: Any, kept: Any
) -> None:
    for at in emitted_range(builder, count):
        is_dropped = _uniform(builder, key, builder.add(first, at)) < repeated(builder, p)
        Memory(builder, mask)[at] = where(is_dropped, 0, repeated(builder, kept))


@helper
def draw_mask(layer: Layer, number: int, block: Block, key: np.uint64, first: int) -> None:
    """Fills the slopes of dropout layer `number`, for the batch's examples from `first` on."""
    kept = ONE / (ONE - layer.setting) if layer.setting < 1 else ZERO
    # Counting down keeps clear of privacy's noise, which counts up from the same key.
    state = split_mix(key - GOLDEN * np.uint64(number + 1))
    for unit in range(layer.outputs):
        state += GOLDEN
        mask = level(block, block.values, layer.slopes + unit)
        _draw_unit(mask, split_mix(state), first, block.count, layer.setting, kept)
