"""A shared body under a head that never trains."""

from dataclasses import dataclass
from typing import final

from torch import Tensor

from fedgauge.algorithms.core import Algorithm, Clients, Setup, Shared, Update
from fedgauge.algorithms.core.checks import warn_without_body
from fedgauge.models.layout import Layout


@final
@dataclass(frozen=True)
class FedBABU(Algorithm):
    """FedAvg on the body alone, under the initial head h that all clients share (Oh et al., 2022).

        φ_i ← steps on f_i(·, h) from φ,   φ ← mean(φ_i)

    Every client, unseen or not, fine-tunes the whole model.
    """

    private_units = ("row", "client")

    def start(self, setup: Setup) -> Shared:
        warn_without_body(self.name, "fine-tuning the initial model", setup.layout)
        return super().start(setup)

    def client_step(self, server: Shared, clients: Clients) -> Update:
        local = clients.descend(server.model, mask=clients.layout.body)
        return Update(delta=local.sub_(server.model))

    def _averaged(self, server: Shared, layout: Layout) -> Tensor:
        return layout.body

    def traffic(self, server: Shared, setup: Setup) -> tuple[int, int]:
        numbers = int(setup.layout.body.sum())
        return numbers, numbers
