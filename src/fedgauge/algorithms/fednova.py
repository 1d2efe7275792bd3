"""Federated normalized averaging."""

from dataclasses import dataclass
from typing import ClassVar, final

from fedgauge.algorithms.core import Algorithm, Clients, Setup, Shared, Update
from fedgauge.algorithms.core.rows import reach


@final
@dataclass(frozen=True)
class FedNova(Algorithm):
    """FedAvg in which taking more steps gives a client no more say (Wang et al., 2020).

        w ← w + mean(A_i) · mean((θ_i − w) / A_i)

    A_i is how far the K_i steps that the client really took follow a constant gradient: K_i
    without momentum, and (K_i − ρ(1 − ρ^K_i)/(1 − ρ)) / (1 − ρ) with momentum ρ. If all take as
    many steps, as with `local_steps` and no stragglers, this is FedAvg.

    Every client, unseen or not, fine-tunes w.
    """

    allows_adam: ClassVar[bool] = False
    private_units = ("row",)

    def client_step(self, server: Shared, clients: Clients) -> Update:
        own = clients.column(reach(clients))
        delta = clients.descend(server.model, as_change=True)
        # One step reaches 1, so the floor only spares a client without steps a 0/0.
        delta[:, clients.layout.parameters].div_(own.clamp(min=1))
        return Update(delta=delta, reach=own)

    def server_step(self, server: Shared, mean: Update) -> Shared:
        return server.replace(model=server.model + mean.reach * mean.delta)

    def traffic(self, server: Shared, setup: Setup) -> tuple[int, int]:
        return setup.layout.size, setup.layout.size + 1
