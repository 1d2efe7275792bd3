"""A model's outputs on many clients' rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, cast

import numpy as np
import torch
from torch import Tensor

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
    condensed_from: int = field(default=0, kw_only=True)
    """If not 0, there were so many logits for each label, and `outputs` has their `condensed`."""

    @classmethod
    def joined(cls, pieces: Sequence[tuple[Indices, "Predictions"]]) -> "Predictions":
        """Each piece comes with the places of its rows among all."""
        order = np.argsort(np.concatenate([places for places, _ in pieces]))
        outputs = np.concatenate([each.outputs for _, each in pieces])[order]
        targets = np.concatenate([each.targets for _, each in pieces])[order]
        sizes = np.sum([each.sizes for _, each in pieces], axis=0)
        return replace(pieces[0][1], outputs=outputs, targets=targets, sizes=sizes)

    @cached_property
    def owner(self) -> Indices:
        """The client of each row."""
        return np.arange(len(self.sizes)).repeat(self.sizes)

    @property
    def diverged(self) -> Array:
        """For each client, whether any of its outputs is not finite."""
        if (by_value := np.isfinite(self.outputs)).all():
            return np.zeros(len(self.sizes), dtype=bool)
        is_finite = by_value.all(axis=tuple(range(1, self.outputs.ndim)))
        return np.bincount(self.owner[~is_finite], minlength=len(self.sizes)) > 0

    def rows(self, keep: Array) -> "Predictions":
        """Only the rows where `keep` is true; a client may be left with none."""
        sizes = np.bincount(self.owner[keep], minlength=len(self.sizes))
        return replace(self, outputs=self.outputs[keep], targets=self.targets[keep], sizes=sizes)

    def clients(self, start: int, stop: int) -> "Predictions":
        if (start, stop) == (0, len(self.sizes)):
            return self
        own = slice(int(self.sizes[:start].sum()), int(self.sizes[:stop].sum()))
        return replace(
            self, outputs=self.outputs[own], targets=self.targets[own], sizes=self.sizes[start:stop]
        )

    def pooled(self) -> "Predictions":
        """All the rows as those of one client."""
        return replace(self, sizes=np.array([len(self.targets)]))

    def mean(self, values: Array) -> Array:
        """Each client's mean of one value a row; NaN for a client without rows."""
        return ratio(np.bincount(self.owner, values, len(self.sizes)), self.sizes)


@dataclass(frozen=True)
class Withheld(Predictions):
    """Predictions that stay at their sites: there are sizes and scores, but the rows are empty."""

    scores: dict[str, Array]
    """By metric, and then by client."""
    is_finite: Array
    keys: tuple[str, ...]
    """Under which the sites have stored them, a key for each fold."""

    @classmethod
    def side_by_side(cls, sites: Sequence[Any]) -> "Withheld":
        """From each site's own."""
        sizes, is_finite = (
            np.concatenate([getattr(s, k) for s in sites]) for k in ("sizes", "is_finite")
        )
        first: Withheld = sites[0]
        scores = {name: np.concatenate([s.scores[name] for s in sites]) for name in first.scores}
        return replace(first, sizes=sizes, scores=scores, is_finite=is_finite)

    @property
    def diverged(self) -> Array:
        return ~self.is_finite

    def clients(self, start: int, stop: int) -> "Withheld":
        own = slice(start, stop)
        scores = {name: each[own] for name, each in self.scores.items()}
        return replace(self, sizes=self.sizes[own], scores=scores, is_finite=self.is_finite[own])


GUESS, LOG_CHANCE_OF_GUESS, LOG_CHANCE_OF_TARGET = range(3)


def condensed(logits: Tensor, labels: Tensor) -> Tensor:
    """The three numbers for each label that every built-in metric but AUC can do with."""
    logs = logits.log_softmax(-1)
    best, guesses = logs.max(-1)
    true = logs.gather(-1, labels.clamp(min=0)[..., None])[..., 0]
    return torch.stack([guesses.to(logs), best, true], dim=-1)


def ratio(top: Array, bottom: Array) -> Array:
    """NaN, meaning undefined, where `bottom` is 0."""
    result: Array = top / np.where(bottom, bottom, np.nan)
    return result


Repeats = Sequence[Predictions]
"""Predictions for the same test rows, one for each seed; empty if there are none."""


def keys_of(withheld: Repeats) -> tuple[tuple[str, ...], ...]:
    return tuple(cast(Withheld, each).keys for each in withheld)
