"""Personal bodies under a shared head."""

from dataclasses import dataclass
from typing import ClassVar, final

import torch
from torch import Tensor

from fedgauge.algorithms.core import Clients, Grid, Setup, Shared, Update
from fedgauge.algorithms.core.checks import checked, warn_without_body
from fedgauge.algorithms.core.partly_shared import PartlyShared
from fedgauge.algorithms.fedavg import FedAvg
from fedgauge.models.layout import Layout


@final
@dataclass(frozen=True)
class LGFedAvg(PartlyShared):
    """Clients train body and head together; only the head is averaged (Liang et al., 2020).

        (φ_i, h_i) ← local steps from (φ_i, h),   h ← mean(h_i)

    The first `warm_up` share of the rounds is FedAvg, and every φ_i starts from its result.
    (φ_i, h) is scored. Clients without a body of their own, unseen ones included, fine-tune that
    common start under h, in place of the paper's ensemble of all clients' models.
    """

    warm_up: float = checked(0.5, at_least=0, below=1)

    name = "lg_fedavg"
    grid: ClassVar[Grid] = {"warm_up": (0.0, 0.25, 0.5, 0.75)}
    private_units = ("row", "client")

    def private(self, layout: Layout) -> Tensor:
        return layout.body

    def start(self, setup: Setup) -> Shared:
        warn_without_body(self.name, "fedavg", setup.layout)
        return Shared(model=setup.model, warming=self._warming(0, setup))

    def is_sharing_everything(self, server: Shared) -> bool:
        return bool(server.warming)

    def client_step(self, server: Shared, clients: Clients) -> Update:
        if server.warming:
            return FedAvg().client_step(server, clients)
        return super().client_step(server, clients)

    def server_step(self, server: Shared, mean: Update) -> Shared:
        warming = self._warming(mean.cohort.round + 1, mean.cohort.setup)
        return super().server_step(server, mean).replace(warming=warming)

    def traffic(self, server: Shared, setup: Setup) -> tuple[int, int]:
        if server.warming:
            return FedAvg().traffic(server, setup)
        return super().traffic(server, setup)

    def _warming(self, rounds_done: int, setup: Setup) -> Tensor:
        return torch.tensor(rounds_done < int(self.warm_up * setup.rounds))
