"""Where a block of examples lies while it passes through the network.

Values are stored unit by unit with the examples along the vector lanes. Weights are then only
ever broadcast, so they are used in place in the client's row: no packing, no transposes.
A *bank* holds one such matrix for every level of the network.
"""

from typing import NamedTuple

from fedgauge.engines.cpu.compiling import helper, inlined
from fedgauge.engines.cpu.fused.algebra import gate, round_up, stride_for
from fedgauge.engines.cpu.fused.records import Floats, Layer, Net
from fedgauge.engines.cpu.vectors import Pointer, address, advance

BANKS = 5
BANK_PADDING = 16
"""Columns beyond `Net.block`, for what `stride_for` adds."""


class Block(NamedTuple):
    count: int  # type: ignore[assignment]
    columns: int
    """`count` in whole vectors. The padding has inputs and errors of zero."""
    stride: int
    values: Pointer
    errors: Pointer
    spare: Pointer
    """Room for transposes."""
    tangents: Pointer
    """This bank and the next serve Hessian products. Until those start, it is further room."""
    changes: Pointer
    ones: Pointer
    """The inputs that biases weigh. They take the place of the inputs' errors."""


class Weights(NamedTuple):
    row: Pointer
    constants: Pointer


@inlined
def block_in(net: Net, scratch: Floats, count: int) -> Block:
    first, size = address(scratch), (net.block + BANK_PADDING) * net.units
    errors, spare = advance(first, size), advance(first, 2 * size)
    tangents, changes = advance(first, 3 * size), advance(first, 4 * size)
    return Block(
        count, round_up(count), stride_for(count), first, errors, spare, tangents, changes, errors
    )


@inlined
def after_banks(net: Net, scratch: Floats) -> Pointer:
    return advance(address(scratch), BANKS * (net.block + BANK_PADDING) * net.units)


@helper
def level(block: Block, bank: Pointer, unit: int) -> Pointer:
    return advance(bank, unit * block.stride)


@helper
def tensor(weights: Weights, offset: int) -> Pointer:
    return advance(weights.row, offset) if offset >= 0 else advance(weights.constants, ~offset)


@helper
def stop_at_relu(layer: Layer, block: Block, bank: Pointer) -> None:
    """Zeroes the layer's inputs in `bank` where a ReLU before it has made their values zero."""
    if layer.follows_relu:
        inputs = level(block, block.values, layer.below)
        gate(level(block, bank, layer.below), inputs, layer.inputs * block.stride)
