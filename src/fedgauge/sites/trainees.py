"""The clients' half of a training run. The round loop reaches their rows only through it."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from fedgauge.algorithms.core import Algorithm, Clients, Setup, Shared, Update
from fedgauge.algorithms.core.messages import Cohort
from fedgauge.algorithms.core.state import ClientStore, touched
from fedgauge.data.split import Array, Indices
from fedgauge.errors import FedgaugeError
from fedgauge.sites.evaluator import Evaluator


@dataclass(frozen=True)
class Trainees:
    setup: Setup
    algorithm: Algorithm
    evaluator: Evaluator

    steps_when_empty: ClassVar[bool] = False
    """Whether a round in which no client reports still has a server step."""
    stops_for_state: ClassVar[bool] = True
    """Whether the run ends as soon as what a client keeps for itself diverges."""

    def epsilon(self, rounds: int) -> float | None:
        """What so many rounds spend of the unit that is worst off; None without privacy."""
        return None

    def spending(self, rounds: int) -> dict[str, Any] | None:
        """For each client, the `noise`, `sampling_rate` and `steps` that `epsilon` comes from."""
        return None

    def _clients(self, store: ClientStore, indices: Indices, **round_: Any) -> Clients:
        return Clients(self.setup, store, indices, **round_)

    def _client_step(self, server: Shared, clients: Clients) -> Update:
        sent = self.algorithm.client_step(server, clients)
        _check_update(sent, len(clients))
        return sent

    def step(
        self, server: Shared, store: ClientStore, cohort: Cohort, effort: Array | None
    ) -> tuple[Update | None, int]:
        """The cohort's update, or None if it diverged, and the gradient evaluations it took.

        The update is the weighted mean, or every client's own if the algorithm needs them all.
        """
        algorithm, everyone = self.algorithm, cohort.indices.cpu().numpy()
        pieces: dict[str, list[Tensor]] = {}
        cost, is_finite = 0, True
        chunks = [slice(None)] if algorithm.in_lockstep else self.setup.engine.chunks(len(everyone))
        for places in chunks:
            indices = everyone[places]
            own = None if effort is None else effort[indices]
            clients = self._clients(store, indices, round=cohort.round, lr=cohort.lr, effort=own)
            sent = self._client_step(server, clients)
            _store_state(store, clients)
            cost += clients.gradient_evaluations
            is_finite &= not self.stops_for_state or all_finite(touched(clients.state))
            for name, values in sent.tensors.items():
                so_far = pieces.setdefault(name, [])
                if algorithm.needs_every_row:
                    so_far.append(values)
                else:
                    total = weighted_sum(cohort.weights[places], values)
                    so_far[:] = [total.add_(so_far[0]) if so_far else total]
        joined = {name: torch.cat(own) if len(own) > 1 else own[0] for name, own in pieces.items()}
        update = Update(**joined)
        update.cohort = cohort
        return update if is_finite and all_finite(update.tensors) else None, cost

    def step_unseen(self, server: Shared, store: ClientStore, cohort: Cohort) -> None:
        """Nothing of theirs is sent or counted, and their divergence costs only their scores."""
        setup = self.setup
        unseen = setup.clients + np.flatnonzero(setup.population.train.sizes[setup.clients :])
        for places in setup.engine.chunks(len(unseen)):
            clients = Clients(setup, store, unseen[places], round=cohort.round, lr=cohort.lr)
            self.algorithm.client_step(server, clients)
            _store_state(store, clients)


def weighted_sum(weights: Tensor, values: Tensor) -> Tensor:
    if values.ndim == 2 and values.dtype == weights.dtype:
        return weights @ values
    return torch.tensordot(weights, values.to(weights.dtype), dims=1)  # type: ignore[no-any-return]


def _store_state(store: ClientStore, clients: Clients) -> None:
    for name, values in touched(clients.state).items():
        store.write(name, clients.indices, values)
    store.rounds_trained[clients.indices] += 1


def _check_update(update: Update, clients: int) -> None:
    if not isinstance(update, Update):
        raise FedgaugeError(f"client_step must return an Update, not {type(update).__name__}")
    for name, values in update.tensors.items():
        if values.shape[:1] != (clients,):
            raise FedgaugeError(
                f"Update's {name!r} needs a row for each of {clients} clients, "
                f"but has shape {tuple(values.shape)}"
            )


def all_finite(tensors: dict[str, Tensor]) -> bool:
    """A sum is finite only if all its terms are, and is much cheaper than testing each."""
    return all(math.isfinite(values.sum()) for values in tensors.values())
