"""Federated averaging."""

from dataclasses import dataclass
from typing import final

from fedgauge.algorithms.core import Algorithm, Clients, Shared, Update


@final
@dataclass(frozen=True)
class FedAvg(Algorithm):
    """Clients descend from w, and w ← w + mean(θ_i − w), weighted by rows (McMahan et al., 2017).

    Every client, unseen or not, fine-tunes w.
    """

    private_units = ("row", "client")

    def client_step(self, server: Shared, clients: Clients) -> Update:
        return Update(delta=clients.descend(server.model, as_change=True))
