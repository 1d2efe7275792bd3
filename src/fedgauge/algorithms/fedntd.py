"""Federated not-true distillation."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, final

import torch
from torch import Tensor

from fedgauge.algorithms.core import Algorithm, Clients, Grid, Setup, Shared, Step, Update
from fedgauge.algorithms.core.checks import checked, warn_reduces
from fedgauge.algorithms.core.classes import check_classes


@final
@dataclass(frozen=True)
class FedNTD(Algorithm):
    """FedAvg whose clients keep the global model's view of the wrong classes (Lee et al., 2022).

        ℓ + β τ² KL(q_w ‖ q_θ),   q = softmax(g / τ) over the classes other than y

    g are a model's logits, and τ is `temperature`. Every client, unseen or not, fine-tunes w
    without the distillation.
    """

    beta: float = checked(1.0, at_least=0)
    temperature: float = checked(1.0, above=0)

    grid: ClassVar[Grid] = {"beta": (0.3, 1.0, 3.0)}
    private_units = ("client",)

    def start(self, setup: Setup) -> Shared:
        if check_classes(self.name, setup) == 2:
            warn_reduces(self.name, "fedavg", "with two classes, only one is not the true one")
        return super().start(setup)

    def client_step(self, server: Shared, clients: Clients) -> Update:
        models = {"global": clients.each(server.model)}
        rows = clients.descend(server.model, objective=self._objective, context=models)
        return Update(delta=rows - server.model)

    def _objective(self, step: Step, models: Mapping[str, Tensor]) -> Tensor:
        places = torch.arange(step.outputs.shape[1] - 1, device=step.targets.device)
        not_true = places + (places >= step.targets[:, None])
        own, wanted = (
            (logits.gather(1, not_true) / self.temperature).log_softmax(-1)
            for logits in (step.outputs, step.frozen(models["global"]).outputs)
        )
        divergence = (wanted.exp() * (wanted - own)).sum(dim=1)
        return step.loss + self.beta * self.temperature**2 * divergence
