"""Clips each example's gradient without forming it (Goodfellow, 2015).

A linear layer's gradient for one example is an outer product, so its norm is that of the errors
times that of the inputs.
"""

import math

import numpy as np

from fedgauge.engines.cpu.compiling import helper
from fedgauge.engines.cpu.fused.algebra import clear
from fedgauge.engines.cpu.fused.blocks import Block, level
from fedgauge.engines.cpu.fused.records import LINEAR, Layer, Net
from fedgauge.engines.cpu.vectors import Pointer, advance
from fedgauge.engines.optimizer import CLIP_EPSILON


@helper
def _squared_norms(norms: Pointer, values: Pointer, units: int, block: Block) -> None:
    clear(norms, block.count)
    for unit in range(units):
        own = level(block, values, unit)
        for example in range(block.count):
            norms[example] += own[example] * own[example]


@helper
def _add_squared_gradients(totals: Pointer, layer: Layer, block: Block) -> None:
    below, above = advance(totals, block.stride), advance(totals, 2 * block.stride)
    x, error = level(block, block.values, layer.below), level(block, block.errors, layer.above)
    _squared_norms(below, x, layer.inputs * (layer.trains_weight and layer.kind == LINEAR), block)
    _squared_norms(above, error, layer.outputs, block)
    for example in range(block.count):
        totals[example] += above[example] * (below[example] + np.float32(layer.trains_bias))
    for unit in range(layer.outputs * (layer.trains_weight and layer.kind != LINEAR)):
        own, own_error = level(block, x, unit), level(block, error, unit)
        for example in range(block.count):
            gradient = own[example] * own_error[example]
            totals[example] += gradient * gradient


@helper
def _leave_out(net: Net, block: Block, example: int) -> None:
    """An example that overflows counts as zero, or the run's ending would give it away."""
    for layer in net.layers:
        for unit in range(layer.inputs):
            level(block, block.values, layer.below + unit)[example] = 0
        for unit in range(layer.outputs):
            level(block, block.errors, layer.above + unit)[example] = 0


@helper
def clip_examples(net: Net, block: Block, limit: float, divisor: float) -> None:
    """Scales the errors so that no example's gradient exceeds `limit`, and then divides them."""
    factors = block.tangents
    clear(factors, block.count)
    for layer in net.layers:
        if layer.trains_weight or layer.trains_bias:
            _add_squared_gradients(factors, layer, block)
    for example in range(block.count):
        if not math.isfinite(factors[example]):
            factors[example] = 0
            _leave_out(net, block, example)
        factors[example] = min(limit / (math.sqrt(factors[example]) + CLIP_EPSILON), 1.0) / divisor
    for layer in net.layers:
        for unit in range(layer.outputs * (layer.trains_weight or layer.trains_bias)):
            own = level(block, block.errors, layer.above + unit)
            for example in range(block.count):
                own[example] *= factors[example]
