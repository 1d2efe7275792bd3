"""Forward and backward passes of one model over one block of examples."""

import numpy as np

from fedgauge.engines.cpu.compiling import helper, inlined
from fedgauge.engines.cpu.fused import linear, norms, scales
from fedgauge.engines.cpu.fused.activations import activate, apply_slopes
from fedgauge.engines.cpu.fused.algebra import (
    ONE,
    add_matrix_times_vector,
    clear,
    copy,
    stride_for,
    transpose,
)
from fedgauge.engines.cpu.fused.blocks import Block, Weights, level, stop_at_relu
from fedgauge.engines.cpu.fused.dropout import draw_mask
from fedgauge.engines.cpu.fused.records import ACTIVATION, DROPOUT, LINEAR, SCALE, Data, Layer, Net
from fedgauge.engines.cpu.fused.tiles import BIASED, GATED, RECTIFIED
from fedgauge.engines.cpu.ir import LANES
from fedgauge.engines.cpu.vectors import (
    Pointer,
    address,
    advance,
    fill_vector,
    prefetch,
    prefetch_label,
)


@inlined
def load_inputs(net: Net, data: Data, start: int, block: Block) -> None:
    """Those of the examples at `order[start:]`.

    They stay in the spare room, one example a row, which is how `add_gradient` needs them.
    A turned net leaves them out of the values.
    """
    x, width, order, count = address(data.x), data.x.shape[1], address(data.order), block.count
    padded = stride_for(width)
    for example in range(count):
        source = advance(x, order[start + example] * width)
        copy(advance(block.spare, example * padded), source, width)
    # The next block's rows are scattered too; this hides the wait for them.
    for ahead in range(start + count, min(start + 2 * count, len(data.order))):
        prefetch(advance(x, order[ahead] * width))
        prefetch(advance(x, (order[ahead] + 1) * width - 1))
        prefetch_label(address(data.labels), order[ahead] if len(data.labels) else 0)
    clear(advance(block.spare, count * padded), (block.columns - count) * padded)
    for lane in range(0, block.columns, LANES):
        fill_vector(advance(block.ones, lane), ONE)
    if not net.line:
        transpose(block.values, block.stride, block.spare, padded, block.columns, width)


@inlined
def forward(net: Net, weights: Weights, block: Block, key: np.uint64, first: int) -> None:
    """The block holds the examples from `first` on of the batch with this `key`."""
    for number in range(len(net.layers)):
        layer = net.layers[number]
        if number == 0 and net.line:
            linear.forward_turned(layer, weights, block, net.line)
        elif layer.kind == LINEAR:
            how = BIASED | RECTIFIED * layer.rectifies
            linear.send_up(layer, weights, block, block.values, block.values, how)
        else:
            if layer.kind == DROPOUT:
                draw_mask(layer, number, block, key, first)
            _forward_by_unit(layer, weights, block)


@helper
def _forward_by_unit(layer: Layer, weights: Weights, block: Block) -> None:
    x, y = level(block, block.values, layer.below), level(block, block.values, layer.above)
    slopes, size = level(block, block.values, layer.slopes), layer.outputs * block.stride
    if layer.kind == SCALE:
        scales.scale(layer, weights, block, x, y, np.int64(BIASED))
    elif layer.kind == DROPOUT:
        apply_slopes(size, (y, x, slopes))
    elif layer.kind >= ACTIVATION:
        activate(layer.kind, (layer.setting, layer.other_setting), size, x, (y, slopes))
    elif norms.has_groups(layer, block):
        norms.standardize(norms.shape_of(layer, block), layer.setting, (x, y, slopes))
    else:
        norms.standardize_by_running(layer, weights, block)


@helper
def apply_derivative(
    layer: Layer, weights: Weights, block: Block, source: Pointer, into: Pointer
) -> None:
    """Of a layer that is not linear, from one level to another. It is the same up as down."""
    y, slopes = level(block, block.values, layer.above), level(block, block.values, layer.slopes)
    if layer.kind == SCALE:
        scales.scale(layer, weights, block, source, into, np.int64(0))
    elif norms.has_groups(layer, block):
        norms.apply_jacobian(norms.shape_of(layer, block), (into, source, y, slopes))
    else:
        apply_slopes(layer.outputs * block.stride, (into, source, slopes))


@inlined
def backward(net: Net, weights: Weights, block: Block) -> None:
    """Carry the output errors down to the lowest layer that trains."""
    for number in range(len(net.layers) - 1, net.lowest, -1):
        layer, errors = net.layers[number], block.errors
        if linear.sends_nonzero_errors(layer):
            linear.send_nonzero_errors_down(layer, weights, block)
        elif layer.kind == LINEAR:
            linear.send_down(layer, weights, block, errors, errors, GATED * layer.follows_relu)
        else:
            above, below = level(block, errors, layer.above), level(block, errors, layer.below)
            apply_derivative(layer, weights, block, above, below)
            stop_at_relu(layer, block, errors)


@inlined
def add_gradient(
    net: Net, target: Pointer, block: Block, values: Pointer, errors: Pointer, second_order: bool
) -> None:
    """target += errors @ valuesᵀ for each layer that trains.

    With `second_order`, `values` are tangents, of which the data and the biases' ones have none.
    """
    for number in range(np.int64(second_order), len(net.layers)):
        layer = net.layers[number]
        error, into = level(block, errors, layer.above), advance(target, layer.weight)
        if layer.trains_weight and number == 0 and net.line:
            linear.add_turned_gradient(layer, into, block, net.line)
        elif layer.trains_weight and layer.kind == LINEAR:
            linear.add_gradient(layer, into, block, values, error)
        elif layer.trains_weight:
            scales.add_gradient(layer, into, block, values, error)
        if layer.trains_bias and not second_order:
            bias = advance(target, layer.bias)
            add_matrix_times_vector(
                bias, error, block.stride, block.ones, layer.outputs, block.columns
            )
