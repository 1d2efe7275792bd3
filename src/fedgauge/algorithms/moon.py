"""Model-contrastive federated learning."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, final

from torch import Tensor
from torch.nn.functional import cosine_similarity, softplus

from fedgauge.algorithms.core import Algorithm, Clients, Grid, Setup, Shared, Step, Update
from fedgauge.algorithms.core.checks import checked, warn_without_body


@final
@dataclass(frozen=True)
class MOON(Algorithm):
    """FedAvg, with features drawn toward the global model's and away from those of the client's
    previous model (Li, He and Song, 2021).

        ℓ + μ · −log [e^(cos(z, z_w)/τ) / (e^(cos(z, z_w)/τ) + e^(cos(z, z_prev)/τ))]

    z is the last layer's input. Every client, unseen or not, fine-tunes w.
    """

    mu: float = checked(1.0, at_least=0)
    temperature: float = checked(0.5, above=0)

    grid: ClassVar[Grid] = {"mu": (0.1, 1.0, 5.0)}
    _needs_body: ClassVar[bool] = True
    private_units = ("client",)

    def start(self, setup: Setup) -> Shared:
        warn_without_body(self.name, "fedavg", setup.layout)
        return super().start(setup)

    def client_state(self, setup: Setup) -> dict[str, Tensor]:
        return {"previous": setup.model}

    def client_step(self, server: Shared, clients: Clients) -> Update:
        models = {"previous": clients.kept("previous", server.model)}
        models["global"] = clients.each(server.model)
        rows = clients.descend(server.model, objective=self._objective, context=models)
        clients.state.previous = rows
        return Update(delta=rows - server.model)

    def _objective(self, step: Step, models: Mapping[str, Tensor]) -> Tensor:
        toward, away = (
            cosine_similarity(step.features, step.frozen(models[name]).features)
            for name in ("global", "previous")
        )
        return step.loss + self.mu * softplus((away - toward) / self.temperature)
