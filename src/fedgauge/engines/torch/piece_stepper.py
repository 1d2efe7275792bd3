"""One client's steps, from gradients that come tensor by tensor, as autograd gives them."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from fedgauge.engines.allocation import empty_floats, empty_rows
from fedgauge.engines.cpu.compiling import entry_point
from fedgauge.engines.cpu.fused.records import Floats
from fedgauge.engines.optimizer import Descent, Stepper
from fedgauge.models.layout import Layout

_FEWEST_FOR_ONE_PASS = 100_000
_ABSENT = np.empty(0, np.float32)


class PieceStepper:
    """Moves `rows`, which holds one row, as `Stepper` does.

    That takes up to seven passes over the weights, after one to join the gradients. On one thread,
    a large model's SGD gets a single compiled pass instead.
    """

    def __init__(self, layout: Layout, rows: Tensor, descent: Descent) -> None:
        self._rows, self._descent, self._is_first = rows, descent, True
        self._columns = [entry.columns for entry in layout.entries if not entry.is_buffer]
        optimizer = descent.optimizer
        self._in_one_pass = (
            (optimizer.name, optimizer.clip) == ("sgd", None)
            and descent.mask is None
            and layout.size >= _FEWEST_FOR_ONE_PASS
            and (rows.device.type, rows.dtype) == ("cpu", torch.float32)
            and torch.get_num_threads() == 1
        )
        if self._in_one_pass:
            velocity = empty_floats((layout.size,)) if optimizer.momentum else _ABSENT
            self._terms = velocity, _term(descent.anchor, layout), _term(descent.shift, layout)
        else:
            self._stepper, self._gradient = Stepper(layout), empty_rows(rows)

    def step_(self, gradients: Sequence[Tensor]) -> None:
        descent, pieces = self._descent, zip(self._columns, gradients, strict=True)
        if not self._in_one_pass:
            for columns, values in pieces:
                self._gradient[0, columns].view(values.shape).copy_(values)
            self._stepper.step_(self._rows, self._gradient, descent)
            return
        row, optimizer = self._rows[0].numpy(), descent.optimizer
        settings = descent.lr, optimizer.momentum, optimizer.weight_decay, descent.pull
        rates = tuple(map(float, settings))
        for columns, values in pieces:
            terms = (term[columns] for term in self._terms)
            _step_in_one_pass(row[columns], _flat(values), *terms, rates, self._is_first)
        self._is_first = False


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
