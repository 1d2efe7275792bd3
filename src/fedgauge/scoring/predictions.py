"""A model's outputs on many clients' rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from fedgauge.data.split import Array, Indices

Model = Literal["global", "personal"]
Group = Literal["training", "unseen"]
MODELS: tuple[Model, ...] = ("global", "personal")


@dataclass(frozen=True)
class Predictions:
    """Rows are listed client by client. Regression values are in the target's original units.

    A classifier's outputs are logits with the classes last, and padding is labelled `NO_LABEL`.
    """

    outputs: Array
    targets: Array
    sizes: Indices

    @cached_property
    def owner(self) -> Indices:
        """The client of each row."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    @property
    def diverged(self) -> Array:
        """For each client, whether any of its outputs is not finite."""
        is_finite = np.isfinite(self.outputs).all(axis=tuple(range(1, self.outputs.ndim)))
        return np.bincount(self.owner[~is_finite], minlength=len(self.sizes)) > 0

    def rows(self, keep: Array) -> "Predictions":
        """Only the rows where `keep` is true; a client may be left with none."""
        sizes = np.bincount(self.owner[keep], minlength=len(self.sizes))
        return Predictions(self.outputs[keep], self.targets[keep], sizes)

    def clients(self, start: int, stop: int) -> "Predictions":
        own = slice(int(self.sizes[:start].sum()), int(self.sizes[:stop].sum()))
        return Predictions(self.outputs[own], self.targets[own], self.sizes[start:stop])

    def pooled(self) -> "Predictions":
        """All the rows as those of one client."""
        return Predictions(self.outputs, self.targets, np.array([len(self.targets)]))

    def mean(self, values: Array) -> Array:
        """Each client's mean of one value a row; NaN for a client without rows."""
        return ratio(np.bincount(self.owner, values, len(self.sizes)), self.sizes)


def ratio(top: Array, bottom: Array) -> Array:
    """NaN, meaning undefined, where `bottom` is 0."""
    result: Array = np.divide(top, bottom, out=np.full(np.shape(top), np.nan), where=bottom != 0)
    return result


Repeats = Sequence[Predictions]
"""Predictions for the same test rows, one for each seed; empty if there are none."""
