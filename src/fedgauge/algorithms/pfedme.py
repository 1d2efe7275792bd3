"""Personalized federated learning with Moreau envelopes."""

from dataclasses import dataclass
from typing import ClassVar, final

from torch import Tensor

from fedgauge.algorithms.core import Algorithm, Clients, Grid, Shared, Update
from fedgauge.algorithms.core.checks import check_stable, checked
from fedgauge.algorithms.core.rows import copy_buffers_
from fedgauge.engines.batches import Batches


@final
@dataclass(frozen=True)
class PFedMe(Algorithm):
    """FedAvg on the clients' Moreau envelopes (Dinh et al., 2020). From θ = w_i = w, on each batch:

        θ ← θ − α [g(θ) + λ(θ − w_i)], `inner_steps` times;   w_i ← w_i − η λ (w_i − θ)

    and then w ← w + β mean(w_i − w). α is `inner_lr`, λ `pull` and β `server_lr`; the run's
    optimizer acts on the α steps. The paper also trains the clients that are not sampled, which
    changes nothing that is kept, so they rest here.

    Every client, unseen or not, is scored with θ ≈ argmin f_i(θ) + (λ/2)‖θ − w‖², from a round's
    worth of α steps. A `FineTune` replaces those steps.
    """

    pull: float = checked(15.0, above=0)
    inner_lr: float = checked(0.02, above=0)
    inner_steps: int = checked(5)
    server_lr: float = checked(1.0, above=0)

    grid: ClassVar[Grid] = {"pull": (1.0, 5.0, 15.0, 30.0)}
    private_units = ("client",)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_stable(self.pull, self.inner_lr)

    def client_step(self, server: Shared, clients: Clients) -> Update:
        personal, local = server.model, clients.expand(server.model).clone()
        for batch in clients.draw().each_step():
            personal = self._approach(clients, personal, local, batch.repeat(self.inner_steps))
            local.lerp_(personal, clients.column(clients.lr * self.pull * batch.steps))
        return Update(delta=copy_buffers_(clients, local, personal).sub_(server.model))

    def server_step(self, server: Shared, mean: Update) -> Shared:
        return server.replace(model=server.model + self.server_lr * mean.delta)

    def personalize(self, server: Shared, clients: Clients) -> Tensor:
        if clients.follows_user:
            return clients.fine_tune(server.model)
        batches = clients.draw(self.inner_steps * clients.steps)
        return self._approach(clients, server.model, server.model, batches)

    def _approach(self, clients: Clients, rows: Tensor, anchor: Tensor, batches: Batches) -> Tensor:
        return clients.descend(rows, batches, lr=self.inner_lr, pull=self.pull, anchor=anchor)
