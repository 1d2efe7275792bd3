"""BatchNorm and LayerNorm, which standardize groups of values: y = (x − mean) · slope.

They differ only in the direction in which a group runs.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils

from fedgauge.engines.cpu.compiling import helper
from fedgauge.engines.cpu.fused.algebra import ONE
from fedgauge.engines.cpu.fused.blocks import Block, Weights, level, tensor
from fedgauge.engines.cpu.fused.formulas import (
    Memory,
    Variable,
    Vector,
    emitted_range,
    memories,
    pointers,
    repeated,
    where,
)
from fedgauge.engines.cpu.fused.records import BATCH_NORM, CUMULATIVE, LAYER_NORM, Layer
from fedgauge.engines.cpu.ir import (
    FLOATS,
    I32,
    I64,
    SIZE,
    first_lanes,
    instruction,
    sum_lanes,
)
from fedgauge.engines.cpu.vectors import Pointer


@dataclass(frozen=True)
class _Group:
    """One unit's examples or, with a `stride`, the units of a vector of examples."""

    builder: Any
    start: Any
    members: Any
    stride: Any = None

    def __iter__(self) -> Iterator[Any]:
        stop = self.builder.mul(self.members, self.stride) if self.stride else self.members
        return (
            self.builder.add(self.start, i) for i in emitted_range(self.builder, stop, self.stride)
        )

    def without_padding(self, at: Any, values: Vector) -> Vector:
        if self.stride:
            return values
        left = self.builder.sub(self.builder.add(self.start, self.members), at)
        return where(values.of(first_lanes(self.builder, left)), values, 0)

    def mean(self, term: Callable[[Any], Vector]) -> Vector:
        builder, total = self.builder, Variable(self.builder, 0)
        for at in self:
            total.set(total.get() + self.without_padding(at, term(at)))
        sums = (
            total.get() if self.stride else repeated(builder, sum_lanes(builder, total.get().value))
        )
        return sums / repeated(builder, self.members)

    def moments(self, x: Memory) -> tuple[Vector, Vector]:
        mean = self.mean(lambda at: x[at])
        return mean, self.mean(lambda at: (x[at] - mean) * (x[at] - mean))

    def mean_product(self, left: Memory, right: Memory) -> Vector:
        return self.mean(lambda at: left[at] * right[at])


def _groups(builder: Any, shape: Any) -> Iterator[_Group]:
    """Emits a loop for each direction, of which the norm's own runs."""
    kind, units, count, stride = cgutils.unpack_tuple(builder, shape)
    with builder.if_else(builder.icmp_signed("==", kind, I64(LAYER_NORM))) as (by_layer, by_batch):
        with by_layer:
            for start in emitted_range(builder, count):
                yield _Group(builder, start, units, stride)
        with by_batch:
            for start in emitted_range(builder, builder.mul(units, stride), stride):
                yield _Group(builder, start, count)


_SHAPE = types.UniTuple(SIZE, 4)


@helper
def shape_of(layer: Layer, block: Block) -> tuple[int, int, int, int]:
    return layer.kind, layer.outputs, block.count, block.stride


@helper
def has_groups(layer: Layer, block: Block) -> bool:
    """One example has no batch statistics, so BatchNorm uses and keeps its running ones."""
    return bool(layer.kind == LAYER_NORM or (layer.kind == BATCH_NORM and block.count > 1))


@instruction(types.void(_SHAPE, types.float32, pointers(3)))
def standardize(builder: Any, shape: Any, epsilon: Any, levels: Any) -> None:
    x, y, slopes = memories(builder, levels)
    for group in _groups(builder, shape):
        mean, variance = group.moments(x)
        slope = 1 / (variance + repeated(builder, epsilon)).sqrt()
        for at in group:
            y[at], slopes[at] = group.without_padding(at, (x[at] - mean) * slope), slope


@instruction(types.void(_SHAPE, pointers(4)))
def apply_jacobian(builder: Any, shape: Any, levels: Any) -> None:
    """It is symmetric, so it carries errors down as it carries tangents up."""
    into, source, y, slopes = memories(builder, levels)
    for group in _groups(builder, shape):
        mean, along = group.mean(source.__getitem__), group.mean_product(source, y)
        for at in group:
            into[at] = group.without_padding(at, slopes[at] * (source[at] - mean - y[at] * along))


@instruction(types.void(_SHAPE, pointers(7)))
def add_jacobian_change(builder: Any, shape: Any, levels: Any) -> None:
    """Adds to the changes of the inputs' errors what comes from the change of the Jacobian."""
    changes, y, slopes, x_tangents, y_tangents, x_errors, y_errors = memories(builder, levels)
    for group in _groups(builder, shape):
        stretch = group.mean_product(y, x_tangents)
        along, across = group.mean_product(y_errors, y), group.mean_product(y_errors, y_tangents)
        for at in group:
            change = stretch * x_errors[at] + along * y_tangents[at] + across * y[at]
            changes[at] -= group.without_padding(at, slopes[at] * change)


@instruction(types.void(SIZE, types.float32, types.float32, pointers(3)))
def _standardize_unit(builder: Any, count: Any, mean: Any, variance: Any, levels: Any) -> None:
    (x, y, slopes), slope = memories(builder, levels), 1 / repeated(builder, variance).sqrt()
    for at in emitted_range(builder, count):
        y[at], slopes[at] = (x[at] - repeated(builder, mean)) * slope, slope


@helper
def standardize_by_running(layer: Layer, weights: Weights, block: Block) -> None:
    means, variances = tensor(weights, layer.mean), tensor(weights, layer.variance)
    for unit in range(layer.outputs):
        own = level(block, block.values, unit)
        x, y = level(block, own, layer.below), level(block, own, layer.above)
        levels = x, y, level(block, own, layer.slopes)
        _standardize_unit(block.count, means[unit], variances[unit] + layer.setting, levels)


@instruction(types.UniTuple(types.float32, 2)(FLOATS, SIZE))
def _moments(builder: Any, x: Any, count: Any) -> Any:
    both = _Group(builder, I64(0), count).moments(Memory(builder, x))
    return cgutils.pack_array(builder, [builder.extract_element(v.value, I32(0)) for v in both])


@helper
def track_statistics(layer: Layer, row: Pointer, block: Block, mask: Pointer, masks: bool) -> None:
    """Updates a BatchNorm's running statistics, except where the mask, if any, is zero."""
    # An average over the clients need not be a whole number.
    seen = np.rint(row[layer.batches_seen]) + np.float32(block.count > 1)
    if not masks or mask[layer.batches_seen]:
        row[layer.batches_seen] = seen
    share = ONE / seen if layer.other_setting == CUMULATIVE else layer.other_setting
    for unit in range(layer.outputs if block.count > 1 else 0):
        mean, variance = _moments(level(block, block.values, layer.below + unit), block.count)
        unbiased = variance * np.float32(block.count / (block.count - 1))
        for at, value in ((layer.mean + unit, mean), (layer.variance + unit, unbiased)):
            if not masks or mask[at]:
                row[at] += share * (value - row[at])
