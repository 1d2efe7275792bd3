"""Hides any one client from whoever sees the global models (McMahan et al., 2018)."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from fedgauge import _random
from fedgauge.algorithms.core import Clients, Shared, Update
from fedgauge.algorithms.core.messages import Cohort
from fedgauge.algorithms.core.state import ClientStore
from fedgauge.data.split import Array
from fedgauge.engines.private import bounded_, gaussian_rows
from fedgauge.privacy.accounting import Exposure, most_spent, noise_for
from fedgauge.privacy.protected import Protected
from fedgauge.privacy.refusals import refusal


@dataclass(frozen=True)
class ProtectedClients(Protected):
    steps_when_empty = True

    @cached_property
    def unit_count(self) -> int:
        return int(np.count_nonzero(self.setup.sizes))

    def _exposures(self, rounds: int) -> frozenset[Exposure]:
        return frozenset([((self.setup.participation, rounds),) if rounds else ()])

    @cached_property
    def _noise(self) -> float:
        if (epsilon := self.privacy.epsilon) is None:
            return self.privacy.noise or 0.0
        return noise_for(self._exposures(self.planned_rounds), epsilon, self.privacy.delta)

    def epsilon(self, rounds: int) -> float:
        return most_spent(self._exposures(rounds), self._noise, self.privacy.delta)

    def spending(self, rounds: int) -> dict[str, Any]:
        return {"noise": self._noise, "sampling_rate": self.setup.participation, "steps": rounds}

    def step(
        self, server: Shared, store: ClientStore, cohort: Cohort, effort: Array | None
    ) -> tuple[Update | None, int]:
        """Every client weighs the same, and the sum is divided by the expected number of them."""
        setup, weight = self.setup, 1 / (self.setup.participation * self.unit_count)
        cohort = replace(cohort, weights=torch.full_like(cohort.weights, weight))
        mean, cost = super().step(server, store, cohort, effort)
        if mean is None:
            return None, cost
        key = np.array([_random.key(setup.seed, "server noise", cohort.round)], np.uint64)
        delta = gaussian_rows(key, setup.model)[0] * (self._noise * self.privacy.clip * weight)
        delta += mean.tensors.get("delta", 0)
        update = Update(delta=delta * self.algorithm._averaged(server, setup.layout))
        # Sampling protects only while the server step cannot tell who was sampled.
        everyone = torch.from_numpy(np.flatnonzero(setup.sizes)).to(delta.device)
        equal = delta.new_full(everyone.shape, 1 / len(everyone))
        update.cohort = replace(cohort, indices=everyone, weights=equal, share=setup.participation)
        return update, cost

    def _client_step(self, server: Shared, clients: Clients) -> Update:
        sent = super()._client_step(server, clients)
        if list(sent.tensors) != ["delta"] or sent.delta.shape[1:] != self.setup.model.shape:
            raise refusal(self.algorithm, "client", "it sends something other than `delta`")
        return Update(delta=bounded_(sent.delta.clone(), self.privacy.clip))
