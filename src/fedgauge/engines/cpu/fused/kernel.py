"""The kernel's entry points. Each thread takes whole clients from a shared queue.

A client's result does not depend on the thread that computes it, or on the other clients.
"""

import numpy as np

from fedgauge.data.split import Indices
from fedgauge.engines.cpu.compiling import entry_point, inlined
from fedgauge.engines.cpu.fused.algebra import ONE, clear, copy
from fedgauge.engines.cpu.fused.blocks import (
    BANK_PADDING,
    BANKS,
    Block,
    Weights,
    after_banks,
    block_in,
    level,
)
from fedgauge.engines.cpu.fused.clipping import clip_examples
from fedgauge.engines.cpu.fused.curvature import backward_changes, forward_tangents
from fedgauge.engines.cpu.fused.noise import add_gaussian
from fedgauge.engines.cpu.fused.norms import track_statistics
from fedgauge.engines.cpu.fused.outputs import (
    load_targets,
    mean_scale,
    output_curvature,
    output_errors,
)
from fedgauge.engines.cpu.fused.passes import add_gradient, backward, forward, load_inputs
from fedgauge.engines.cpu.fused.records import BATCH_NORM, Data, Floats, Net, Queue, Rule
from fedgauge.engines.cpu.fused.turning import is_finite, pays_to_turn, turn, turn_back
from fedgauge.engines.cpu.fused.update import (
    Terms,
    is_plain,
    row_of,
    step,
    step_on_penalties,
    sums_into_velocity,
)
from fedgauge.engines.cpu.vectors import Pointer, add_multiple, address, advance, take_ticket

ROW, CHANGE, GRADIENT = range(3)
"""What `descend` can give."""

_OPTIMIZER_ROWS = 3
_TURNED_ROWS = 4


def scratch_size(turned: Net) -> int:
    rows = _OPTIMIZER_ROWS + (_TURNED_ROWS if turned.line else 0)
    return BANKS * (turned.block + BANK_PADDING) * turned.units + rows * turned.size


@inlined
def _turned_rows(turned: Net, scratch: Floats) -> tuple[Pointer, Terms]:
    """Room for a turned row, and for the optimizer's terms turned alike."""
    size = turned.size
    row = advance(after_banks(turned, scratch), _OPTIMIZER_ROWS * size)
    return row, (advance(row, size), advance(row, 2 * size), advance(row, 3 * size))


@inlined
def _find_errors(
    net: Net, weights: Weights, data: Data, batch: int, done: int, scale: float, block: Block
) -> None:
    """Both passes over the block that follows the batch's first `done` examples."""
    load_inputs(net, data, data.starts[batch] + done, block)
    load_targets(net, data, data.starts[batch] + done, scale, block)
    forward(net, weights, block, data.keys[batch], done)
    output_errors(net, block)
    backward(net, weights, block)


@inlined
def _move_on(queue: Queue, place: int, end: int) -> tuple[int, int]:
    """This thread's next place in the queue, and the end of its run. They meet once all is done."""
    if place + 1 < end:
        return place + 1, end
    ticket, last = take_ticket(address(queue.tickets)), len(queue.cuts) - 1
    return queue.cuts[min(ticket, last)], queue.cuts[min(ticket + 1, last)]


@entry_point
def descend(
    plain: Net,
    turned: Net,
    data: Data,
    rows: Floats,
    rule: Rule,
    wanted: int,
    results: Floats,
    queue: Queue,
    scratch: Floats,
) -> None:
    """Run each client's steps, unless its one batch's gradient is `wanted`."""
    gradient_only = wanted == GRADIENT
    stored, is_first, is_private = after_banks(plain, scratch), True, rule.example_clip > 0
    turned_row, turned_terms = _turned_rows(turned, scratch)
    place = end = np.int64(0)
    while True:
        place, end = _move_on(queue, place, end)
        if place == end:
            break
        client, net = queue.clients[place], plain
        terms = row_of(rule.anchor, client), row_of(rule.shift, client), address(rule.mask)
        row = result = row_of(results, client)
        if gradient_only:
            row = row_of(rows, client)
            clear(result, net.size)
        elif pays_to_turn(turned, data, client):
            turn(plain, turned, turned_row, row_of(rows, client))
            for at, given in enumerate((len(rule.anchor), len(rule.shift), min(len(rule.mask), 1))):
                # A term that all clients share stays from the first.
                if given > 1 or (given and is_first):
                    turn(plain, turned, turned_terms[at], terms[at])
            net, row, terms, is_first = turned, turned_row, turned_terms, False
        else:
            copy(row, row_of(rows, client), net.size)
        weights, moved = Weights(row, address(net.constants)), net.parameters
        if sums_into_velocity(rule):
            clear(stored, moved)
        elif rule.adam or rule.momentum > 0:
            clear(advance(stored, moved), (1 + rule.adam) * moved)
        for number in range(data.steps[client]):
            batch = data.first_batch[client] + number
            size = data.sizes[batch]
            scale = 1.0 if is_private else mean_scale(net, data, batch)
            in_place = not gradient_only and is_plain(rule) and size <= net.block
            target = result if gradient_only else row if in_place else stored
            if in_place:
                scale *= -rule.lr[client]
            elif not (gradient_only or sums_into_velocity(rule)):
                clear(stored, moved)
            for done in range(0, size, net.block):
                block = block_in(net, scratch, min(net.block, size - done))
                _find_errors(net, weights, data, batch, done, scale, block)
                if in_place:
                    step_on_penalties(rule, terms, client, row, moved)
                elif is_private:
                    clip_examples(net, block, rule.example_clip, rule.divisors[client])
                add_gradient(net, target, block, block.values, block.errors, np.bool_(False))
                if moved < net.size and not gradient_only:
                    for layer in net.layers:
                        if layer.kind == BATCH_NORM:
                            track_statistics(layer, row, block, terms[2], len(rule.mask) > 0)
            if is_private:
                deviation = rule.deviations[client] / rule.divisors[client]
                add_gaussian(stored, moved, data.keys[batch], deviation)
            if not (gradient_only or in_place):
                step(rule, terms, client, number + 1, row, stored, moved)
        if net.line:
            turn_back(plain, turned, result, row)
        if wanted == CHANGE:
            add_multiple(result, row_of(rows, client), -ONE, plain.size)


@entry_point
def hessian_product(
    net: Net,
    _turned: Net,
    data: Data,
    rows: Floats,
    vectors: Floats,
    results: Floats,
    queue: Queue,
    scratch: Floats,
) -> None:
    place = end = np.int64(0)
    while True:
        place, end = _move_on(queue, place, end)
        if place == end:
            break
        client, constants = queue.clients[place], address(net.constants)
        weights = Weights(row_of(rows, client), constants)
        vector, result = Weights(row_of(vectors, client), constants), row_of(results, client)
        clear(result, net.size)
        if data.steps[client] == 0:
            continue
        batch = data.first_batch[client]
        size, scale = data.sizes[batch], mean_scale(net, data, batch)
        for done in range(0, size, net.block):
            block = block_in(net, scratch, min(net.block, size - done))
            _find_errors(net, weights, data, batch, done, scale, block)
            forward_tangents(net, weights, vector, block)
            output_curvature(net, block)
            backward_changes(net, weights, vector, block)
            add_gradient(net, result, block, block.values, block.changes, np.bool_(False))
            add_gradient(net, result, block, block.tangents, block.errors, np.bool_(True))


@entry_point
def predict(
    plain: Net,
    turned: Net,
    data: Data,
    rows: Floats,
    first_unit: int,
    first_result: Indices,
    results: Floats,
    queue: Queue,
    scratch: Floats,
) -> None:
    """The results are the values from `first_unit` on, which need not be the outputs."""
    turned_row, is_turned, may_skip = _turned_rows(turned, scratch)[0], False, False
    place = end = np.int64(0)
    while True:
        place, end = _move_on(queue, place, end)
        if place == end:
            break
        client = queue.clients[place]
        net, row, first = plain, row_of(rows, client), data.first_batch[client]
        if first_unit and pays_to_turn(turned, data, client):
            if len(rows) > 1 or not is_turned:
                turn(plain, turned, turned_row, row)
                # A skipped weight that is not finite must still spoil the outputs.
                is_turned, may_skip = True, is_finite(turned_row, turned.size)
            if may_skip:
                net, row = turned, turned_row
        for batch in range(first, first + data.steps[client]):
            for done in range(0, data.sizes[batch], net.block):
                block = block_in(net, scratch, min(net.block, data.sizes[batch] - done))
                load_inputs(net, data, data.starts[batch] + done, block)
                forward(net, Weights(row, address(net.constants)), block, data.keys[batch], done)
                found = level(block, block.values, first_unit)
                for example in range(block.count):
                    at = first_result[batch] + done + example
                    for unit in range(results.shape[1]):
                        results[at, unit] = found[unit * block.stride + example]
