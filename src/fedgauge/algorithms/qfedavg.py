"""q-fair federated averaging."""

from dataclasses import dataclass
from typing import ClassVar, final

import torch

from fedgauge.algorithms.core import Algorithm, Clients, Grid, Setup, Shared, Update
from fedgauge.algorithms.core.checks import checked


@final
@dataclass(frozen=True)
class QFedAvg(Algorithm):
    """Minimizes mean(F_i^(q+1)), so the worst-served clients count most (Li et al., 2020).

        w ← w + mean(F_i^q δ_i) / mean(F_i^q + q F_i^(q−1) ‖δ_i‖² / η),   δ_i = θ_i − w

    F_i is the loss of w on all the client's training rows, and must not be negative. This is the
    paper's step with the Lipschitz constant 1/η. q = 0 is FedAvg.

    Every client, unseen or not, fine-tunes w.
    """

    q: float = checked(1.0, at_least=0)

    grid: ClassVar[Grid] = {"q": (0.1, 1.0, 5.0)}
    allows_adam: ClassVar[bool] = False

    def client_step(self, server: Shared, clients: Clients) -> Update:
        loss = clients.loss(server.model).clamp(min=1e-10)
        delta = clients.descend(server.model, as_change=True)
        change, emphasis = delta[:, clients.layout.parameters], loss**self.q
        curvature = emphasis * (1 + self.q * change.square().sum(dim=1) / (clients.lr * loss))
        change.mul_(emphasis[:, None])
        return Update(delta=delta, curvature=curvature)

    def server_step(self, server: Shared, mean: Update) -> Shared:
        # When every loss is near zero, its power underflows, and the model should stay.
        curvature = mean.curvature.clamp(min=torch.finfo(mean.curvature.dtype).tiny)
        return server.replace(model=server.model + mean.delta / curvature)

    def traffic(self, server: Shared, setup: Setup) -> tuple[int, int]:
        return setup.layout.size, setup.layout.size + 1
