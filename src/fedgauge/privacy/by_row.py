"""Hides any one row or group from the server, by DP-SGD at each client (Abadi et al., 2016)."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
from torch import Tensor

from fedgauge.algorithms.core import Clients
from fedgauge.algorithms.core.state import ClientStore
from fedgauge.data.split import Array, Indices, starts_of
from fedgauge.engines.batches import Batches
from fedgauge.engines.engine import Engine
from fedgauge.engines.objective import Objective
from fedgauge.engines.optimizer import Descent
from fedgauge.engines.private import Groups, Noising
from fedgauge.engines.shuffling import sample_poisson
from fedgauge.privacy.accounting import Exposure, most_spent, noise_for, severity
from fedgauge.privacy.protected import Protected
from fedgauge.privacy.refusals import refusal

_ALIKE = 1.05
"""Clients whose need of noise is within this factor share a multiplier, which saves searches."""


@dataclass(frozen=True)
class ProtectedRows(Protected):
    engine: Engine
    """The one that finds each row's gradient."""
    steps_in: Callable[[int], Indices]
    """Each client's steps in the first so many rounds, which no row has a say in."""

    @cached_property
    def groups(self) -> Groups | None:
        train = self.setup.federation.train
        if train.groups is None:
            return None
        return Groups.of(train.listed, train.owners, train.groups[train.listed])

    @cached_property
    def unit_count(self) -> int:
        return len(np.unique(self.groups.labels)) if self.groups else int(self.setup.sizes.sum())

    @cached_property
    def unit_ranges(self) -> tuple[Indices, Indices]:
        """Each client's first unit, and how many it has."""
        if self.groups is None:
            return self.setup.population.train.starts, self.setup.sizes
        counts = np.bincount(self.groups.owners, minlength=self.setup.clients)
        return starts_of(counts), counts

    @cached_property
    def rates(self) -> Array:
        return np.minimum(self.setup.work.batch_size / np.maximum(self.setup.sizes, 1), 1.0)

    @cached_property
    def _holders(self) -> set[tuple[int, ...]]:
        """Every set of clients that some unit belongs to."""
        if self.groups is None:
            return {(client,) for client in np.flatnonzero(self.setup.sizes).tolist()}
        holders = defaultdict(list)
        for label, owner in np.c_[self.groups.labels, self.groups.owners].tolist():
            holders[label].append(owner)
        return set(map(tuple, holders.values()))

    def _exposures(self, rounds: int) -> dict[tuple[int, ...], Exposure]:
        own = list(zip(self.rates.tolist(), self.steps_in(rounds).tolist(), strict=True))
        return {held: tuple(sorted(own[c] for c in held if own[c][1])) for held in self._holders}

    @cached_property
    def noises(self) -> Array:
        """Each client's multiplier. Under a budget, a client that samples less needs less."""
        noises = np.full(self.setup.clients, self.privacy.noise or 0.0)
        if (epsilon := self.privacy.epsilon) is None:
            return noises
        exposures = self._exposures(self.planned_rounds)
        sharing = {client for held in exposures if len(held) > 1 for client in held}
        kinds = defaultdict(list)
        for held, exposure in exposures.items():
            need = round(math.log(severity(exposure) or 1, _ALIKE))
            kinds[None if held[0] in sharing else need].append(held)
        for kind in kinds.values():
            noise = noise_for(
                frozenset(map(exposures.__getitem__, kind)), epsilon, self.privacy.delta
            )
            noises[np.concatenate(kind)] = noise
        return noises

    def epsilon(self, rounds: int) -> float:
        by_noise = defaultdict(set)
        for held, exposure in self._exposures(rounds).items():
            by_noise[float(self.noises[held[0]])].add(exposure)
        delta = self.privacy.delta
        return max(most_spent(frozenset(own), noise, delta) for noise, own in by_noise.items())

    def spending(self, rounds: int) -> dict[str, Any]:
        return {"noise": self.noises, "sampling_rate": self.rates, "steps": self.steps_in(rounds)}

    def _clients(self, store: ClientStore, indices: Indices, **round_: Any) -> Clients:
        return _NoisedClients(self, store, indices, **round_)


class _NoisedClients(Clients):
    """Descends with noise, for the round's steps at most, and reads the rows in no other way."""

    def __init__(
        self, protected: ProtectedRows, store: ClientStore, indices: Indices, **round_: Any
    ) -> None:
        super().__init__(protected.setup, store, indices, **round_)
        self._protected, self._steps_left, self._descents = protected, self.steps.copy(), 0

    def _descend_for_sending(
        self, rows: Tensor, batches: Batches, descent: Descent, objective: Objective | None
    ) -> Tensor:
        """Only the number of `batches` is used, since ε holds for Poisson samples alone."""
        if objective or batches.weights is not None or batches.soft_targets is not None:
            self._refuse("it descends on a loss of its own")
        self._steps_left -= batches.steps
        self._descents += 1
        if (self._steps_left < 0).any():
            self._refuse("it takes more than a round's steps")
        protected, own = self._protected, self.indices
        (starts, counts), rates = protected.unit_ranges, protected.rates[own]
        keys = self.keys(f"private {self._descents}")
        lots = sample_poisson(
            batches.examples, starts[own], counts[own], keys, batches.steps, rates
        )
        clip, expected = protected.privacy.clip, rates * np.maximum(self.sizes, 1)
        noising = Noising(clip, clip * protected.noises[own], expected, protected.groups)
        descent = replace(descent, optimizer=replace(descent.optimizer, clip=None))
        self.setup.engine.stand_in = protected.engine.name
        return protected.engine.descend_privately(rows, lots, descent, noising)

    def _refuse(self, why: str) -> NoReturn:
        raise refusal(self._protected.algorithm, "row", why)

    def _reads_rows(self, *arguments: Any, **named: Any) -> NoReturn:
        self._refuse("it reads rows otherwise than by `descend`")

    gradient = hessian_product = predict = features = loss = pooled_rows = _reads_rows
    training_rows = validation_rows = property(_reads_rows)
