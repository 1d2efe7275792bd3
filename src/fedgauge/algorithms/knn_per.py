"""Personalization by a local nearest-neighbour memory."""

from dataclasses import dataclass
from typing import ClassVar, final

import torch
from torch import Tensor, nn

from fedgauge.algorithms.core import Algorithm, Clients, Grid, Personal, Setup, Shared, Update
from fedgauge.algorithms.core.checks import checked
from fedgauge.algorithms.core.rows import as_trained
from fedgauge.algorithms.fedavg import FedAvg
from fedgauge.errors import FedgaugeError
from fedgauge.scoring.form import STANDARD

_QUERY_BLOCK = 1024


@final
@dataclass(frozen=True)
class KNNPer(Algorithm):
    """FedAvg, mixed with a vote of the client's nearest training rows (Marfoq et al., 2022).

        q(y) ∝ Σ over the k nearest of 1[y_j = y] exp(−‖φ − φ_j‖ / scale),   λ q + (1 − λ) softmax

    φ is the last layer's input and λ is `weight`. It is the same for all clients, and not tuned
    for each, so that validation rows remain a fair test. Personal models return log
    probabilities; for regression, the neighbours' weighted mean target is mixed with the output.
    The authors' code squares the distance and divides it by the number of features.

    Every client, unseen or not, builds its memory with w.
    """

    weight: float = checked(0.5, at_least=0, at_most=1)
    neighbors: int = checked(10)
    scale: float = checked(1.0, above=0)

    name = "knn_per"
    grid: ClassVar[Grid] = {"weight": (0.2, 0.5, 0.8), "neighbors": (3, 10, 30)}
    private_units = ("row", "client")

    def start(self, setup: Setup) -> Shared:
        federation = setup.federation
        if federation.task == "classification" and federation.train.y.ndim > 1:
            raise FedgaugeError(
                f"knn_per needs one label a row, not labels of shape {federation.train.y.shape[1:]}"
                "; use fedavg, which fine-tunes instead"
            )
        if setup.form.are_probabilities:
            raise FedgaugeError(
                "knn_per needs logits, not probabilities; leave out the final Sigmoid or Softmax"
            )
        return super().start(setup)

    def client_step(self, server: Shared, clients: Clients) -> Update:
        return FedAvg().client_step(server, clients)

    def personalize(self, server: Shared, clients: Clients) -> Personal:
        rows, own = as_trained(clients, server.model), clients.training_rows
        sizes = clients.sizes.tolist()
        features = torch.split(clients.features(rows, own), sizes)
        targets = torch.split(own.examples.y[own.index], sizes)
        pairs = list(zip(features, targets, strict=True))
        if (ignored := clients.setup.form.ignored) is not None:
            pairs = [(x[y != ignored], y[y != ignored]) for x, y in pairs]
        return Personal(rows, [_Memory(self, *kept) for kept in pairs])


class _Memory(nn.Module):
    features: Tensor
    targets: Tensor

    def __init__(self, settings: KNNPer, features: Tensor, targets: Tensor) -> None:
        super().__init__()
        self.settings = settings
        self.register_buffer("features", features.clone())
        self.register_buffer("targets", targets.clone())

    def forward(self, outputs: Tensor, features: Tensor) -> Tensor:
        if not len(self.targets):
            return outputs
        found = [self._nearest(block) for block in torch.split(features, _QUERY_BLOCK)]
        distances, nearest = (torch.cat(part) for part in zip(*found, strict=True))
        votes, weight = (-distances / self.settings.scale).softmax(dim=1), self.settings.weight
        if self.targets.is_floating_point():
            mean = torch.einsum("nk,nk...->n...", votes, self.targets[nearest])
            return outputs.lerp(mean.reshape(outputs.shape), weight)
        logits = STANDARD.logits(outputs)
        of_model = (1 - weight) * logits.softmax(dim=1)
        mixed = of_model.scatter_add(1, self.targets[nearest], weight * votes)
        logs = mixed.clamp(min=torch.finfo(mixed.dtype).tiny).log()
        if logits.shape == outputs.shape:
            return logs
        return (logs[:, 1] - logs[:, 0]).reshape(outputs.shape)

    def _nearest(self, features: Tensor) -> tuple[Tensor, Tensor]:
        count = min(self.settings.neighbors, len(self.targets))
        # In float32, cdist's matrix product loses the distances between near neighbours.
        found = torch.cdist(features.double(), self.features.double()).topk(count, largest=False)
        return found.values.to(features.dtype), found.indices
