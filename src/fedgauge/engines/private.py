"""DP-SGD on any engine: each sampled unit is handed to it as if it were a client."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np
import torch
from torch import Tensor

from fedgauge import _random
from fedgauge.data.split import Array, Indices, expand_ranges, starts_of
from fedgauge.engines.batches import Batches
from fedgauge.engines.cpu.fused.noise import add_gaussian_rows
from fedgauge.engines.optimizer import Descent, Stepper, clip_

if TYPE_CHECKING:
    from fedgauge.engines.engine import Engine


@dataclass(frozen=True)
class Groups:
    """Listed client by client. Group `g` has the examples `index[starts[g]:][:sizes[g]]`."""

    index: Indices
    starts: Indices
    sizes: Indices
    owners: Indices
    labels: Indices
    """Equal for the parts of a group that several clients hold."""

    @classmethod
    def of(cls, examples: Indices, owners: Indices, labels: Indices) -> Self:
        pairs, sizes = np.unique(np.c_[owners, labels], axis=0, return_counts=True)
        return cls(examples[np.lexsort((labels, owners))], starts_of(sizes), sizes, *pairs.T)


@dataclass(frozen=True)
class Noising:
    """A step's gradient is (Σ clipped gradients + noise) / divisor. Arrays are by client."""

    clip: float
    deviations: Array
    divisors: Array
    groups: Groups | None = None
    """If given, batches list these, and not single examples."""


def gaussian_rows(keys: _random.Keys, like: Tensor) -> Tensor:
    """Standard normal rows; the same numbers as the fused kernel draws from these keys."""
    rows = np.zeros((len(keys), like.shape[-1]), dtype=np.float32)
    add_gaussian_rows(rows, keys)
    return torch.from_numpy(rows).to(like)


def bounded_(rows: Tensor, limit: float) -> Tensor:
    """A unit that overflows counts as zero, or the run's ending would give it away."""
    return clip_(rows, limit).nan_to_num_(0, 0, 0)


def descend_by_unit(
    engine: "Engine", rows: Tensor, lots: Batches, descent: Descent, noising: Noising
) -> Tensor:
    rows, descent, stepper = rows.clone(), descent.on(rows.device), Stepper(engine.layout)
    deviations, divisors = (
        rows.new_tensor(v)[:, None] for v in (noising.deviations, noising.divisors)
    )
    for lot in lots.each_step():
        keys = np.zeros(len(rows), dtype=np.uint64)
        keys[lot.steps > 0] = lot.keys
        total = gaussian_rows(keys, rows).mul_(deviations)
        units, owners = lot.index[lot.entries], np.repeat(np.arange(len(rows)), lot.client_sizes)
        for places in engine.chunks(len(units)):
            batch = _as_batches(lots, units[places], keys[owners[places]], noising.groups)
            own = torch.from_numpy(owners[places]).to(rows.device)
            sums = engine.gradient(rows[own], batch).mul_(_weights(engine, batch).to(rows)[:, None])
            if descent.mask is not None:
                sums.masked_fill_(~descent.mask, 0)
            total.index_add_(0, own, bounded_(sums, noising.clip))
        rates = descent.lr * rows.new_tensor(lot.steps)
        stepper.step_(rows, total.div_(divisors), replace(descent, lr=rates))
    return rows


def _as_batches(
    lots: Batches, units: Indices, keys: _random.Keys, groups: Groups | None
) -> Batches:
    index, sizes = units, np.ones_like(units)
    if groups is not None:
        sizes = groups.sizes[units]
        index = groups.index[expand_ranges(groups.starts[units], sizes)]
    return Batches.whole(lots.examples, index, sizes, _random.mix(keys, units.astype(np.uint64)))


def _weights(engine: "Engine", batch: Batches) -> Tensor:
    """What turns the gradient of each batch's mean loss into the sum over its examples."""
    weights, sizes = engine.objective.class_weights, torch.from_numpy(batch.sizes)
    if weights is None or batch.examples.y.ndim > 1:
        return sizes
    labels = engine.objective.form.with_padding_as(0, batch.examples.y[batch.device_index])
    return torch.segment_reduce(weights[labels].cpu(), "sum", lengths=sizes)
