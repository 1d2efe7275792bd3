"""Clustered federated learning."""

import math
from dataclasses import dataclass
from typing import ClassVar, final

import numpy as np
import torch
from torch import Tensor

from fedgauge.algorithms.core import Algorithm, Clients, Grid, Setup, Shared, Update
from fedgauge.algorithms.core.checks import checked, warn_reduces
from fedgauge.algorithms.core.rows import UNASSIGNED, as_trained, average_within, best_fit


@final
@dataclass(frozen=True)
class ClusteredFL(Algorithm):
    """FedAvg within clusters, which split when their clients pull apart (Sattler et al., 2021).

    Complete linkage on the cosines of a cluster's updates d_i proposes two halves, and it splits if

        ‖mean d_i‖ / max ‖d_i‖ < `stationarity`   and
        √((1 − largest cosine across) / 2) > `separation`

    The first test is a ratio, where the paper has two thresholds that depend on the model's scale.
    Updates that cancel point apart even among like clients, the more so the fewer they are. So a
    split also needs a positive mean cosine within the halves, `min_clients` reporting clients,
    and a cluster that is `patience` rounds old.

    The cluster's model is scored. Unseen clients, and those absent from a split, join the cluster
    whose model has their lowest training loss.
    """

    stationarity: float = checked(0.4, above=0, at_most=1)
    separation: float = checked(0.7, at_least=0, below=1)
    patience: int = checked(10, at_least=0)
    min_clients: int = checked(6, at_least=3)
    max_clusters: int = checked(8)

    name = "clustered_fl"
    grid: ClassVar[Grid] = {"separation": (0.5, 0.6, 0.7), "stationarity": (0.2, 0.4, 0.8)}
    has_global_model: ClassVar[bool] = False
    needs_every_row: ClassVar[bool] = True
    allows_server_optimizer: ClassVar[bool] = False

    def start(self, setup: Setup) -> Shared:
        if round(setup.participation * setup.clients) < self.min_clients:
            reason = f"fewer than min_clients={self.min_clients} clients report in a round"
            warn_reduces(self.name, "fedavg without fine-tuning", reason)
        zeros = setup.model.new_zeros(setup.clients, dtype=torch.int64)
        return Shared(setup.model, models=setup.model[None], cluster=zeros, born=zeros[:1].clone())

    def client_step(self, server: Shared, clients: Clients) -> Update:
        cluster = _cluster_of(server, clients)
        own = server.models.index_select(0, cluster)
        return Update(change=clients.descend(own, as_change=True), cluster=cluster)

    def server_step(self, server: Shared, update: Update) -> Shared:
        cohort, models, born = update.cohort, server.models, server.born.clone()
        everyone, present = server.cluster.clone(), update.cluster.clone()
        changes = update.change[:, cohort.setup.layout.parameters]
        for parent in range(len(server.models)):
            members = (present == parent).nonzero()[:, 0]
            is_young = cohort.round - born[parent] < self.patience
            if is_young or len(members) < self.min_clients or len(models) == self.max_clusters:
                continue
            leaving = self._split(changes.index_select(0, members), cohort.weights[members])
            if leaving is not None:
                everyone[everyone == parent] = UNASSIGNED
                present[members[leaving]], born[parent] = len(models), cohort.round
                models, born = (torch.cat([t, t[parent, None]]) for t in (models, born))
        everyone[cohort.indices] = present
        models = average_within(models, present, update.change, cohort.weights)
        return server.replace(models=models, cluster=everyone, born=born)

    def _split(self, changes: Tensor, weights: Tensor) -> Tensor | None:
        """Which of a cluster's clients leave it, if it splits."""
        from scipy.cluster.hierarchy import cut_tree, linkage

        products, shares = (changes @ changes.T).double(), (weights / weights.sum()).double()
        lengths = products.diagonal()
        if shares @ products @ shares >= self.stationarity**2 * lengths.max():
            return None
        norms = lengths.sqrt().clamp(min=1e-30)
        cosines = (products / norms / norms[:, None]).clamp(-1, 1).cpu().numpy()
        tree = linkage(1 - cosines[np.triu_indices(len(cosines), 1)], method="complete")
        leaving = cut_tree(tree, 2)[:, 0] == 1
        across = cosines[leaving][:, ~leaving]
        within = cosines[np.triu(leaving == leaving[:, None], 1)]
        if math.sqrt((1 - across.max()) / 2) <= self.separation or within.mean() <= 0:
            return None
        return torch.from_numpy(leaving).to(changes.device)

    def personalize(self, server: Shared, clients: Clients) -> Tensor:
        return as_trained(clients, server.models[_cluster_of(server, clients)])

    def traffic(self, server: Shared, setup: Setup) -> tuple[int, int]:
        """An average: a client without a cluster receives every model."""
        choosing = float((server.cluster == UNASSIGNED).float().mean())
        size = setup.layout.size
        return round(size * (1 + choosing * (len(server.models) - 1))), size


def _cluster_of(server: Shared, clients: Clients) -> Tensor:
    is_known = clients.indices < len(server.cluster)
    cluster = server.cluster.new_full((len(clients),), UNASSIGNED)
    cluster[torch.from_numpy(is_known)] = server.cluster[clients.indices[is_known]]
    if (cluster == UNASSIGNED).any():
        return torch.where(cluster == UNASSIGNED, best_fit(clients, server.models)[1], cluster)
    return cluster
