"""A federation's examples as tensors: the training clients first, then the unseen ones."""

from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from fedgauge import _random
from fedgauge.data import Federation
from fedgauge.data.split import Array, Indices, Split, expand_ranges, starts_of
from fedgauge.data.transforms.rebuild import groups_of
from fedgauge.engines.batches import Batches, Examples
from fedgauge.models.network import Network

_SCORED_KEPT = 4


@dataclass(frozen=True)
class Part:
    examples: Examples
    starts: Indices
    sizes: Indices
    keys: _random.Keys
    _scored: dict[bytes, Batches] = field(default_factory=dict, repr=False)

    def index(self, clients: Indices) -> Indices:
        return expand_ranges(self.starts[clients], self.sizes[clients])

    def whole(self, clients: Indices) -> Batches:
        """All of each client's examples as one batch."""
        sizes, keys = self.sizes[clients], self.keys[clients]
        return Batches.whole(self.examples, self.index(clients), sizes, keys)

    def scored(self, clients: Indices) -> Batches:
        """`whole`, and not to be changed: all runs share it, since they score the same clients."""
        if (found := self._scored.get(key := clients.tobytes())) is None:
            if len(self._scored) >= _SCORED_KEPT:
                self._scored.clear()
            found = self._scored[key] = self.whole(clients)
        return found


@dataclass(frozen=True)
class Population:
    names: tuple[str, ...]
    training: int
    """How many of the clients take part in training."""
    parts: dict[str, Part]

    @property
    def train(self) -> Part:
        return self.parts["train"]


_CACHE: WeakKeyDictionary[Federation, dict[object, Population]] = WeakKeyDictionary()


def population_of(federation: Federation, network: Network) -> Population:
    """Converted once for each federation, since a study trains on it many times."""
    types = (network.traits.inputs.dtype, network.dtype, network.device)
    known = _CACHE.setdefault(federation, {})
    if types not in known:
        groups = groups_of(federation)
        keys = np.concatenate([group.client_keys for group in groups])
        parts = {
            part: _join([group.parts[part] for group in groups], keys, network)
            for part in federation.parts
        }
        names = tuple(name for group in groups for name in group.clients)
        known[types] = Population(names, len(federation.clients), parts)
    return known[types]


def _join(splits: list[Split], keys: _random.Keys, network: Network) -> Part:
    offsets = starts_of(np.array([len(split.y) for split in splits]))
    starts = np.concatenate([split.starts + at for split, at in zip(splits, offsets, strict=True)])
    sizes = np.concatenate([split.sizes for split in splits])
    filled = [split for split in splits if len(split.y)] or splits[:1]
    x, y = filled[0].x, filled[0].y
    if len(filled) > 1:
        x, y = np.concatenate([s.x for s in filled]), np.concatenate([s.y for s in filled])
    return Part(examples_for(network, x, y), starts.astype(np.int64), sizes.astype(np.int64), keys)


def examples_for(network: Network, x: Array, y: Array) -> Examples:
    target_type = network.dtype if y.dtype.kind == "f" else torch.int64
    inputs = as_tensor(x).to(network.device, network.traits.inputs.dtype)
    return Examples(inputs, as_tensor(y).to(network.device, target_type))


def as_tensor(array: Array) -> Tensor:
    return torch.from_numpy(np.require(array, array.dtype.newbyteorder("="), ["C", "W"]))
