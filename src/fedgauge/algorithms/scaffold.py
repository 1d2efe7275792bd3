"""Stochastic controlled averaging."""

from dataclasses import dataclass
from typing import ClassVar, final

import torch
from torch import Tensor

from fedgauge.algorithms.core import Algorithm, Clients, Setup, Shared, Update
from fedgauge.algorithms.core.checks import checked
from fedgauge.algorithms.core.rows import reach
from fedgauge.engines.allocation import empty_rows


@final
@dataclass(frozen=True)
class Scaffold(Algorithm):
    """Clients descend along g_i + c − c_i (Karimireddy et al., 2020, option II).

        c_i ← c_i − c + (w − θ_i) / (η A_i)
        w ← w + η_g mean(θ_i − w),   c ← c + Σ_S p_i Δc_i

    p_i is the client's share of all training rows, so c stays the weighted mean of all c_i under
    partial participation. A_i is how far K_i steps follow a constant gradient: K_i without
    momentum, and (K_i − ρ(1 − ρ^K_i)/(1 − ρ)) / (1 − ρ) with momentum ρ.

    Every client, unseen or not, fine-tunes w without the correction.
    """

    server_lr: float = checked(1.0, above=0)

    allows_adam: ClassVar[bool] = False
    private_units = ("row",)

    def start(self, setup: Setup) -> Shared:
        return Shared(model=setup.model, control=torch.zeros_like(setup.model))

    def client_state(self, setup: Setup) -> dict[str, Tensor]:
        return {"control": torch.zeros_like(setup.model)}

    def client_step(self, server: Shared, clients: Clients) -> Update:
        own = clients.state.control
        shift = torch.sub(server.control, own, out=empty_rows(own))
        delta = clients.descend(server.model, shift=shift, as_change=True)
        scale = clients.column(-1 / (clients.lr * reach(clients)))
        change = torch.addcmul(-server.control, delta, scale, out=shift)
        change[:, clients.layout.buffers] = 0
        clients.state.control += change
        return Update(delta=delta, control=change)

    def server_step(self, server: Shared, mean: Update) -> Shared:
        return Shared(
            model=server.model + self.server_lr * mean.delta,
            control=server.control + mean.cohort.share * mean.control,
        )

    def traffic(self, server: Shared, setup: Setup) -> tuple[int, int]:
        numbers = setup.layout.size + setup.layout.parameter_count
        return numbers, numbers
