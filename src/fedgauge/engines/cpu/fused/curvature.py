"""The passes of a Hessian product (Pearlmutter, 1994), which follow those of the gradient.

As the row moves along a vector, *tangents* say how the values change, and *changes* how the
errors do.
"""

import numpy as np

from fedgauge.engines.cpu.compiling import helper
from fedgauge.engines.cpu.fused import linear, norms, scales
from fedgauge.engines.cpu.fused.activations import add_bends
from fedgauge.engines.cpu.fused.algebra import clear, gate
from fedgauge.engines.cpu.fused.blocks import Block, Weights, level, stop_at_relu
from fedgauge.engines.cpu.fused.passes import apply_derivative
from fedgauge.engines.cpu.fused.records import ACTIVATION, LINEAR, SCALE, Layer, Net
from fedgauge.engines.cpu.fused.tiles import ADDED
from fedgauge.engines.cpu.vectors import Pointer


@helper
def forward_tangents(net: Net, weights: Weights, vector: Weights, block: Block) -> None:
    values, tangents, added = block.values, block.tangents, np.int64(ADDED)
    for layer in net.layers:
        out, size = level(block, tangents, layer.above), layer.outputs * block.stride
        if not layer.below:
            clear(out, size)
        elif layer.kind == LINEAR:
            linear.send_up(layer, weights, block, tangents, tangents, np.int64(0))
        else:
            apply_derivative(layer, weights, block, level(block, tangents, layer.below), out)
        if layer.trains_weight and layer.kind == LINEAR:
            linear.send_up(layer, vector, block, values, tangents, added)
        elif layer.trains_weight:
            scales.scale(layer, vector, block, level(block, values, layer.below), out, added)
        for unit in range(layer.outputs if layer.trains_bias else 0):
            for example in range(block.columns):
                out[unit * block.stride + example] += vector.row[layer.bias + unit]
        if layer.rectifies:
            gate(out, level(block, values, layer.above), size)


@helper
def backward_changes(net: Net, weights: Weights, vector: Weights, block: Block) -> None:
    errors, changes, added = block.errors, block.changes, np.int64(ADDED)
    for number in range(len(net.layers) - 1, net.lowest, -1):
        layer = net.layers[number]
        into = level(block, changes, layer.below)
        if layer.kind == LINEAR:
            linear.send_down(layer, weights, block, changes, changes, np.int64(0))
            if layer.trains_weight:
                linear.send_down(layer, vector, block, errors, changes, added)
        else:
            apply_derivative(layer, weights, block, level(block, changes, layer.above), into)
            _add_derivative_change(layer, vector, block, into)
        stop_at_relu(layer, block, changes)


@helper
def _add_derivative_change(layer: Layer, vector: Weights, block: Block, into: Pointer) -> None:
    values, errors, tangents = block.values, block.errors, block.tangents
    x_tangents, y_errors = level(block, tangents, layer.below), level(block, errors, layer.above)
    if layer.kind == SCALE and layer.trains_weight:
        scales.scale(layer, vector, block, y_errors, into, np.int64(ADDED))
    elif layer.kind >= ACTIVATION:
        settings, x = (layer.setting, layer.other_setting), level(block, values, layer.below)
        add_bends(
            layer.kind, settings, layer.outputs * block.stride, x, (x_tangents, y_errors, into)
        )
    elif norms.has_groups(layer, block):
        y, slopes = level(block, values, layer.above), level(block, values, layer.slopes)
        y_tangents, x_errors = (
            level(block, tangents, layer.above),
            level(block, errors, layer.below),
        )
        levels = into, y, slopes, x_tangents, y_tangents, x_errors, y_errors
        norms.add_jacobian_change(norms.shape_of(layer, block), levels)
