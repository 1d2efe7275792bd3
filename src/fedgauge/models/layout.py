"""Where each of a model's tensors lies in a flat row."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile

import torch
from torch import Tensor

from fedgauge.models.patterns import Patterns, matching, split_patterns


@dataclass(frozen=True)
class Entry:
    name: str
    shape: tuple[int, ...]
    start: int
    is_buffer: bool
    is_batch_norm: bool
    names: tuple[str, ...] = ()
    """All that a tied weight goes by."""

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def columns(self) -> slice:
        return slice(self.start, self.start + self.size)

    @property
    def layer(self) -> str:
        """A parametrized weight, as under weight norm, belongs to the layer that uses it."""
        path = self.name.split(".")[:-1]
        return ".".join(takewhile(lambda part: part != "parametrizations", path))


@dataclass(frozen=True)
class Layout:
    """Where each of a model's tensors lies in a row, the flat vector of all its weights.

    Trainable parameters come first, then the buffers that training changes.
    A tied tensor appears once. Frozen parameters and constant buffers are not in the row at all,
    so no algorithm can move them or be charged for sending them.
    """

    entries: tuple[Entry, ...]
    """For each tensor, its `name`, `shape`, `layer` and `columns`."""
    layers: tuple[str, ...]
    """The modules that own parameters in the row, in the order they run."""
    device: torch.device

    @cached_property
    def size(self) -> int:
        """The length of a row."""
        return sum(entry.size for entry in self.entries)

    @cached_property
    def parameter_count(self) -> int:
        """How many of the numbers are trained. They come first."""
        return sum(entry.size for entry in self.entries if not entry.is_buffer)

    @property
    def parameters(self) -> slice:
        """The columns of the trainable parameters."""
        return slice(0, self.parameter_count)

    @property
    def buffers(self) -> slice:
        """The columns of the buffers, such as BatchNorm's statistics."""
        return slice(self.parameter_count, self.size)

    @property
    def has_buffers(self) -> bool:
        """Whether training also changes statistics, such as BatchNorm's."""
        return self.size > self.parameter_count

    @cached_property
    def has_convolutions(self) -> bool:
        """Judged by weights of more than two axes."""
        return any(len(entry.shape) > 2 for entry in self.entries)

    def mask(self, includes: Callable[[Entry], bool]) -> Tensor:
        """A boolean row that is true on the chosen entries."""
        mask = torch.zeros(self.size, dtype=torch.bool, device=self.device)
        for entry in self.entries:
            mask[entry.columns] = includes(entry)
        return mask

    def named(self, setting: str, patterns: Patterns) -> Tensor:
        """A mask of the entries whose names fit. A refusal speaks of the `setting`."""
        if (key := tuple(split_patterns(setting, patterns))) not in self._named:
            names = {name: e.name for e in self.entries for name in e.names or [e.name]}
            chosen = matching(setting, key, names)
            self._named[key] = self.mask(lambda entry: entry.name in chosen)
        return self._named[key]

    @cached_property
    def _named(self) -> dict[tuple[str, ...], Tensor]:
        """Kept as `head` is, since an algorithm asks several times in every round."""
        return {}

    @cached_property
    def head(self) -> Tensor:
        """A mask of the last layer that trains."""
        return self.mask(lambda entry: entry.layer == self.layers[-1])

    @cached_property
    def body(self) -> Tensor:
        """A mask of everything but the head."""
        return ~self.head

    def dot(self, left: Tensor, right: Tensor) -> Tensor:
        """Inner products of rows, over parameters only."""
        return torch.linalg.vecdot(left[..., self.parameters], right[..., self.parameters])  # type: ignore[no-any-return]

    def norm(self, rows: Tensor) -> Tensor:
        """Each row's Euclidean length, over parameters only."""
        return torch.linalg.vector_norm(rows[..., self.parameters], dim=-1)  # type: ignore[no-any-return]
