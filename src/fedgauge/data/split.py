"""One part (training, validation or test) of every client's rows, stored in one array."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedgauge.errors import unknown

Array = NDArray[Any]
Indices = NDArray[np.int64]


def starts_of(sizes: Indices) -> Indices:
    """Where each range begins when ranges of these sizes are laid end to end."""
    ends: Indices = np.add.accumulate(sizes)
    return ends - sizes


def expand_ranges(starts: Indices, sizes: Indices) -> Indices:
    """`concatenate([arange(start, start + size), ...])` without the Python loop."""
    offsets = (starts - starts_of(sizes)).repeat(sizes)
    return offsets + np.arange(len(offsets))


@dataclass(frozen=True, eq=False, repr=False)
class Split(Mapping[str, tuple[Array, Array]]):
    """Maps each client's name to its `(x, y)`.

    Client `i` owns the stored rows `starts[i] : starts[i] + sizes[i]`. Ranges may be empty, and may
    coincide, so clients that are all scored on one pooled target share a single copy of it.
    """

    clients: tuple[str, ...]
    x: Array
    y: Array
    starts: Indices
    sizes: Indices
    columns: Mapping[str, Array] = field(default_factory=dict)
    """Further arrays with an entry for each stored row, which follow it through every cut."""

    @classmethod
    def from_rows(
        cls, clients: Sequence[str], x: Array, y: Array, rows: Sequence[Array]
    ) -> "Split":
        """Give client `i` a copy of the rows `rows[i]` of `x` and `y`."""
        none = np.zeros(0, dtype=np.int64)
        return cls((), x, y, none, none).deal(clients, rows)

    @classmethod
    def join(cls, splits: Sequence["Split"]) -> "Split":
        """The rows of several splits of the same clients, in that order within each client."""
        first = splits[0]
        x, y = np.concatenate([s.x for s in splits]), np.concatenate([s.y for s in splits])
        columns = {key: np.concatenate([s.columns[key] for s in splits]) for key in first.columns}
        offsets = starts_of(np.array([len(split.y) for split in splits]))
        rows = np.concatenate([s.listed + at for s, at in zip(splits, offsets, strict=True)])
        owners = np.concatenate([split.owners for split in splits])
        whole = cls(first.clients, x, y, first.starts, first.sizes, columns)
        sizes = np.bincount(owners, minlength=len(first))
        return whole._take(first.clients, rows[np.argsort(owners, kind="stable")], sizes)

    @property
    def units(self) -> Indices | None:
        """A number shared by the stored rows of one group or moment; None if all stand alone."""
        return self.columns.get("unit")

    @property
    def groups(self) -> Indices | None:
        """As `units`, but only for groups, whose number is the same at every client."""
        return self.columns.get("group")

    @property
    def times(self) -> Array | None:
        return self.columns.get("time")

    @property
    def levels(self) -> Indices | None:
        """A column of codes for each of a table's categories that has over 100 levels."""
        return self.columns.get("levels")

    @property
    def unit_count(self) -> int:
        """A unit that several clients hold counts for each, unless they share all their rows."""
        if self.units is None:
            return len(self.y)
        held = self.units if self.is_shared else np.c_[self.owners, self.units[self.listed]]
        return len(np.unique(held, axis=0))

    @property
    def listed(self) -> Indices:
        """Every client's stored rows, client by client."""
        return expand_ranges(self.starts, self.sizes)

    @property
    def owners(self) -> Indices:
        """The client's position for each of `listed`."""
        return np.repeat(np.arange(len(self.clients)), self.sizes)

    @property
    def is_shared(self) -> bool:
        return int(self.sizes.sum()) != len(self.y)

    def deal(self, clients: Sequence[str], rows: Sequence[Array]) -> "Split":
        """Give client `i` a copy of the stored rows `rows[i]`."""
        order = np.concatenate([np.asarray(own, dtype=np.int64) for own in rows])
        return self._take(clients, order, np.array([len(own) for own in rows], dtype=np.int64))

    def where(self, keep: Array | bool) -> "Split":
        """A copy of those of the `listed` rows that are marked."""
        keep = np.broadcast_to(keep, self.sizes.sum())
        sizes = np.bincount(self.owners[keep], minlength=len(self))
        return self._take(self.clients, self.listed[keep], sizes)

    def pieces(self, rows: float = np.inf) -> Iterator["Split"]:
        """Whole clients in order, about so many rows at a time, stored client by client."""
        return self._cut_at(np.flatnonzero(np.diff(starts_of(self.sizes) // rows)) + 1)

    def each(self) -> Iterator["Split"]:
        """One client at a time."""
        return self._cut_at(np.arange(1, len(self)))

    def _cut_at(self, clients: Indices) -> Iterator["Split"]:
        is_in_order = (self.starts == starts_of(self.sizes)).all()
        for own in map(slice, [0, *clients], [*clients, None]):
            starts, sizes = self.starts[own], self.sizes[own]
            stored = slice(starts[0], starts[0] + sizes.sum())
            listed = stored if is_in_order else expand_ranges(starts, sizes)
            yield self._take(self.clients[own], listed, sizes)

    def slices(self) -> Iterator[tuple[str, slice]]:
        """Each client with the place of its stored rows."""
        ranges = map(slice, self.starts.tolist(), (self.starts + self.sizes).tolist())
        return zip(self.clients, ranges, strict=True)

    def _take(self, clients: Sequence[str], rows: Indices | slice, sizes: Indices) -> "Split":
        columns = {key: column[rows] for key, column in self.columns.items()}
        return Split(tuple(clients), self.x[rows], self.y[rows], starts_of(sizes), sizes, columns)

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
