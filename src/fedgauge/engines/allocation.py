"""Room for large arrays."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
import psutil
import torch
from torch import Tensor

from fedgauge.data.split import Array

_CACHE_LINE = 64
_PLAIN_BYTES = 2**14


def empty_floats(shape: tuple[int, ...], make: Callable[..., Array] = np.empty) -> Array:
    """NumPy asks the system for huge pages, which PyTorch does not: filling a fresh block then
    takes a few page faults instead of thousands. It does not align to cache lines, so this does.
    """
    size = 4 * math.prod(shape)
    if size <= _PLAIN_BYTES:
        return make(shape, dtype=np.float32)
    room = make(size + _CACHE_LINE, dtype=np.uint8)
    start = -room.ctypes.data % _CACHE_LINE
    return room[start : start + size].view(np.float32).reshape(shape)


def zero_floats(size: int) -> Array:
    """Where there are many, the system gives memory only to those that are used."""
    return empty_floats((size,), np.zeros)


def empty_rows(like: Tensor) -> Tensor:
    if like.is_cpu and like.dtype == torch.float32:
        return torch.from_numpy(empty_floats(tuple(like.shape)))
    return like.new_empty(like.shape)


@cache
def total_memory(device: torch.device) -> int:
    """In bytes, within a container's limit."""
    if device.type == "cuda":
        return int(torch.cuda.get_device_properties(device).total_memory)
    memory = int(psutil.virtual_memory().total)
    with suppress(ValueError, OSError):
        memory = min(memory, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return memory


@cache
def keep_freed_memory() -> None:
    """glibc returns a step's temporaries to the system, and the next step then spends a quarter
    of its time in page faults. It keeps twice the largest block it has seen freed, up to 32 MB.
    """
    np.empty(31 * 2**20, np.uint8)


def describe_bytes(count: int) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:.3g} MB"


class Collector:
    """Joins pieces that add up to `length` rows, in room that is taken once.

    Small pieces kept in a list would lie scattered between a loop's large temporaries, and the
    C allocator could then reuse none of those: gigabytes over a few thousand clients.
    """

    def __init__(self, length: int) -> None:
        self.values, self._length, self._filled = torch.empty(0), int(length), 0

    def append(self, piece: Tensor) -> None:
        start, self._filled = self._filled, self._filled + piece.shape[0]
        if (start, self._filled) == (0, self._length):
            self.values = piece.contiguous()
            return
        if not start:
            self.values = piece.new_empty((self._length, *piece.shape[1:]))
        self.values[start : self._filled] = piece
