"""The local-update family."""

from dataclasses import dataclass
from typing import ClassVar, final

import numpy as np
import torch

from fedgauge.algorithms.core import Algorithm, Clients, Grid, Shared, Update
from fedgauge.algorithms.core.checks import check_stable, checked
from fedgauge.algorithms.core.rows import penalized_gradient, without_penalties


@final
@dataclass(frozen=True)
class LocalUpdate(Algorithm):
    """Clients send a weighted sum of the gradients along their path (Charles and Konečný, 2020).

        g_k = g(θ_k) + μ(θ_k − w),   θ_{k+1} = θ_k − γ g_k,   w ← w − η mean(Σ_k d^(K−k) g_k)

    γ is `inner_lr`, μ `pull` and d `discount`, a one-number choice of the paper's coefficients.
    d = 1 with γ = η is FedAvg (FedProx if μ > 0), d = 0 is FOMAML, and γ = 0 is minibatch SGD.
    Clipping and weight decay are part of g_k; momentum and Adam shape only the path.

    Every client, unseen or not, fine-tunes w.
    """

    inner_lr: float = checked(0.05, at_least=0)
    discount: float = checked(0.75, at_least=0, at_most=1)
    pull: float = checked(0.0, at_least=0)

    name = "local_update"
    grid: ClassVar[Grid] = {"discount": (0.5, 0.75, 1.0), "inner_lr": (0.01, 0.05, 0.2)}
    private_units = ("client",)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_stable(self.pull, self.inner_lr)

    def client_step(self, server: Shared, clients: Clients) -> Update:
        local, batches = clients.expand(server.model).clone(), clients.draw()
        step, delta = clients.stepper(without_penalties(clients.optimizer)), torch.zeros_like(local)
        for number, batch in enumerate(batches.each_step(), start=1):
            direction = penalized_gradient(clients, local, batch, self.pull, server.model)
            weights = batch.steps * self.discount ** np.maximum(batches.steps - number, 0)
            delta.addcmul_(direction, clients.column(-clients.lr * weights))
            step(local, direction, clients.rate_on(batch, self.inner_lr))
        buffers = clients.layout.buffers
        delta[:, buffers] = clients.track(local, batches)[:, buffers] - server.model[buffers]
        return Update(delta=delta)
