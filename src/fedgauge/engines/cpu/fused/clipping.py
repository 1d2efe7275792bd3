"""Clips each example's gradient without forming it (Goodfellow, 2015).

A linear layer's gradient for one example is an outer product, so its norm is that of the errors
times that of the inputs.
"""

import math

import numpy as np

from fedgauge.engines.cpu.compiling import helper
from fedgauge.engines.cpu.fused.algebra import clear, stride_for
from fedgauge.engines.cpu.fused.passes import inputs_of, outputs_of
from fedgauge.engines.cpu.fused.records import INPUTS, OUTPUTS, TRAINS_BIAS, TRAINS_WEIGHT, Net
from fedgauge.engines.cpu.vectors import Pointer, advance
from fedgauge.engines.optimizer import CLIP_EPSILON


@helper
def _squared_norms(norms: Pointer, level: Pointer, units: int, count: int) -> None:
    stride = stride_for(count)
    clear(norms, count)
    for unit in range(units):
        own = advance(level, unit * stride)
        for example in range(count):
            norms[example] += own[example] * own[example]


@helper
def clip_examples(
    net: Net,
    count: int,
    values: Pointer,
    errors: Pointer,
    limit: float,
    divisor: float,
    room: Pointer,
) -> None:
    """Scales the errors so that no example's gradient exceeds `limit`, and then divides them."""
    stride, layers = stride_for(count), net.layers
    factors, below, above = room, advance(room, stride), advance(room, 2 * stride)
    clear(factors, count)
    for layer in range(len(layers)):
        if layers[layer, TRAINS_WEIGHT] or layers[layer, TRAINS_BIAS]:
            inputs = layers[layer, INPUTS] * layers[layer, TRAINS_WEIGHT]
            _squared_norms(below, inputs_of(net, layer, values, stride), inputs, count)
            error = outputs_of(net, layer, errors, stride)
            _squared_norms(above, error, layers[layer, OUTPUTS], count)
            bias = np.float32(layers[layer, TRAINS_BIAS])
            for example in range(count):
                factors[example] += above[example] * (below[example] + bias)
    for example in range(count):
        factors[example] = min(limit / (math.sqrt(factors[example]) + CLIP_EPSILON), 1.0) / divisor
    for layer in range(len(layers)):
        if layers[layer, TRAINS_WEIGHT] or layers[layer, TRAINS_BIAS]:
            for unit in range(layers[layer, OUTPUTS]):
                own = advance(outputs_of(net, layer, errors, stride), unit * stride)
                for example in range(count):
                    own[example] *= factors[example]
