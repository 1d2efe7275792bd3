"""Federated sharpness-aware minimization."""

from dataclasses import dataclass
from typing import ClassVar, final

import torch

from fedgauge.algorithms.core import Algorithm, Clients, Grid, Shared, Update
from fedgauge.algorithms.core.checks import checked
from fedgauge.algorithms.core.rows import copy_buffers_


@final
@dataclass(frozen=True)
class FedSAM(Algorithm):
    """FedAvg whose steps take the gradient a little way uphill, which favors flat minima
    (Caldarola et al., 2022; Qu et al., 2022).

        θ ← θ − η g(θ + ρ g(θ) / ‖g(θ)‖)

    ρ is `radius`, and both gradients are on one batch. Clipping, weight decay and momentum act
    on the outer one only. BatchNorm statistics are taken at θ.

    Every client, unseen or not, fine-tunes w with ordinary steps.
    """

    radius: float = checked(0.1, at_least=0)

    grid: ClassVar[Grid] = {"radius": (0.02, 0.1, 0.5)}
    private_units = ("client",)

    def client_step(self, server: Shared, clients: Clients) -> Update:
        local, step = clients.expand(server.model).clone(), clients.stepper()
        for batch in clients.draw().each_step():
            uphill = clients.gradient(local, batch)
            # The gradient is zero for a client that has finished, or that fits its batch exactly.
            scale = self.radius / clients.layout.norm(uphill).clamp(min=1e-12)
            gradient = clients.gradient(torch.addcmul(local, uphill, scale[:, None]), batch)
            copy_buffers_(clients, local, clients.track(local, batch))
            step(local, gradient, clients.rate_on(batch))
        return Update(delta=local.sub_(server.model))
