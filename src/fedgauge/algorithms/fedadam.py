"""Adaptive server optimizers."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar, final

import torch
from torch import Tensor

from fedgauge.algorithms.core import Algorithm, Grid, Shared
from fedgauge.algorithms.core.checks import checked
from fedgauge.algorithms.core.server_optimizer import ServerOptimizer
from fedgauge.algorithms.fedavg import FedAvg


@dataclass(frozen=True)
class _Adaptive(ServerOptimizer):
    server_lr: float = checked(0.01, above=0)
    beta1: float = checked(0.9, at_least=0, below=1)
    beta2: float = checked(0.99, at_least=0, below=1)
    tau: float = checked(0.001, above=0)
    client: Algorithm = FedAvg()  # noqa: RUF009  It is frozen.

    grid: ClassVar[Grid] = {"server_lr": (0.003, 0.01, 0.03, 0.1)}

    @abstractmethod
    def _excess(self, variance: Tensor, squares: Tensor) -> Tensor:
        """v falls by 1 − β₂ times this."""

    def first_moments(self, parameters: Tensor) -> dict[str, Tensor]:
        zeros = torch.zeros_like(parameters)
        return {"velocity": zeros, "variance": zeros + self.tau**2}

    def direction(self, server: Shared, delta: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        velocity = server.velocity.lerp(delta, 1 - self.beta1)
        excess = self._excess(server.variance, delta.square())
        variance = server.variance.sub(excess, alpha=1 - self.beta2)
        return velocity / (variance.sqrt() + self.tau), {"velocity": velocity, "variance": variance}


@final
@dataclass(frozen=True)
class FedAdam(_Adaptive):
    """Adam on the change Δ that `client` would make (Reddi et al., 2021).

        m ← β₁m + (1 − β₁)Δ,   v ← β₂v + (1 − β₂)Δ²,   w ← w + η_g m / (√v + τ)

    m starts at 0 and v at τ², and there is no bias correction. Every client, unseen or not, is
    personalized by the rule of `client`.
    """

    def _excess(self, variance: Tensor, squares: Tensor) -> Tensor:
        return variance - squares


@final
@dataclass(frozen=True)
class FedYogi(_Adaptive):
    """FedAdam with v ← v − (1 − β₂) Δ² sign(v − Δ²), which forgets slowly (Reddi et al., 2021).

    Every client, unseen or not, is personalized by the rule of `client`.
    """

    def _excess(self, variance: Tensor, squares: Tensor) -> Tensor:
        return squares * (variance - squares).sign()
