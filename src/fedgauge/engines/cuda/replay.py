"""Runs a function from graphs, one for each shape of its inputs, instead of from Python."""

import warnings
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from fedgauge.engines.cuda.graphs import Capture, Outputs

Inputs = Sequence[Tensor | None]

MOST_GRAPHS = 64
_CALLS_BEFORE_CAPTURE = 2
"""A capture costs several calls, which a shape that does not come back would never repay."""
_MOST_SHAPES_COUNTED = 4096


@dataclass(frozen=True)
class _Graph:
    """It reads and writes fixed addresses."""

    inputs: Inputs
    replay: Callable[[], None]
    outputs: Outputs

    def run(self, inputs: Inputs, rows: int) -> Outputs:
        for fixed, given in zip(self.inputs, inputs, strict=True):
            if fixed is not None and given is not None:
                fixed[:rows].copy_(given)
        self.replay()
        return tuple(output[:rows] for output in self.outputs)


class Replayer:
    """For one function, whose inputs and outputs have a row for each client.

    Rows must not affect each other: a graph has spare ones, so that it serves nearby counts too.
    Once `MOST_GRAPHS` or `most_bytes` of inputs and outputs are held, other shapes run from
    Python. Evicting instead would capture again and again where shapes come round in a cycle.
    """

    def __init__(self, capture: Capture, most_bytes: int) -> None:
        self._capture, self._free_bytes = capture, most_bytes
        self._graphs: dict[Hashable, _Graph] = {}
        self._calls: dict[Hashable, int] = {}
        self.has_failed = False

    def call(self, function: Callable[..., Outputs], inputs: Inputs) -> Outputs:
        """`function(*inputs)`. The outputs hold only until the next call."""
        if self.has_failed:
            return function(*inputs)
        rows = next(len(given) for given in inputs if given is not None)
        room = _rounded_up(rows)
        shape = room, *(None if t is None else (t.shape[1:], t.dtype) for t in inputs)
        if graph := self._graphs.get(shape):
            return graph.run(inputs, rows)
        outputs = function(*inputs)
        size = sum(t.nbytes for t in (*inputs, *outputs) if t is not None) * room // rows
        has_space = len(self._graphs) < MOST_GRAPHS and size <= self._free_bytes
        if has_space and self._count(shape) >= _CALLS_BEFORE_CAPTURE:
            self._add(shape, function, inputs, room)
            self._free_bytes -= size
        return outputs

    def _count(self, shape: Hashable) -> int:
        if len(self._calls) >= _MOST_SHAPES_COUNTED:
            self._calls.clear()
        self._calls[shape] = self._calls.get(shape, 0) + 1
        return self._calls[shape]

    def _add(
        self, shape: Hashable, function: Callable[..., Outputs], inputs: Inputs, room: int
    ) -> None:
        try:
            fixed = [None if given is None else _filled(given, room) for given in inputs]
            self._graphs[shape] = _Graph(fixed, *self._capture(lambda: function(*fixed)))
        except Exception as error:  # The user's forward can do anything that a graph cannot.
            self.has_failed = True
            self._graphs.clear()
            # Not a FedgaugeWarning, which a study does not show from inside its trials.
            message = f"no CUDA graph could be captured, so steps are slower: {error}"
            warnings.warn(message, RuntimeWarning, stacklevel=1)


def _rounded_up(rows: int) -> int:
    """By less than a quarter."""
    unit = 1 << max(0, rows.bit_length() - 3)
    return -(-rows // unit) * unit


def _filled(given: Tensor, room: int) -> Tensor:
    """Spare rows repeat a real one, so that they are valid inputs."""
    return given[:1].expand(room, *given.shape[1:]).clone(memory_format=torch.contiguous_format)
