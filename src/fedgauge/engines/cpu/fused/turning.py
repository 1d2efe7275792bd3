"""Rows whose first weight matrix is turned: one padded line for each input, not for each unit.

A zero input then skips a whole line, in the forward pass and in the gradient. A client's row is
turned once before its steps and back after them. The optimizer works entry by entry, so it needs
only its anchor, shift and mask turned alike.
"""

import math

from fedgauge.engines.cpu.compiling import helper, inlined
from fedgauge.engines.cpu.fused.algebra import ZERO, clear, copy, transpose_unpadded
from fedgauge.engines.cpu.fused.records import LINEAR, OFFSETS, Data, Net
from fedgauge.engines.cpu.ir import LANES
from fedgauge.engines.cpu.vectors import Pointer, address, advance

# Below these, turning costs more than skipping zeros saves.
_FEWEST_INPUTS, _FEWEST_UNITS, _FEWEST_EXAMPLES = 128, 32, 64
_SAMPLE = 16


def turned_net(net: Net) -> Net:
    """The description of turned rows, or `net` itself if they could not pay."""
    first, layers = net.layers[0], net.layers.copy()
    inputs, units = int(first["inputs"]), int(first["outputs"])
    is_own = first["kind"] == LINEAR and first["weight"] == 0 and 0 not in layers["weight"][1:]
    if not is_own or inputs < _FEWEST_INPUTS or units < _FEWEST_UNITS:
        return net
    line = -(-units // LANES) * LANES
    line += 16 * (line % 64 == 0)  # As `stride_for`, which Python cannot call.
    padding = inputs * (line - units)
    for name in OFFSETS:
        layers[name] += padding * (layers[name] > 0)
    # Whole cache lines keep the rows aligned that lie one after another in the scratch space.
    size = -(-(net.size + padding) // 16) * 16
    parameters = net.parameters + padding if net.parameters < net.size else size
    return net._replace(layers=layers, size=size, parameters=parameters, line=line)


@inlined
def pays_to_turn(turned: Net, data: Data, client: int) -> bool:
    """Whether the client has enough examples, and half of its first inputs are zeros."""
    if not turned.line:
        return False
    first, examples, sampled, balance = data.first_batch[client], 0, 0, 0
    for batch in range(first, first + data.steps[client]):
        examples += data.sizes[batch]
        for number in range(min(data.sizes[batch], _SAMPLE - sampled)):
            x = advance(address(data.x), data.order[data.starts[batch] + number] * data.x.shape[1])
            for i in range(data.x.shape[1]):
                balance += 1 if x[i] == ZERO else -1
            sampled += 1
    return examples >= _FEWEST_EXAMPLES and balance >= 0


@helper
def turn(net: Net, turned: Net, target: Pointer, row: Pointer) -> None:
    inputs, units, line = net.layers[0].inputs, net.layers[0].outputs, turned.line
    transpose_unpadded(target, line, row, inputs, units, inputs)
    for i in range(inputs):
        clear(advance(target, i * line + units), line - units)
    rest = net.size - inputs * units
    copy(advance(target, inputs * line), advance(row, inputs * units), rest)
    clear(advance(target, inputs * line + rest), turned.size - inputs * line - rest)


@helper
def turn_back(net: Net, turned: Net, row: Pointer, source: Pointer) -> None:
    inputs, units, line = net.layers[0].inputs, net.layers[0].outputs, turned.line
    transpose_unpadded(row, inputs, source, line, inputs, units)
    copy(advance(row, inputs * units), advance(source, inputs * line), net.size - inputs * units)


@helper
def is_finite(row: Pointer, size: int) -> bool:
    total = ZERO
    for i in range(size):
        total += row[i]
    return math.isfinite(total)
