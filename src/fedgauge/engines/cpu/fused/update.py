"""The local optimizer's step; the same arithmetic as `optimizer.Stepper`."""

import math

import numpy as np

from fedgauge.engines.cpu.compiling import helper, inlined
from fedgauge.engines.cpu.fused.algebra import ONE, ZERO, blend, gate
from fedgauge.engines.cpu.fused.records import Floats, Rule
from fedgauge.engines.cpu.vectors import Pointer, address, advance
from fedgauge.engines.optimizer import ADAM_BETAS, ADAM_EPSILON, CLIP_EPSILON

_BETA_1, _BETA_2 = ADAM_BETAS

Terms = tuple[Pointer, Pointer, Pointer]
"""One client's anchor, shift and mask, laid out as its row. The rule says which exist."""


@helper
def row_of(matrix: Floats, client: int) -> Pointer:
    return advance(address(matrix), client * matrix.shape[1] if len(matrix) > 1 else 0)


@inlined
def is_plain(rule: Rule) -> bool:
    """Whether the gradient can be added straight into the row, without being stored."""
    is_clipped = rule.clip > 0 or rule.example_clip > 0
    return not (rule.momentum > 0 or is_clipped or rule.adam or len(rule.mask) > 0)


@inlined
def sums_into_velocity(rule: Rule) -> bool:
    """Whether `step` leaves the decayed velocity in `gradient`, for the next to be added to."""
    return rule.momentum > 0 and not (rule.clip > 0 or rule.adam)


@inlined
def step_on_penalties(rule: Rule, terms: Terms, client: int, row: Pointer, size: int) -> None:
    """The part of a plain step that does not come from the loss."""
    anchor, shift, _ = terms
    lr, pull = rule.lr[client], rule.pull[client]
    keep = 1 - lr * rule.weight_decay
    if len(rule.anchor):
        blend(row, keep - lr * pull, anchor, lr * pull, size)
        keep = 1.0
    if len(rule.shift):
        blend(row, keep, shift, -lr, size)
    elif keep != 1:
        _scale(row, keep, size)


@helper
def _scale(values: Pointer, factor: float, size: int) -> None:
    single = np.float32(factor)
    for i in range(size):
        values[i] *= single


@helper
def step(
    rule: Rule, terms: Terms, client: int, number: int, row: Pointer, gradient: Pointer, size: int
) -> None:
    """Step `number`, from 1. The optimizer's two moments lie right after `gradient`."""
    anchor, shift, mask = terms
    if rule.clip > 0:
        if len(rule.mask):
            gate(gradient, mask, size)
        squares = ZERO
        for i in range(size):
            squares += gradient[i] * gradient[i]
        _scale(gradient, min(rule.clip / (math.sqrt(squares) + CLIP_EPSILON), 1.0), size)
    if rule.weight_decay > 0:
        blend(gradient, 1.0, row, rule.weight_decay, size)
    if len(rule.anchor):
        pull = np.float32(rule.pull[client])
        for i in range(size):
            gradient[i] += pull * (row[i] - anchor[i])
    if len(rule.shift):
        blend(gradient, 1.0, shift, 1.0, size)
    if len(rule.mask):
        gate(gradient, mask, size)

    first, lr = advance(gradient, size), rule.lr[client]
    if rule.adam:
        for i in range(size if rule.shrinking > 0 else 0):
            row[i] -= (
                np.float32(lr * rule.shrinking) * row[i] * (mask[i] if len(rule.mask) else ONE)
            )
        _adam(row, gradient, first, advance(first, size), lr, number, size)
    elif sums_into_velocity(rule):
        momentum, rate = np.float32(rule.momentum), np.float32(lr)
        for i in range(size):
            velocity = gradient[i]
            row[i] -= rate * velocity
            gradient[i] = momentum * velocity
    elif rule.momentum > 0:
        momentum, rate = np.float32(rule.momentum), np.float32(lr)
        for i in range(size):
            first[i] = momentum * first[i] + gradient[i]
            row[i] -= rate * first[i]
    else:
        blend(row, 1.0, gradient, -lr, size)


@helper
def _adam(
    row: Pointer,
    gradient: Pointer,
    first: Pointer,
    second: Pointer,
    lr: float,
    number: int,
    size: int,
) -> None:
    rate = np.float32(lr / (1 - _BETA_1 ** float(number)))
    unbias = ONE / np.float32(1 - _BETA_2 ** float(number))
    for i in range(size):
        first[i] += np.float32(1 - _BETA_1) * (gradient[i] - first[i])
        second[i] += np.float32(1 - _BETA_2) * (gradient[i] * gradient[i] - second[i])
        row[i] -= rate * first[i] / (math.sqrt(second[i] * unbias) + np.float32(ADAM_EPSILON))
