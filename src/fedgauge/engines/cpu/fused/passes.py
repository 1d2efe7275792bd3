"""Forward and backward passes of one model over one block of examples.

Activations are stored unit by unit with the examples along the vector lanes. Weights are then
only ever broadcast, so they are used in place in the client's row: no packing, no transposes.
A bank holds one such matrix for every level of the network.
"""

import numpy as np

from fedgauge.engines.cpu.compiling import helper
from fedgauge.engines.cpu.fused.algebra import (
    ONE,
    ZERO,
    add_product,
    clear,
    copy,
    gate,
    round_up,
    stride_for,
    transpose,
)
from fedgauge.engines.cpu.fused.records import (
    BIAS,
    INPUTS,
    LEVEL,
    OUTPUTS,
    RELU,
    TRAINS_BIAS,
    TRAINS_WEIGHT,
    WEIGHT,
    Data,
    Net,
)
from fedgauge.engines.cpu.fused.softmax import softmax_vector
from fedgauge.engines.cpu.fused.sparse import add_sparse_product
from fedgauge.engines.cpu.ir import LANES
from fedgauge.engines.cpu.vectors import (
    Pointer,
    address,
    advance,
    fill_vector,
    prefetch,
    rectify_vectors,
    sum_vectors,
)

_LONG_ROW = 128
"""Inputs of a layer from which on it pays to skip the errors that its ReLU has made zero."""


@helper
def inputs_of(net: Net, layer: int, bank: Pointer, stride: int) -> Pointer:
    return advance(bank, net.layers[layer, LEVEL] * stride)


@helper
def outputs_of(net: Net, layer: int, bank: Pointer, stride: int) -> Pointer:
    return advance(bank, (net.layers[layer, LEVEL] + round_up(net.layers[layer, INPUTS])) * stride)


@helper
def _tensor(net: Net, row: Pointer, offset: int) -> Pointer:
    return advance(row, offset) if offset >= 0 else advance(address(net.constants), ~offset)


@helper
def _fill_with_bias(out: Pointer, bias: Pointer, units: int, stride: int) -> None:
    for unit in range(units):
        for lane in range(0, stride, LANES):
            fill_vector(advance(out, unit * stride + lane), bias[unit])


@helper
def _turned_layer(net: Net, row: Pointer, count: int, x: Pointer, out: Pointer) -> None:
    """The first layer's outputs, which are summed one example a row in the room after `x`."""
    inputs, units, line = net.layers[0, INPUTS], net.layers[0, OUTPUTS], net.line
    columns, padded = round_up(count), stride_for(inputs)
    sums, bias = advance(x, columns * padded), _tensor(net, row, net.layers[0, BIAS])
    clear(sums, columns * line)
    for example in range(count):
        copy(advance(sums, example * line), bias, units)
    add_sparse_product(sums, line, x, padded, row, line, count, round_up(units) // LANES, inputs)
    transpose(out, stride_for(count), sums, line, columns, units)


@helper
def forward(
    net: Net, row: Pointer, data: Data, start: int, count: int, values: Pointer, spare: Pointer
) -> None:
    """Fill `values` for the examples at `order[start : start + count]`.

    Their inputs stay in `spare`, one example a row, which is how `add_gradient` needs them.
    A turned net leaves them out of `values`.
    """
    columns, stride = round_up(count), stride_for(count)
    width = data.x.shape[1]
    padded = stride_for(width)
    for example in range(count):
        source = advance(address(data.x), data.order[start + example] * width)
        copy(advance(spare, example * padded), source, width)
        # The next block's rows are scattered too; this hides the wait for them.
        ahead = start + count + example
        if ahead < len(data.order):
            source = advance(address(data.x), data.order[ahead] * width)
            prefetch(source)
            prefetch(advance(source, width - 1))
    clear(advance(spare, count * padded), (columns - count) * padded)
    if not net.line:
        transpose(values, stride, spare, padded, columns, width)
    for layer in range(len(net.layers)):
        fan_in, units = net.layers[layer, INPUTS], net.layers[layer, OUTPUTS]
        below, out = inputs_of(net, layer, values, stride), outputs_of(net, layer, values, stride)
        if layer == 0 and net.line:
            _turned_layer(net, row, count, spare, out)
        else:
            _fill_with_bias(out, _tensor(net, row, net.layers[layer, BIAS]), units, stride)
            weight, one = _tensor(net, row, net.layers[layer, WEIGHT]), np.int64(1)
            add_product(out, stride, weight, fan_in, one, below, stride, units, columns, fan_in)
        if net.layers[layer, RELU]:
            rectify_vectors(out, units * stride // LANES)


@helper
def weight_of(net: Net, data: Data, entry: int) -> float:
    weight = data.weights[entry] if len(data.weights) else ONE
    if len(net.class_weights) and len(data.labels):
        weight *= net.class_weights[data.labels[data.order[entry]]]
    return weight  # type: ignore[return-value]


@helper
def output_errors(
    net: Net, data: Data, start: int, count: int, scale: float, values: Pointer, errors: Pointer
) -> None:
    """`scale` times each weighted loss's derivative. Logits in `values` become probabilities."""
    stride, last = stride_for(count), len(net.layers) - 1
    units = net.layers[last, OUTPUTS]
    out, error = outputs_of(net, last, values, stride), outputs_of(net, last, errors, stride)
    clear(error, units * stride)
    for lane in range(0, count if net.classifies else 0, LANES):
        softmax_vector(advance(out, lane), units, stride)
    for example in range(count):
        entry = start + example
        factor = np.float32(scale * weight_of(net, data, entry))
        own, own_error = advance(out, example), advance(error, example)
        if not net.classifies:
            factor *= np.float32(2 / units)
        if len(data.labels):
            label = data.labels[data.order[entry]]
            for unit in range(units):
                own_error[unit * stride] = factor * (own[unit * stride] - np.float32(unit == label))
        else:
            at = entry if data.targets_follow_order else data.order[entry]
            for unit in range(units):
                own_error[unit * stride] = factor * (own[unit * stride] - data.targets[at, unit])


@helper
def _skips_errors(net: Net, layer: int) -> bool:
    return bool(net.layers[layer, RELU] and net.layers[layer, INPUTS] >= _LONG_ROW)


@helper
def _carry_nonzero_errors(
    net: Net, layer: int, row: Pointer, count: int, errors: Pointer, room: Pointer
) -> None:
    """From the layer's outputs to its inputs, which must fill whole vectors."""
    fan_in, units = net.layers[layer, INPUTS], net.layers[layer, OUTPUTS]
    columns, stride = round_up(count), stride_for(count)
    above, below = advance(room, columns * fan_in), room
    error = outputs_of(net, layer, errors, stride)
    transpose(above, round_up(units), error, stride, units, columns)
    clear(below, columns * fan_in)
    weight, whole = _tensor(net, row, net.layers[layer, WEIGHT]), fan_in // LANES
    add_sparse_product(below, fan_in, above, round_up(units), weight, fan_in, count, whole, units)
    transpose(inputs_of(net, layer, errors, stride), stride, below, fan_in, columns, fan_in)


@helper
def _add_from_above(
    net: Net, layer: int, row: Pointer, count: int, above: Pointer, below: Pointer
) -> None:
    """The layer's inputs in bank `below` += its transposed weights @ its outputs in `above`."""
    fan_in, units = net.layers[layer, INPUTS], net.layers[layer, OUTPUTS]
    columns, stride = round_up(count), stride_for(count)
    into, error = inputs_of(net, layer, below, stride), outputs_of(net, layer, above, stride)
    weight = _tensor(net, row, net.layers[layer, WEIGHT])
    add_product(into, stride, weight, np.int64(1), fan_in, error, stride, fan_in, columns, units)


@helper
def _gate_inputs(net: Net, layer: int, bank: Pointer, values: Pointer, stride: int) -> None:
    if net.layers[layer - 1, RELU]:
        size = net.layers[layer, INPUTS] * stride
        gate(inputs_of(net, layer, bank, stride), inputs_of(net, layer, values, stride), size)


@helper
def backward(
    net: Net, row: Pointer, count: int, values: Pointer, errors: Pointer, room: Pointer
) -> None:
    """Carry the output errors down to the lowest layer that trains."""
    stride, lowest = stride_for(count), 0
    while lowest < len(net.layers) and not (
        net.layers[lowest, TRAINS_WEIGHT] or net.layers[lowest, TRAINS_BIAS]
    ):
        lowest += 1
    for layer in range(len(net.layers) - 1, lowest, -1):
        if _skips_errors(net, layer) and net.layers[layer, INPUTS] % LANES == 0:
            _carry_nonzero_errors(net, layer, row, count, errors, room)
        else:
            clear(inputs_of(net, layer, errors, stride), net.layers[layer, INPUTS] * stride)
            _add_from_above(net, layer, row, count, errors, errors)
        _gate_inputs(net, layer, errors, values, stride)


@helper
def _add_turned_gradient(
    net: Net, target: Pointer, count: int, values: Pointer, error: Pointer, spare: Pointer
) -> None:
    inputs, units, line = net.layers[0, INPUTS], net.layers[0, OUTPUTS], net.line
    columns, stride, padded = round_up(count), stride_for(count), round_up(units)
    transpose(values, stride, spare, stride_for(inputs), columns, inputs)
    # The padding of a turned gradient must stay zero, since clipping counts it.
    clear(advance(error, units * stride), (padded - units) * stride)
    transpose(spare, line, error, stride, units, columns)
    add_sparse_product(target, line, values, stride, spare, line, inputs, padded // LANES, count)


@helper
def add_gradient(
    net: Net,
    target: Pointer,
    count: int,
    values: Pointer,
    errors: Pointer,
    spare: Pointer,
    second_order: bool,
) -> None:
    """target += errors @ valuesᵀ for each layer that trains.

    With `second_order`, `values` are tangents, of which the data and the biases' ones have none.
    """
    columns, stride = round_up(count), stride_for(count)
    for layer in range(np.int64(second_order), len(net.layers)):
        fan_in, units = net.layers[layer, INPUTS], net.layers[layer, OUTPUTS]
        error = outputs_of(net, layer, errors, stride)
        if net.layers[layer, TRAINS_WEIGHT] and layer == 0 and net.line:
            _add_turned_gradient(net, target, count, values, error, spare)
        elif net.layers[layer, TRAINS_WEIGHT]:
            padded = stride_for(fan_in)
            if layer > 0:
                below = inputs_of(net, layer, values, stride)
                transpose(spare, padded, below, stride, fan_in, columns)
            weight, done = advance(target, net.layers[layer, WEIGHT]), 0
            if _skips_errors(net, layer):
                whole = fan_in // LANES
                add_sparse_product(
                    weight, fan_in, error, stride, spare, padded, units, whole, count
                )
                done = whole * LANES
            weight, below, rest = advance(weight, done), advance(spare, done), fan_in - done
            add_product(
                weight, fan_in, error, stride, np.int64(1), below, padded, units, rest, count
            )
        if net.layers[layer, TRAINS_BIAS] and not second_order:
            bias = advance(target, net.layers[layer, BIAS])
            for unit in range(units):
                bias[unit] += sum_vectors(advance(error, unit * stride), columns // LANES)


@helper
def forward_tangents(
    net: Net, row: Pointer, vector: Pointer, count: int, values: Pointer, tangents: Pointer
) -> None:
    """How each activation changes as the row moves along `vector` (Pearlmutter, 1994)."""
    columns, stride, one = round_up(count), stride_for(count), np.int64(1)
    for layer in range(len(net.layers)):
        fan_in, units = net.layers[layer, INPUTS], net.layers[layer, OUTPUTS]
        out = outputs_of(net, layer, tangents, stride)
        if net.layers[layer, BIAS] >= 0:
            _fill_with_bias(out, advance(vector, net.layers[layer, BIAS]), units, stride)
        else:
            clear(out, units * stride)
        if net.layers[layer, WEIGHT] >= 0:
            change = advance(vector, net.layers[layer, WEIGHT])
            below = inputs_of(net, layer, values, stride)
            add_product(out, stride, change, fan_in, one, below, stride, units, columns, fan_in)
        if layer > 0:
            weight = _tensor(net, row, net.layers[layer, WEIGHT])
            below = inputs_of(net, layer, tangents, stride)
            add_product(out, stride, weight, fan_in, one, below, stride, units, columns, fan_in)
        if net.layers[layer, RELU]:
            gate(out, outputs_of(net, layer, values, stride), units * stride)


@helper
def output_curvature(
    net: Net,
    data: Data,
    start: int,
    count: int,
    scale: float,
    values: Pointer,
    tangents: Pointer,
    changes: Pointer,
) -> None:
    """How the output errors change: the loss's Hessian times the outputs' tangents."""
    stride, last = stride_for(count), len(net.layers) - 1
    units = net.layers[last, OUTPUTS]
    out, tangent = outputs_of(net, last, values, stride), outputs_of(net, last, tangents, stride)
    change = outputs_of(net, last, changes, stride)
    clear(change, units * stride)
    for example in range(count):
        factor = scale * weight_of(net, data, start + example)
        mean = ZERO
        for unit in range(units if net.classifies else 0):
            mean += out[unit * stride + example] * tangent[unit * stride + example]
        for unit in range(units):
            at = unit * stride + example
            change[at] = factor * (out[at] if net.classifies else 2 / units) * (tangent[at] - mean)


@helper
def backward_changes(
    net: Net,
    row: Pointer,
    vector: Pointer,
    count: int,
    values: Pointer,
    errors: Pointer,
    changes: Pointer,
) -> None:
    """How each error changes as the row moves along `vector`."""
    stride = stride_for(count)
    for layer in range(len(net.layers) - 1, 0, -1):
        clear(inputs_of(net, layer, changes, stride), net.layers[layer, INPUTS] * stride)
        _add_from_above(net, layer, row, count, changes, changes)
        if net.layers[layer, WEIGHT] >= 0:
            _add_from_above(net, layer, vector, count, errors, changes)
        _gate_inputs(net, layer, changes, values, stride)
