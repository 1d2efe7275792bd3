"""Personalized FedAvg."""

from dataclasses import dataclass
from typing import ClassVar, Literal, final

import numpy as np
from torch import Tensor

from fedgauge.algorithms.core import Algorithm, Clients, Grid, Shared, Update
from fedgauge.algorithms.core.checks import checked
from fedgauge.algorithms.core.rows import copy_buffers_
from fedgauge.engines.optimizer import Optimizer


@final
@dataclass(frozen=True)
class PerFedAvg(Algorithm):
    """FedAvg whose local steps are one-step MAML steps (Fallah et al., 2020; pFedAvg in Behrens).

        v = g(θ − α g(θ; B₁); B₂),   θ ← θ − η v
        with `hessian_free`,         θ ← θ − η (v − α H(θ; B₃) v)

    Each pair of the round's batches makes one step, and B₃ is drawn apart. H v is the exact
    product, the limit of the paper's finite difference; no Hessian is formed. The α step is plain
    SGD, the η step uses the run's optimizer, and the mean is unweighted.

    Every client, unseen or not, takes one α step from w.
    """

    inner_lr: float = checked(0.05, at_least=0)
    hessian_free: bool = checked(False)

    name = "per_fedavg"
    grid: ClassVar[Grid] = {"inner_lr": (0.01, 0.05, 0.2)}
    weighting: ClassVar[Literal["equal"]] = "equal"
    private_units = ("client",)

    def client_step(self, server: Shared, clients: Clients) -> Update:
        pairs = np.maximum(clients.steps // 2, 1)
        batches, curvature = clients.draw(2 * pairs), clients.draw(pairs, draw="hessian")
        local, step = clients.expand(server.model).clone(), clients.stepper()
        for pair in range(curvature.longest):
            support, query = batches.step(2 * pair), batches.step(2 * pair + 1)
            adapted = clients.descend(local, support, lr=self.inner_lr, optimizer=Optimizer())
            meta = clients.gradient(adapted, query)
            if self.hessian_free:
                product = clients.hessian_product(local, meta, curvature.step(pair))
                meta.sub_(product, alpha=self.inner_lr)
            step(local, meta, clients.rate_on(query))
            copy_buffers_(clients, local, adapted)
        return Update(delta=local.sub_(server.model))

    def personalize(self, server: Shared, clients: Clients) -> Tensor:
        if not clients.follows_user:
            clients.optimizer = Optimizer()
        return clients.fine_tune(server.model, steps=1, lr=self.inner_lr)
