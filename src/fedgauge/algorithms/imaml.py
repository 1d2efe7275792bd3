"""Meta-learning with implicit gradients."""

from dataclasses import dataclass, replace
from typing import ClassVar, Literal, final

import torch
from torch import Tensor

from fedgauge.algorithms.core import Algorithm, Clients, Grid, Shared, Update
from fedgauge.algorithms.core.checks import check_stable, checked
from fedgauge.algorithms.core.rows import dot
from fedgauge.algorithms.maml import adapting_steps, meta_update, support_and_query
from fedgauge.engines.batches import Batches
from fedgauge.engines.optimizer import add_scaled_

_LEAST_CURVATURE = 0.5
"""Of I + H/λ. A convex loss gives at least 1; near 0, conjugate gradients would leap."""


@final
@dataclass(frozen=True)
class IMAML(Algorithm):
    """MAML through the adapted model's optimality condition (Rajeswaran et al., 2019).

        θ ≈ argmin f(θ; support) + (λ/2)‖θ − w‖²,   (I + H(θ)/λ) v = g(θ; query)
        w ← w − η mean(v)

    The batches, rates and optimizer settings are used as in `MAML`. H is taken on the first
    support batch, and v comes from `solver_steps` conjugate-gradient steps; a client stops early
    at a direction along which I + H/λ is below ½.

    Every client, unseen or not, takes the penalized adapting steps from w. Under a `FineTune`, the
    penalty is that `FineTune`'s own.
    """

    pull: float = checked(2.0, above=0)
    """λ."""
    inner_lr: float = checked(0.05, above=0)
    solver_steps: int = checked(5)
    disjoint: bool = checked(False)

    grid: ClassVar[Grid] = {"pull": (0.5, 2.0, 8.0), "inner_lr": (0.01, 0.05, 0.2)}
    weighting: ClassVar[Literal["equal"]] = "equal"
    private_units = ("client",)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_stable(self.pull, self.inner_lr)

    def client_step(self, server: Shared, clients: Clients) -> Update:
        support, query = support_and_query(clients, self.disjoint)
        adapted = self._adapt(server, clients, support)
        meta = self._solve(clients, adapted, support.step(0), clients.gradient(adapted, query))
        return meta_update(server, clients, meta, adapted)

    def personalize(self, server: Shared, clients: Clients) -> Tensor:
        if clients.follows_user:
            return clients.fine_tune(server.model, steps=adapting_steps(clients), lr=self.inner_lr)
        return self._adapt(server, clients, clients.draw(adapting_steps(clients)))

    def _adapt(self, server: Shared, clients: Clients, batches: Batches) -> Tensor:
        w, unclipped = server.model, replace(clients.optimizer, clip=None)
        return clients.descend(
            w, batches, lr=self.inner_lr, pull=self.pull, anchor=w, optimizer=unclipped
        )

    def _solve(self, clients: Clients, at: Tensor, batch: Batches, residual: Tensor) -> Tensor:
        """Conjugate gradients on (λI + H) v/λ = g, for all clients at once."""
        diagonal = self.pull + clients.optimizer.penalty
        solution, direction = torch.zeros_like(residual), residual.clone()
        error = length = dot(residual, residual)
        going = error > 0
        for number in range(self.solver_steps):
            image = clients.hessian_product(at, direction, batch).add_(direction, alpha=diagonal)
            curvature = dot(direction, image)
            going &= curvature > _LEAST_CURVATURE * self.pull * length
            size = torch.where(going, error / curvature, 0)
            # A client that cannot take even one step falls back on the first-order v = g.
            add_scaled_(solution, direction, torch.where(going, self.pull * size, number == 0))
            if number + 1 < self.solver_steps:
                add_scaled_(residual, image, -size)
                previous, error = error, dot(residual, residual)
                carried = torch.where(going, error / previous, 0)
                torch.addcmul(residual, direction, carried[:, None], out=direction)
                length = error + carried.square() * length
        return solution
