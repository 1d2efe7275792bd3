"""The loss's derivatives at the network's outputs."""

import math
from typing import Any

import numpy as np
from numba import types

from fedgauge.engines.cpu.compiling import inlined
from fedgauge.engines.cpu.fused.algebra import ONE, ZERO
from fedgauge.engines.cpu.fused.blocks import Block, level
from fedgauge.engines.cpu.fused.formulas import (
    Memory,
    Variable,
    emitted_range,
    exp,
    memories,
    pointers,
    where,
)
from fedgauge.engines.cpu.fused.records import Data, Net
from fedgauge.engines.cpu.ir import FLOATS, I64, LANES, SIZE, instruction
from fedgauge.engines.cpu.vectors import address, advance, fill_vector


@instruction(types.void(FLOATS, SIZE, SIZE))
def _softmax(builder: Any, logits: Any, size: Any, stride: Any) -> None:
    """In place, for one vector of examples."""
    values, top, total = Memory(builder, logits), Variable(builder, -math.inf), Variable(builder, 0)
    for at in emitted_range(builder, size, stride):
        top.set(where(values[at] > top.get(), values[at], top.get()))
    for at in emitted_range(builder, size, stride):
        values[at] = exp(values[at] - top.get())
        total.set(total.get() + values[at])
    for at in emitted_range(builder, size, stride):
        values[at] /= total.get()


@instruction(types.void(pointers(3), SIZE, SIZE))
def _subtract_targets(builder: Any, levels: Any, size: Any, stride: Any) -> None:
    """For one vector of examples, whose `errors` hold their targets until now."""
    errors, outputs, factors = memories(builder, levels)
    for at in emitted_range(builder, size, stride):
        errors[at] = factors[I64(0)] * (outputs[at] - errors[at])


@inlined
def _weight_of(net: Net, data: Data, entry: int) -> float:
    weight = address(data.weights)[entry] if len(data.weights) else ONE
    if len(net.class_weights) and len(data.labels):
        weight *= net.class_weights[data.labels[data.order[entry]]]
    return weight  # type: ignore[return-value]


@inlined
def mean_scale(net: Net, data: Data, batch: int) -> float:
    """What turns the batch's weighted sum into its mean."""
    total = float(data.sizes[batch])
    if len(data.weights) or len(net.class_weights):
        total = 0.0
        for entry in range(data.starts[batch], data.starts[batch] + data.sizes[batch]):
            total += _weight_of(net, data, entry)
    return 1 / total if total > 0 else 0.0


@inlined
def load_targets(net: Net, data: Data, start: int, scale: float, block: Block) -> None:
    """Leaves the targets among the errors, and each example's factor among the changes."""
    last, stride, factors = net.layers[-1], block.stride, block.changes
    targets = level(block, block.errors, last.above)
    for at in range(0, last.outputs * stride, LANES):
        fill_vector(advance(targets, at), ZERO)
    fill_vector(advance(factors, block.columns - LANES), ZERO)
    factor = np.float32(scale if net.classifies else scale * 2 / last.outputs)
    for example in range(block.count):
        entry = start + example
        factors[example] = factor * _weight_of(net, data, entry)
        if len(data.labels):
            label = address(data.labels)[address(data.order)[entry]]
            if 0 <= label < last.outputs:
                targets[label * stride + example] = ONE
        else:
            at = entry if data.targets_follow_order else data.order[entry]
            for unit in range(last.outputs):
                targets[unit * stride + example] = data.targets[at, unit]


@inlined
def output_errors(net: Net, block: Block) -> None:
    """Each weighted loss's derivative, after `load_targets`. Logits become probabilities."""
    last = net.layers[-1]
    outputs, errors = level(block, block.values, last.above), level(block, block.errors, last.above)
    for lane in range(0, block.count, LANES):
        own, size = advance(outputs, lane), last.outputs * block.stride
        if net.classifies:
            _softmax(own, size, block.stride)
        levels = advance(errors, lane), own, advance(block.changes, lane)
        _subtract_targets(levels, size, block.stride)


@inlined
def output_curvature(net: Net, block: Block) -> None:
    """How the output errors change: the loss's Hessian times the outputs' tangents."""
    last, stride = net.layers[-1], block.stride
    out, tangent = level(block, block.values, last.above), level(block, block.tangents, last.above)
    factors, change = block.changes, level(block, block.changes, last.above)
    for example in range(block.columns):
        mean = ZERO
        for unit in range(last.outputs if net.classifies else 0):
            mean += out[unit * stride + example] * tangent[unit * stride + example]
        for unit in range(last.outputs):
            at = unit * stride + example
            change[at] = (
                factors[example] * (out[at] if net.classifies else ONE) * (tangent[at] - mean)
            )
