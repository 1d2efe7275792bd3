"""Minibatches as values: an algorithm can draw them, keep them and use them again."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from fedgauge import _random
from fedgauge.data.split import Array, Indices, expand_ranges, starts_of


@dataclass(frozen=True)
class Examples:
    """Inputs and targets on the engine's device, in the types the model takes."""

    x: Tensor
    y: Tensor

    @cached_property
    def arrays(self) -> tuple[Array, Array]:
        """NumPy views, with each example's inputs flat. For the CPU only."""
        return self.x.flatten(1).numpy(), self.y.numpy()


@dataclass(frozen=True)
class Batches:
    """A sequence of batches for each client of a chunk, without padding.

    Batches are listed client by client, `steps[c]` for client `c`. Batch `b` holds the examples
    `index[starts[b] : starts[b] + sizes[b]]` and, unless privacy sampled it, is never empty.
    """

    examples: Examples
    steps: Indices
    starts: Indices
    sizes: Indices
    keys: _random.Keys
    """One for each batch; it seeds dropout, so a batch used twice has the same noise."""
    index: Indices
    weights: Tensor | None = None
    """A weight for each entry of `index`. A batch's loss is its weighted mean."""
    soft_targets: Tensor | None = None
    """Class probabilities (or regression targets) for each entry of `index`, in place of `y`."""

    @classmethod
    def whole(
        cls, examples: Examples, index: Indices, sizes: Indices, keys: _random.Keys
    ) -> "Batches":
        """One batch for each client, made of its next `sizes[c]` entries of `index`."""
        has_examples = sizes > 0
        starts = starts_of(sizes)[has_examples]
        steps = has_examples.astype(np.int64)
        return cls(examples, steps, starts, sizes[has_examples], keys[has_examples], index)

    @property
    def longest(self) -> int:
        """The most batches that any client has."""
        return int(self.steps.max(initial=0))

    @cached_property
    def first_batch(self) -> Indices:
        """The position of each client's first batch."""
        return starts_of(self.steps)

    @cached_property
    def device_index(self) -> Tensor:
        """`index` as a tensor beside the examples."""
        return torch.from_numpy(self.index).to(self.examples.x.device)

    @cached_property
    def entries(self) -> Indices:
        """Positions in `index` of every batch's examples, in order."""
        return expand_ranges(self.starts, self.sizes)

    @cached_property
    def _bounds(self) -> Indices:
        """Where each batch begins among `entries`, and where the last one ends."""
        bounds = np.zeros(len(self.sizes) + 1, dtype=np.int64)
        np.add.accumulate(self.sizes, out=bounds[1:])
        return bounds

    @cached_property
    def client_sizes(self) -> Indices:
        """How many examples each client has over all its batches."""
        first = self.first_batch
        sizes: Indices = self._bounds[first + self.steps] - self._bounds[first]
        return sizes

    def _select(self, steps: Indices, batches: Indices) -> "Batches":
        starts, sizes, keys = self.starts[batches], self.sizes[batches], self.keys[batches]
        return Batches(
            self.examples, steps, starts, sizes, keys, self.index, self.weights, self.soft_targets
        )

    def between(self, start: int | Indices, stop: int | Indices) -> "Batches":
        """Each client's batches `start` to `stop - 1`, as far as it has them."""
        start, stop = np.maximum(start, 0), np.minimum(stop, self.steps)
        steps = np.maximum(stop - start, 0)
        return self._select(steps, expand_ranges(self.first_batch + start, steps))

    def step(self, step: int | Indices) -> "Batches":
        """Each client's batch at `step`; a client that has run out gets none."""
        return self.between(step, step + 1)

    def each_step(self) -> "list[Batches]":
        """`step(0)`, `step(1)` and so on, for an algorithm that acts between steps."""
        return [self.step(step) for step in range(self.longest)]

    def pieces(self, most: int) -> "Iterator[Batches]":
        """The same examples in order, `most` at a time, each piece with one batch a client."""
        entries, sizes = torch.from_numpy(self.entries), self.client_sizes
        ends, keys = np.cumsum(sizes), np.zeros(len(sizes), dtype=np.uint64)
        for start in range(0, max(len(entries), 1), most):
            own = entries[start : start + most]
            counts = np.diff(ends.clip(start, start + most), prepend=start)
            piece = Batches.whole(self.examples, self.index[own.numpy()], counts, keys)
            weights, soft = (t if t is None else t[own] for t in (self.weights, self.soft_targets))
            yield replace(piece, weights=weights, soft_targets=soft)

    def repeat(self, times: int) -> "Batches":
        """Every batch `times` times in a row."""
        return self._select(self.steps * times, np.repeat(np.arange(len(self.sizes)), times))
