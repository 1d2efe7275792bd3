"""One part (training, validation or test) of every client's rows, stored in one array."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedgauge.errors import unknown

Array = NDArray[Any]
Indices = NDArray[np.int64]


def starts_of(sizes: Indices) -> Indices:
    """Where each range begins when ranges of these sizes are laid end to end."""
    starts: Indices = np.cumsum(sizes) - sizes
    return starts


def expand_ranges(starts: Indices, sizes: Indices) -> Indices:
    """`concatenate([arange(start, start + size), ...])` without the Python loop."""
    expanded: Indices = np.repeat(starts - starts_of(sizes), sizes) + np.arange(sizes.sum())
    return expanded


@dataclass(frozen=True, eq=False, repr=False)
class Split(Mapping[str, tuple[Array, Array]]):
    """Maps each client's name to its `(x, y)`.

    Client `i` owns rows `starts[i] : starts[i] + sizes[i]`. Ranges may be empty, and may coincide,
    so clients that are all scored on one pooled target share a single copy of it.
    """

    clients: tuple[str, ...]
    x: Array
    y: Array
    starts: Indices
    sizes: Indices

    @classmethod
    def from_rows(
        cls, clients: Sequence[str], x: Array, y: Array, rows: Sequence[Array]
    ) -> "Split":
        """Give client `i` a copy of the rows `rows[i]` of `x` and `y`."""
        sizes = np.array([len(own) for own in rows], dtype=np.int64)
        order = np.concatenate([np.asarray(own, dtype=np.int64) for own in rows])
        return cls(tuple(clients), x[order], y[order], starts_of(sizes), sizes)

    @property
    def unit_count(self) -> int:
        return len(self.y)

    def without_rows(self) -> "Split":
        none = np.zeros(len(self.clients), dtype=np.int64)
        return Split(self.clients, self.x[:0], self.y[:0], none, none)

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.clients)}

    def position(self, client: str) -> int:
        if client not in self._positions:
            raise unknown("client", client, self.clients)
        return self._positions[client]

    def __getitem__(self, client: str) -> tuple[Array, Array]:
        position = self._positions[client]
        own = slice(self.starts[position], self.starts[position] + self.sizes[position])
        return self.x[own], self.y[own]

    def __iter__(self) -> Iterator[str]:
        return iter(self.clients)

    def __len__(self) -> int:
        return len(self.clients)

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return f"Split({len(self.clients)} clients, {len(self.y)} rows)"
