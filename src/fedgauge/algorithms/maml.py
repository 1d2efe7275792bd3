"""Model-agnostic meta-learning."""

from dataclasses import dataclass, replace
from typing import ClassVar, Literal, final

import numpy as np
import torch
from torch import Tensor

from fedgauge.algorithms.core import Algorithm, Clients, Grid, Shared, Update
from fedgauge.algorithms.core.checks import checked
from fedgauge.data.split import Indices
from fedgauge.engines.batches import Batches
from fedgauge.engines.optimizer import clip_


def support_and_query(clients: Clients, disjoint: bool) -> tuple[Batches, Batches]:
    """The round's last batch is the query, and the earlier ones, at least one, adapt."""
    steps = adapting_steps(clients)
    if not disjoint:
        batches = clients.draw(steps + 1)
        return batches.between(0, steps), batches.step(steps)
    # The query gets at most half the rows. A client with a single row has to use it for both.
    shuffled = clients.draw(1, draw="query", batch_size=int(clients.sizes.max()))
    held = np.clip(shuffled.sizes // 2, 1, clients.setup.work.batch_size)
    skipped = np.minimum(held, shuffled.sizes - 1)
    rest = replace(shuffled, starts=shuffled.starts + skipped, sizes=shuffled.sizes - skipped)
    return clients.draw(steps, within=rest), replace(shuffled, sizes=held)


def adapting_steps(clients: Clients) -> Indices:
    return np.maximum(clients.steps - 1, 1)


@final
@dataclass(frozen=True)
class MAML(Algorithm):
    """Descends the loss after adaptation, differentiating through it (Finn et al., 2017).

        θ_0 = w,   θ_{k+1} = θ_k − α g(θ_k; B_k),   v = g(θ_K; query)
        v ← v − α H(θ_k; B_k) v for k = K−1, …, 0,   w ← w − η mean(v)

    α is `inner_lr`, η the run's `lr`, and the mean is unweighted. Momentum and weight decay act on
    the adapting steps and are differentiated through; clipping acts on v. `disjoint` keeps the
    query's rows out of the adapting batches.

    Every client, unseen or not, takes the adapting steps from w.
    """

    inner_lr: float = checked(0.05, at_least=0)
    disjoint: bool = checked(False)

    grid: ClassVar[Grid] = {"inner_lr": (0.01, 0.05, 0.2)}
    weighting: ClassVar[Literal["equal"]] = "equal"
    allows_adam: ClassVar[bool] = False
    private_units = ("client",)

    def client_step(self, server: Shared, clients: Clients) -> Update:
        support, query = support_and_query(clients, self.disjoint)
        optimizer, batches = clients.optimizer, support.each_step()
        path = [clients.expand(server.model)]
        step = clients.stepper(replace(optimizer, clip=None))
        for batch in batches:
            rows = clients.track(path[-1], batch).clone()
            step(rows, clients.gradient(path[-1], batch), clients.rate_on(batch, self.inner_lr))
            path.append(rows)
        adapted = path.pop()

        meta = clients.gradient(adapted, query)
        through_momentum = torch.zeros_like(meta)
        for rows, batch in zip(reversed(path), reversed(batches), strict=True):
            through_momentum.mul_(optimizer.momentum)
            through_momentum.addcmul_(meta, clients.column(-self.inner_lr * batch.steps))
            meta += clients.hessian_product(rows, through_momentum, batch)
            if optimizer.weight_decay:
                meta.add_(through_momentum, alpha=optimizer.weight_decay)
        return meta_update(server, clients, meta, adapted)

    def personalize(self, server: Shared, clients: Clients) -> Tensor:
        return clients.fine_tune(server.model, steps=adapting_steps(clients), lr=self.inner_lr)


def meta_update(server: Shared, clients: Clients, meta: Tensor, adapted: Tensor) -> Update:
    """A step against the meta-gradient, with the buffers as adaptation left them."""
    if clients.optimizer.clip is not None:
        clip_(meta, clients.optimizer.clip)
    delta, buffers = meta.mul_(-clients.lr), clients.layout.buffers
    delta[:, buffers] = adapted[:, buffers] - server.model[buffers]
    return Update(delta=delta)
