"""The passes through a layer with one factor and one bias for each unit."""

from fedgauge.engines.cpu.compiling import helper
from fedgauge.engines.cpu.fused.algebra import ZERO
from fedgauge.engines.cpu.fused.blocks import Block, Weights, level, tensor
from fedgauge.engines.cpu.fused.records import Layer
from fedgauge.engines.cpu.fused.tiles import ADDED, BIASED
from fedgauge.engines.cpu.ir import LANES
from fedgauge.engines.cpu.vectors import Pointer, add_multiple, advance, dot_vectors, fill_vector


@helper
def scale(
    layer: Layer, weights: Weights, block: Block, source: Pointer, into: Pointer, how: int
) -> None:
    """From one level to another. `how` is that of `multiply`."""
    factors, bias = tensor(weights, layer.weight), tensor(weights, layer.bias)
    for unit in range(layer.outputs):
        out = level(block, into, unit)
        for lane in range(0, 0 if how & ADDED else block.columns, LANES):
            fill_vector(advance(out, lane), bias[unit] if how & BIASED else ZERO)
        add_multiple(out, level(block, source, unit), factors[unit], block.columns)


@helper
def add_gradient(
    layer: Layer, into: Pointer, block: Block, values: Pointer, error: Pointer
) -> None:
    for unit in range(layer.outputs):
        inputs = level(block, values, layer.below + unit)
        into[unit] += dot_vectors(inputs, level(block, error, unit), block.columns // LANES)
