"""Federated averaging with server momentum."""

from dataclasses import dataclass
from typing import ClassVar, final

import torch
from torch import Tensor

from fedgauge.algorithms.core import Algorithm, Grid, Shared
from fedgauge.algorithms.core.checks import checked
from fedgauge.algorithms.core.server_optimizer import ServerOptimizer
from fedgauge.algorithms.fedavg import FedAvg


@final
@dataclass(frozen=True)
class FedAvgM(ServerOptimizer):
    """Heavy-ball momentum on the change Δ that `client` would make (Hsu et al., 2019).

        v ← βv + Δ,   w ← w + η_g v;   with `nesterov`, w ← w + η_g (Δ + βv)

    Δ is not damped by 1 − β, so a constant Δ ends up moving w by η_g Δ / (1 − β) a round. This
    is also SlowMo (Wang et al., 2020), and with β = 0 and η_g < 1 it is Lookahead (Zhang et al.,
    2019).

    Every client, unseen or not, is personalized by the rule of `client`.
    """

    server_momentum: float = checked(0.9, at_least=0, below=1)
    server_lr: float = checked(1.0, above=0)
    nesterov: bool = checked(False)
    client: Algorithm = FedAvg()  # noqa: RUF009  It is frozen.

    grid: ClassVar[Grid] = {"server_momentum": (0.5, 0.7, 0.9), "server_lr": (0.3, 1.0)}

    def first_moments(self, parameters: Tensor) -> dict[str, Tensor]:
        return {"velocity": torch.zeros_like(parameters)}

    def direction(self, server: Shared, delta: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        velocity = delta.add(server.velocity, alpha=self.server_momentum)
        step = delta.add(velocity, alpha=self.server_momentum) if self.nesterov else velocity
        return step, {"velocity": velocity}
