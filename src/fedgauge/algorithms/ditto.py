"""Ditto: personal models beside FedAvg."""

from dataclasses import dataclass
from typing import ClassVar, final

from torch import Tensor

from fedgauge.algorithms.core import Algorithm, Clients, Grid, Setup, Shared, Update
from fedgauge.algorithms.core.checks import checked


@final
@dataclass(frozen=True)
class Ditto(Algorithm):
    """FedAvg, beside a personal model that is pulled toward the global one (Li et al., 2021).

        v_i ← v_i − η [g(v_i) + λ(v_i − w)]

    λ is `pull`, w is the model as received, and the batches are those of the FedAvg steps. v_i
    starts at the initial model, never leaves its client and is what is scored, so λ = 0 is
    training alone. Under privacy v_i takes no noise. Clients that never trained, unseen ones
    included, fine-tune w.
    """

    pull: float = checked(1.0, at_least=0)

    grid: ClassVar[Grid] = {"pull": (0.01, 0.1, 1.0, 2.0)}
    private_units = ("row", "client")

    def client_state(self, setup: Setup) -> dict[str, Tensor]:
        return {"personal": setup.model}

    def client_step(self, server: Shared, clients: Clients) -> Update:
        w, batches, state = server.model, clients.draw(), clients.state
        state.personal = clients.descend(
            state.personal, batches, pull=self.pull, anchor=w, never_sent=True
        )
        return Update(delta=clients.descend(w, batches, as_change=True))

    def personalize(self, server: Shared, clients: Clients) -> Tensor:
        return clients.fine_tune(clients.kept("personal", server.model), only=clients.is_new)
