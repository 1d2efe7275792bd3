"""The state that clients keep between rounds: in memory, or past a budget in a mapped file."""

import mmap
import os
import tempfile
import weakref
from collections.abc import Mapping
from typing import IO

import numpy as np
import torch
from torch import Tensor

from fedgauge.data.split import Indices
from fedgauge.engines.allocation import describe_bytes, total_memory
from fedgauge.errors import FedgaugeError

BUDGET_VARIABLE = "FEDGAUGE_STATE_MB"
_COPIED_AT_ONCE = 2**24  # bytes


class ClientStore:
    """Every client's declared state. A client takes up room only once its state is written."""

    def __init__(self, initial: Mapping[str, Tensor], clients: int) -> None:
        self.initial = dict(initial)
        self.rounds_trained = np.zeros(clients, dtype=np.int64)
        self.bytes_per_client = sum(values.nbytes for values in initial.values())
        self.budget = min((state_budget(values.device) for values in initial.values()), default=0)
        in_memory = self.budget // max(self.bytes_per_client, 1)
        self._shelves = {name: Shelf(like, clients, in_memory) for name, like in initial.items()}
        self._slots = {name: np.full(clients, -1) for name in initial}
        self._used = dict.fromkeys(initial, 0)

    def read(self, name: str, clients: Indices) -> Tensor:
        """A copy."""
        slots, initial, shelf = self._slots[name][clients], self.initial[name], self._shelves[name]
        written = slots >= 0
        if written.all():
            return shelf.read(torch.from_numpy(slots))
        values = initial.expand(len(clients), *initial.shape).clone()
        values[torch.from_numpy(written)] = shelf.read(torch.from_numpy(slots[written]))
        return values

    def write(self, name: str, clients: Indices, values: Tensor) -> None:
        slots, shelf, used = self._slots[name], self._shelves[name], self._used[name]
        if len(new := clients[slots[clients] < 0]):
            shelf.reserve(used + len(new))
            slots[new], self._used[name] = used + np.arange(len(new)), used + len(new)
        shelf.write(torch.from_numpy(slots[clients]), values)

    def copy(self) -> "ClientStore":
        other = ClientStore(self.initial, len(self.rounds_trained))
        other.rounds_trained[:] = self.rounds_trained
        count = 1 + _COPIED_AT_ONCE // max(self.bytes_per_client, 1)
        for name, slots in self._slots.items():
            written = np.flatnonzero(slots >= 0)
            other._shelves[name].reserve(len(written))
            for start in range(0, len(written), count):
                clients = written[start : start + count]
                other.write(name, clients, self.read(name, clients))
        return other


class State:
    """A chunk's state as attributes with one row a client, read from the store on first use.

    What a client step leaves here is stored, whether it was assigned or changed in place.
    """

    def __init__(self, store: ClientStore, clients: Indices) -> None:
        self._store: ClientStore
        self._clients: Indices
        vars(self).update(_store=store, _clients=clients)

    def __getattr__(self, name: str) -> Tensor:
        self._check(name)
        values = vars(self)[name] = self._store.read(name, self._clients)
        return values

    def __setattr__(self, name: str, values: Tensor) -> None:
        self._check(name)
        vars(self)[name] = values

    def _check(self, name: str) -> None:
        if name.startswith("_") or name not in self._store.initial:
            raise AttributeError(f"client state {name!r} is not declared in client_state()")


def touched(state: State) -> dict[str, Tensor]:
    return {name: values for name, values in vars(state).items() if not name.startswith("_")}


def state_budget(device: torch.device) -> int:
    """The bytes of client state that one run keeps in memory."""
    if not (given := os.environ.get(BUDGET_VARIABLE)):
        return total_memory(device) // 8
    if not given.isdecimal():
        raise FedgaugeError(f"{BUDGET_VARIABLE} must be a whole number of megabytes, not {given!r}")
    return int(given) * 10**6


class Shelf:
    """Up to `most` tensors shaped as `like`, of which `in_memory` fit the budget."""

    def __init__(self, like: Tensor, most: int, in_memory: int) -> None:
        self._like, self._most, self._in_memory = like, most, in_memory
        self._rows = like.new_empty((0, *like.shape))
        self._file: IO[bytes] | None = None
        self._map: mmap.mmap | None = None

    def read(self, slots: Tensor) -> Tensor:
        values = self._rows.index_select(0, slots.to(self._rows.device))
        self._release_pages()
        return values.to(self._like.device)

    def write(self, slots: Tensor, values: Tensor) -> None:
        rows = self._rows
        values = values.to(rows.device, rows.dtype).expand(len(slots), *self._like.shape)
        rows.index_copy_(0, slots.to(rows.device), values)
        self._release_pages()

    def reserve(self, count: int) -> None:
        if count <= len(self._rows):
            return
        if count <= self._in_memory or not self._like.nbytes:
            room = max(count, min(2 * len(self._rows), self._most, self._in_memory))
            self._move_to(self._like.new_empty((room, *self._like.shape)))
        elif self._file is None:
            self._move_to(self._mapped(count))
        else:
            self._rows = self._mapped(count)

    def _move_to(self, rows: Tensor) -> None:
        rows[: len(self._rows)] = self._rows
        self._rows = rows

    def _mapped(self, count: int) -> Tensor:
        """The file, extended to `count` rows. It has no name, so even a kill leaves nothing."""
        size = count * self._like.nbytes
        try:
            if self._file is None:
                self._file = tempfile.TemporaryFile(prefix="fedgauge-")  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            # Writing to a mapped hole on a full disk would kill the process without a word.
            if hasattr(os, "posix_fallocate"):
                have = 0 if self._map is None else len(self._map)
                os.posix_fallocate(self._file.fileno(), have, size - have)
            elif os.name != "nt":
                self._file.truncate(size)
            self._map = mmap.mmap(self._file.fileno(), size)
        except OSError as error:
            raise FedgaugeError(
                f"cannot keep {describe_bytes(size)} of client state in {tempfile.gettempdir()}: "
                f"{error.strerror}; point TMPDIR at a larger disk"
            ) from error
        return torch.frombuffer(self._map, dtype=self._like.dtype).view(count, *self._like.shape)

    def _release_pages(self) -> None:
        """The file keeps what was written, and the pages stop counting against the process."""
        if self._map is not None and hasattr(mmap, "MADV_DONTNEED"):
            self._map.madvise(mmap.MADV_DONTNEED)
