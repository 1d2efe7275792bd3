"""Dropout. A unit's fate depends on the batch's key, the layer and the example's place in it."""

from typing import Any

import numpy as np
from numba import types

from fedgauge.engines.cpu.compiling import helper
from fedgauge.engines.cpu.draws import GOLDEN, split_mix
from fedgauge.engines.cpu.fused.algebra import ONE, ZERO
from fedgauge.engines.cpu.fused.blocks import Block, level
from fedgauge.engines.cpu.fused.formulas import Memory, emitted_range, repeated, where
from fedgauge.engines.cpu.fused.noise import uniforms
from fedgauge.engines.cpu.fused.records import Layer
from fedgauge.engines.cpu.ir import FLOATS, SIZE, instruction


@instruction(types.void(FLOATS, types.uint64, SIZE, SIZE, types.float32, types.float32))
def _draw_unit(
    builder: Any, mask: Any, key: Any, first: Any, count: Any, p: Any, kept: Any
) -> None:
    for at in emitted_range(builder, count):
        is_dropped = uniforms(builder, key, builder.add(first, at)) < repeated(builder, p)
        Memory(builder, mask)[at] = where(is_dropped, 0, repeated(builder, kept))


@helper
def draw_mask(layer: Layer, number: int, block: Block, key: np.uint64, first: int) -> None:
    """Fills the slopes of dropout layer `number`, for the batch's examples from `first` on."""
    kept = ONE / (ONE - layer.setting) if layer.setting < 1 else ZERO
    state = split_mix(key - GOLDEN * np.uint64(number + 1))
    for unit in range(layer.outputs):
        state += GOLDEN
        mask = level(block, block.values, layer.slopes + unit)
        _draw_unit(mask, split_mix(state), first, block.count, layer.setting, kept)
