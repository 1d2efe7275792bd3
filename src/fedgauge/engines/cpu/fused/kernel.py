"""The kernel's entry points. Each thread takes whole clients from a shared queue.

A client's result does not depend on the thread that computes it, or on the other clients.
"""

import numpy as np

from fedgauge.data.split import Indices
from fedgauge.engines.cpu.compiling import entry_point, helper
from fedgauge.engines.cpu.draws import add_gaussian
from fedgauge.engines.cpu.fused.algebra import clear, copy, stride_for
from fedgauge.engines.cpu.fused.clipping import clip_examples
from fedgauge.engines.cpu.fused.passes import (
    add_gradient,
    backward,
    backward_changes,
    forward,
    forward_tangents,
    inputs_of,
    output_curvature,
    output_errors,
    outputs_of,
    weight_of,
)
from fedgauge.engines.cpu.fused.records import BLOCK, Data, Floats, Net, Rule
from fedgauge.engines.cpu.fused.turning import is_finite, pays_to_turn, turn, turn_back
from fedgauge.engines.cpu.fused.update import (
    Terms,
    is_plain,
    row_of,
    step,
    step_on_penalties,
    sums_into_velocity,
)
from fedgauge.engines.cpu.vectors import Pointer, address, advance, take_ticket

_BANKS = 5
_BANK_COLUMNS = BLOCK + 16
_OPTIMIZER_ROWS = 3
_TURNED_ROWS = 4


def banks_size(net: Net) -> int:
    return _BANKS * _BANK_COLUMNS * net.units


def scratch_size(turned: Net) -> int:
    rows = _OPTIMIZER_ROWS + (_TURNED_ROWS if turned.line else 0)
    return banks_size(turned) + rows * turned.size


@helper
def _bank(net: Net, scratch: Floats, number: int) -> Pointer:
    return advance(address(scratch), number * _BANK_COLUMNS * net.units)


@helper
def _banks(net: Net, scratch: Floats) -> tuple[Pointer, Pointer, Pointer]:
    """Activations, errors, and spare room for transposes."""
    first, size = address(scratch), _BANK_COLUMNS * net.units
    return first, advance(first, size), advance(first, 2 * size)


@helper
def _turned_rows(turned: Net, scratch: Floats) -> tuple[Pointer, Terms]:
    """Room for a turned row, and for the optimizer's terms turned alike."""
    size = turned.size
    row = advance(_bank(turned, scratch, np.int64(_BANKS)), _OPTIMIZER_ROWS * size)
    return row, (advance(row, size), advance(row, 2 * size), advance(row, 3 * size))


@helper
def _mean_scale(net: Net, data: Data, batch: int) -> float:
    total = 0.0
    for entry in range(data.starts[batch], data.starts[batch] + data.sizes[batch]):
        total += weight_of(net, data, entry)
    return 1 / total if total > 0 else 0.0


@helper
def _find_errors(
    net: Net, row: Pointer, data: Data, start: int, count: int, scale: float, scratch: Floats
) -> None:
    values, errors, spare = _banks(net, scratch)
    forward(net, row, data, start, count, values, spare)
    output_errors(net, data, start, count, scale, values, errors)
    # The bank of the tangents, which are found only after the errors.
    backward(net, row, count, values, errors, _bank(net, scratch, np.int64(3)))


@entry_point
def descend(
    plain: Net,
    data: Data,
    rows: Floats,
    turned: Net,
    rule: Rule,
    gradient_only: bool,
    results: Floats,
    queue: Indices,
    tickets: Indices,
    scratch: Floats,
) -> None:
    """Run each client's steps. With `gradient_only`, return its one batch's gradient instead."""
    values, errors, spare = _banks(plain, scratch)
    stored, is_first = _bank(plain, scratch, np.int64(_BANKS)), True
    turned_row, turned_terms = _turned_rows(turned, scratch)
    is_private, room = rule.example_clip > 0, _bank(plain, scratch, np.int64(3))
    for _ in range(len(queue)):
        ticket = take_ticket(address(tickets))
        if ticket >= len(queue):
            break
        client = queue[ticket]
        net = plain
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
        if sums_into_velocity(rule):
            clear(stored, net.size)
        elif rule.adam or rule.momentum > 0:
            clear(advance(stored, net.size), (1 + rule.adam) * net.size)
        for number in range(data.steps[client]):
            batch = data.first_batch[client] + number
            start, size = data.starts[batch], data.sizes[batch]
            scale = 1.0 if is_private else _mean_scale(net, data, batch)
            in_place = not gradient_only and is_plain(rule) and size <= BLOCK
            target = result if gradient_only else row if in_place else stored
            if in_place:
                scale *= -rule.lr[client]
            elif not (gradient_only or sums_into_velocity(rule)):
                clear(stored, net.size)
            for done in range(0, size, BLOCK):
                count = min(BLOCK, size - done)
                _find_errors(net, row, data, start + done, count, scale, scratch)
                if in_place:
                    step_on_penalties(rule, terms, client, row, net.size)
                elif is_private:
                    limit, divisor = rule.example_clip, rule.divisors[client]
                    clip_examples(net, count, values, errors, limit, divisor, room)
                add_gradient(net, target, count, values, errors, spare, np.bool_(False))
            if is_private:
                deviation = rule.deviations[client] / rule.divisors[client]
                add_gaussian(stored, net.size, data.keys[batch], deviation)
            if not (gradient_only or in_place):
                step(rule, terms, client, number + 1, row, stored, net.size)
        if net.line:
            turn_back(plain, turned, result, row)


@entry_point
def hessian_product(
    net: Net,
    data: Data,
    rows: Floats,
    vectors: Floats,
    results: Floats,
    queue: Indices,
    tickets: Indices,
    scratch: Floats,
) -> None:
    values, errors, spare = _banks(net, scratch)
    tangents, changes = _bank(net, scratch, np.int64(3)), _bank(net, scratch, np.int64(4))
    for _ in range(len(queue)):
        ticket = take_ticket(address(tickets))
        if ticket >= len(queue):
            break
        client = queue[ticket]
        row, vector, result = row_of(rows, client), row_of(vectors, client), row_of(results, client)
        clear(result, net.size)
        if data.steps[client] == 0:
            continue
        batch = data.first_batch[client]
        scale = _mean_scale(net, data, batch)
        for done in range(0, data.sizes[batch], BLOCK):
            start, count = data.starts[batch] + done, min(BLOCK, data.sizes[batch] - done)
            _find_errors(net, row, data, start, count, scale, scratch)
            forward_tangents(net, row, vector, count, values, tangents)
            output_curvature(net, data, start, count, scale, values, tangents, changes)
            backward_changes(net, row, vector, count, values, errors, changes)
            add_gradient(net, result, count, values, changes, spare, np.bool_(False))
            add_gradient(net, result, count, tangents, errors, spare, np.bool_(True))


@entry_point
def predict(
    plain: Net,
    data: Data,
    rows: Floats,
    turned: Net,
    features: bool,
    first_result: Indices,
    results: Floats,
    queue: Indices,
    tickets: Indices,
    scratch: Floats,
) -> None:
    values, _errors, spare = _banks(plain, scratch)
    last, turned_row = len(plain.layers) - 1, _turned_rows(turned, scratch)[0]
    is_turned = may_skip = False
    for _ in range(len(queue)):
        ticket = take_ticket(address(tickets))
        if ticket >= len(queue):
            break
        client = queue[ticket]
        net, row, first = plain, row_of(rows, client), data.first_batch[client]
        if not (features and last == 0) and pays_to_turn(turned, data, client):
            if len(rows) > 1 or not is_turned:
                turn(plain, turned, turned_row, row)
                # A skipped weight that is not finite must still spoil the outputs.
                is_turned, may_skip = True, is_finite(turned_row, turned.size)
            if may_skip:
                net, row = turned, turned_row
        for batch in range(first, first + data.steps[client]):
            for done in range(0, data.sizes[batch], BLOCK):
                count = min(BLOCK, data.sizes[batch] - done)
                stride, start = stride_for(count), data.starts[batch] + done
                forward(net, row, data, start, count, values, spare)
                if features:
                    level = inputs_of(net, last, values, stride)
                else:
                    level = outputs_of(net, last, values, stride)
                for example in range(count):
                    at = first_result[batch] + done + example
                    for unit in range(results.shape[1]):
                        results[at, unit] = level[unit * stride + example]
