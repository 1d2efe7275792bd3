"""Federated learning with dynamic regularization."""

from dataclasses import dataclass
from typing import ClassVar, final

import torch
from torch import Tensor

from fedgauge.algorithms.core import Algorithm, Clients, Grid, Setup, Shared, Update
from fedgauge.algorithms.core.checks import checked


@final
@dataclass(frozen=True)
class FedDyn(Algorithm):
    """Clients minimize f_i(θ) − ⟨g_i, θ⟩ + (α/2)‖θ − w‖², whose linear term moves each one's
    optimum to the federation's (Acar et al., 2021).

        g_i ← g_i − α(θ_i − w),   h ← h − α Σ_S p_i (θ_i − w),   w ← mean(θ_i) − h/α

    p_i is the client's share of all training rows, so h stays the weighted mean of all g_i under
    partial participation. Over few local steps, a small α acts as server momentum near 1: the
    authors' 0.01 then overfits small clients quickly.

    Every client, unseen or not, fine-tunes w without either term.
    """

    alpha: float = checked(0.3, above=0)

    grid: ClassVar[Grid] = {"alpha": (0.01, 0.1, 0.3, 1.0)}
    private_units = ("row",)

    def start(self, setup: Setup) -> Shared:
        return Shared(model=setup.model, gradient=torch.zeros_like(setup.model))

    def client_state(self, setup: Setup) -> dict[str, Tensor]:
        return {"gradient": torch.zeros_like(setup.model)}

    def client_step(self, server: Shared, clients: Clients) -> Update:
        w, own, columns = server.model, clients.state.gradient, clients.layout.parameters
        delta = clients.descend(w, pull=self.alpha, anchor=w, shift=-own, as_change=True)
        own[:, columns].sub_(delta[:, columns], alpha=self.alpha)
        return Update(delta=delta)

    def server_step(self, server: Shared, mean: Update) -> Shared:
        gradient = server.gradient - self.alpha * mean.cohort.share * mean.delta
        gradient[mean.cohort.setup.layout.buffers] = 0
        model = server.model + mean.delta - gradient / self.alpha
        return server.replace(model=model, gradient=gradient)
