"""Federated attentive message passing."""

from dataclasses import dataclass
from typing import ClassVar, final

import numpy as np
import torch
from torch import Tensor

from fedgauge.algorithms.core import Algorithm, Clients, Grid, Setup, Shared, Update
from fedgauge.algorithms.core.checks import checked
from fedgauge.algorithms.core.rows import dot


@final
@dataclass(frozen=True)
class FedAMP(Algorithm):
    """Each client is pulled toward its own mixture of similar clients' models (Huang et al., 2021).

        ξ_ij = a exp(−‖w_i − w_j‖² / σ),   ξ_ii = 1 − Σ_{j≠i} ξ_ij,   u_i = Σ_j ξ_ij w_j
        w_i ≈ argmin f_i(θ) + (λ/2)‖θ − u_i‖², from u_i

    The paper's a and σ depend on the model's scale, so they are set in each round: σ is
    `bandwidth` times the median squared distance, and a makes the largest Σ_{j≠i} ξ_ij equal
    `attention`. The server holds the last model of every client that has reported.

    w_i is scored. A client without one starts from the mean of those models, and an unseen client
    fine-tunes that mean.
    """

    attention: float = checked(0.5, at_least=0, at_most=1)
    bandwidth: float = checked(1.0, above=0)
    pull: float = checked(0.1, at_least=0)
    """λ."""

    grid: ClassVar[Grid] = {"attention": (0.1, 0.5, 1.0), "bandwidth": (0.25, 1.0, 4.0)}
    has_global_model: ClassVar[bool] = False
    needs_every_row: ClassVar[bool] = True
    allows_server_optimizer: ClassVar[bool] = False
    private_units = ("row",)

    def start(self, setup: Setup) -> Shared:
        count = setup.clients
        return Shared(
            model=setup.model,
            models=setup.model.expand(count, -1).clone(),
            reported=setup.model.new_zeros(count, dtype=torch.bool),
            distances=setup.model.new_zeros(count, count),
            mixing=setup.model.new_full((count, count), 1 / count),
        )

    def held_for_each_client(self, setup: Setup) -> int:
        return setup.layout.size + 2 * setup.clients

    def client_step(self, server: Shared, clients: Clients) -> Update:
        mixture = server.mixing[clients.indices] @ server.models
        return Update(model=clients.descend(mixture, pull=self.pull, anchor=mixture))

    def server_step(self, server: Shared, update: Update) -> Shared:
        cohort, columns = update.cohort.indices, update.cohort.setup.layout.parameters
        models = server.models.index_copy(0, cohort, update.model)
        reported = server.reported.index_fill(0, cohort, True)
        shares = reported.to(models.dtype) / reported.sum()
        mean = shares @ models

        # Centred first, or rounding would swamp the small differences between long rows.
        centred = models[:, columns] - mean[columns]
        lengths = dot(centred, centred)
        changed = centred if len(cohort) == len(centred) else centred.index_select(0, cohort)
        fresh = lengths[cohort, None] + lengths - 2 * (changed @ centred.T)
        distances = server.distances.index_copy(0, cohort, fresh.clamp_(min=0))
        distances[:, cohort] = fresh.T
        mixing = torch.where(reported[:, None], self._mixing(distances, reported), shares)
        return Shared(mean, models=models, reported=reported, distances=distances, mixing=mixing)

    def _mixing(self, distances: Tensor, reported: Tensor) -> Tensor:
        pairs = (reported[:, None] & reported).fill_diagonal_(False)
        mixing = torch.zeros_like(distances)
        if len(apart := distances[pairs]):
            sigma = (self.bandwidth * apart.median()).clamp(min=torch.finfo(apart.dtype).tiny)
            mixing[pairs] = ((apart.min() - apart) / sigma).exp()
            mixing *= self.attention / mixing.sum(dim=1).max()
        return mixing + torch.diag(1 - mixing.sum(dim=1))

    def personalize(self, server: Shared, clients: Clients) -> Tensor:
        rows = server.models[np.minimum(clients.indices, len(server.models) - 1)]
        rows[clients.is_new] = server.model
        return clients.fine_tune(rows, only=clients.is_new)
