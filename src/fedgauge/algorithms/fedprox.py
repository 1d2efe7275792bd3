"""Federated averaging with a proximal term."""

from dataclasses import dataclass
from typing import ClassVar, final

from fedgauge.algorithms.core import Algorithm, Clients, Grid, Shared, Update
from fedgauge.algorithms.core.checks import checked


@final
@dataclass(frozen=True)
class FedProx(Algorithm):
    """FedAvg whose clients minimize f_i(θ) + (μ/2)‖θ − w‖² (Li et al., 2020).

    Every client, unseen or not, fine-tunes w without the penalty.
    """

    mu: float = checked(0.1, at_least=0)

    grid: ClassVar[Grid] = {"mu": (0.01, 0.1, 1.0)}
    private_units = ("row", "client")

    def client_step(self, server: Shared, clients: Clients) -> Update:
        local = clients.descend(server.model, pull=self.mu, anchor=server.model)
        return Update(delta=local.sub_(server.model))
