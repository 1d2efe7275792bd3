"""Iterative federated clustering."""

import math
from dataclasses import dataclass
from typing import ClassVar, final

import torch
from torch import Tensor

from fedgauge.algorithms.core import Algorithm, Clients, Grid, Setup, Shared, Update
from fedgauge.algorithms.core.checks import checked
from fedgauge.algorithms.core.rows import UNASSIGNED, as_trained, average_within, best_fit


@final
@dataclass(frozen=True)
class IFCA(Algorithm):
    """Each client trains the one of k models that fits it best (Ghosh et al., 2020; HypCluster in
    Mansour et al., 2020).

        j_i = argmin_j f_i(w_j),   w_j ← w_j + mean over {i: j_i = j} of (θ_i − w_j)

    A model that nobody in the round chose stays as it is. Instead of the papers' random starts
    and reruns, all k begin as the given model, and each round restarts one that is nobody's latest
    choice from the θ_i of the client that was fitted worst.

    Every client, unseen or not, is scored with the model that has its lowest training loss.
    With a `sample` above 0, a round's choice reads only so many of the client's rows, drawn anew.
    """

    clusters: int = checked(2)
    sample: int = checked(0, at_least=0)

    grid: ClassVar[Grid] = {"clusters": (2, 3, 4)}
    has_global_model: ClassVar[bool] = False
    needs_every_row: ClassVar[bool] = True
    allows_server_optimizer: ClassVar[bool] = False

    def start(self, setup: Setup) -> Shared:
        choices = setup.model.new_full((setup.clients,), UNASSIGNED, dtype=torch.int64)
        return Shared(setup.model, models=setup.model.repeat(self.clusters, 1), choices=choices)

    def client_step(self, server: Shared, clients: Clients) -> Update:
        rows = clients.draw(1, draw="choice", batch_size=self.sample) if self.sample else None
        loss, choice = best_fit(clients, server.models, rows)
        chosen = server.models.index_select(0, choice)
        return Update(change=clients.descend(chosen, as_change=True), choice=choice, loss=loss)

    def server_step(self, server: Shared, update: Update) -> Shared:
        cohort = update.cohort
        models = average_within(server.models, update.choice, update.change, cohort.weights)
        choices = server.choices.index_copy(0, cohort.indices, update.choice)
        members = torch.bincount(choices[choices != UNASSIGNED], minlength=self.clusters)
        has_company = members[update.choice] > 1
        if members.min() == 0 and has_company.any():
            unused, worst = members.argmin(), update.loss.where(has_company, -math.inf).argmax()
            models[unused] = server.models[update.choice[worst]] + update.change[worst]
            choices[cohort.indices[worst]] = unused
        return server.replace(models=models, choices=choices)

    def personalize(self, server: Shared, clients: Clients) -> Tensor:
        _, choice = best_fit(clients, server.models)
        return as_trained(clients, server.models[choice])

    def traffic(self, server: Shared, setup: Setup) -> tuple[int, int]:
        return self.clusters * setup.layout.size, setup.layout.size + 2
