"""One client's steps, from gradients that come tensor by tensor, as autograd gives them."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import count

import numpy as np
import torch
from torch import Tensor

from fedgauge.engines.allocation import empty_floats, empty_rows
from fedgauge.engines.cpu.compiling import entry_point
from fedgauge.engines.cpu.fused.records import Floats
from fedgauge.engines.optimizer import Descent, Optimizer, Stepper
from fedgauge.models.layout import Layout
from fedgauge.models.network import Network

_FEWEST_FOR_ONE_PASS = 100_000
_ABSENT = np.empty(0, np.float32)

Step = Callable[[Sequence[Tensor]], None]


def piece_stepper(network: Network, rows: Tensor, pieces: list[Tensor], descent: Descent) -> Step:
    """Moves `rows`, which holds one row and has its tensors as `pieces`, as `Stepper` does.

    That takes up to seven passes over the weights, after one to join the gradients. Plain SGD needs
    only one, and on one thread a large model's SGD gets one compiled pass for all its terms.
    """
    layout, optimizer = network.layout, descent.optimizer
    if is_plain(descent, rows):
        return partial(torch._foreach_add_, pieces, alpha=-float(descent.lr))
    if (
        (optimizer.name, optimizer.clip) == ("sgd", None)
        and descent.mask is None
        and layout.size >= _FEWEST_FOR_ONE_PASS
        and (rows.device.type, rows.dtype) == ("cpu", torch.float32)
        and torch.get_num_threads() == 1
    ):
        return _compiled_stepper(layout, rows[0].numpy(), descent)
    stepper, joined = Stepper(layout), empty_rows(rows)
    places = network.split(joined[0, layout.parameters])

    def step_(gradients: Sequence[Tensor]) -> None:
        torch._foreach_copy_(places, list(gradients))
        stepper.step_(rows, joined, descent)

    return step_


def is_plain(descent: Descent, rows: Tensor) -> bool:
    """Whether a step only adds a multiple of the gradient, which may then be sparse."""
    has_terms = any(each is not None for each in (descent.anchor, descent.shift, descent.mask))
    return descent.optimizer == Optimizer() and rows.is_cpu and not has_terms


def _compiled_stepper(layout: Layout, row: Floats, descent: Descent) -> Step:
    optimizer, steps = descent.optimizer, count()
    columns = [entry.columns for entry in layout.entries if not entry.is_buffer]
    velocity = empty_floats((layout.size,)) if optimizer.momentum else _ABSENT
    terms = velocity, _term(descent.anchor, layout), _term(descent.shift, layout)
    settings = descent.lr, optimizer.momentum, optimizer.weight_decay, descent.pull
    rates = tuple(map(float, settings))

    def step_(gradients: Sequence[Tensor]) -> None:
        is_first = next(steps) == 0
        for own, values in zip(columns, gradients, strict=True):
            _step_in_one_pass(row[own], _flat(values), *(t[own] for t in terms), rates, is_first)

    return step_


def _term(row: Tensor | None, layout: Layout) -> Floats:
    return _ABSENT if row is None else _flat(row[..., layout.parameters], layout.parameter_count)


def _flat(values: Tensor, size: int = -1) -> Floats:
    return values.reshape(size).float().contiguous().numpy(force=True)


@entry_point
def _step_in_one_pass(
    row: Floats,
    gradient: Floats,
    velocity: Floats,
    anchor: Floats,
    shift: Floats,
    rates: tuple[float, float, float, float],
    is_first: bool,
) -> None:
    """An empty array leaves its term out. The first step only writes `velocity`."""
    lr, momentum = np.float32(rates[0]), np.float32(rates[1])
    weight_decay, pull = np.float32(rates[2]), np.float32(rates[3])
    for i in range(len(row)):
        direction = gradient[i] + weight_decay * row[i]
        if len(anchor):
            direction += pull * (row[i] - anchor[i])
        if len(shift):
            direction += shift[i]
        if len(velocity):
            if not is_first:
                direction += momentum * velocity[i]
            velocity[i] = direction
        row[i] -= lr * direction
