"""Federated operator splitting."""

from dataclasses import dataclass
from typing import ClassVar, final

from torch import Tensor

from fedgauge.algorithms.core import Algorithm, Clients, Grid, Setup, Shared, Update
from fedgauge.algorithms.core.checks import checked


@final
@dataclass(frozen=True)
class FedSplit(Algorithm):
    """Peaceman–Rachford splitting, which has no client drift (Pathak and Wainwright, 2020).

        u_i ≈ argmin f_i(u) + (λ/2)‖u − (2w − z_i)‖²,   z_i ← z_i + 2(u_i − w),   w ← Σ_all p_i z_i

    λ is `pull`, the inverse of the paper's step size, and p_i the client's share of all rows. The
    local steps start at w, so the optimum is a fixed point however few they are. Absent clients
    keep their z_i and stay in the mean. The paper's theory is for convex losses and full
    participation.

    Every client, unseen or not, fine-tunes w without the penalty.
    """

    pull: float = checked(0.1, above=0)

    grid: ClassVar[Grid] = {"pull": (0.01, 0.1, 1.0)}
    allows_server_optimizer: ClassVar[bool] = False
    private_units = ("row",)

    def client_state(self, setup: Setup) -> dict[str, Tensor]:
        return {"z": setup.model}

    def client_step(self, server: Shared, clients: Clients) -> Update:
        reflected = 2 * server.model - clients.state.z
        delta = clients.descend(server.model, pull=self.pull, anchor=reflected, as_change=True)
        clients.state.z.add_(delta, alpha=2)
        return Update(delta=delta)

    def server_step(self, server: Shared, mean: Update) -> Shared:
        return server.replace(model=server.model + 2 * mean.cohort.share * mean.delta)
