"""The passes through a linear layer, each by the product that suits its size."""

import numpy as np

from fedgauge.engines.cpu.compiling import helper, inlined
from fedgauge.engines.cpu.fused.algebra import (
    add_matrix_times_vector,
    clear,
    copy,
    multiply,
    round_up,
    stride_for,
    transpose,
)
from fedgauge.engines.cpu.fused.blocks import Block, Weights, level, stop_at_relu, tensor
from fedgauge.engines.cpu.fused.records import Layer
from fedgauge.engines.cpu.fused.sparse import add_sparse_product
from fedgauge.engines.cpu.fused.tiles import ADDED
from fedgauge.engines.cpu.ir import LANES
from fedgauge.engines.cpu.vectors import Pointer, advance, rectify_vectors

_LONG_ROW = 128
"""Inputs of a layer from which on it pays to skip the errors that its ReLU has made zero."""
_FEW_UNITS = 3
"""Up to which the gradient costs less than transposing the inputs for it would."""


@inlined
def _skips_errors(layer: Layer) -> bool:
    return bool(layer.rectifies and layer.inputs >= _LONG_ROW)


@inlined
def send_up(
    layer: Layer, weights: Weights, block: Block, source: Pointer, into: Pointer, how: int
) -> None:
    """Its outputs in bank `into` = its matrix @ its inputs in bank `source`."""
    matrix, bias = tensor(weights, layer.weight), tensor(weights, layer.bias)
    out, below = level(block, into, layer.above), level(block, source, layer.below)
    left, right = (matrix, layer.inputs, np.int64(1)), (below, block.stride)
    shape = layer.outputs, block.columns, layer.inputs
    multiply((out, block.stride), left, right, shape, how, bias)


@inlined
def send_down(
    layer: Layer, weights: Weights, block: Block, source: Pointer, into: Pointer, how: int
) -> None:
    """Its inputs in bank `into` = its transposed matrix @ its outputs in bank `source`."""
    out, gates = level(block, into, layer.below), level(block, block.values, layer.below)
    left = tensor(weights, layer.weight), np.int64(1), layer.inputs
    right = level(block, source, layer.above), block.stride
    shape = layer.inputs, block.columns, layer.outputs
    multiply((out, block.stride), left, right, shape, how, gates)


@helper
def forward_turned(layer: Layer, weights: Weights, block: Block, line: int) -> None:
    """The outputs are summed one example a row, in the spare room after the inputs."""
    x, padded, units = block.spare, stride_for(layer.inputs), layer.outputs
    sums, out = advance(x, block.columns * padded), level(block, block.values, layer.above)
    clear(sums, block.columns * line)
    for example in range(block.count):
        copy(advance(sums, example * line), tensor(weights, layer.bias), units)
    vectors = round_up(units) // LANES
    add_sparse_product(sums, line, x, padded, weights.row, line, block.count, vectors, layer.inputs)
    transpose(out, block.stride, sums, line, block.columns, units)
    if layer.rectifies:
        rectify_vectors(out, units * block.stride // LANES)


@inlined
def sends_nonzero_errors(layer: Layer) -> bool:
    return bool(_skips_errors(layer) and layer.inputs % LANES == 0)


@helper
def send_nonzero_errors_down(layer: Layer, weights: Weights, block: Block) -> None:
    fan_in, units, padded = layer.inputs, layer.outputs, round_up(layer.outputs)
    columns, stride = block.columns, block.stride
    above, below = advance(block.tangents, columns * fan_in), block.tangents
    transpose(above, padded, level(block, block.errors, layer.above), stride, units, columns)
    clear(below, columns * fan_in)
    matrix, whole = tensor(weights, layer.weight), fan_in // LANES
    add_sparse_product(below, fan_in, above, padded, matrix, fan_in, block.count, whole, units)
    transpose(level(block, block.errors, layer.below), stride, below, fan_in, columns, fan_in)
    stop_at_relu(layer, block, block.errors)


@inlined
def add_gradient(
    layer: Layer, into: Pointer, block: Block, values: Pointer, error: Pointer
) -> None:
    """into += error @ valuesᵀ. The first layer finds its inputs in the spare room."""
    fan_in, units, padded, done = layer.inputs, layer.outputs, stride_for(layer.inputs), 0
    spare, stride, count = block.spare, block.stride, block.count
    if layer.below and units <= _FEW_UNITS:
        below = level(block, values, layer.below)
        for unit in range(units):
            own, own_error = advance(into, unit * fan_in), level(block, error, unit)
            add_matrix_times_vector(own, below, stride, own_error, fan_in, block.columns)
        return
    if layer.below:
        transpose(spare, padded, level(block, values, layer.below), stride, fan_in, block.columns)
    if _skips_errors(layer):
        add_sparse_product(
            into, fan_in, error, stride, spare, padded, units, fan_in // LANES, count
        )
        done = fan_in // LANES * LANES
    out, right = (advance(into, done), fan_in), (advance(spare, done), padded)
    shape = units, fan_in - done, count
    multiply(out, (error, stride, np.int64(1)), right, shape, np.int64(ADDED), into)


@helper
def add_turned_gradient(layer: Layer, into: Pointer, block: Block, line: int) -> None:
    inputs, units, padded = layer.inputs, layer.outputs, round_up(layer.outputs)
    x, spare, stride = block.values, block.spare, block.stride
    error = level(block, block.errors, layer.above)
    transpose(x, stride, spare, stride_for(inputs), block.columns, inputs)
    # The padding of a turned gradient must stay zero, since clipping counts it.
    clear(advance(error, units * stride), (padded - units) * stride)
    transpose(spare, line, error, stride, units, block.columns)
    add_sparse_product(into, line, x, stride, spare, line, inputs, padded // LANES, block.count)
